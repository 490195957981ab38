"""A card's `model-index`: the checkpoints' whole scores, after the owner's own."""

import re
from collections.abc import Sequence
from typing import Any

from hubpub.benchmark import mean_scores
from hubpub.models.manifests.collection import ROOT, Member
from hubpub.models.usage import featured
from hubpub.render.card import PATH, BadMetadata

KEY = "model-index"
# It is on each metric, because huggingface_hub merges a card's entries into one when it saves it.
_OURS = {"written_by": "hubpub"}
# Past this, a collection lists only the checkpoints that its card features.
_MOST_RESULTS = 500


def owners_entries(index: Any, lists: Sequence[str] = ("results", "metrics")) -> Any:
    """The index without our metrics, and without what held only those."""
    if not isinstance(index, list):
        return index
    if not lists:
        return [metric for metric in index if not (isinstance(metric, dict) and metric.get("args") == _OURS)]
    kept = []
    for item in index:
        if not (isinstance(item, dict) and item.get(lists[0])):
            kept.append(item)
        elif inner := owners_entries(item[lists[0]], lists[1:]):
            kept.append(item | {lists[0]: inner})
    return kept


def model_index(old: Any, members: Sequence[Member], name: str, task_type: object, *, is_alone: bool) -> object:
    """`name` is for the checkpoint at the root. None removes the key."""
    found = {member.place: _results(member, task_type or "text-generation", is_alone) for member in members}
    if sum(map(len, found.values())) > _MOST_RESULTS:
        found = {member.place: found[member.place] for member in featured([one for one in members if found[one.place]])}
    ours = [
        {"name": name if is_alone else place or name, "results": results} for place, results in found.items() if results
    ]
    owners = owners_entries(old)
    if ours and not isinstance(owners or [], list):
        raise BadMetadata(PATH, f"{KEY} is no list")
    return [*(owners or []), *ours] if ours else owners or (None if old else old)


def _results(member: Member, task_type: object, is_alone: bool) -> list[dict[str, Any]]:
    stored = member.manifest.scores.results
    if not (whole := [one.result for one in stored if not one.result.is_partial]):
        return []
    from hubpub.metrics.benchmark_table import variants

    labels, results = variants(whole), dict[object, dict[str, Any]]()
    for score in mean_scores(whole):
        task, shots, label = score.conditions.task, score.conditions.shots, labels[score.conditions]
        # The Hub takes only the characters of a repo's name as the type.
        dataset: dict[str, Any] = {"name": task, "type": re.sub(r"[^\w.-]+", "_", task, flags=re.ASCII)}
        dataset |= {"name": f"{task} ({label})", "config": label} if label else {}
        dataset |= {} if shots is None else {"args": {"num_few_shot": shots}}
        result = results.setdefault(score.conditions, {"task": {"type": task_type}, "dataset": dataset, "metrics": []})
        # Readers merge the entries, so a step's score must not pass for that of the repo's model.
        shown = score.metric if is_alone or member.place == ROOT else f"{score.metric} ({member.place})"
        result["metrics"].append({"type": score.metric, "value": score.value, "name": shown, "args": _OURS})
    return list(results.values())
