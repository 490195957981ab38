"""`verify` for a dataset repo: check that its files are the ones that were pushed, and agree with the card."""

import math
from collections.abc import Iterator
from dataclasses import astuple, replace

import pyarrow as pa
import pyarrow.parquet as pq

from hubpub.benchmark import EVALUATION_SAMPLES
from hubpub.dataset import layout, records
from hubpub.dataset.benchmarks.recovery import holds_scores, own_records
from hubpub.dataset.benchmarks.state import by_folder
from hubpub.dataset.benchmarks.tables import SCORES_SCHEMA
from hubpub.dataset.card import declared_schemas, misdeclared_configs
from hubpub.dataset.dataset import Dataset
from hubpub.dataset.overview import ChainComparison
from hubpub.dataset.records import FileRecord, Index
from hubpub.errors import InputError
from hubpub.render import card
from hubpub.results import Problem, VerifyResult
from hubpub.runtime.blob import Blob
from hubpub.tables.schema import Schema
from hubpub.targets.base import Snapshot


def audit(snapshot: Snapshot, name: str, deep: bool) -> VerifyResult:
    dataset = Dataset.open(snapshot)
    snapshot, index = dataset.snapshot, dataset.stored_index
    if index:
        problems = [*_file_problems(snapshot, index, deep), *_card_problems(snapshot, index)]
        problems += _table_problems(snapshot, index, {problem.path for problem in problems})
        problems += _score_problems(snapshot, index, {problem.path for problem in problems})
        if not problems and has_wrong_table(dataset):
            problems = [Problem(layout.INDEX, "altered", "its benchmark table is not what the evaluations give")]
    else:
        kind = "invalid" if layout.INDEX in snapshot.files else "missing"
        problems = [Problem(layout.INDEX, kind, "nothing records what was pushed; `hubpub doctor` checks any dataset")]
    return VerifyResult(
        target=name,
        repo_type="dataset",
        commit=snapshot.commit,
        ok=not problems,
        files_checked=len(index.files) if index else 0,
        problems=tuple(replace(problem, path=snapshot.stored(problem.path)) for problem in problems),
    )


def has_wrong_table(dataset: Dataset) -> bool:
    """Whether the index's rows of the benchmark table, which the next card would show, differ from fresh ones."""
    if not (kept := dataset.index.benchmarks):
        return False
    fresh = ChainComparison(dataset.index).benchmarks(dataset.result_states().values()).sections({})
    # Another version's rows have other keys, and are never used.
    pairs = (
        [[cell for row in rows[key] for cell in astuple(row)] for rows in (kept, fresh)] for key in kept.keys() & fresh
    )
    return not all(len(old) == len(new) and all(map(_is_same, old, new)) for old, new in pairs)


def _is_same(old: object, new: object) -> bool:
    return math.isclose(old, new, abs_tol=1e-12) if isinstance(old, float) and isinstance(new, float) else old == new


def _file_problems(snapshot: Snapshot, index: Index, deep: bool) -> Iterator[Problem]:
    for path, written in index.files.items():
        if path not in snapshot.files:
            yield Problem(path, "missing", "it was pushed, and is gone")
        elif not _matches(snapshot, path, written, deep):
            if layout.is_summary(path):
                # Raises if a newer hubpub wrote the summary, so that the file is not reported as altered.
                records.decode(snapshot.read(path), records.Details, path)
            yield Problem(path, "altered", "its SHA-256 is not the one that was pushed")
    for path in sorted(snapshot.files.keys() - index.files.keys()):
        if layout.is_data_file(path):
            yield Problem(path, "extra", "it was not pushed, yet a config would load it")
        elif layout.is_results(path) and own_records(snapshot, layout.folder_of(path)):
            yield Problem(path, "extra", "it was not pushed, yet the next push would take its scores")


def _matches(snapshot: Snapshot, path: str, written: FileRecord, deep: bool) -> bool:
    if snapshot.files[path].size != written.bytes:
        return False
    found = Blob.of_file(snapshot.fetch(path)).sha256 if deep else snapshot.sha256(path)
    return found == written.sha256


def _card_problems(snapshot: Snapshot, index: Index) -> Iterator[Problem]:
    if card.PATH not in snapshot.files:
        yield Problem(card.PATH, "missing", "without the card, no config is declared")
        return
    try:
        metadata = card.Card.read(snapshot).metadata
    except InputError:
        yield Problem(card.PATH, "invalid", "its metadata is not a valid YAML mapping")
        return
    yield from (Problem(card.PATH, "altered", fault) for fault in misdeclared_configs(metadata, index, snapshot.files))


def _score_problems(snapshot: Snapshot, index: Index, faulty: set[str]) -> Iterator[Problem]:
    """The report and the cards take their scores from the index, so it must say what each model's files do."""
    folders = by_folder(index.evaluations.values())
    pushed = {layout.folder_of(path) for path in index.files if layout.is_in_benchmarks(path)}
    for folder in sorted(folders.keys() | pushed):
        inside, record, table = folders.get(folder, []), layout.results_path(folder), layout.scores_path(folder)
        expected = {record, table, *(layout.samples_path(folder) for one in inside if one.samples)}
        is_listed = inside and expected == {path for path in layout.model_files(folder) if path in index.files}
        if not is_listed or (record not in faulty and own_records(snapshot, folder) != inside):
            yield Problem(layout.INDEX, "altered", f"its results are not those of {record}")
        elif table not in faulty and not holds_scores(snapshot, inside):
            yield Problem(table, "altered", f"its scores are not those of {layout.INDEX}")


def _table_problems(snapshot: Snapshot, index: Index, faulty: set[str]) -> Iterator[Problem]:
    """Check each Parquet footer against the index's schemas and row counts, in case the index was edited."""
    expected: dict[str, tuple[Schema, int | None]] = {}
    for name, schema in declared_schemas(index).items():
        if name == layout.CHAIN_METRICS:
            expected |= {layout.chain_metrics_path(chain_id): (schema, None) for chain_id in index.chains}
        for run in index.runs.values():
            expected |= {path: (schema, shard.rows) for path, shard in run.files(name).items()}
    for folder, inside in by_folder(index.evaluations.values()).items():
        expected[layout.scores_path(folder)] = SCORES_SCHEMA, sum(len(record.result.scores) for record in inside)
        if samples := sum(record.samples.rows for record in inside if record.samples):
            expected[layout.samples_path(folder)] = Schema(index.schemas.get(EVALUATION_SAMPLES, {})), samples
    for path in sorted(expected.keys() & snapshot.files.keys() - faulty):
        schema, rows = expected[path]
        try:
            with snapshot.open(path) as file:
                footer = pq.read_metadata(file)
        except pa.ArrowInvalid:
            yield Problem(path, "invalid", "it is not a Parquet file")
            continue
        if footer.schema.to_arrow_schema() != schema.arrow:
            yield Problem(path, "invalid", "its columns are not the card's features")
        elif rows not in (None, footer.num_rows):
            yield Problem(path, "invalid", f"it has {footer.num_rows:,} rows, and {rows:,} were pushed")
