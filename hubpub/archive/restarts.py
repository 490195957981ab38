"""Which metrics rows still count after a trainer went back and did steps again in the same folder."""

from collections import Counter, defaultdict
from itertools import compress, pairwise
from typing import NamedTuple

import numpy as np

from hubpub.tables.fixed_columns import TRAIN
from hubpub.tables.parts import Table
from hubpub.tables.schema import FIXED, MODE, STEP, TIMESTAMP

# A step that goes back counts as a restart only in one series, since several processes may write one log out of step.
_PACEMAKERS = ("loss", "reward", "critic/score/mean", "train/loss", "train/reward")


class RowKey(NamedTuple):
    step: int | None
    mode: str
    fields: frozenset[str]


def row_keys(table: Table) -> list[RowKey]:
    keys: list[RowKey] = []
    for part in table.parts:
        rows = part.read()
        names = [name for name in rows.column_names if name not in FIXED and name != TIMESTAMP]
        filled = np.zeros((len(rows), len(names)), bool)
        for index, name in enumerate(names):
            filled[:, index] = rows[name].is_valid().to_numpy()
        patterns = list(map(bytes, filled))
        fields = {pattern: frozenset(compress(names, pattern)) for pattern in set(patterns)}
        keys += map(RowKey, rows[STEP].to_pylist(), rows[MODE].to_pylist(), (fields[pattern] for pattern in patterns))
    return keys


def current_rows(keys: list[RowKey]) -> np.ndarray:
    """A mask of the rows that no later attempt superseded."""
    keep = np.ones(len(keys), bool)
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
    paced = _paced_rows(keys)
    pairs = list(pairwise(paced))
    repeats = {later for earlier, later in pairs if keys[earlier] == keys[later]}
    if _is_the_rule({keys[index].step for index in repeats}, {keys[index].step for index in paced}):
        repeats = set()
    restarts = set()
    for earlier, later in pairs:
        if later in repeats:
            restarts.add(later)
        elif (keys[later].step or 0) < (keys[earlier].step or 0):
            while later - 1 > earlier and keys[later - 1].step == keys[later].step:
                later -= 1
            restarts.add(later)
    return restarts


def _paced_rows(keys: list[RowKey]) -> list[int]:
    train = [index for index, key in enumerate(keys) if key.mode == TRAIN and key.step is not None]
    filled: Counter[str] = Counter()
    for fields, rows in Counter(keys[index].fields for index in train).items():
        filled.update(dict.fromkeys(fields, rows))
    candidates = [name for name in _PACEMAKERS if name in filled] or sorted(filled)
    pacemaker = max(candidates, key=filled.__getitem__, default=None)
    return [index for index in train if pacemaker in keys[index].fields]


def _drop_repeats(keys: list[RowKey], keep: np.ndarray) -> None:
    """Of rows alike in step, mode and fields, such as an eval done again on resuming, the last one counts."""
    series: dict[object, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    for index, key in enumerate(keys):
        if keep[index] and key.step is not None:
            series[key.mode, key.fields][key.step].append(index)
    for by_step in series.values():
        repeated = {step for step, indexes in by_step.items() if len(indexes) > 1}
        if not _is_the_rule(repeated, set(by_step)):
            keep[[index for step in repeated for index in by_step[step][:-1]]] = False


def _is_the_rule(repeated_steps: set[int] | set[int | None], steps: set[int] | set[int | None]) -> bool:
    """Where most steps have several rows, as with one row an eval set, that is how the run logs."""
    return 2 * len(repeated_steps) > len(steps)
