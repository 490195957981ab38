"""Find the row groups of a published table among the rows of a new one."""

from collections import defaultdict
from functools import lru_cache

import numpy as np
import pyarrow as pa

from hubpub.runtime.scratch import Scratch
from hubpub.tables import kinds as k
from hubpub.tables.conform import conform
from hubpub.tables.parts import Part, Table
from hubpub.tables.schema import choose_columns
from hubpub.tables.sorting import sort_steps, steps_of


def matching_parts(old: Table, new: Table) -> dict[int, Part]:
    """The old parts whose rows are all in `new`, each under the position of its first row there.

    A part with an equal digest is not read. Any other is looked for where its first step begins, so a part that is
    missing from the result may still have equal rows.
    """
    kinds, steps = choose_columns(k.join_all([old.kinds, new.kinds])), sort_steps(new.parts)
    starts = np.cumsum([0, *(part.rows for part in new.parts)])
    starts_by_digest = defaultdict(list)
    for part, start in zip(new.parts, starts.tolist(), strict=False):
        starts_by_digest[part.digest].append(start)

    @lru_cache(1)
    def new_part(index: int) -> pa.Table:
        return conform(new.parts[index].read(), new.parts[index].stashed, new.kinds, kinds)

    def is_at(start: int, rows: pa.Table) -> bool:
        if start + len(rows) > len(steps):
            return False
        while len(rows):
            index = int(np.searchsorted(starts, start, "right")) - 1
            theirs = new_part(index).slice(start - starts[index], len(rows))
            if not _are_equal(rows.slice(0, len(theirs)), theirs):
                return False
            rows, start = rows.slice(len(theirs)), start + len(theirs)
        return True

    found: dict[int, Part] = {}
    # Where the last match ended, and how many old rows the last step has had so far.
    end, last_step, at_last_step = 0, None, 0
    for part in old.parts:
        start = next((start for start in starts_by_digest[part.digest] if start >= end), None)
        if start is None:
            rows = conform(part.read(), part.stashed, old.kinds, kinds)
            own = steps_of(rows)
            guess = int(np.searchsorted(steps, own[0])) + (at_last_step if own[0] == last_step else 0)
            start = guess if guess >= end and is_at(guess, rows) else None
        else:
            own = steps[start : start + part.rows]
        if start is not None:
            found[start], end = part, start + part.rows
        at_last_step = int((own == own[-1]).sum()) + (at_last_step if own[-1] == last_step else 0)
        last_step = own[-1]
    return found


def without(matches: dict[int, Part], new: Table, scratch: Scratch) -> Table:
    """The rows of `new` that no old part matched."""
    keep = np.ones(new.rows, bool)
    for start, part in matches.items():
        keep[start : start + part.rows] = False
    return new.filtered(keep, scratch)


def with_old_parts(matches: dict[int, Part], new: Table, scratch: Scratch) -> Table:
    """The rows of `new`, in the old parts wherever those match, so that their files need not be written again."""
    parts: list[Part] = []
    end = 0
    for start, part in matches.items():
        parts += [*new.sliced(end, start, scratch).parts, part] if start > end else [part]
        end = start + part.rows
    return Table([*parts, *new.sliced(end, new.rows, scratch).parts], new.kinds)


def _are_equal(one: pa.Table, other: pa.Table) -> bool:
    ours, theirs = (
        {name: column for name, column in zip(rows.column_names, rows.columns, strict=True) if _has_values(column)}
        for rows in (one, other)
    )
    return ours.keys() == theirs.keys() and all(_is_same_column(ours[name], theirs[name]) for name in ours)


def _has_values(column: pa.ChunkedArray) -> bool:
    return bool(column.null_count < len(column))


def _is_same_column(one: pa.ChunkedArray, other: pa.ChunkedArray) -> bool:
    if not pa.types.is_floating(one.type):
        return bool(one.equals(other))
    # To Arrow, NaN does not equal NaN.
    return one.is_valid().equals(other.is_valid()) and np.array_equal(one.to_numpy(), other.to_numpy(), equal_nan=True)
