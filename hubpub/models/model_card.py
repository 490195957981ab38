"""The model card: its metadata, and our block with the checkpoints, their training and how to load them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from hubpub.formats.text import object_or_empty
from hubpub.metrics import reward_state, settings
from hubpub.metrics.groups import short_key
from hubpub.models import licence, reward_figure
from hubpub.models.manifests.collection import ROOT, Member, inside, shared
from hubpub.models.manifests.release import AdapterNeeds, TrainingRecord
from hubpub.models.options import CheckpointOptions
from hubpub.models.reward_figure import COLLECTION_FIGURE, ROOT_FIGURE
from hubpub.models.state import ModelRepo, read_small
from hubpub.render.card import Card, listed
from hubpub.render.templates import render
from hubpub.runtime.blob import Blob
from hubpub.sources.checkpoints.model_files import MODULES, REWARD_STATE, VALUE_HEAD, VOCABULARY
from hubpub.sources.checkpoints.weight_files import ADAPTER, ADAPTER_CONFIG, CONFIG
from hubpub.targets.base import Snapshot, Target
from hubpub.targets.blob_reading import reading

_KEYS = ("base_model", "base_model_relation", "datasets", "library_name", *licence.KEYS)
_PEFT_CLASSES = {
    "CAUSAL_LM": "AutoModelForCausalLM",
    "SEQ_2_SEQ_LM": "AutoModelForSeq2SeqLM",
    "SEQ_CLS": "AutoModelForSequenceClassification",
    "TOKEN_CLS": "AutoModelForTokenClassification",
    "QUESTION_ANS": "AutoModelForQuestionAnswering",
    "FEATURE_EXTRACTION": "AutoModel",
}
_SETTING_COLUMNS = 3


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
    def read_json(member: Member, name: str) -> dict[str, Any]:
        return _document(inside(member.place, name), writes, repo.snapshot) if name in member.manifest.hashes else {}

    card = Card.read(repo.snapshot)
    bases = sorted({member.manifest.base_model for member in members if member.manifest.base_model})
    metadata = {
        "base_model": _base_model(bases, card.metadata),
        "datasets": _datasets(options, card.metadata),
        "library_name": _library(members, card.metadata),
        **licence.metadata(options, card.metadata, members, target),
    }
    notes += licence.notes(options, metadata, target)
    # The owner may know better, as for a merge or a quantised model.
    is_ours = card.metadata.get("base_model_relation") in (None, "adapter", "finetune")
    if is_ours:
        relation = shared("adapter" if ADAPTER in member.manifest.hashes else "finetune" for member in members)
        metadata["base_model_relation"] = relation if isinstance(metadata["base_model"], str) else None
    if is_ours and card.metadata.keys() <= set(_KEYS) and "#" not in card.front_matter:
        # The front matter has only our keys, so rewrite it. The key order then does not depend on the order of pushes.
        card = replace(card, front_matter="", metadata={})
    shown = members[0] if members[0].place == ROOT else max(members, key=lambda member: member.entry.step or 0)
    block = render(
        "model_card.md.jinja",
        **_training_text(members, listed(metadata["base_model"]), target),
        has_title=card.has_title,
        members=members,
        rewards=[
            (member, reward_state.digest(state)) for member in members if (state := read_json(member, REWARD_STATE))
        ],
        base_models=bases or listed(metadata["base_model"]),
        several_bases=len(bases) > 1,
        is_adapter=all(ADAPTER in member.manifest.hashes for member in members),
        datasets=listed(metadata["datasets"]),
        **_loading_text(shown, read_json),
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


def _loading_text(member: Member, read_json: Callable[[Member, str], dict[str, Any]]) -> dict[str, Any]:
    """Values for the card's code example, which loads this checkpoint."""
    files, needs = member.manifest.hashes, member.manifest.adapter or AdapterNeeds()
    config, adapter = read_json(member, CONFIG), read_json(member, ADAPTER_CONFIG)
    tokenizer_class = "AutoTokenizer" if any(map(VOCABULARY.fullmatch, files)) else None
    has_processor = any(name.endswith("processor_config.json") for name in files)
    return {
        "subfolder": member.place,
        "model_class": _adapter_base_class(adapter, needs) if ADAPTER in files else _model_class(config),
        "tokenizer_class": "AutoProcessor" if has_processor else tokenizer_class,
        "loads_adapter": ADAPTER in files,
        "adapter_base": member.manifest.base_model,
        "needs": needs,
        "remote_code": any(name.endswith(".py") for name in files) or "--" in str(config.get("auto_map")),
        "has_value_head": VALUE_HEAD in files,
        "is_sentence_model": MODULES in files,
        "version_4_faults": _version_4_faults(config, read_json(member, "tokenizer_config.json")),
    }


def _version_4_faults(config: Mapping[str, Any], tokenizer: Mapping[str, Any]) -> list[str]:
    """What transformers 4 would do wrongly with files that version 5 saved."""
    parts = [part for part in (config, config.get("text_config")) if isinstance(part, dict)]
    usual = (None, {"rope_theta": 10000, "rope_type": "default"})
    faults = {
        "silently ignores `rope_parameters`": any(
            part.get("rope_parameters") not in usual and "rope_theta" not in part for part in parts
        ),
        "crashes on the tokenizer's `extra_special_tokens`": isinstance(tokenizer.get("extra_special_tokens"), list),
    }
    return [fault for fault, applies in faults.items() if applies]


def _model_class(config: Mapping[str, Any]) -> str:
    auto_map = config.get("auto_map")
    offered = [name for name in auto_map if "AutoModel" in name] if isinstance(auto_map, dict) else []
    names = sorted(offered, key=lambda name: (name != "AutoModelForCausalLM", name == "AutoModel"))
    name = next(iter(names or listed(config.get("architectures"))), "AutoModelForCausalLM")
    is_causal = name.endswith(("ForCausalLM", "LMHeadModel"))
    return name if name.isidentifier() and not is_causal else "AutoModelForCausalLM"


def _adapter_base_class(adapter: Mapping[str, Any], needs: AdapterNeeds) -> str:
    if needs.is_multimodal and adapter.get("task_type") == "CAUSAL_LM":
        return "AutoModelForImageTextToText"
    mapping = adapter.get("auto_mapping")
    recorded = mapping.get("base_model_class") if isinstance(mapping, dict) else None
    return _PEFT_CLASSES.get(str(adapter.get("task_type"))) or _model_class({"architectures": recorded})


def _document(path: str, writes: Mapping[str, Blob], snapshot: Snapshot) -> dict[str, Any]:
    content = writes[path].content if path in writes else read_small(snapshot, path) if path in snapshot.files else b""
    if isinstance(content, Path):
        with reading(content):
            content = content.read_bytes()
    return object_or_empty(content)


def _training_text(members: Sequence[Member], base_models: Sequence[str], target: Target) -> dict[str, Any]:
    """Values for the card's template. A fact is stated only if it holds for every checkpoint."""
    records = [member.manifest.training or TrainingRecord() for member in members]
    facts = {
        name: shared(getattr(record, name) for record in records)
        for name in ("method", "trainer", "source_model", "dataset")
    }
    first, aligned = records[0], settings.aligned(record.hyperparameters for record in records)
    varied = settings.varied(aligned)[:_SETTING_COLUMNS]
    columns = list(dict.fromkeys((score.mode, score.column) for record in records for score in record.scores))
    base = base_models[0] if len(base_models) == 1 else facts["source_model"]
    name = base.rpartition("/")[2] if base else None
    is_single = len(members) == 1
    run = shared(member.entry.run or record.run for member, record in zip(members, records, strict=True))
    label = members[0].manifest.label if is_single and members[0].place == ROOT else None
    figures = [ROOT_FIGURE] if members[0].place == ROOT and ROOT_FIGURE in members[0].manifest.hashes else []
    if reward_figure.runs_of(members):
        figures.append(COLLECTION_FIGURE)
    rows = [
        {
            "place": member.place,
            "run": member.entry.run or record.run,
            "step": record.step if member.place == ROOT else member.entry.step,
            "settings": [settings.spelt(values[key]) if key in values else "" for key in varied],
            "scores": [next((s.value for s in record.scores if (s.mode, s.column) == key), None) for key in columns],
        }
        for member, record, values in zip(members, records, aligned, strict=True)
    ]
    return {
        **facts,
        "title": label or _title(name, facts["method"], run, is_single),
        "single": {**rows[0], "scores": first.scores} if is_single else None,
        "figures": list(map(target.file_url, figures)),
        "setting_columns": [short_key(key, varied) for key in varied],
        "score_columns": [
            column if [name for _, name in columns].count(column) == 1 else f"{column} ({mode})"
            for mode, column in columns
        ],
        "rows": rows,
        "main_settings": {
            key: settings.spelt(first.hyperparameters[key])
            for key in settings.by_importance(first.hyperparameters)
            if all(record.hyperparameters.get(key) == first.hyperparameters[key] for record in records)
        },
        "versions": {
            key: value
            for key, value in first.versions.items()
            if all(record.versions.get(key) == value for record in records)
        },
    }


def _title(model: str | None, method: str | None, run: str | None, is_single: bool) -> str:
    subject = model or run
    if is_single and method:
        return f"{subject or 'A model'}, trained with {method}"
    if is_single:
        return f"{model}, fine-tuned" if model else run or "Model checkpoint"
    return f"{f'{method} checkpoints' if method else 'Checkpoints'}{f' of {subject}' if subject else ''}"
