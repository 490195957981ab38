"""The model card: its metadata, and our block with the checkpoints, their training and how to load them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from hubpub.metrics import reward_state, settings
from hubpub.metrics.groups import short_key
from hubpub.models import licence, reward_figure, usage
from hubpub.models.benchmarks import model_index
from hubpub.models.benchmarks.table import benchmark_section
from hubpub.models.manifests.collection import ROOT, Member, in_order, shared
from hubpub.models.manifests.release import REWARD_WEIGHT, TrainingRecord
from hubpub.models.manifests.scores import Choice
from hubpub.models.options import CheckpointOptions
from hubpub.models.state import ModelRepo, read_document
from hubpub.render.card import Card, listed
from hubpub.render.templates import render
from hubpub.runtime.blob import Blob
from hubpub.sources.checkpoints.model_files import MODULES, REWARD_STATE
from hubpub.sources.checkpoints.weight_files import ADAPTER
from hubpub.targets.base import Target
from hubpub.wording import some

_KEYS = ("base_model", "base_model_relation", "datasets", "library_name", "pipeline_tag", *licence.KEYS)
_SETTING_COLUMNS = 3
# Names, each with its weight as text, which is empty if that is not known.
_Functions = tuple[tuple[str, str], ...]


def check_ahead(options: Sequence[CheckpointOptions], old: Card, target: Target) -> None:
    """Have the target judge as much of the metadata as is known before the weights are read."""
    known = {"datasets": _datasets(options, old.metadata), **licence.metadata(options, old.metadata, (), target)}
    # The checkpoints may replace these.
    unknown = dict.fromkeys(("base_model", "base_model_relation"))
    target.check_card(old.updated(known | unknown))


def build(
    members: Sequence[Member],
    options: Sequence[CheckpointOptions],
    writes: Mapping[str, Blob],
    repo: ModelRepo,
    target: Target,
    notes: list[str],
) -> Blob:
    read_json = partial(read_document, writes, repo.snapshot)
    examples = usage.examples(members, read_json, target)
    card = Card.read(repo.snapshot)
    by_base: dict[str | None, set[str]] = defaultdict(set)
    for member in members:
        by_base[member.manifest.base_model].add(member.entry.run or "the root")
    bases = sorted(filter(None, by_base))
    metadata = {
        "base_model": _base_model(bases, card.metadata),
        "datasets": _datasets(options, card.metadata),
        "library_name": _library(members, card.metadata),
        "pipeline_tag": _pipeline_tag(examples[0].model, card.metadata, repo),
        **licence.metadata(options, card.metadata, members, target),
    }
    notes += licence.notes(options, metadata, target)
    # The owner may know better, as for a merge or a quantised model.
    is_ours = card.metadata.get("base_model_relation") in (None, "adapter", "finetune")
    if is_ours:
        relation = shared("adapter" if ADAPTER in member.manifest.hashes else "finetune" for member in members)
        metadata["base_model_relation"] = relation if isinstance(metadata["base_model"], str) else None
    text = _training_text(members, listed(metadata["base_model"]), target)
    old_index, name = card.metadata.get(model_index.KEY), (target.repo_id or "").rpartition("/")[2] or text["title"]
    is_alone = [member.place for member in members] == [ROOT]
    metadata[model_index.KEY] = model_index.model_index(
        old_index, members, name, metadata["pipeline_tag"], is_alone=is_alone
    )
    keys = {*_KEYS, *([] if model_index.owners_entries(old_index) else [model_index.KEY])}
    if is_ours and card.metadata.keys() <= keys and "#" not in card.front_matter:
        # The front matter has only our keys, so rewrite it. The key order then does not depend on the order of pushes.
        card = replace(card, front_matter="", metadata={})
    block = render(
        "model_card.md.jinja",
        **text,
        benchmarks=benchmark_section(members, is_alone=is_alone),
        has_title=card.has_title,
        members=members,
        rewards=[
            (member, reward_state.digest(state)) for member in members if (state := read_json(member, REWARD_STATE))
        ],
        base_models=bases or listed(metadata["base_model"]),
        several_bases=len(bases) > 1,
        runs_without_base=sorted(
            {run for run in by_base.get(None, ()) if not any(run in by_base[one] for one in bases)}
        ),
        are_alike=len({(ADAPTER in one.manifest.hashes and one.manifest.base_model) for one in members}) == 1,
        is_adapter=all(ADAPTER in member.manifest.hashes for member in members),
        datasets=listed(metadata["datasets"]),
        examples=examples,
        repo_id=target.repo_id,
        revision=target.revision,
    )
    return Blob.of_bytes(card.updated(metadata, block))


def _base_model(bases: Sequence[str], old: Mapping[str, Any]) -> object:
    if not bases or (len(bases) > 1 and old.get("base_model_relation") == "merge"):
        return old.get("base_model")
    # To the Hub, a list declares a merge of those models.
    return bases[0] if len(bases) == 1 else None


def _datasets(options: Sequence[CheckpointOptions], old: Mapping[str, Any]) -> object:
    given, known = {name for asked in options for name in asked.dataset}, listed(old.get("datasets"))
    return old.get("datasets") if given <= set(known) else sorted(given.union(known))


def _library(members: Sequence[Member], old: Mapping[str, Any]) -> object:
    if old.get("library_name") not in (None, "peft", "transformers"):
        return old["library_name"]
    if all(MODULES in member.manifest.hashes for member in members):
        return "sentence-transformers"
    return "peft" if all(ADAPTER in member.manifest.hashes for member in members) else "transformers"


def _pipeline_tag(model: usage.DescribedModel, old: Mapping[str, Any], repo: ModelRepo) -> object:
    """The card's tag is the owner's, unless it is the one that the repo's model had before this push."""
    if (tag := old.get("pipeline_tag")) in (None, model.pipeline_tag):
        return model.pipeline_tag
    before = usage.featured(in_order(repo.members.values()))
    was_ours = before and usage.DescribedModel(before[0], partial(read_document, {}, repo.snapshot)).pipeline_tag == tag
    return model.pipeline_tag if was_ours else tag


def _training_text(members: Sequence[Member], base_models: Sequence[str], target: Target) -> dict[str, Any]:
    """Values for the card's template. A fact is stated only if it holds for every checkpoint."""
    records = [member.manifest.training or TrainingRecord() for member in members]
    facts = {
        name: shared(getattr(record, name) for record in records)
        for name in ("method", "trainer", "source_model", "dataset")
    }
    runs = [member.entry.run or record.run for member, record in zip(members, records, strict=True)]
    tabled = list(map(_tabled_settings, records))
    first, aligned = records[0], settings.aligned(tabled)
    varied = settings.varied(aligned)[:_SETTING_COLUMNS]
    columns = list(dict.fromkeys((score.mode, score.column) for record in records for score in record.scores))
    base = base_models[0] if len(base_models) == 1 else facts["source_model"]
    name = base.rpartition("/")[2] if base else None
    is_single = len(members) == 1
    label = members[0].manifest.label if is_single and members[0].place == ROOT else None
    figure, choices = reward_figure.shown(members), _choices(members)
    rows = [
        {
            "place": member.place,
            "branch": member.manifest.branch or None,
            "run": run,
            "choice": choices.get(member.place),
            "step": record.step if member.place == ROOT else member.entry.step,
            "settings": [settings.spelt(values[key]) if key in values else "" for key in varied],
            "scores": [next((s.value for s in record.scores if (s.mode, s.column) == key), None) for key in columns],
        }
        for member, record, run, values in zip(members, records, runs, aligned, strict=True)
    ]
    return {
        **facts,
        "title": label or _title(name, facts["method"], shared(runs), is_single),
        "single": {**rows[0], "scores": first.scores} if is_single else None,
        "figure": {"url": target.file_url(figure[0]), "caption": figure[1]} if figure else None,
        "reward_functions": _reward_functions(runs, records),
        "setting_columns": [short_key(key, varied) for key in varied],
        "score_columns": [
            column if [name for _, name in columns].count(column) == 1 else f"{column} ({mode})"
            for mode, column in columns
        ],
        "rows": rows,
        "main_settings": {
            key: settings.spelt(tabled[0][key])
            for key in settings.by_importance(tabled[0])
            if all(values.get(key) == tabled[0][key] for values in tabled)
        },
        "versions": {
            key: value
            for key, value in first.versions.items()
            if all(record.versions.get(key) == value for record in records)
        },
    }


def _tabled_settings(record: TrainingRecord) -> dict[str, Any]:
    return {key: value for key, value in record.hyperparameters.items() if not key.startswith(REWARD_WEIGHT)}


def _reward_functions(runs: Sequence[str | None], records: Sequence[TrainingRecord]) -> list[tuple[str, _Functions]]:
    """Each set of reward functions, after the runs that had it. They are not named if all checkpoints had it."""
    sets = [
        tuple(
            (name, settings.spelt(record.hyperparameters.get(REWARD_WEIGHT + name, "")))
            for name in record.reward_functions
        )
        for record in records
    ]
    if len(set(sets)) == 1:
        return [("", sets[0])] if sets[0] else []
    users: dict[_Functions, dict[str, None]] = {}
    for run, record, functions in zip(runs, records, sets, strict=True):
        has_changed = any(other != functions for name, other in zip(runs, sets, strict=True) if name == run)
        name = run or "an unnamed run"
        users.setdefault(functions, {})[f"{name} at step {record.step}" if has_changed else name] = None
    return [(some(names), functions) for functions, names in users.items() if functions]


def _choices(members: Sequence[Member]) -> dict[str, Choice]:
    """By place. A pick is left out once a later one by the same score has taken another step of its run."""
    chosen = [
        (member, record.chosen_by) for member in members if (record := member.manifest.training) and record.chosen_by
    ]
    chosen.sort(key=lambda pair: (pair[1].last_step, pair[1].among))
    latest = {(member.entry.run, one.column, one.best): (member.place, one) for member, one in chosen}
    return dict(latest.values())


def _title(model: str | None, method: str | None, run: str | None, is_single: bool) -> str:
    subject = model or run
    if is_single and method:
        return f"{subject or 'A model'}, trained with {method}"
    if is_single:
        return f"{model}, fine-tuned" if model else run or "Model checkpoint"
    return f"{f'{method} checkpoints' if method else 'Checkpoints'}{f' of {subject}' if subject else ''}"
