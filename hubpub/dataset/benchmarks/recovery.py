"""Check the index's benchmark results against each model's files, any of which the owner may have changed."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq
from msgspec.structs import replace

from hubpub.dataset import layout, records
from hubpub.dataset.benchmarks.records import ResultRecord
from hubpub.dataset.benchmarks.state import by_folder
from hubpub.dataset.benchmarks.tables import scores_table
from hubpub.dataset.records import FileRecord, Index
from hubpub.runtime.blob import Blob
from hubpub.targets.base import Snapshot


def with_results_corrected(index: Index, stored: Index | None, snapshot: Snapshot) -> Index:
    """Without the results and samples whose files are gone, and with a model's own record where the index is wrong.

    A table that does not hold what its records say is left out of `files`, and so counts as someone else's.
    """
    listed, files = by_folder(index.evaluations.values()), dict(index.files)
    results: dict[str, ResultRecord] = {}
    own = {layout.folder_of(path) for path in snapshot.files if layout.is_results(path)}
    for folder in sorted(listed.keys() | own):
        inside = listed.get(folder, [])
        if not (stored and is_as_pushed(inside, stored)):
            inside = own_records(snapshot, folder) or inside
            files.pop(layout.scores_path(folder), None)
            for path in set(_matching(snapshot, folder, inside)) - files.keys():
                files[path] = FileRecord(snapshot.files[path].size, snapshot.sha256(path))
            # The schema and the rules of these are unknown, so the next plan screens and rewrites them.
            index = replace(index, schemas={}, screened_by="") if inside else index
        if layout.samples_path(folder) not in snapshot.files:
            inside = [replace(record, samples=None) for record in inside]
        if any(path in snapshot.files for path in layout.model_files(folder)):
            results |= {record.id: record for record in inside}
    return replace(index, evaluations=results, files=files)


def results_file(inside: list[ResultRecord]) -> Blob:
    return Blob.of_bytes(records.encode_results(inside))


def is_as_pushed(inside: list[ResultRecord], index: Index) -> bool:
    """Whether a model's records give the very `evaluations.json` whose hash the index has."""
    written = index.files.get(layout.results_path(inside[0].folder)) if inside else None
    return written is not None and written.sha256 == results_file(inside).sha256


def holds_scores(snapshot: Snapshot, inside: list[ResultRecord]) -> bool:
    """Whether a model's published table has the very rows of these records."""
    try:
        rows = pq.ParquetFile(snapshot.fetch(layout.scores_path(inside[0].folder))).read()
    except (pa.ArrowException, OSError):
        return False
    # As text, in which NaN equals itself.
    return repr(rows.to_pylist()) == repr(scores_table(inside).to_pylist())


def own_records(snapshot: Snapshot, folder: str) -> list[ResultRecord]:
    """Those in a model's `evaluations.json`. Empty if that is missing or malformed."""
    path = layout.results_path(folder)
    found = records.decode(snapshot.read(path), list[ResultRecord], path, "results") if path in snapshot.files else None
    return by_folder(found or ()).get(folder, [])


def _matching(snapshot: Snapshot, folder: str, inside: list[ResultRecord]) -> Iterator[str]:
    """The model's tables that are as its records describe them."""
    scores, samples = layout.scores_path(folder), layout.samples_path(folder)
    if inside and scores in snapshot.files and holds_scores(snapshot, inside):
        yield scores
    sizes = [rows for record in inside if record.samples for rows, _ in record.samples.row_groups]
    if sizes and samples in snapshot.files and _group_sizes(snapshot, samples) == sizes:
        yield samples


def _group_sizes(snapshot: Snapshot, path: str) -> list[int]:
    with snapshot.open(path) as file:
        try:
            footer = pq.read_metadata(file)
        except (pa.ArrowException, OSError):
            return []
    return [footer.row_group(group).num_rows for group in range(footer.num_row_groups)]
