"""Find the generations that a restart abandoned. Only their logged order shows that, and sorting loses it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hubpub.metrics.modes import is_training
from hubpub.run import MODE, STEP, Abandoned


class Stint(NamedTuple):
    """Consecutive rows of one step and mode."""

    step: int
    mode: str
    rows: int


def stints_in(table: pa.Table) -> list[Stint]:
    rows = table.select([STEP, MODE]).drop_null()
    if not len(rows):
        return []
    differs = [pc.not_equal(column[1:], column[:-1]).to_numpy() for column in rows.columns]
    starts = np.flatnonzero(np.r_[True, differs[0] | differs[1]])
    steps, modes = (column.take(starts).to_pylist() for column in rows.columns)
    return list(map(Stint, steps, modes, np.diff(starts, append=len(rows)).tolist()))


def abandoned_in(logged: Iterable[Stint]) -> Abandoned:
    by_place = groupby(logged, lambda stint: (stint.step, stint.mode))
    stints = [Stint(step, mode, sum(one.rows for one in same)) for (step, mode), same in by_place]
    if are_interleaved(stints):
        return []
    last_of_mode = {stint.mode: position for position, stint in enumerate(stints)}
    current: list[Stint] = []
    # Where in `current` each step and mode begins.
    starts: dict[tuple[int, str], int] = {}
    abandoned: Counter[tuple[int, str]] = Counter()
    for position, stint in enumerate(stints):
        start = starts.get(stint[:2])
        if start is not None and _restarts(stint, current[start], current[-1], stints[position + 1 : position + 2]):
            current, undone = current[:start], current[start:]
            starts = {key: at for key, at in starts.items() if at < start}
            for old in undone:
                # Old checkpoints may be evaluated again after the training, which then still counts.
                if old.step >= stint.step and (is_training(stint.mode) or last_of_mode[old.mode] >= position):
                    abandoned[old[:2]] += old.rows
                else:
                    starts.setdefault(old[:2], len(current))
                    current.append(old)
        starts.setdefault(stint[:2], len(current))
        current.append(stint)
    return [(*key, rows) for key, rows in sorted(abandoned.items())]


def surplus_at(redone: Mapping[int, int], logged: Iterable[Stint]) -> Abandoned:
    """Where a step was done again at once, the order shows nothing. It then has more rows than the others.

    `redone` has each such step's number of attempts.
    """
    sizes: Counter[tuple[int, str]] = Counter()
    for stint in logged:
        sizes[stint.step, stint.mode] += stint.rows
    others: dict[str, set[int]] = defaultdict(set)
    for (step, mode), rows in sizes.items():
        others[mode].update([] if step in redone else [rows])
    surplus = []
    for (step, mode), rows in sorted(sizes.items()):
        if step in redone and len(others[mode]) == 1 and rows > (usual := min(others[mode])):
            surplus.append((step, mode, rows - max(usual, rows // redone[step])))
    return surplus


def _restarts(stint: Stint, earlier: Stint, previous: Stint, following: list[Stint]) -> bool:
    """A few late rows are no restart, and neither is a step after which the log goes on where it was."""
    goes_on_from_it = all(one.step <= previous.step for one in following)
    return stint.step <= previous.step and 2 * stint.rows >= earlier.rows and goes_on_from_it


def are_interleaved(stints: Sequence[Stint]) -> bool:
    """Whether rows return to an earlier step or mode as a rule, as when several processes write them."""
    seen: set[tuple[int, str]] = set()
    are_returns = []
    for key, _ in groupby(stint[:2] for stint in stints):
        are_returns.append(key in seen)
        seen.add(key)
    returns = sum(is_return for is_return, _ in groupby(are_returns))
    return returns > 1 and 2 * returns >= len({step for step, _ in seen})
