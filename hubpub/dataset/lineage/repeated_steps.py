"""Find the metrics rows that still count after a trainer went back and repeated steps in the same folder.

A row is left out only on evidence that its step was repeated, because a log can also just be out of order.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from itertools import compress, pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hubpub.metrics.modes import STEP_MARKERS, is_training
from hubpub.run import MODE, STEP, TIMESTAMP
from hubpub.tables import kinds as k
from hubpub.tables.parts import Table
from hubpub.tables.schema import FIXED

_MOST_LABELS = 50
_LOOK_AHEAD_ROWS = 50


class RowKey(NamedTuple):
    """Rows with equal keys are the same measurement, taken twice."""

    step: int | None
    mode: str
    fields: frozenset[str]
    # The row's values in text columns that have few distinct values, such as the name of an evaluation set.
    labels: tuple[str | None, ...]


def steps_by_mode(table: Table) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """For each mode, the positions and steps of its rows. Rows without a step are skipped."""
    if not table.parts:
        return
    rows = pa.concat_tables(part.read([STEP, MODE]) for part in table.parts)
    for mode in pc.unique(rows[MODE]).to_pylist():
        chosen = pc.and_(pc.equal(rows[MODE], mode), rows[STEP].is_valid())
        yield mode, np.flatnonzero(chosen.to_numpy()), rows[STEP].filter(chosen).to_numpy()


def _row_keys(table: Table) -> list[RowKey]:
    fields: list[frozenset[str]] = []
    texts: dict[str, list[str | None]] = {name: [] for name, kind in table.kinds.items() if kind == k.TEXT}
    for part in table.parts:
        rows = table.read(part)
        names = [name for name in rows.column_names if name not in FIXED and name != TIMESTAMP]
        filled = np.zeros((len(rows), len(names)), bool)
        for index, name in enumerate(names):
            filled[:, index] = rows[name].is_valid().to_numpy()
        patterns = list(map(bytes, filled))
        sets = {pattern: frozenset(compress(names, pattern)) for pattern in set(patterns)}
        fields += map(sets.__getitem__, patterns)
        for name, cells in texts.items():
            cells += rows[name].to_pylist() if name in names else [None] * len(rows)
    few = min(max(2, table.rows // 2), _MOST_LABELS)
    labels = [cells for cells in texts.values() if len(set(cells) - {None}) <= few]
    keys = zip(table.values(STEP), table.values(MODE), fields, *labels, strict=True)
    return [RowKey(step, mode, names, tuple(values)) for step, mode, names, *values in keys]


def current_rows(table: Table) -> np.ndarray:
    """A mask of the rows that no later attempt superseded."""
    keep = np.ones(table.rows, bool)
    if all(len(np.unique(steps)) == len(steps) for _, _, steps in steps_by_mode(table)):
        return keep
    keys = _row_keys(table)
    restarts = _restarts(keys)
    redone_from = None
    for index in reversed(range(len(keys))):
        step = keys[index].step
        if step is not None and redone_from is not None and step >= redone_from:
            keep[index] = False
        elif index in restarts:
            redone_from = step
    _drop_repeats(keys, keep)
    return keep


def _restarts(keys: list[RowKey]) -> set[int]:
    """The index of the first row of each new attempt."""
    steps = _training_steps(keys)
    repeated = {step for (one, step), (other, _) in pairwise(steps) if keys[one] == keys[other]}
    repeats_are_usual = _is_the_rule(repeated, {step for _, step in steps})
    done: dict[int, RowKey] = {}
    restarts = set()
    for position, (index, step) in enumerate(steps):
        if step in done:
            previous, reached = steps[position - 1]
            following = next(
                (later for _, later in steps[position : position + _LOOK_AHEAD_ROWS] if later != step), None
            )
            if step == reached:
                is_restart = keys[index] == keys[previous] and not repeats_are_usual
            elif following is None:
                is_restart = step < reached and keys[index] == done[step]
            else:
                is_restart = step < following <= reached
            if is_restart:
                restarts.add(_start_of_step(keys, index, previous) if step < reached else index)
        done[step] = keys[index]
    return restarts


def _start_of_step(keys: list[RowKey], index: int, after: int) -> int:
    while index - 1 > after and keys[index - 1].step == keys[index].step:
        index -= 1
    return index


def _training_steps(keys: list[RowKey]) -> list[tuple[int, int]]:
    """The index and step of the training rows that hold one marker metric, such as `loss`.

    Only one metric is followed, because several processes may write to the same log, each at its own step.
    """
    train = [(index, key.step) for index, key in enumerate(keys) if is_training(key.mode) and key.step is not None]
    filled: Counter[str] = Counter()
    for fields, rows in Counter(keys[index].fields for index, _ in train).items():
        filled.update(dict.fromkeys(fields, rows))
    marker = max(
        [name for name in STEP_MARKERS if name in filled] or sorted(filled), key=filled.__getitem__, default=""
    )
    return [(index, step) for index, step in train if marker in keys[index].fields]


def _drop_repeats(keys: list[RowKey], keep: np.ndarray) -> None:
    """Keep only the last of the rows with equal keys, such as an eval repeated on a resume. Updates `keep`."""
    series: dict[RowKey, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    for index, key in enumerate(keys):
        if keep[index] and key.step is not None:
            series[key._replace(step=None)][key.step].append(index)
    for by_step in series.values():
        repeated = [step for step, indexes in by_step.items() if len(indexes) > 1]
        if not _is_the_rule(repeated, by_step):
            keep[[index for step in repeated for index in by_step[step][:-1]]] = False


def _is_the_rule(repeated_steps: Collection[int], steps: Collection[int]) -> bool:
    """Whether most steps repeat. Then the run simply logs several rows per step, such as one per minibatch."""
    return 2 * len(repeated_steps) > len(steps)
