"""`read_rows`: stream the rows of a published table as they were logged."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import repeat
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from hubpub.benchmark import BENCHMARK_CONFIGS, EVALUATIONS
from hubpub.dataset import layout
from hubpub.dataset.benchmarks.state import by_folder
from hubpub.dataset.dataset import Dataset
from hubpub.errors import InputError, TargetError
from hubpub.run import GENERATIONS, MODE
from hubpub.runtime import cache
from hubpub.runtime.options import PathArg, checked
from hubpub.runtime.scratch import scratch_space
from hubpub.tables.batch import decode
from hubpub.tables.conform import restore
from hubpub.tables.kinds import Kinds
from hubpub.targets import open_target
from hubpub.wording import some

_ROWS_AT_A_TIME = 1000


@checked
def read_rows(
    folder: PathArg | None = None,
    config: str = GENERATIONS,
    *,
    repo_id: str | None = None,
    revision: str | None = None,
    run_id: str | None = None,
) -> Iterator[dict[str, Any]]:
    """Stream a published table's rows as they were logged, with `json_fields` and `other_fields` decoded.

    `folder` may also be one table's Parquet file. `config` is `generations`, `metrics`, `chain_metrics`,
    `evaluations` or `evaluation_samples`.
    A row has every column of its config, with None for a key that the logged row lacked. Objects that were flattened
    stay flat, as `name/key`, and `timestamp_utc` is ISO text.
    All rows come from one state of the repo: if a push changes a folder meanwhile, `TargetError` is raised.
    """
    if config not in layout.CONFIGS:
        raise InputError(f"There is no config {config!r}. Choose from {some(layout.CONFIGS)}.")
    if folder is not None and repo_id is None and Path(folder).is_file():
        yield from _rows_of_file(Path(folder), run_id)
        return
    with scratch_space() as scratch, ExitStack() as held:
        target = open_target("dataset", scratch, repo_id=repo_id, folder=folder, revision=revision)
        dataset = Dataset.open(held.enter_context(target.snapshot()))
        tables, stamps = _tables(dataset, config, run_id, target.name), {}
        if folder is not None:
            # Release the folder's lock, which blocks writers: the caller may read slowly, or may push while reading.
            # File stamps detect any change instead.
            stamps = {file: cache.stamp([file]) for file in map(dataset.snapshot.fetch, tables)}
            held.close()
        for path in sorted(tables):
            if stamps and cache.stamp([file := dataset.snapshot.fetch(path)]) != stamps[file]:
                raise TargetError(f"{file} changed while the rows were being read. Read them again.")
            for rows, kinds in zip(dataset.scan_file(path), tables[path], strict=False):
                # A scan gives every table a mode.
                own = rows.drop_columns(MODE) if config == EVALUATIONS else rows
                yield from _decoded(own.to_batches(_ROWS_AT_A_TIME), kinds, run_id)


def _tables(dataset: Dataset, config: str, run_id: str | None, repo_name: str) -> dict[str, Iterable[Kinds]]:
    """The files to read, each with the kinds that were logged in each of its row groups."""
    runs, results = dataset.index.runs, dataset.index.evaluations.values()
    is_benchmark = config in BENCHMARK_CONFIGS
    if not (runs or (is_benchmark and results)):
        advice = f"Give config={EVALUATIONS!r} for its evaluations." if results else "Check its name."
        raise InputError(f"{repo_name} holds no runs that hubpub published. {advice}")
    known = {*runs, *(record.run_id for record in results if is_benchmark and record.run_id)}
    if run_id is not None and run_id not in known:
        raise InputError(f"{repo_name} has no run {run_id!r}. It has {some(sorted(known)) or 'none'}.")
    if is_benchmark:
        return dict(_result_tables(dataset, config, run_id))
    chosen = [run for run in runs.values() if run_id in (None, run.run_id)]
    if config == layout.CHAIN_METRICS:
        return {path: repeat({}) for run in chosen for path in dataset.files(config, run.placed.chain_id)}
    return {path: repeat(run.tables[config].kinds) for run in chosen for path in dataset.files(config, run.run_id)}


def _result_tables(dataset: Dataset, config: str, run_id: str | None) -> Iterator[tuple[str, list[Kinds]]]:
    results = (state.record for state in dataset.result_states().values())
    for folder, inside in by_folder(record for record in results if run_id in (None, record.run_id)).items():
        if config == EVALUATIONS and layout.scores_path(folder) in dataset.snapshot.files:
            yield layout.scores_path(folder), [{}]
        elif config != EVALUATIONS and (samples := [record.samples for record in inside if record.samples]):
            yield layout.samples_path(folder), [one.kinds for one in samples for _ in one.row_groups]


def _rows_of_file(file: Path, run_id: str | None) -> Iterator[dict[str, Any]]:
    try:
        table = pq.ParquetFile(file)
    except pa.ArrowInvalid:
        raise InputError(f"{file} is not a Parquet file. Give a published table, or the dataset's folder.") from None
    with table:
        yield from _decoded(table.iter_batches(_ROWS_AT_A_TIME), {}, run_id)


def _decoded(batches: Iterable[pa.RecordBatch], kinds: Kinds, run_id: str | None) -> Iterator[dict[str, Any]]:
    for batch in batches:
        yield from (row for row in decode(restore(pa.table(batch), kinds)) if run_id in (None, row.get("run_id")))
