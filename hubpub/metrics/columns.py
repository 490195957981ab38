"""The names that tables from other tools give to the step, and to a model's text."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from hubpub.run import Row

# The step's names, in order of preference. W&B's `_step` counts log calls, so it follows the usual ones.
_NAMES = ("global_step", "step", "train/global_step", "Step", "_step", "training/global_step", "trainer/global_step")
# These may also mean something else, so they count only where they hold whole numbers.
_OTHER_NAMES = re.compile(
    r"current_steps|global_steps|(grpo|ppo|rl|train|training|optim|optimizer|update)_step|iter(ation)?|update"
)
STEP_NAMES = "global_step, step, train/global_step, Step or _step"
_TEXT_COLUMN = re.compile(
    r"(.*[_/ ])?(prompt|completion|response|resp|generation|input|output|question|message|text)s?([_ ](text|preview))?"
    r"|trajectory",
    re.IGNORECASE,
)


def step_column(columns: Iterable[str], chosen: str | None = None) -> str | None:
    names = list(columns)
    if chosen is not None:
        return chosen if chosen in names else None
    as_typed = {re.sub(r"\s+", "_", name.strip().lower()): name for name in names}
    exact = (name for name in _NAMES if name in names)
    return next(exact, None) or next((as_typed[name] for name in _NAMES if name in as_typed), None)


def step_column_in(rows: Sequence[Row], chosen: str | None = None) -> str | None:
    """Like `step_column`, but the values let it know more names."""
    columns = dict.fromkeys(key for row in rows for key, value in row.items() if value is not None)
    if (usual := step_column(columns, chosen)) or chosen:
        return usual
    others = sorted(filter(_OTHER_NAMES.fullmatch, columns), key=lambda name: ("step" not in name, name))
    return next((name for name in others if all(type(row.get(name) or 0) is int for row in rows)), None)


def has_text_column(rows: Iterable[Row]) -> bool:
    """Whether a column holds a model's text, which tells a table of generations from one of metrics."""
    return any(map(_TEXT_COLUMN.fullmatch, {key for row in rows for key, value in row.items() if _is_text(value)}))


def _is_text(value: Any) -> bool:
    """An object such as `{"text": "..."}` counts, and one of statistics does not."""
    values = value.values() if isinstance(value, dict) else [value]
    return any(isinstance(part, str | list) and part for part in values)
