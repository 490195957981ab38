"""The names that tables from other tools give to the step."""

import re
from collections.abc import Iterable, Sequence

from hubpub.run import Row

# In order of preference. W&B's `_step` counts log calls, not training steps, so it follows the usual names.
_NAMES = ("global_step", "step", "train/global_step", "Step", "_step", "training/global_step", "trainer/global_step")
# These may also mean something else, so they count only where they hold whole numbers.
_OTHER_NAMES = re.compile(
    r"current_steps|global_steps|(grpo|ppo|rl|train|training|optim|optimizer|update)_step|iter(ation)?|update"
)
LISTED = "global_step, step, train/global_step, Step or _step"


def step_column(columns: Iterable[str], chosen: str | None = None) -> str | None:
    names = list(columns)
    if chosen is not None:
        return chosen if chosen in names else None
    as_typed = {re.sub(r"\s+", "_", name.strip().lower()): name for name in names}
    exact = (name for name in _NAMES if name in names)
    return next(exact, None) or next((as_typed[name] for name in _NAMES if name in as_typed), None)


def may_name_step(name: str) -> bool:
    return bool(step_column([name]) or _OTHER_NAMES.fullmatch(name))


def step_column_in(rows: Sequence[Row], chosen: str | None = None) -> str | None:
    """Like `step_column`, but the values let it know more names."""
    columns = dict.fromkeys(key for row in rows for key, value in row.items() if value is not None)
    if (usual := step_column(columns, chosen)) or chosen:
        return usual
    others = sorted(filter(_OTHER_NAMES.fullmatch, columns), key=lambda name: ("step" not in name, name))
    return next((name for name in others if all(type(row.get(name) or 0) is int for row in rows)), None)
