"""Sort generations. Logs are nearly sorted already, so only overlapping parts are merged, on disk."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hubpub.run import MODE, SORT_INDEXES, STEP
from hubpub.runtime.parallel import ordered_map
from hubpub.runtime.scratch import Scratch
from hubpub.tables.parts import Part, Table, save_part

BUCKET_BYTES = 16 * 2**20
# Rows without a step sort as if they had this one.
NO_STEP = 2**63 - 1
_KEY_COLUMNS = (STEP, MODE, *SORT_INDEXES)
_SAMPLES_PER_BUCKET = 16
_FEW_STRETCHES = 256
_MOST_WORKERS = 4


def sorted_rows(table: pa.Table) -> pa.Table:
    """Sort the rows by step, mode, prompt index and candidate index. The sort is stable."""
    order = _order(_keys(table))
    starts = [0, *(np.flatnonzero(np.diff(order) != 1) + 1), len(order)]
    if len(starts) > _FEW_STRETCHES:
        return table.take(order)
    # Slices share memory with the table, where `take` would copy every completion.
    return pa.concat_tables(table.slice(order[start], stop - start) for start, stop in pairwise(starts))


def merge_sorted(table: Table, scratch: Scratch) -> Table:
    """Sort a table whose parts are each sorted already. Ties keep the order of the parts."""
    if len(table.parts) < 2:
        return table
    parts: list[Part] = []
    for cluster in _overlapping(table.parts):
        parts += cluster if len(cluster) == 1 else _redistributed(Table(cluster, table.kinds), scratch)
    return Table(parts, table.kinds)


def count_before(parts: Sequence[Part], later: Part) -> int:
    """How many of these sorted parts sort wholly before a later part. Reads from the end, as few as it can."""
    first = _end_keys(later)[0]
    return next((count for count in range(len(parts), 0, -1) if _end_keys(parts[count - 1])[1] <= first), 0)


def sort_steps(parts: Iterable[Part]) -> np.ndarray:
    """The step that each row sorts by."""
    return np.concatenate([np.empty(0, np.int64), *(steps_of(part.read([STEP])) for part in parts)])


def steps_of(rows: pa.Table) -> np.ndarray:
    return rows[STEP].fill_null(NO_STEP).to_numpy()


def _keys(table: pa.Table) -> pa.Table:
    """Sort keys with no nulls and the same types in every part, even if an index was logged as text."""
    keys = {STEP: table[STEP].fill_null(NO_STEP), MODE: table[MODE]}
    for name in SORT_INDEXES:
        number, text = pa.nulls(len(table), pa.float64()), pa.nulls(len(table), pa.string())
        column = table[name] if name in table.column_names else number
        if pa.types.is_string(column.type):
            is_number = pc.match_substring_regex(column, r"^-?\d+(\.\d+)?$")
            number, text = pc.if_else(is_number, column, text).cast(pa.float64()), pc.if_else(is_number, text, column)
        elif pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
            number = column.cast(pa.float64(), safe=False)
        keys[name] = pc.min_element_wise(number, pa.scalar(math.inf))
        keys[f"{name} as text"] = text.fill_null("")
    return pa.table(keys)


def _order(keys: pa.Table) -> np.ndarray:
    order = pc.sort_indices(keys.combine_chunks(), [(name, "ascending") for name in keys.column_names])
    return order.to_numpy().astype(np.int64)


def _end_keys(part: Part) -> list[tuple[Any, ...]]:
    return [tuple(row.values()) for row in _keys(part.read(_KEY_COLUMNS).take([0, part.rows - 1])).to_pylist()]


def _overlapping(parts: Sequence[Part]) -> Iterator[list[Part]]:
    def span(index: int) -> tuple[Any, Any, int]:
        first, last = _end_keys(parts[index])
        return (*first, index), (*last, index), index

    cluster: list[int] = []
    reach: tuple[Any, ...] = ()
    for first, last, index in sorted(ordered_map(span, range(len(parts)))):
        if cluster and first > reach:
            yield [parts[member] for member in sorted(cluster)]
            cluster = []
        reach = max(reach, last)
        cluster.append(index)
    yield [parts[member] for member in sorted(cluster)]


@dataclass(frozen=True)
class _Spill:
    """A part saved as an uncompressed Arrow file, so that any range of rows can be read without the rest."""

    path: Path
    rows: int
    # The sort keys (plus part and row number) of rows sampled every `sample_bytes` bytes.
    samples: pa.Table
    sample_bytes: float


def _redistributed(table: Table, scratch: Scratch) -> list[Part]:
    """A sample sort: cut every part at the same keys, then sort the slices between two cuts in memory."""
    numbers = range(len(table.parts))
    spills = list(ordered_map(lambda number: _spill(table, number, scratch), numbers, _MOST_WORKERS))
    splitters = _splitters(spills)
    cuts = list(ordered_map(lambda number: _cuts(spills[number], number, splitters), numbers, _MOST_WORKERS))

    def bucket(number: int) -> Part | None:
        stretches = ((spill, at[number], at[number + 1]) for spill, at in zip(spills, cuts, strict=True))
        slices = [_read_spill(spill, start, stop) for spill, start, stop in stretches if stop > start]
        if not slices:
            return None
        return save_part(sorted_rows(pa.concat_tables(slices, promote_options="default")), scratch)

    parts = list(filter(None, ordered_map(bucket, range(len(splitters) + 1), _MOST_WORKERS)))
    for spill in spills:
        spill.path.unlink()
    return parts


def _spill(table: Table, number: int, scratch: Scratch) -> _Spill:
    rows = sorted_rows(table.read(table.parts[number])).combine_chunks()
    path = scratch.path(".arrow")
    with pa.OSFile(str(path), "wb") as file, pa.ipc.new_file(file, rows.schema) as writer:
        writer.write_table(rows)
    # In a bucket, each row also takes room in the columns that only other parts have.
    ends = np.cumsum(_row_bytes(rows) + 8 * len(table.kinds))
    count = math.ceil(ends[-1] * _SAMPLES_PER_BUCKET * 4 / BUCKET_BYTES)
    # Offset each part's samples differently, or in a shuffled log all parts would sample nearly the same keys.
    phase = number * 0.6180339887 % 1
    picks = np.searchsorted(ends, (np.arange(count) + phase) * ends[-1] / count)
    return _Spill(path, len(rows), _numbered_keys(rows, number).take(picks), ends[-1] / count)


def _row_bytes(rows: pa.Table) -> np.ndarray:
    sizes = np.full(len(rows), 8.0)
    for column in rows.columns:
        if pa.types.is_string(column.type):
            sizes += pc.binary_length(column).fill_null(0).to_numpy()
        elif pa.types.is_nested(column.type) or isinstance(column.type, pa.JsonType):
            sizes += [column.slice(index, 1).nbytes for index in range(len(rows))]
    return sizes


def _numbered_keys(rows: pa.Table, number: int) -> pa.Table:
    keys = _keys(rows).append_column("part", pa.repeat(number, len(rows)))
    return keys.append_column("row", pa.array(np.arange(len(rows))))


def _splitters(spills: Sequence[_Spill]) -> pa.Table:
    samples = pa.concat_tables(spill.samples for spill in spills)
    order = _order(samples)
    ends = np.cumsum(np.concatenate([np.full(len(spill.samples), spill.sample_bytes) for spill in spills])[order])
    return samples.take(order[np.searchsorted(ends, np.arange(BUCKET_BYTES, ends[-1], BUCKET_BYTES))])


def _cuts(spill: _Spill, number: int, splitters: pa.Table) -> list[int]:
    """How many of the part's rows come before each splitter."""
    with pa.memory_map(str(spill.path)) as file:
        order = _order(pa.concat_tables([splitters, _numbered_keys(pa.ipc.open_file(file).read_all(), number)]))
    return [0, *(np.flatnonzero(order < len(splitters)) - np.arange(len(splitters))).tolist(), spill.rows]


def _read_spill(spill: _Spill, start: int, stop: int) -> pa.Table:
    with pa.memory_map(str(spill.path)) as file:
        # `take` copies the rows, so that the memory map is released at once.
        return pa.ipc.open_file(file).read_all().take(np.arange(start, stop))
