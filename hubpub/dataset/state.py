"""The state of a dataset repo and its runs at one commit. Files other than the index are read on demand."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from msgspec.structs import replace

from hubpub.dataset import layout, records
from hubpub.dataset.records import Details, FileRecord, Index, RunRecord
from hubpub.dataset.renamed import Renamed
from hubpub.errors import InputError
from hubpub.runtime.blob import Blob
from hubpub.runtime.parallel import ordered_map
from hubpub.runtime.scratch import Scratch
from hubpub.tables.parts import Table
from hubpub.targets.base import Snapshot
from hubpub.wording import some

_QUICK_TO_HASH_BYTES = 2**18


@dataclass
class RunState:
    """A run during planning. It starts as the published run, and planning replaces the fields that change."""

    record: RunRecord
    snapshot: Snapshot
    # Tables whose rows differ from the published ones.
    changed: dict[str, Table] = field(default_factory=dict)
    loaded_details: Details | None = None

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
        path = self.snapshot.fetch(layout.table_path(self.record.run_id, name))
        return Table.published(path, self.record.tables[name].kinds, self.details.row_groups[name])

    def excerpt(self, name: str, groups: Iterable[int], scratch: Scratch) -> Table:
        with self.snapshot.open(layout.table_path(self.record.run_id, name)) as file:
            return Table.excerpt(file, groups, self.record.tables[name].kinds, scratch)


def load_index(snapshot: Renamed) -> Index:
    """The index, corrected to match the repo's files, since the owner may have deleted any of them or the index."""
    index = read_index(snapshot) or Index()
    runs = {run_id: record for run_id, record in index.runs.items() if layout.summary_path(run_id) in snapshot.files}
    files = {path: record for path, record in index.files.items() if path in snapshot.files}
    # Read every summary that does not match the index. If a newer hubpub wrote it, reading raises an error.
    unknown = sorted(
        path for path in snapshot.files if layout.is_summary(path) and not is_intact(snapshot, path, files)
    )
    recovered = {run_id: record for run_id, record in _read_records(snapshot, unknown).items() if run_id not in runs}
    for run_id, record in recovered.items():
        summary, paths = layout.summary_path(run_id), [layout.table_path(run_id, name) for name in record.tables]
        files[summary] = FileRecord.of(summary, Blob.of_bytes(snapshot.read(summary)), {})
        chain_id = record.placed.chain_id
        for path in snapshot.files.keys() & {*paths, layout.chain_metrics_path(chain_id), layout.curves_path(chain_id)}:
            files[path] = FileRecord(snapshot.files[path].size, snapshot.sha256(path))
    # The schema of recovered files is unknown. Clearing `schemas` makes the plan rewrite every table.
    return replace(index, runs=runs | recovered, files=files, schemas={} if recovered else index.schemas)


def read_index(snapshot: Renamed) -> Index | None:
    """The index as it was written, with its paths as the snapshot shows them."""
    index = records.decode(snapshot.read(layout.INDEX), Index, layout.INDEX) if layout.INDEX in snapshot.files else None
    return index and replace(index, files={layout.safe_path(path): record for path, record in index.files.items()})


def foreign_files(snapshot: Snapshot, index: Index) -> list[str]:
    """Data files and summaries in hubpub's layout that someone else added or changed."""
    tables = {layout.table_path(run_id, name) for run_id, record in index.runs.items() for name in record.tables}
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
