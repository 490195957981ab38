"""The descriptive keys of a dataset card. A value that the owner changed or removed stays as they left it."""

import re
from dataclasses import dataclass
from typing import Any

from hubpub.dataset.overview import settings_of
from hubpub.dataset.records import Index
from hubpub.metrics.settings import method, trainer_name
from hubpub.render.card import Card, listed
from hubpub.run import GENERATIONS, METRICS

_SIZES = ["1K", "10K", "100K", "1M", "10M", "100M", "1B", "10B", "100B", "1T"]
_USUAL_TAGS = ["reinforcement-learning", "hubpub"]


@dataclass(frozen=True)
class CardOptions:
    """What the user asks of the card. It is kept in the card, so it need not be repeated."""

    title: str | None = None
    license: str | None = None
    tags: tuple[str, ...] = ()
    # Model repos that were trained in these runs.
    models: tuple[str, ...] = ()

    def metadata(self, card: Card) -> dict[str, Any]:
        """Only the keys that change."""
        asked: dict[str, Any] = {"pretty_name": self.title, "license": self.license}
        for key, values in (("tags", self.tags), ("models", self.models)):
            known = listed(card.metadata.get(key))
            asked[key] = None if set(values) <= set(known) else list(dict.fromkeys([*known, *values]))
        return {key: value for key, value in asked.items() if value and value != card.metadata.get(key)}


def described(card: Card, index: Index, before: Index, options: CardOptions) -> dict[str, Any]:
    old, new = _derived(before if card.has_block and before.settings else Index()), _derived(index)
    metadata: dict[str, Any] = {key: value for key, value in new.items() if card.metadata.get(key) == old.get(key)}
    tags = listed(card.metadata.get("tags"))
    ours = old.get("tags", [])
    kept = [tag for tag in new["tags"] if tag in tags or tag not in ours]
    owners = [tag for tag in [*tags, *options.tags] if tag in options.tags or tag not in ours]
    if set(wanted := list(dict.fromkeys([*kept, *owners]))) != set(tags):
        metadata["tags"] = wanted
    else:
        metadata.pop("tags", None)
    return metadata | {key: value for key, value in options.metadata(card).items() if key != "tags"}


def _derived(index: Index) -> dict[str, list[str]]:
    if not (index.runs or index.evaluations):
        return {}
    runs = [(run.format, settings_of(index, run_id)) for run_id, run in index.runs.items()]
    names = {name for format, settings in runs for name in (trainer_name(format, settings), method(settings)) if name}
    rows = {
        name: sum(run.tables[name].rows for run in index.runs.values() if name in run.tables)
        for name in (GENERATIONS, METRICS)
    }
    return {
        "tags": [*_USUAL_TAGS, *sorted(re.sub(r"[^\w+]+", "-", name.lower()) for name in names)],
        "task_categories": [*(["text-generation"] if rows[GENERATIONS] else []), "reinforcement-learning"],
        "size_categories": [_size_category(rows[GENERATIONS] or rows[METRICS])],
    }


def _size_category(rows: int) -> str:
    at = len(str(rows)) - 3
    return "n<1K" if at < 1 else "n>1T" if at >= len(_SIZES) else f"{_SIZES[at - 1]}<n<{_SIZES[at]}"
