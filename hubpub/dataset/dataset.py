"""A published dataset at one commit: its index, its runs, and their rows."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress
from typing import Any, Self

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from msgspec.structs import replace

from hubpub.dataset import layout, measures, records
from hubpub.dataset.benchmarks.recovery import with_results_corrected
from hubpub.dataset.benchmarks.state import ResultState, published_results
from hubpub.dataset.overview import settings_of
from hubpub.dataset.records import DatasetRules, FileRecord, Index, RunRecord
from hubpub.dataset.state import RunState, changed_by_others
from hubpub.dataset.upgrade import SafeFolders
from hubpub.errors import InputError
from hubpub.formats.text import object_or_empty
from hubpub.privacy import hyperparameters
from hubpub.privacy.drops import united
from hubpub.privacy.withheld import Withheld
from hubpub.run import GENERATIONS, MODE, STEP
from hubpub.runtime.blob import Blob
from hubpub.runtime.parallel import ordered_map
from hubpub.tables import kinds as k
from hubpub.tables.parts import read_group
from hubpub.targets.base import Snapshot
from hubpub.targets.rules import RepoRules, read_rules

_QUICK_TO_HASH_BYTES = 2**18
# A smaller file is fetched in one request, which is quicker than several for its parts.
_SMALL_BYTES = 2**20
_KEPT_FOOTERS = 4


@dataclass
class Dataset:
    """Nothing is read until it is asked for. Use it only inside its snapshot's `with` block."""

    snapshot: SafeFolders
    _footers: dict[str, pq.FileMetaData] = field(default_factory=dict)

    @classmethod
    def open(cls, snapshot: Snapshot) -> Self:
        return cls(SafeFolders(snapshot))

    @cached_property
    def stored_index(self) -> Index | None:
        """The index as it was written. None if it is missing or malformed."""
        if layout.INDEX not in self.snapshot.files:
            return None
        return records.decode(self.snapshot.read(layout.INDEX), Index, layout.INDEX)

    @cached_property
    def index(self) -> Index:
        """The index, corrected to match the repo's files, since the owner may have deleted any of them or the index."""
        index = with_results_corrected(_corrected(self.stored_index, self.snapshot), self.stored_index, self.snapshot)
        # In case the rules' own file is lost too, the records still show what was dropped.
        if not self.stored_index:
            of_samples = (drop for one in index.evaluations.values() if one.samples for drop in one.samples.dropped)
            dropped = united([*of_samples, *(drop for run in index.runs.values() for drop in run.dropped)])
            index = replace(index, rules=RepoRules(Withheld(tuple(dropped))))
        return replace(index, rules=read_rules(self.snapshot, DatasetRules, index.rules))

    @cached_property
    def foreign_files(self) -> list[str]:
        """Data files and summaries in hubpub's layout that someone else added or changed."""
        tables = {path for record in self.index.runs.values() for path in record.table_paths}

        def is_ours(path: str) -> bool:
            if layout.is_in_benchmarks(path):
                return is_intact(self.snapshot, path, self.index.files)
            if not layout.is_in_runs(path):
                return path in self.index.files
            return (path in tables or layout.is_summary(path)) and is_intact(self.snapshot, path, self.index.files)

        paths = (path for path in self.snapshot.files if layout.is_data_file(path) or layout.is_summary(path))
        return sorted(path for path in paths if not is_ours(path))

    def is_altered(self, run_id: str) -> bool:
        return any(layout.is_of_run(path, run_id) for path in self.foreign_files)

    def run_states(self) -> dict[str, RunState]:
        """The runs, for a plan to change, without files that the owner deleted. A run with no table left is dropped."""
        runs, paths = {}, self.snapshot.files.keys()
        for run_id, record in self.index.runs.items():
            if tables := {name: table for name, table in record.tables.items() if paths & record.files(name)}:
                state = runs[run_id] = RunState(replace(record, tables=tables), self.snapshot)
                if state.record.files(GENERATIONS).keys() - paths:
                    _forget_deleted_shards(state)
                elif GENERATIONS not in tables:
                    state.record = replace(state.record, live=False)
        return runs

    def result_states(self, deleted: Collection[str] = ()) -> dict[str, ResultState]:
        """The benchmark results, by their ids, but for those in the folders that are to be `deleted`."""
        tables = filter(layout.is_in_benchmarks, self.foreign_files)
        if altered := [path for path in tables if layout.folder_of(path) not in deleted]:
            raise changed_by_others(altered)
        kept = {key: record for key, record in self.index.evaluations.items() if record.folder not in deleted}
        return {state.record.id: state for state in published_results(kept, self.snapshot)}

    def settings(self, run_id: str) -> dict[str, Any]:
        if self.stored_index and run_id in self.stored_index.settings:
            return settings_of(self.stored_index, run_id)
        logged = self.summary(run_id).get("hyperparameters")
        return hyperparameters.flattened(logged) if type(logged) is dict else {}

    def summary(self, run_id: str) -> dict[str, Any]:
        path = layout.summary_path(run_id)
        return object_or_empty(self.snapshot.read(path)) if path in self.snapshot.files else {}

    def files(self, config: str, owner: str) -> list[str]:
        """The files of a run's table, or of a chain's, in the order of their rows."""
        if config != layout.CHAIN_METRICS and owner in self.index.runs:
            return [path for path in self.index.runs[owner].files(config) if path in self.snapshot.files]
        return self._tables.get((config, layout.folder_name(owner)), [])

    def columns(self, config: str, owner: str) -> list[str]:
        """The columns that may have values. A file also has those of all other runs."""
        if (run := self.index.runs.get(owner)) and config in run.tables:
            return [name for name, kind in run.tables[config].kinds.items() if kind != k.NULL]
        return [name for path in self.files(config, owner)[:1] for name in self._open(path).schema_arrow.names]

    def scan(
        self,
        config: str,
        owner: str,
        steps: range | None = None,
        columns: Collection[str] | None = None,
        *,
        backwards: bool = False,
    ) -> Iterator[pa.Table]:
        """The rows of a run or a chain, one row group at a time. Only these steps and columns are transferred.

        The rows always have a step and a mode. With `backwards`, the last row group comes first.
        """
        for path in self.files(config, owner)[:: -1 if backwards else 1]:
            yield from self.scan_file(path, steps, columns, backwards=backwards)

    def scan_file(
        self, path: str, steps: range | None = None, columns: Collection[str] | None = None, *, backwards: bool = False
    ) -> Iterator[pa.Table]:
        with self._open(path, whole=columns is None and steps is None) as file:
            for group in range(file.num_row_groups)[:: -1 if backwards else 1]:
                if steps is None or _may_hold(file, group, steps):
                    yield _rows_at(file, group, steps, columns)

    def _open(self, path: str, *, whole: bool = False) -> pq.ParquetFile:
        is_small = self.snapshot.files[path].size < _SMALL_BYTES
        try:
            source = self.snapshot.fetch(path) if whole or is_small else self.snapshot.open(path)
            file = pq.ParquetFile(source, metadata=self._footers.get(path), pre_buffer=True)
        except pa.ArrowInvalid:
            raise InputError(
                f"{path} is not a Parquet file. `hubpub doctor` says what is wrong with the repo."
            ) from None
        # Only a few, as each can take megabytes.
        self._footers = dict([*self._footers.items(), (path, file.metadata)][-_KEPT_FOOTERS:])
        return file

    def run_folders(self) -> list[str]:
        """Those that have a table, whoever wrote it."""
        return sorted({layout.folder_of(paths[0]) for paths in self._tables.values() if layout.is_in_runs(paths[0])})

    @cached_property
    def _tables(self) -> dict[tuple[str, str], list[str]]:
        """The data files by config and folder."""
        tables = defaultdict(list)
        for path in sorted(filter(layout.is_data_file, self.snapshot.files)):
            tables[layout.table_of(path), layout.folder_of(path)].append(path)
        return dict(tables)


@contextmanager
def readable_tables(name: str) -> Iterator[None]:
    """`name` is the dataset's, for the message if a table in it is broken."""
    try:
        yield
    except pa.ArrowException as error:
        raise InputError(f"{name}: a table cannot be read ({error}). Check it with `hubpub doctor`.") from None


def _may_hold(file: pq.ParquetFile, group: int, steps: range) -> bool:
    leaves = [path[0] for path in file.reader.column_paths]
    known = file.metadata.row_group(group).column(leaves.index(STEP)).statistics if STEP in leaves else None
    return not (known and known.has_min_max) or (known.min < steps.stop and known.max >= steps.start)


def _rows_at(file: pq.ParquetFile, group: int, steps: range | None, columns: Collection[str] | None) -> pa.Table:
    names = file.schema_arrow.names
    # Another tool's table may call the step `step`, or have no step or mode.
    step = STEP if STEP in names else "step"
    rows = read_group(file, group, names if columns is None else [step, MODE, *columns])
    for name, stored, kind in ((STEP, step, pa.int64()), (MODE, MODE, pa.string())):
        if stored not in names:
            rows = rows.append_column(name, pa.nulls(file.metadata.row_group(group).num_rows, kind))
        else:
            rows = rows.set_column(rows.column_names.index(stored), name, rows[stored].cast(kind, safe=False))
    return rows if steps is None else rows.filter((pc.field(STEP) >= steps.start) & (pc.field(STEP) < steps.stop))


def _forget_deleted_shards(state: RunState) -> None:
    record, details = state.record, state.details
    files = record.files(GENERATIONS)
    remains = [path in state.snapshot.files for path, shard in files.items() for _ in range(shard.row_groups or 0)]
    digests, outlines = (
        list(compress(details.row_groups[GENERATIONS], remains)),
        list(compress(details.outlines, remains)),
    )
    table = measures.describe(outlines, digests, record.tables[GENERATIONS].kinds)
    shards = [shard for path, shard in files.items() if path in state.snapshot.files]
    state.record = replace(record, tables=record.tables | {GENERATIONS: replace(table, shards=shards)})
    row_groups = details.row_groups | {GENERATIONS: digests}
    state.edit_details(row_groups=row_groups, outlines=outlines, cursor=None, step_means={})


def _corrected(stored: Index | None, snapshot: Snapshot) -> Index:
    index = stored or Index()
    runs = {run_id: record for run_id, record in index.runs.items() if layout.summary_path(run_id) in snapshot.files}
    files = {path: record for path, record in index.files.items() if path in snapshot.files}
    # Read every summary that does not match the index. If a newer hubpub wrote it, reading raises an error.
    unknown = sorted(
        path for path in snapshot.files if layout.is_summary(path) and not is_intact(snapshot, path, files)
    )
    recovered = {run_id: record for run_id, record in _read_records(snapshot, unknown).items() if run_id not in runs}
    for run_id, record in recovered.items():
        summary, paths = layout.summary_path(run_id), record.table_paths
        files[summary] = FileRecord.of(summary, Blob.of_bytes(snapshot.read(summary)))
        chain_id = record.placed.chain_id
        for path in snapshot.files.keys() & {*paths, layout.chain_metrics_path(chain_id), layout.curves_path(chain_id)}:
            files[path] = FileRecord(snapshot.files[path].size, snapshot.sha256(path))
    # A recovered run's schema and rules are unknown. Clearing these makes the plan screen and rewrite every table.
    if recovered:
        index = replace(index, schemas={}, screened_by="")
    return replace(index, runs=runs | recovered, files=files)


def _read_records(snapshot: Snapshot, summaries: list[str]) -> dict[str, RunRecord]:
    def read(path: str) -> RunRecord | None:
        return records.decode(snapshot.read(path), RunRecord, path, "record")

    found = zip(summaries, ordered_map(read, summaries), strict=True)
    return {run.run_id: run for path, run in found if run and run.place and layout.summary_path(run.run_id) == path}


def is_intact(snapshot: Snapshot, path: str, files: Mapping[str, FileRecord]) -> bool:
    """Whether the file matches its record, as far as can be told without downloading or hashing a large file."""
    info, written = snapshot.files.get(path), files.get(path)
    if not info or not written or info.size != written.bytes:
        return False
    if info.sha256:
        return info.sha256 == written.sha256
    if info.git_blob_id:
        return info.git_blob_id == written.git_blob_id or len(info.git_blob_id) != len(written.git_blob_id or "")
    return info.size > _QUICK_TO_HASH_BYTES or snapshot.sha256(path) == written.sha256
