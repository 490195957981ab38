"""Divide a run's generations into files: one when it has finished, and several small ones while it is live."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby, islice, takewhile

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from hubpub.dataset.state import RunState
from hubpub.run import GENERATIONS
from hubpub.runtime.scratch import Scratch
from hubpub.staging import chunks
from hubpub.staging.runs import StagedRun
from hubpub.tables.kinds import IMAGE_KINDS
from hubpub.tables.parts import Part, Table, save_part
from hubpub.tables.schema import Schema
from hubpub.tables.sorting import sort_steps

MAX_SINGLE_FILE_BYTES = 2 * 10**9
SHARD_BYTES = 500 * 10**6
MAX_SMALL_FILES = 32
_FILES_PER_MERGE = 10
# Below this, reading or sending a table again costs too little to be worth avoiding.
CHEAP_BYTES = 4 * 10**6
# A trainer may still change the rows of the newest files, so they are left out of merges.
_UNSETTLED_FILES = 2
_SMALL_ROW_GROUP_BYTES = 10**6
_LARGE_REWRITE_BYTES = 16 * 10**6


@dataclass(frozen=True)
class _File:
    parts: Sequence[Part]
    size: int
    is_published: bool = False

    @property
    def is_small(self) -> bool:
        return self.size < SHARD_BYTES // 2

    @classmethod
    def new(cls, parts: Sequence[Part]) -> "_File":
        return cls(parts, sum(part.size for part in parts))


def divide(
    state: RunState, staged: StagedRun, runs: Mapping[str, RunState], scratch: Scratch, *, is_live: bool
) -> None:
    """Give `state` its files, and the cursor if that is worth a place in the summary. `runs` are as published."""
    before = None if state.replaces else runs.get(state.record.run_id)
    table, read = state.changed.get(GENERATIONS), staged.tables.get(GENERATIONS)
    if before and GENERATIONS in before.changed:
        # It has lost columns, so none of its published files can stay.
        before = None
    if before and before.record.live and not is_live and not table:
        published = before.table(GENERATIONS)
        # The source may have lost images that are published.
        is_copy = read and read.rows == published.rows and set(IMAGE_KINDS).isdisjoint(published.kinds.values())
        table = read if is_copy else _compacted(published, scratch)
    needs_cursor = bool(state.details.outlines)
    if table:
        if is_live and before and _widens_schema(table, before.record.run_id, runs):
            # Every file is written again for the new schema, so merging them now costs nothing.
            files = _live_files(_compacted(table, scratch), None, scratch)
        else:
            files = _live_files(table, before, scratch) if is_live else _finished_files(table)
        state.changed[GENERATIONS] = Table([part for file in files for part in file.parts], table.kinds)
        state.groups_per_file = [len(file.parts) for file in files]
        state.record = replace(state.record, live=is_live and len(files) > 1)
        needs_cursor = len(files) > 1 or files[0].size > CHEAP_BYTES
    if read or staged.continues:
        state.edit_details(cursor=staged.cursor if needs_cursor else None)


def finish(state: RunState, scratch: Scratch) -> None:
    """Merge a live run's published files, without its source."""
    files = _finished_files(table := _compacted(state.table(GENERATIONS), scratch))
    state.changed[GENERATIONS] = Table([part for file in files for part in file.parts], table.kinds)
    state.groups_per_file = [len(file.parts) for file in files]
    state.record = replace(state.record, live=False)
    state.edit_details(cursor=None)


def _widens_schema(table: Table, run_id: str, runs: Mapping[str, RunState]) -> bool:
    kinds = {one: run.record.tables[GENERATIONS].kinds for one, run in runs.items() if GENERATIONS in run.record.tables}
    if kinds.get(run_id, table.kinds) == table.kinds:
        return False
    old, new = (Schema.of(one.values(), all_numbers_are_floats=False) for one in (kinds, kinds | {run_id: table.kinds}))
    return old != new


def _finished_files(table: Table) -> list[_File]:
    whole = _File.new(table.parts)
    return [whole] if whole.size <= MAX_SINGLE_FILE_BYTES else _packed(table.parts)


def _live_files(table: Table, published: RunState | None, scratch: Scratch) -> list[_File]:
    """Keep each published file whose row groups are all still in the table, and put the rest into new files."""
    files = list(_kept_and_new(table, published) if published else _packed(table.parts))
    replaces_files = published and sum(file.is_published for file in files) < len(published.record.files(GENERATIONS))
    if not files[-1].is_published and (replaces_files or files[-1].size > CHEAP_BYTES):
        # The last step may be half-written, or its mode not known yet. Alone in a file, it is cheap to replace.
        files[-1:] = _with_last_step_apart(Table(files[-1].parts, table.kinds), scratch)
    while sum(file.is_small for file in files) > MAX_SMALL_FILES and (
        best := _best_to_merge(files[:-_UNSETTLED_FILES])
    ):
        parts = [part for file in files[best] for part in file.parts]
        files[best] = _packed(_compacted(Table(parts, table.kinds), scratch).parts)
    return files


def _compacted(table: Table, scratch: Scratch) -> Table:
    """Join neighbouring small row groups. Each pass adds one, and thousands would make a footer of many megabytes."""
    parts: list[Part] = []
    # Row groups with different columns stay apart, as joining sparse ones could multiply their cells.
    for (is_small, _), group in groupby(table.parts, lambda part: (part.size < _SMALL_ROW_GROUP_BYTES, part.types)):
        if not is_small:
            parts += group
            continue
        pending: list[pa.Table] = []
        for part in group:
            pending.append(table.read(part))
            if sum(rows.nbytes for rows in pending) >= chunks.CHUNK_BYTES // 2:
                parts.append(_one_part(pending, scratch))
                pending = []
        parts += [_one_part(pending, scratch)] if pending else []
    return Table(parts, table.kinds)


def _one_part(tables: list[pa.Table], scratch: Scratch) -> Part:
    return save_part(pa.concat_tables(tables, promote_options="default"), scratch)


def _kept_and_new(table: Table, published: RunState) -> Iterator[_File]:
    shards, digests = published.record.files(GENERATIONS), iter(published.details.row_groups.get(GENERATIONS, ()))
    own = {path: list(islice(digests, shard.row_groups)) for path, shard in shards.items()}
    by_first_digest = {listed[0]: path for path, listed in own.items()}
    wanted, position = [part.digest for part in table.parts], 0
    # New files end where the ones that they replace did. Otherwise a trainer that keeps changing its recent steps
    # would make one file grow, and be sent again, at every pass.
    remaining = set(wanted)
    replaced = (shard for path, shard in shards.items() if not remaining.issuperset(own[path]))
    ends = {shard.last_step for shard in replaced if shard.last_step != shard.first_step}
    pending: list[Part] = []
    while position < len(wanted):
        path = by_first_digest.get(wanted[position])
        if path and wanted[position : position + len(own[path])] == own[path]:
            yield from _new_files(pending)
            yield _File(table.parts[position : position + len(own[path])], published.snapshot.files[path].size, True)
            pending, position = [], position + len(own[path])
            continue
        part = table.parts[position]
        step = published.outline(pending[-1]).last_step if pending else None
        if step in ends and published.outline(part).first_step != step:
            yield from _new_files(pending)
            pending = []
        pending.append(part)
        position += 1
    yield from _new_files(pending)


def _new_files(parts: Sequence[Part]) -> list[_File]:
    """The files for row groups that no published file holds as they are."""
    last_changed = max((index for index, part in enumerate(parts) if not part.is_published), default=len(parts))
    stop = last_changed + 1
    if stop >= len(parts) or _File.new(parts).size < _LARGE_REWRITE_BYTES:
        return _packed(parts)
    # A trainer that went back into a large file will rewrite the steps that follow, one pass after another. In files
    # that double in size, those steps are sent only a few times more.
    files, length = _packed(parts[:stop]), 1
    while stop < len(parts):
        files += _packed(parts[stop : stop + length])
        stop, length = stop + length, 2 * length
    return files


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


def _best_to_merge(files: Sequence[_File]) -> slice | None:
    """The neighbouring small files that are most alike in size. Merging like with like sends no row many times."""

    def imbalance(window: slice) -> tuple[float, int]:
        sizes = [file.size for file in files[window]]
        return max(sizes) / sum(sizes), sum(sizes)

    windows = []
    for start in range(len(files)):
        length = len(list(takewhile(lambda file: file.is_small, files[start : start + _FILES_PER_MERGE])))
        windows += [slice(start, start + length)] if length > 1 else []
    return min(windows, key=imbalance, default=None)
