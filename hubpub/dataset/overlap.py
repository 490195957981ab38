"""Compare a source's table with a published run's: which rows both hold, and at which steps they differ.

Row groups that match whole are set aside first, so that only the others are compared row by row.
"""

import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, product
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from hubpub.dataset.kept_images import with_published_images
from hubpub.dataset.state import RunState
from hubpub.formats.media import CAPTION, list_in, with_bare_blocks
from hubpub.metrics.matching import is_close, paired, without_rough_copies
from hubpub.privacy.screen import Screen
from hubpub.privacy.secret_scan import MASK_START
from hubpub.run import EVAL, GENERATIONS, METRICS, MODE, STEP, TIMESTAMP, TRAIN, UNKNOWN, Row, is_image
from hubpub.runtime.scratch import Scratch
from hubpub.staging.runs import StagedRun
from hubpub.tables import kinds as k
from hubpub.tables.matching import matching_parts, row_hash, same, without
from hubpub.tables.parts import Part, Table
from hubpub.tables.screening import screened_row
from hubpub.tables.sorting import NO_STEP, sort_steps

_MASK = re.compile(rf"{re.escape(MASK_START)}[^\]]*\]")
# A reader puts these before a column's name once the metrics tell it a reward from an extra column.
_SORTED_INTO = re.compile(r"^(rewards|extra)/")
_MOST_COMPARED_ROWS = 20


@dataclass
class Agreement:
    """The steps at which two tables hold the same rows, and those at which they hold others."""

    shared: set[int] = field(default_factory=set)
    differing: set[int] = field(default_factory=set)
    # Those of the differing steps at which most rows are still equal.
    drifting: set[int] = field(default_factory=set)

    def __or__(self, other: "Agreement") -> "Agreement":
        return Agreement(self.shared | other.shared, self.differing | other.differing, self.drifting | other.drifting)


class _Mark(NamedTuple):
    """A row, without its values."""

    position: int
    mode: str
    key: int
    prompt: int
    # None if it lacks any.
    images: int | None
    # It has a tracker's word for an image, or its description, as an earlier hubpub published them.
    has_stand_in: bool


@dataclass
class SharedSpan:
    """Some neighbouring published row groups, and the source's rows at their steps. Either may be empty."""

    old: Table
    new: Table
    overlap: "Overlap"

    @cached_property
    def matches(self) -> dict[int, Part]:
        return matching_parts(self.old, self.new) if self.new.parts else {}

    @cached_property
    def only_old(self) -> Table:
        matched = set(map(id, self.matches.values()))
        unmatched = [part for part in self.old.parts if id(part) not in matched]
        return Table(unmatched, self.old.kinds).copied(self.overlap.scratch)

    @cached_property
    def only_new(self) -> Table:
        return without(self.matches, self.new, self.overlap.scratch)

    @cached_property
    def verdict(self) -> tuple[np.ndarray, Agreement]:
        """For each row of `only_old`, whether the source lacks it and has not done its step again."""
        agreement, stays = Agreement(), np.zeros(self.only_old.rows, bool)
        new_steps = sort_steps(self.new.parts)
        for start, part in self.matches.items():
            agreement.shared.update(new_steps[start : start + part.rows].tolist())
        old_steps = set(sort_steps(self.only_old.parts).tolist())
        near = [part for part in self.only_new.parts if not old_steps.isdisjoint(sort_steps([part]).tolist())]
        old, new = self._marks(self.only_old), self._marks(Table(near, self.new.kinds))
        for step, published in old.items():
            # Images tell rows apart only where both have them.
            blind = {mark.key for mark in (*published, *new[step]) if mark.images is None}
            lacking, fresh = (
                [mark._replace(images=None) if mark.key in blind else mark for mark in marks] if blind else marks
                for marks in (published, new[step])
            )
            # A row may have been published before its mode was known.
            for pair_by in (attrgetter("mode", "key", "images"), attrgetter("key", "images")):
                lacking, fresh = _unpaired(lacking, fresh, pair_by), _unpaired(fresh, lacking, pair_by)
            # Such a row was a tracker's repeat of another, which its new file names hid.
            known = {mark.key for mark in new[step]} if self.overlap.staged.run.rewrites_steps else ()
            lacking = [mark for mark in lacking if not (mark.has_stand_in and mark.key in known)]
            redone = self._redone_modes(published, new[step])
            stays[[mark.position for mark in lacking if mark.mode not in redone]] = True
            shared = len(published) - len(lacking)
            fresh_modes = _modes(fresh)
            rivals = [mark for mark in lacking if mark.mode in fresh_modes or UNKNOWN in (mark.mode, *fresh_modes)]
            # An evaluation that overwrites some of a step's rows has other prompts.
            answers_again = not {mark.prompt for mark in rivals}.isdisjoint(mark.prompt for mark in fresh)
            if answers_again or shared < min(len(rivals), len(fresh)) or not _modes(lacking).isdisjoint(redone):
                agreement.differing.add(step)
                agreement.drifting.update([step] if shared > len(lacking) else [])
            elif shared:
                agreement.shared.add(step)
        agreement.shared -= agreement.differing
        return stays, agreement

    def _redone_modes(self, published: list[_Mark], logged: list[_Mark]) -> set[str]:
        """The modes in which the trainer did the step again. An evaluation that overwrites its file does not."""
        if not self.overlap.staged.run.rewrites_steps:
            return set()
        known = {(mark.mode, mark.key) for mark in published}
        redone = {mark.mode for mark in logged if (mark.mode, mark.key) not in known} - {UNKNOWN}
        return redone | {UNKNOWN} if TRAIN in redone and EVAL not in _modes(logged) else redone

    def _marks(self, table: Table) -> defaultdict[int, list[_Mark]]:
        marks = defaultdict(list)
        # Such a trainer labels its evaluations, and writes them to files of their own.
        unknown = TRAIN if self.overlap.staged.run.has_file_per_mode else UNKNOWN
        for position, row in enumerate(table.logged_rows()):
            mode = unknown if row[MODE] == UNKNOWN else row[MODE]
            key = self.overlap.key_of(self._as_published(row) if table is not self.only_old else row)
            cells = [row.get(name) for name in self.overlap.image_columns]
            odd = [cell for cell in cells if not (is_image(cell) or k.are_images(cell))]
            prompt, images = hash(repr(list_in(row.get("prompt")))), row_hash(cells) if cells and not odd else None
            marks[row.get(STEP, NO_STEP)].append(_Mark(position, mode, key, prompt, images, any(odd)))
        return marks

    def _as_published(self, row: Row) -> Row:
        """The published row of which this one is a copy with a newly masked secret, or else the row itself."""
        if not self.overlap.staged.masked or MASK_START not in repr(row):
            return row
        copies = self._old_rows_at.get(row.get(STEP), ())
        return next((old for old in copies if same(old, _unmasked(row, old))), row)

    @cached_property
    def _old_rows_at(self) -> dict[int | None, list[Row]]:
        steps = {row.get(STEP) for row in self.only_new.logged_rows() if MASK_START in repr(row)}
        rows = defaultdict(list)
        for row in (row for row in self.only_old.logged_rows() if row.get(STEP) in steps):
            rows[row.get(STEP)].append(row)
        return rows


@dataclass
class Overlap:
    """One table of a staged source against that of a published run. Nothing is fetched until it is needed."""

    published: RunState
    staged: StagedRun
    name: str
    scratch: Scratch

    @cached_property
    def new(self) -> Table:
        """The source's table, with the published images that it has lost."""
        table, kinds = self.staged.tables[self.name], self.published.record.tables[self.name].kinds
        if self.name == GENERATIONS and self.published.record.is_recorded and not self.staged.run.recorded:
            # A tracker's table or TRL's files are only a sample of those steps.
            last_step = self.published.record.tables[GENERATIONS].last_step or 0
            return table.filtered(sort_steps(table.parts) > last_step, self.scratch)
        kept = {name for name in self.image_columns if kinds.get(name) in k.IMAGE_KINDS}
        kept |= kinds.keys() & {name + CAPTION for name in self.image_columns}
        return with_published_images(table, self.published, kept, self.key_of, self.scratch) if kept else table

    @cached_property
    def image_columns(self) -> list[str]:
        kinds = k.join_all([self.published.record.tables[self.name].kinds, self.staged.tables[self.name].kinds])
        names = self.staged.image_columns.union(name for name in kinds if kinds[name] in k.IMAGE_KINDS)
        return sorted(names) if self.name == GENERATIONS else []

    @cached_property
    def is_identical(self) -> bool:
        return self.published.details.row_groups[self.name] == [part.digest for part in self.new.parts]

    @cached_property
    def spans(self) -> list[SharedSpan]:
        """Both tables, in order. Row groups that share no step with the source stand alone, and are not read."""
        old = self.published.table(self.name)
        if self.name == METRICS:
            return [SharedSpan(old, self.new, self)]
        steps, spans, done = sort_steps(self.new.parts), [], 0
        touched: list[Part] = []
        digests = {part.digest for part in self.new.parts}
        for part in old.parts:
            if part.digest in digests:
                touched.append(part)
                continue
            outline = self.published.outline(part)
            first = NO_STEP if outline.first_step is None else outline.first_step
            last = NO_STEP if outline.rows_without_step or outline.last_step is None else outline.last_step
            start = int(np.searchsorted(steps, first))
            if start < np.searchsorted(steps, last, "right"):
                touched.append(part)
                continue
            if touched or start > done:
                spans.append(SharedSpan(Table(touched, old.kinds), self.new.sliced(done, start, self.scratch), self))
            spans.append(SharedSpan(Table([part], old.kinds), Table(), self))
            touched, done = [], start
        return [*spans, SharedSpan(Table(touched, old.kinds), self.new.sliced(done, len(steps), self.scratch), self)]

    @cached_property
    def agreement(self) -> Agreement:
        if self.is_identical:
            return Agreement(set(sort_steps(self.new.parts).tolist()))
        if self.name == METRICS and self.staged.run.rewrites_steps and not self.only_grew:
            return agreement_of(self.metrics_rows)
        agreement = Agreement()
        for span in (span for span in self.spans if span.old.parts and span.new.parts):
            agreement |= span.verdict[1]
        return agreement

    @cached_property
    def lacking_rows(self) -> int:
        """How many of the published rows the source lacks."""
        if self.is_identical:
            return 0
        return sum(int(both.verdict[0].sum()) if both.new.parts else both.old.rows for both in self.spans)

    @property
    def only_grew(self) -> bool:
        """Whether the metrics start with the published rows, as those of a live run usually do."""
        (both,) = self.spans
        return list(both.matches) == list(accumulate((part.rows for part in both.old.parts[:-1]), initial=0))

    @cached_property
    def metrics_rows(self) -> "PairedRows":
        old, new = list(self.published.table(METRICS).logged_rows()), list(self.new.logged_rows())
        if self._lifted.drops:
            whole = {row_hash(self._without_lifted(row)): row for row in new}
            old = [dict(whole.get(row_hash(self._without_lifted(row)), row)) for row in old]
        return PairedRows.of(old, new)

    def key_of(self, row: Row) -> int:
        """Equal for two readings of one logged row. A trainer's row may get its mode and total reward only later.

        Its images may come and go, and TRL's conversations in W&B were once published as JSON text.
        """
        row = self._without_lifted(row)
        if names := self.image_columns:
            row = {name: with_bare_blocks(row[name]) for name in row if name.removesuffix(CAPTION) not in names}
        if not self.staged.run.rewrites_steps:
            return row_hash(row)
        row = row | {name: list_in(row[name]) for name in ("prompt", "completion") if name in row}
        cells = ((self._compared.get(name), value) for name, value in row.items())
        return row_hash({name: _as_any_logger_has_it(value) for name, value in cells if name and value == value})

    def _without_lifted(self, row: Row) -> Row:
        """Without what the published run lacks only because it was dropped."""
        return screened_row(row, self._lifted, is_metrics=self.name == METRICS) if self._lifted.drops else row

    @cached_property
    def _lifted(self) -> Screen:
        return Screen(drop for drop in self.published.record.dropped if drop not in self.staged.screen.drops)

    @cached_property
    def _compared(self) -> dict[str, str]:
        """The logged columns that both tables have, each with the name that it is compared under."""
        old, new = (
            {name: _SORTED_INTO.sub("", name) for name, kind in kinds.items() if kind != k.NULL}
            for kinds in (self.published.record.tables[self.name].kinds, self.staged.tables[self.name].kinds)
        )
        derived = {TIMESTAMP, *self.staged.run.derived, *self.published.details.derived_columns}
        common = set(old.values()) & set(new.values())
        return {name: short for name, short in (old | new).items() if short in common and name not in derived}


class PairedRows(NamedTuple):
    """Two readings of a trainer's metrics, each without the rows of which the other has a more exact copy."""

    old: list[Row]
    new: list[Row]
    # For each old row that the new reading has too, its position there.
    pairs: dict[int, int]
    rough_copies: list[Row]

    @classmethod
    def of(cls, old: list[Row], new: list[Row]) -> "PairedRows":
        # One of the two may come from a rougher log than the other, such as the console before the first checkpoint.
        best_old, best_new = without_rough_copies(old, new)
        best = set(map(id, (*best_old, *best_new)))
        return cls(best_old, best_new, paired(best_old, best_new), [row for row in (*old, *new) if id(row) not in best])


def agreement_of(rows: PairedRows) -> Agreement:
    copies = [*map(rows.old.__getitem__, rows.pairs), *rows.rough_copies]
    agreement = Agreement({row.get(STEP, NO_STEP) for row in copies})
    old, new = _by_step(rows.old, rows.pairs.keys()), _by_step(rows.new, set(rows.pairs.values()))
    for step in old.keys() & new.keys():
        # Loggers may each have keys of their own.
        for published, logged in product(old[step][:_MOST_COMPARED_ROWS], new[step][:_MOST_COMPARED_ROWS]):
            names = published.keys() & logged.keys() - {STEP, MODE, TIMESTAMP, "epoch"}
            if names and not all(is_close(published[name], logged[name]) for name in names):
                agreement.differing.add(step)
            elif 2 * len(names) > min(len(published), len(logged)):
                agreement.shared.add(step)
    agreement.shared -= agreement.differing
    return agreement


def overlaps(published: RunState, staged: StagedRun, scratch: Scratch) -> dict[str, Overlap]:
    """For each table that both have. The metrics come first, as they are quicker to compare."""
    both = (name for name in (METRICS, GENERATIONS) if name in staged.tables and name in published.record.tables)
    return {name: Overlap(published, staged, name, scratch) for name in both}


def _by_step(rows: list[Row], left_out: Collection[int]) -> dict[int, list[Row]]:
    by_step = defaultdict(list)
    for index, row in enumerate(rows):
        if index not in left_out:
            by_step[row.get(STEP, NO_STEP)].append(row)
    return by_step


def _unpaired(marks: list[_Mark], others: list[_Mark], pair_by: Callable[[_Mark], object]) -> list[_Mark]:
    free, unpaired = Counter(map(pair_by, others)), []
    for mark in marks:
        free[pair_by(mark)] -= 1
        if free[pair_by(mark)] < 0:
            unpaired.append(mark)
    return unpaired


def _modes(marks: list[_Mark]) -> set[str]:
    return {mark.mode for mark in marks}


def _as_any_logger_has_it(value: Any) -> Any:
    return array("f", [value])[0] if type(value) in (int, float) and abs(value) < 2**127 else value


def _unmasked(new: Any, old: Any) -> Any:
    """`new`, with the text of `old` wherever it is that text with secrets masked."""
    if type(new) is dict and type(old) is dict:
        return {key: _unmasked(value, old.get(key)) for key, value in new.items()}
    if type(new) is list and type(old) is list and len(new) == len(old):
        return list(map(_unmasked, new, old))
    return old if type(new) is type(old) is str and _is_masked_copy(new, old) else new


def _is_masked_copy(masked: str, text: str) -> bool:
    first, *others = _MASK.split(masked)
    if not others or not text.startswith(first):
        return False
    position = len(first)
    for part in others[:-1]:
        if (found := text.find(part, position)) < 0:
            return False
        position = found + len(part)
    return text.endswith(others[-1], position)
