"""The state of a dataset repo and its runs at one commit. Files other than the index are read on demand."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import compress

from msgspec.structs import replace

from hubpub.dataset import layout, measures, records
from hubpub.dataset.records import Details, FileRecord, Index, Outline, RepoRules, RunRecord
from hubpub.dataset.renamed import Renamed
from hubpub.errors import InputError
from hubpub.privacy.column_rule import ColumnRule
from hubpub.run import GENERATIONS, METRICS
from hubpub.runtime.blob import Blob
from hubpub.runtime.parallel import ordered_map
from hubpub.tables.parts import Part, PublishedFile, Table
from hubpub.targets.base import Snapshot
from hubpub.wording import some

_QUICK_TO_HASH_BYTES = 2**18


@dataclass
class RunState:
    """A run during planning. It starts as the published run, and planning replaces the fields that change."""

    record: RunRecord
    snapshot: Snapshot
    # Tables whose rows or files differ from the published ones.
    changed: dict[str, Table] = field(default_factory=dict)
    loaded_details: Details | None = None
    # True if the run overwrites the published one, whose files then cannot be trusted.
    replaces: bool = False
    # If the generations changed, how many of their row groups go into each file.
    groups_per_file: list[int] = field(default_factory=list)
    # True if `details.step_means` has every published step, for the reward column that is chosen now.
    has_all_means: bool = False
    # True if columns were dropped from the published run. `record` then already describes `changed`.
    has_lost_columns: bool = False
    _published: dict[str, Table] = field(default_factory=dict)
    _outlines: dict[str, Outline] | None = None

    @property
    def details(self) -> Details:
        if self.loaded_details is None:
            path = layout.summary_path(self.record.run_id)
            self.loaded_details = records.decode(self.snapshot.read(path), Details, path)
        if self.loaded_details is None:
            raise changed_by_others([layout.summary_path(self.record.run_id)])
        return self.loaded_details

    def table(self, name: str) -> Table:
        if name in self.changed:
            return self.changed[name]
        if name not in self.record.tables:
            return Table()
        if name == METRICS:
            # Metrics are small and are read many times, so one download is cheaper than many ranges.
            self.snapshot.fetch(layout.table_path(self.record.run_id, name))
        if name not in self._published:
            self._published[name] = self._read_table(name)
        return self._published[name]

    def outline(self, part: Part) -> Outline:
        """The outline of a row group of the generations, staged or published."""
        return self.outlines([part])[0]

    def outlines(self, parts: Sequence[Part]) -> list[Outline]:
        if self._outlines is None:
            digests = self.details.row_groups.get(GENERATIONS, ())
            self._outlines = dict(zip(digests, self.details.outlines, strict=False))
        unknown = [part for part in parts if part.digest not in self._outlines]
        measured = ordered_map(measures.outline, unknown)
        self._outlines |= zip((part.digest for part in unknown), measured, strict=True)
        return [self._outlines[part.digest] for part in parts]

    def _read_table(self, name: str) -> Table:
        """Reads one footer, and no more if the summary has outlines."""
        groups = []
        for path, shard in self.record.files(name).items():
            file = PublishedFile(partial(self.snapshot.open, path), partial(self.snapshot.fetch, path))
            groups += [(file, group) for group in range(shard.row_groups or file.metadata.num_row_groups)]
        outlines = self.details.outlines if name == GENERATIONS else []
        rows = [one.rows for one in outlines] or [file.metadata.row_group(group).num_rows for file, group in groups]
        described = zip(groups, rows, self.details.row_groups[name], strict=True)
        return Table.published(
            [(*group, size, digest) for group, size, digest in described], self.record.tables[name].kinds
        )


def published_runs(index: Index, snapshot: Snapshot) -> dict[str, RunState]:
    """The published runs, minus files that the repo's owner deleted. A run with no table left is dropped."""
    runs = {}
    for run_id, record in index.runs.items():
        tables = {name: t for name, t in record.tables.items() if snapshot.files.keys() & record.files(name)}
        if tables:
            state = runs[run_id] = RunState(replace(record, tables=tables), snapshot)
            if state.record.files(GENERATIONS).keys() - snapshot.files.keys():
                _forget_deleted_shards(state)
            elif GENERATIONS not in tables:
                state.record = replace(state.record, live=False)
    return runs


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
    state.loaded_details = replace(details, row_groups=row_groups, outlines=outlines, cursor=None, step_means={})


def load_index(snapshot: Renamed) -> Index:
    """The index, corrected to match the repo's files, since the owner may have deleted any of them or the index."""
    stored = read_index(snapshot)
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
        files[summary] = FileRecord.of(summary, Blob.of_bytes(snapshot.read(summary)), {})
        chain_id = record.placed.chain_id
        for path in snapshot.files.keys() & {*paths, layout.chain_metrics_path(chain_id), layout.curves_path(chain_id)}:
            files[path] = FileRecord(snapshot.files[path].size, snapshot.sha256(path))
    # Without the index, the summaries still show which columns were left out.
    if not stored and (names := sorted({name for record in recovered.values() for name in record.dropped})):
        index = replace(index, rules=RepoRules(ColumnRule(tuple(names))))
    # The schema of recovered files is unknown. Clearing `schemas` makes the plan rewrite every table.
    return replace(index, runs=runs | recovered, files=files, schemas={} if recovered else index.schemas)


def read_index(snapshot: Renamed) -> Index | None:
    """The index as it was written, with its paths as the snapshot shows them."""
    index = records.decode(snapshot.read(layout.INDEX), Index, layout.INDEX) if layout.INDEX in snapshot.files else None
    return index and replace(index, files={layout.safe_path(path): record for path, record in index.files.items()})


def foreign_files(snapshot: Snapshot, index: Index) -> list[str]:
    """Data files and summaries in hubpub's layout that someone else added or changed."""
    tables = {path for record in index.runs.values() for path in record.table_paths}
    return [
        path
        for path in sorted(snapshot.files)
        if (layout.is_data_file(path) or layout.is_summary(path))
        and (
            path not in index.files
            or (layout.is_in_runs(path) and layout.is_data_file(path) and path not in tables)
            or (layout.is_in_runs(path) and not is_intact(snapshot, path, index.files))
        )
    ]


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


def changed_by_others(paths: Iterable[str]) -> InputError:
    return InputError(
        f"The target has files in hubpub's layout that hubpub did not write as they are: {some(paths)}. "
        "Nothing was changed. Run `hubpub doctor --fix` on it to adopt them, or push their runs with --replace."
    )


def _read_records(snapshot: Snapshot, summaries: list[str]) -> dict[str, RunRecord]:
    def read(path: str) -> RunRecord | None:
        return records.decode(snapshot.read(path), RunRecord, path, "record")

    found = zip(summaries, ordered_map(read, summaries), strict=True)
    return {one.run_id: one for path, one in found if one and one.place and layout.summary_path(one.run_id) == path}
