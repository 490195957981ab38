"""Tell the last training in a folder from what earlier ones left there.

A training that starts again from the first step is a new one. A resume from a checkpoint is not.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import chain, pairwise

from hubpub.metrics.names import assign_roles
from hubpub.run import STEP, TRAIN, Row

_SAMPLED_ROWS = 200


def marker_in(rows: Sequence[Row]) -> str | None:
    """The reward or loss that most training steps have. One key is followed, as each process has its own step."""
    counts = Counter(chain.from_iterable([*rows[:_SAMPLED_ROWS], *rows[_SAMPLED_ROWS:][-_SAMPLED_ROWS:]]))
    roles = assign_roles(counts)
    keys = (key for key, role in roles.items() if role.kind != "term" and role.split in (None, TRAIN))
    return max(sorted(keys), key=counts.__getitem__, default=None)


def training_steps(rows: Sequence[Row], marker: str | None) -> list[int]:
    return [row[STEP] for row in rows if marker in row and type(row.get(STEP)) is int]


def logging_interval(*logs: Sequence[int]) -> int:
    """From the first of these lists of steps that shows it."""
    return next((later - step for steps in logs for step, later in pairwise(steps) if later > step), 1)


def starts_at_first_step(rows: Sequence[Row], earlier: Sequence[Row] = ()) -> bool:
    """Whether the rows begin a training. `earlier` rows of the same logger show how that counts its steps."""
    marker = marker_in(rows)
    steps, earlier_steps = training_steps(rows, marker), training_steps(earlier, marker)
    first_step = 0 if earlier_steps[:1] == [0] else logging_interval(steps, earlier_steps)
    return bool(steps) and steps[0] <= first_step
