"""What a model card says about training, from the records in the checkpoints' manifests."""

from collections.abc import Sequence
from typing import Any

from hubpub.metrics import settings
from hubpub.metrics.groups import short_key
from hubpub.models import reward_figure
from hubpub.models.manifests.collection import ROOT, Member, shared
from hubpub.models.manifests.release import TrainingRecord
from hubpub.models.reward_figure import COLLECTION_FIGURE, ROOT_FIGURE
from hubpub.targets.base import Target

_SETTING_COLUMNS = 3


def training_text(members: Sequence[Member], base_models: Sequence[str], target: Target) -> dict[str, Any]:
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
    title = (members[0].manifest.label if is_single and members[0].place == ROOT else None) or _title(
        name, facts["method"], run, is_single
    )
    figures = [ROOT_FIGURE] if members[0].place == ROOT and ROOT_FIGURE in members[0].manifest.hashes else []
    if reward_figure.runs_of(members):
        figures.append(COLLECTION_FIGURE)
    return {
        **facts,
        "title": title,
        "single": {"run": run, "step": _step(members[0], first), "scores": first.scores} if is_single else None,
        "figures": list(map(target.file_url, figures)),
        "setting_columns": [short_key(key, varied) for key in varied],
        "score_columns": [
            column if [name for _, name in columns].count(column) == 1 else f"{column} ({mode})"
            for mode, column in columns
        ],
        "rows": [
            {
                "place": member.place,
                "run": member.entry.run or record.run,
                "step": _step(member, record),
                "settings": [settings.spelt(values[key]) if key in values else "" for key in varied],
                "scores": [
                    next((s.value for s in record.scores if (s.mode, s.column) == key), None) for key in columns
                ],
            }
            for member, record, values in zip(members, records, aligned, strict=True)
        ],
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


def _step(member: Member, record: TrainingRecord) -> int | None:
    return record.step if member.place == ROOT else member.entry.step


def _title(model: str | None, method: str | None, run: str | None, is_single: bool) -> str:
    subject = model or run
    if is_single and method:
        return f"{subject or 'A model'}, trained with {method}"
    if is_single:
        return f"{model}, fine-tuned" if model else run or "Model checkpoint"
    return f"{f'{method} checkpoints' if method else 'Checkpoints'}{f' of {subject}' if subject else ''}"
