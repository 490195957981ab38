"""Divide a run's generations into files: one when it has finished, and several small ones while it is live."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, islice

import numpy as np
import pyarrow as pa

from hubpub.dataset.state import RunState
from hubpub.run import GENERATIONS
from hubpub.runtime.scratch import Scratch
from hubpub.staging import chunks
from hubpub.tables.parts import Part, Table, save_part
from hubpub.tables.sorting import sort_steps

MAX_SINGLE_FILE_BYTES = 2 * 10**9
SHARD_BYTES = 500 * 10**6
MAX_SMALL_FILES = 24
# Below this, reading or sending a table again costs too little to be worth avoiding.
CHEAP_BYTES = 4 * 10**6
# A trainer may still change the rows of the newest files, so they are left out of merges.
_UNSETTLED_FILES = 2
_SMALL_ROW_GROUP_BYTES = 10**6


@dataclass(frozen=True)
class _File:
    parts: Sequence[Part]
    size: int
    is_published: bool = False

    @classmethod
    def new(cls, parts: Sequence[Part]) -> "_File":
        return cls(parts, sum(part.size for part in parts))


def finished_files(table: Table) -> list[Sequence[Part]]:
    whole = _File.new(table.parts)
    return [file.parts for file in ([whole] if whole.size <= MAX_SINGLE_FILE_BYTES else _packed(table.parts))]


def live_files(table: Table, published: RunState | None, scratch: Scratch) -> list[Sequence[Part]]:
    """Keep each published file whose row groups are all still in the table, and put the rest into new files."""
    files = list(_kept_and_new(table, published) if published else _packed(table.parts))
    replaces_files = published and sum(file.is_published for file in files) < len(published.record.files(GENERATIONS))
    if not files[-1].is_published and (replaces_files or files[-1].size > CHEAP_BYTES):
        # The last step may be half-written, or its mode not known yet. Alone in a file, it is cheap to replace.
        files[-1:] = _with_last_step_apart(Table(files[-1].parts, table.kinds), scratch)
    if sum(len(stretch) for stretch in _stretches(files) if len(stretch) > 1) > MAX_SMALL_FILES:
        files[:-_UNSETTLED_FILES] = _merged(files[:-_UNSETTLED_FILES], table, scratch)
    return [file.parts for file in files]


def compacted(table: Table, scratch: Scratch) -> Table:
    """Join neighbouring small row groups. Each pass adds one, and thousands would make a footer of many megabytes."""
    parts: list[Part] = []
    for columns, group in groupby(table.parts, lambda part: part.size < _SMALL_ROW_GROUP_BYTES and part.types):
        if not columns:
            parts += group
            continue
        pending: list[pa.Table] = []
        for part in group:
            pending.append(table.read(part))
            if sum(rows.nbytes for rows in pending) >= chunks.CHUNK_BYTES // 2:
                parts.append(_joined(pending, scratch))
                pending = []
        parts += [_joined(pending, scratch)] if pending else []
    return Table(parts, table.kinds)


def _joined(tables: list[pa.Table], scratch: Scratch) -> Part:
    return save_part(pa.concat_tables(tables, promote_options="default"), scratch)


def _kept_and_new(table: Table, published: RunState) -> Iterator[_File]:
    shards, digests = published.record.files(GENERATIONS), iter(published.details.row_groups.get(GENERATIONS, ()))
    own = {path: list(islice(digests, shard.row_groups)) for path, shard in shards.items()}
    by_first_digest = {listed[0]: path for path, listed in own.items()}
    # New files end where the ones that they replace did. Otherwise a trainer that keeps changing its recent steps
    # would make one file grow, and be sent again, at every pass.
    ends = {shard.last_step for shard in shards.values() if shard.last_step != shard.first_step}
    wanted, position = [part.digest for part in table.parts], 0
    pending: list[Part] = []
    while position < len(wanted):
        path = by_first_digest.get(wanted[position])
        if path and wanted[position : position + len(own[path])] == own[path]:
            yield from _packed(pending)
            yield _File(table.parts[position : position + len(own[path])], published.snapshot.files[path].size, True)
            pending, position = [], position + len(own[path])
            continue
        part = table.parts[position]
        step = published.outline(pending[-1]).last_step if pending else None
        if step in ends and published.outline(part).first_step != step:
            yield from _packed(pending)
            pending = []
        pending.append(part)
        position += 1
    yield from _packed(pending)


def _packed(parts: Sequence[Part]) -> list[_File]:
    files, start, size = [], 0, 0
    for stop, part in enumerate(parts, 1):
        size += part.size
        if size >= SHARD_BYTES or stop == len(parts):
            files.append(_File(parts[start:stop], size))
            start, size = stop, 0
    return files


def _with_last_step_apart(table: Table, scratch: Scratch) -> list[_File]:
    steps = sort_steps(table.parts)
    start = int(np.searchsorted(steps, steps[-1]))
    halves = (table.sliced(0, start, scratch), table.sliced(start, table.rows, scratch))
    return [_File.new(half.parts) for half in halves if half.parts]


def _stretches(files: Sequence[_File]) -> Iterator[list[_File]]:
    """Each large file alone, and each stretch of small files together."""
    for is_small, group in groupby(files, lambda file: file.size < SHARD_BYTES // 2):
        stretch = list(group)
        yield from [stretch] if is_small else ([file] for file in stretch)


def _merged(files: Sequence[_File], table: Table, scratch: Scratch) -> Iterator[_File]:
    """Merge small files, except old ones that are larger than all later ones together. So no row is merged often."""
    for stretch in _stretches(files):
        sizes = [file.size for file in stretch]
        start = next((index for index, size in enumerate(sizes) if size <= sum(sizes[index + 1 :])), len(sizes))
        yield from stretch[:start]
        parts = [part for file in stretch[start:] for part in file.parts]
        yield from _packed(compacted(Table(parts, table.kinds), scratch).parts)
