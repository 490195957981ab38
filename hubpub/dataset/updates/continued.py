"""Add the generations that were read after a cursor. Only the row groups that share a step with them are fetched."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from hubpub.dataset.state import RunState
from hubpub.dataset.updates.rewritten import not_rewritten, rewritten_keys
from hubpub.run import GENERATIONS
from hubpub.runtime.scratch import Scratch
from hubpub.staging.cursor import CannotContinue
from hubpub.staging.runs import StagedRun
from hubpub.tables import kinds as k
from hubpub.tables.matching import matching_parts, with_old_parts
from hubpub.tables.parts import Part, Table
from hubpub.tables.sorting import NO_STEP, count_before, merged, sort_steps


class _Insertion(NamedTuple):
    """Some new rows, and the published row groups that have their steps. With none, `groups` is where the rows go."""

    rows: range
    groups: range


def continued(published: RunState, staged: StagedRun, scratch: Scratch, *, is_proven: bool) -> Table | None:
    """The whole table, or None if it is unchanged. Raises `CannotContinue` if only a whole reading can tell."""
    new, run = staged.tables.get(GENERATIONS, Table()), staged.run
    record, steps = published.record.tables[GENERATIONS], sort_steps(new.parts)
    if staged.skipped_steps:
        # Either could mean a different run in the same folder, which `Rewriting` decides.
        has_new_start = not is_proven and not {record.first_step, record.first_train_step}.isdisjoint(steps.tolist())
        if has_new_start or max([*staged.skipped_steps, *steps[-1:]]) < (record.last_step or 0):
            raise CannotContinue
    if not new.parts:
        return None
    if not k.can_widen(record.kinds, new.kinds):
        raise CannotContinue

    old = published.table(GENERATIONS)
    rewritten = rewritten_keys(new, run, record.rows_by_mode) if staged.skipped_steps else None
    parts: list[Part] = []
    done = 0
    for rows, groups in _insertions(steps, published):
        added = new.sliced(rows.start, rows.stop, scratch).parts
        touched = Table(old.parts[groups.start : groups.stop], old.kinds)
        if rewritten is None:
            # In a log without steps, every row group shares the new rows' step.
            before = count_before(touched.parts, added[0])
            both = [
                *touched.parts[:before],
                *merged(Table([*touched.parts[before:], *added], new.kinds), scratch).parts,
            ]
        else:
            kept = touched.filtered(not_rewritten(touched, rewritten), scratch)
            table = merged(Table([*kept.parts, *added], new.kinds), scratch)
            # A step is read again when its metrics change, and then mostly has the same rows.
            both = [*with_old_parts(matching_parts(touched, table), table, scratch).parts]
        parts += [*old.parts[done : groups.start], *both]
        done = groups.stop
    parts += old.parts[done:]
    is_same = new.kinds == old.kinds and [part.digest for part in parts] == [part.digest for part in old.parts]
    return None if is_same else Table(parts, new.kinds)


def _insertions(steps: np.ndarray, published: RunState) -> Iterator[_Insertion]:
    outlines = published.outlines(published.table(GENERATIONS).parts)
    firsts = [NO_STEP if one.first_step is None else one.first_step for one in outlines]
    lasts = [NO_STEP if one.rows_without_step or one.last_step is None else one.last_step for one in outlines]
    starts, stops = np.searchsorted(lasts, steps), np.searchsorted(firsts, steps, "right")
    # A row starts a new insertion unless it shares a row group, or a gap between two, with the row before.
    is_apart = (starts[1:] >= stops[:-1]) & ((starts[1:] != starts[:-1]) | (stops[1:] != stops[:-1]))
    cuts = [0, *(np.flatnonzero(is_apart) + 1).tolist(), len(steps)]
    for start, stop in pairwise(cuts):
        yield _Insertion(range(start, stop), range(starts[start], stops[stop - 1]))
