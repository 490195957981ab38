"""The mean rewards of a run's generations by step, in which each rollout counts once."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import groupby
from statistics import StatisticsError, fmean
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hubpub.dataset import measures
from hubpub.metrics.curves import wanted_columns
from hubpub.metrics.generation_rows import (
    GenerationRows,
    Unclear,
    describing_columns,
    id_columns,
    joined,
    without_pixels,
)
from hubpub.metrics.rollouts import last_attempt, may_have_turns, rollouts_in, scores_of
from hubpub.metrics.row_modes import is_evaluation
from hubpub.privacy.prose import main_texts
from hubpub.run import MODE, STEP, Abandoned
from hubpub.staging.attempts import stints_in

_MOST_COLUMNS = 32
# Yields a run's generations in their order, with the step, the mode and those of these columns that it has.
Scan = Callable[[Sequence[str]], Iterable[pa.Table]]


def step_means(scan: Scan, columns: Collection[str], chosen: str | None, abandoned: Abandoned) -> pa.Table:
    """A row for each step and mode. NaN is skipped, as trainers do. A mean that the rows do not settle is null."""
    names, ids = wanted_columns(columns, chosen)[:_MOST_COLUMNS], id_columns(columns)
    totals: dict[tuple[int, str], np.ndarray] = defaultdict(lambda: np.zeros((len(names), 2)))
    redone = {(step, mode): rows for step, mode, rows in abandoned}
    with_turns: set[tuple[int, str]] = set()
    sizes = Counter[tuple[int, str]]()
    for place, rows, sums in (one for table in (scan([*names, *ids]) if names else ()) for one in _sums(table, names)):
        totals[place] += sums
        sizes[place] += len(rows)
        with_turns.update([place] if ids and may_have_turns(GenerationRows(rows)) else [])
    # An evaluation of an unusual size may have begun twice.
    usual = Counter((mode, rows) for (_, mode), rows in sizes.items() if is_evaluation(mode))
    # Elsewhere each row is a rollout, or one of as many copies of each, which change no mean.
    by_rollout = {*redone, *with_turns, *(place for place, rows in sizes.items() if usual[place[1], rows] == 1)}
    means = {place: [float(total / n) if n else None for total, n in sums] for place, sums in totals.items()}
    completion = filter(None, [main_texts(columns)[1] if with_turns else None])
    tables = scan([*names, *describing_columns(columns), *completion]) if names and by_rollout else ()
    for place, pieces in groupby((one for table in tables for one in _split(table)), lambda piece: piece[0]):
        if place in by_rollout:
            whole = joined(without_pixels(rows) for _, rows in pieces)
            means[place] = _rollout_means(GenerationRows(whole), names, redone.get(place, 0))
    means |= {place: [None] * len(names) for place in _broken_off(sizes) if place not in with_turns}
    table: dict[str, list[Any]] = {STEP: [step for step, _ in means], MODE: [mode for _, mode in means]}
    return measures.means_table(table | {name: [row[at] for row in means.values()] for at, name in enumerate(names)})


def _broken_off(sizes: Mapping[tuple[int, str], int]) -> Iterator[tuple[int, str]]:
    """The evaluations at the very last step that are smaller than each earlier one, as after a crash."""
    last = max((step for step, _ in sizes), default=None)
    for (step, mode), rows in sizes.items():
        if step == last and is_evaluation(mode):
            earlier = [size for place, size in sizes.items() if place[1] == mode and place[0] < step]
            yield from [(step, mode)] if rows < min(earlier, default=0) else []


def _split(table: pa.Table) -> Iterator[tuple[tuple[int, str], pa.Table]]:
    """Generations are sorted, so the rows of a step and mode are adjacent."""
    table, start = table.filter(pc.field(STEP).is_valid() & pc.field(MODE).is_valid()), 0
    for step, mode, rows in stints_in(table):
        yield (step, mode), table.slice(start, rows)
        start += rows


def _sums(table: pa.Table, names: Sequence[str]) -> Iterator[tuple[tuple[int, str], pa.Table, np.ndarray]]:
    """For each step and mode, its rows, and each column's sum and number of values."""
    table = table.filter(pc.field(STEP).is_valid() & pc.field(MODE).is_valid())
    pieces, numbers = list(_split(table)), measures.as_numbers(table)
    starts = np.cumsum([0, *(len(rows) for _, rows in pieces[:-1])])
    sums = np.zeros((len(pieces), len(names), 2))
    for position, name in enumerate(names):
        if pieces and name in numbers.column_names:
            values = numbers[name].fill_null(math.nan).to_numpy()
            known = ~np.isnan(values)
            with np.errstate(all="ignore"):
                sums[:, position] = np.add.reduceat(np.c_[np.where(known, values, 0), known], starts)
    return ((place, rows, one) for (place, rows), one in zip(pieces, sums, strict=True))


def _rollout_means(rows: GenerationRows, names: Sequence[str], abandoned: int) -> list[float | None]:
    means: list[float | None] = [None] * len(names)
    with suppress(Unclear):
        rollouts = rollouts_in(rows) if len(rows := last_attempt(rows, abandoned)) else []
        for at, name in enumerate(names):
            with suppress(Unclear, OverflowError, StatisticsError):
                scores = scores_of(rollouts, measures.finite_numbers(rows.table, name))
                means[at] = fmean(score for score in scores if score is not None)
    return means
