"""The names that tables from other tools give to the step."""

import re
from collections.abc import Iterable

# In order of preference. W&B's `_step` counts log calls, not training steps, so it follows the usual names.
_NAMES = ("global_step", "step", "train/global_step", "Step", "_step", "training/global_step", "trainer/global_step")
LISTED = "global_step, step, train/global_step, Step or _step"


def step_column(columns: Iterable[str], chosen: str | None = None) -> str | None:
    names = list(columns)
    if chosen is not None:
        return chosen if chosen in names else None
    as_typed = {re.sub(r"\s+", "_", name.strip().lower()): name for name in names}
    exact = (name for name in _NAMES if name in names)
    return next(exact, None) or next((as_typed[name] for name in _NAMES if name in as_typed), None)
