"""Compare values, rows and row groups, however they were stored. 1 equals 1.0, since a column can widen to floats."""

import json
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from hubpub.run import Row
from hubpub.runtime.scratch import Scratch
from hubpub.tables import kinds as k
from hubpub.tables.conform import conform
from hubpub.tables.parts import Part, Table, filled_columns
from hubpub.tables.schema import choose_columns
from hubpub.tables.sorting import sort_steps, steps_of


def same(left: Any, right: Any) -> bool:
    """Whether two values are equal. 1 equals 1.0, NaN equals NaN, True differs from 1, and a missing key is null."""
    if isinstance(left, dict) and isinstance(right, dict):
        return all(same(left.get(key), right.get(key)) for key in left.keys() | right.keys())
    if isinstance(left, list | tuple) and isinstance(right, list | tuple):
        return len(left) == len(right) and all(map(same, left, right))
    if isinstance(left, bool) != isinstance(right, bool):
        return False
    return bool(left == right or (left != left and right != right))


def row_hash(row: Any) -> int:
    return xxhash.xxh3_64_intdigest(json.dumps(_comparable(row), sort_keys=True, default=_hashed).encode())


def _hashed(image: bytes) -> str:
    return xxhash.xxh3_128_hexdigest(image)


def row_hashes(rows: Iterable[Row]) -> np.ndarray:
    return np.fromiter(map(row_hash, rows), np.uint64)


def _comparable(value: Any) -> Any:
    if type(value) is dict:
        return {key: _comparable(item) for key, item in value.items() if item is not None}
    if type(value) is list:
        return list(map(_comparable, value))
    return int(value) if type(value) is float and value.is_integer() else value


def count_missing(old: np.ndarray, new: np.ndarray) -> int:
    """How many of `old` are not in `new`, counting repeats."""
    values, needed = np.unique(old, return_counts=True)
    new = np.sort(new)
    return int((needed - (np.searchsorted(new, values, "right") - np.searchsorted(new, values))).clip(0).sum())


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
            part_steps = steps_of(rows)
            guess = int(np.searchsorted(steps, part_steps[0])) + (at_last_step if part_steps[0] == last_step else 0)
            start = guess if guess >= end and is_at(guess, rows) else None
        else:
            part_steps = steps[start : start + part.rows]
        if start is not None:
            found[start], end = part, start + part.rows
        at_last_step = int((part_steps == part_steps[-1]).sum()) + (at_last_step if part_steps[-1] == last_step else 0)
        last_step = part_steps[-1]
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


def _are_equal(left: pa.Table, right: pa.Table) -> bool:
    names = filled_columns(left)
    return names == filled_columns(right) and all(_is_same_column(left[name], right[name]) for name in names)


def _is_same_column(left: pa.ChunkedArray, right: pa.ChunkedArray) -> bool:
    if not pa.types.is_floating(left.type):
        return bool(left.equals(right))
    # To Arrow, NaN does not equal NaN.
    has_same_nulls = left.is_valid().equals(right.is_valid())
    return has_same_nulls and np.array_equal(left.to_numpy(), right.to_numpy(), equal_nan=True)
