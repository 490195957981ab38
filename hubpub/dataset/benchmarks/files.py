"""Work out the files that hold a given set of benchmark results. Each evaluated model has a folder."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from hubpub.benchmark import EVALUATION_SAMPLES, EVALUATIONS
from hubpub.dataset import layout
from hubpub.dataset.benchmarks.records import ResultRecord
from hubpub.dataset.benchmarks.recovery import is_as_pushed, results_file
from hubpub.dataset.benchmarks.state import ResultState, by_folder
from hubpub.dataset.benchmarks.tables import SCORES_SCHEMA, identity_columns, samples_schema, scores_table
from hubpub.dataset.dataset import Dataset, is_intact
from hubpub.runtime.blob import Blob
from hubpub.runtime.scratch import Scratch
from hubpub.tables.assemble import Escapes, assemble
from hubpub.tables.parts import to_parquet
from hubpub.tables.schema import Schema


@dataclass
class ResultFiles:
    # All that belong in the repo.
    paths: set[str] = field(default_factory=set)
    writes: dict[str, Blob] = field(default_factory=dict)
    schemas: dict[str, Schema] = field(default_factory=dict)
    escapes: Escapes = field(default_factory=Escapes)


def plan_result_files(results: Mapping[str, ResultState], dataset: Dataset, scratch: Scratch) -> ResultFiles:
    files, before = ResultFiles(), dataset.index
    published = by_folder(before.evaluations.values())
    folders = by_folder(state.record for state in results.values())
    files.schemas = {EVALUATIONS: SCORES_SCHEMA} if results else {}
    if schema := samples_schema(state.record for state in results.values()):
        files.schemas[EVALUATION_SAMPLES] = schema
    is_reshaped = schema and list(schema.kinds.items()) != list(before.schemas.get(EVALUATION_SAMPLES, {}).items())

    def needs_writing(path: str, is_stale: object) -> bool:
        files.paths.add(path)
        return bool(is_stale) or not is_intact(dataset.snapshot, path, before.files)

    for folder, inside in folders.items():
        is_changed = not is_as_pushed(inside, before)
        if needs_writing(path := layout.results_path(folder), is_changed):
            files.writes[path] = results_file(inside)
        if needs_writing(path := layout.scores_path(folder), is_changed):
            files.writes[path] = Blob.of_bytes(to_parquet(scores_table(inside)).to_pybytes())
        is_stale = is_reshaped or _of_samples(inside) != _of_samples(published.get(folder, []))
        if schema and _of_samples(inside) and needs_writing(path := layout.samples_path(folder), is_stale):
            sections = [(results[one.id].samples, identity_columns(one)) for one in inside if one.samples]
            # Fetch here, or each of the threads that copy row groups would.
            for file in {part.file for table, _ in sections for part in table.parts}:
                file.local_path()
            files.writes[path], escapes = assemble(sections, schema, scratch.path(".parquet"))
            files.escapes.add(escapes)
    return files


def _of_samples(inside: list[ResultRecord]) -> list[object]:
    return [(record.id, record.samples.row_groups) for record in inside if record.samples]
