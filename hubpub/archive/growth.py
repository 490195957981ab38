"""Whether staged rows continue a published run, and what its tables then hold.

Row groups with equal digests are known to be equal, so only the others are fetched and compared value by value.
"""

import json
import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from hubpub.archive.layout import TABLES
from hubpub.archive.measures import describe
from hubpub.archive.state import Entry
from hubpub.errors import InputError
from hubpub.readers import verl
from hubpub.run import METRICS, Logged, Reading, Row, Run
from hubpub.scratch import Scratch
from hubpub.staging.logs import stage_logs
from hubpub.staging.rules import Rules
from hubpub.staging.runs import StagedRun
from hubpub.tables import kinds as k
from hubpub.tables.fixed_columns import EVAL, TRAIN, UNKNOWN
from hubpub.tables.parts import Table
from hubpub.tables.schema import MODE, STEP, TIMESTAMP, choose_columns
from hubpub.tables.sorting import merged
from hubpub.wording import count

_FLOAT32_TOLERANCE = 2**-23


class DifferentRun(InputError):
    """The source does not continue the run that is published under its id."""


class ShrunkRun(DifferentRun):
    """It only lacks published rows, as a log does while it is being written again."""


class _Differs(Exception):
    def __init__(self, how: str, *, only_shrunk: bool = False) -> None:
        super().__init__(how)
        self.error = ShrunkRun if only_shrunk else DifferentRun


def grown_tables(published: Entry, staged: StagedRun, source: Path, scratch: Scratch) -> dict[str, Table]:
    """The tables that change. Raises `InputError` if the staged rows are not the published run's."""
    changed = {}
    is_proven = False
    try:
        # Metrics first: where they show that it is the same run, its trainer may rewrite any generation.
        for name in reversed(TABLES):
            table = staged.tables.get(name)
            if name not in published.record.tables:
                grown = table
            elif table is None:
                if not (staged.run.partial or staged.run.rewrites_steps or published.record.adopted):
                    raise _Differs(f"it has {name}, and this one has none", only_shrunk=True)
                grown = None
            else:
                grown = _Comparison(published, name, table, staged.run, scratch).grown(is_proven)
                is_proven = True
            if grown:
                changed[name] = grown
    except _Differs as difference:
        raise difference.error(
            f"{source}: a different run is already published as {published.record.run_id}: {difference}. "
            "Give this one another id with --run-id, or overwrite the published one with --replace."
        ) from None
    return changed


@dataclass
class _Comparison:
    published: Entry
    name: str
    new: Table
    run: Run
    scratch: Scratch

    def grown(self, is_proven: bool) -> Table | None:
        """The table to publish, or None if the published one holds it all."""
        if self._digests == [part.digest for part in self.new.parts]:
            # Columns of nothing but nulls are in no row group.
            return None if self.new.kinds == self.published.record.tables[self.name].kinds else self.new
        if not self.run.rewrites_steps:
            return self._appended()
        return self._merged_metrics() if self.name == METRICS else self._rewritten_generations(is_proven)

    @property
    def _digests(self) -> list[str]:
        return self.published.details.row_groups[self.name]

    @cached_property
    def _only_old(self) -> Table:
        return self.published.excerpt(
            self.name, _unmatched(self._digests, (p.digest for p in self.new.parts)), self.scratch
        )

    @cached_property
    def _only_new(self) -> Table:
        groups = _unmatched([part.digest for part in self.new.parts], self._digests)
        return Table([self.new.parts[group] for group in groups], self.new.kinds)

    def _appended(self) -> Table | None:
        before = self.published.record.tables[self.name].rows
        if self.new.rows < before:
            raise _Differs(
                f"it has {count(before, 'row')} of {self.name}, and this one only {self.new.rows:,}",
                only_shrunk=not _missing(_hashes(self._only_new.logged_rows()), _hashes(self._only_old.logged_rows())),
            )
        old_steps = set(self._only_old.values(STEP))
        parts = (Table([part], self.new.kinds) for part in self._only_new.parts)
        candidates = [part.parts[0] for part in parts if not old_steps.isdisjoint(part.values(STEP))]
        new_rows = Table(candidates, self.new.kinds).logged_rows()
        if missing := _missing(_hashes(self._only_old.logged_rows()), _hashes(new_rows)):
            raise _Differs(f"this one lacks {missing:,} of its rows of {self.name}, or has other values in them")
        return self.new if self.new.rows > before else None

    def _starts_afresh(self) -> bool:
        """A log that was truncated on a resume begins after the published one."""
        before, now = self.published.record.tables[self.name].first_train_step, describe(self.new)
        first = now.first_step if now.first_train_step is None else now.first_train_step - 1
        return self._may_start_late() and before is not None and first is not None and first >= before

    def _may_start_late(self) -> bool:
        """A Trainer's log never does, but the events of a later launch do, with no gap, when they are named alone."""
        history, last_step = self.run.history, self.published.record.tables[self.name].last_step
        if history is None:
            return True
        return self.run.partial and not history.checkpoints and 0 < (history.last_unseen_step or 0) <= (last_step or 0)

    def _check_not_shrunk(self) -> None:
        """For a source with nothing new in it."""
        before, now = self.published.record.tables[self.name].last_step, describe(self.new).last_step
        if not self.run.partial and before is not None and now is not None and now < before:
            raise _Differs(f"its {self.name} reach step {before:,}, and this one's only {now:,}", only_shrunk=True)

    def _merged_metrics(self) -> Table | None:
        old, new = list(self.published.table(METRICS).logged_rows()), list(self.new.logged_rows())
        pairs = _paired(old, new)
        if not self._starts_afresh():
            self._check_same_start(old, new, pairs)
        rows = _interleaved(old, new, pairs)
        if np.array_equal(_hashes(rows), _hashes(old)):
            self._check_not_shrunk()
            return None
        if np.array_equal(_hashes(rows), _hashes(new)):
            return self.new
        logs = [lambda: (Logged(row, Path(METRICS), line) for line, row in enumerate(rows, 1))]
        return stage_logs(logs, Rules(is_metrics=True), Reading(), "allow", self.scratch).table

    def _check_same_start(self, old: list[Row], new: list[Row], pairs: dict[int, int]) -> None:
        # A first eval is of the base model, which different experiments share.
        steps = {row.get(STEP) for row in new}
        common = [index for index, row in enumerate(old) if row.get(STEP) in steps]
        first = next((index for index in common if old[index].get(MODE) != EVAL), next(iter(common), None))
        if first is None and not (self.run.partial and self.run.history is None):
            raise _Differs("their metrics have no step in common")
        if first is not None and not any(old[index].get(STEP) == old[first].get(STEP) for index in pairs):
            raise _Differs(f"their metrics differ from step {old[first].get(STEP)} on")

    def _rewritten_generations(self, is_proven: bool) -> Table | None:
        if not is_proven and not self._starts_afresh():
            self._check_same_first_generations()
        rewritten = self._rewritten_keys()
        gone = np.array([key not in rewritten for key in _keys(self._only_old)], bool)
        kept = self._only_old.filtered(gone, self.scratch)
        if self._only_old.rows == kept.rows + self._only_new.rows:
            replaced = self._only_old.filtered(~gone, self.scratch)
            if not _missing(_hashes(replaced.logged_rows()), _hashes(self._only_new.logged_rows())):
                self._check_not_shrunk()
                return None
        if not kept.parts:
            return self.new
        kinds = choose_columns(k.join_all([kept.kinds, self.new.kinds]))
        return merged(Table([*kept.parts, *self.new.parts], kinds), self.scratch)

    def _rewritten_keys(self) -> set[tuple[int | None, str]]:
        """The steps and modes of the published generations that the new ones take the place of."""
        keys = set(_keys(self.new))
        has_file_per_mode = self.published.record.format == verl.FORMAT
        if not self.run.partial and not has_file_per_mode:
            return set(product({step for step, _ in keys}, set(self._only_old.values(MODE))))
        # A file says nothing of the step's other mode, but either push may have been unable to tell its own.
        doubtful = ((step, mode) for step, mode in keys if mode != EVAL or not has_file_per_mode)
        relabelled = {(step, TRAIN if mode == UNKNOWN else UNKNOWN) for step, mode in doubtful}
        return keys | relabelled | (set() if self.run.partial else _overwritten_by_validation(keys))

    def _check_same_first_generations(self) -> None:
        record = self.published.record.tables[self.name]
        step = record.first_step if record.first_train_step is None else record.first_train_step
        old, new = (_texts_at(table, step) for table in (self._only_old, self.new))
        if old and new and old.isdisjoint(new):
            raise _Differs(f"their generations differ at step {step}")


def _unmatched(digests: list[str], others: Iterable[str]) -> list[int]:
    spare: dict[str, int] = defaultdict(int)
    for digest in others:
        spare[digest] += 1
    unmatched = []
    for index, digest in enumerate(digests):
        spare[digest] -= 1
        if spare[digest] < 0:
            unmatched.append(index)
    return unmatched


def _keys(table: Table) -> Iterable[tuple[int | None, str]]:
    for part in table.parts:
        yield from zip(Table([part]).values(STEP), Table([part]).values(MODE), strict=True)


def _overwritten_by_validation(keys: set[tuple[int | None, str]]) -> set[tuple[int | None, str]]:
    """In a folder that verl's two dumps share. Rollouts before the first that remains were only deleted."""
    first_rollout = min((step for step, mode in keys if step is not None and mode != EVAL), default=math.inf)
    steps = {step for step, mode in keys if mode == EVAL and step is not None and step > first_rollout}
    return set(product(steps, (TRAIN, UNKNOWN)))


def _texts_at(table: Table, step: int | None) -> set[str]:
    parts = [part for part in table.parts if step in Table([part]).values(STEP)]
    rows = Table(parts, table.kinds).logged_rows()
    return {repr((row.get("prompt"), row.get("completion"))) for row in rows if row.get(STEP) == step}


def _hashes(rows: Iterable[Row]) -> np.ndarray:
    texts = (json.dumps(_whole_floats_as_ints(row), sort_keys=True).encode() for row in rows)
    return np.fromiter(map(xxhash.xxh3_64_intdigest, texts), np.uint64)


def _whole_floats_as_ints(value: Any) -> Any:
    """A column of integers becomes one of floats when a fraction is logged later."""
    if type(value) is dict:
        return {key: _whole_floats_as_ints(item) for key, item in value.items()}
    if type(value) is list:
        return list(map(_whole_floats_as_ints, value))
    return int(value) if type(value) is float and value.is_integer() else value


def _missing(old: np.ndarray, new: np.ndarray) -> int:
    """How many of `old` are not in `new`, counting repeats."""
    values, needed = np.unique(old, return_counts=True)
    new = np.sort(new)
    return int((needed - (np.searchsorted(new, values, "right") - np.searchsorted(new, values))).clip(0).sum())


def _paired(old: list[Row], new: list[Row]) -> dict[int, int]:
    """For published rows, the new row that is the same one, perhaps fuller or more precise."""
    free = defaultdict(list)
    for index, row in enumerate(new):
        free[repr(row.get(STEP))].append(index)
    pairs = {}
    for index, row in enumerate(old):
        candidates = free[repr(row.get(STEP))]
        if (match := next((other for other in candidates if _is_same_row(row, new[other])), None)) is not None:
            candidates.remove(match)
            pairs[index] = match
    return pairs


def _is_same_row(old: Row, new: Row) -> bool:
    fewer, more = sorted((row.keys() - {STEP, MODE, TIMESTAMP} for row in (old, new)), key=len)
    return fewer <= more and all(_is_close(old[name], new[name]) for name in fewer)


def _is_close(old: Any, new: Any) -> bool:
    if isinstance(old, int | float) and isinstance(new, int | float) and old != new:
        return (old != old and new != new) or math.isclose(old, new, rel_tol=_FLOAT32_TOLERANCE, abs_tol=1e-38)
    return old == new or repr(old) == repr(new)


def _interleaved(old: list[Row], new: list[Row], pairs: dict[int, int]) -> list[Row]:
    """The new rows, and each published row that the source no longer has, after the row that it followed."""
    rows = [[row] for row in [{}, *new]]
    position = 0
    for index, row in enumerate(old):
        if index in pairs:
            position = max(position, pairs[index] + 1)
            rows[pairs[index] + 1][0] = _fuller(row, new[pairs[index]])
        else:
            rows[position].append(row)
    return [row for group in rows for row in group][1:]


def _fuller(old: Row, new: Row) -> Row:
    """Both rows' fields. A value that the source now has only as a float32 keeps its published digits."""
    with np.errstate(over="ignore"):
        precise = {
            name: value
            for name, value in old.items()
            if type(value) is float and value != new.get(name) and float(np.float32(value)) == new.get(name)
        }
    return {**old, **new, **precise} | ({MODE: old[MODE]} if len(old) > len(new) else {})
