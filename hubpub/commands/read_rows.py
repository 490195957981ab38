"""`read_rows`: stream the rows of a published table as they were logged."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from hubpub.dataset import layout
from hubpub.dataset.dataset import Dataset
from hubpub.errors import InputError, TargetError
from hubpub.run import GENERATIONS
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

    `folder` may also be one table's Parquet file. `config` is `generations`, `metrics` or `chain_metrics`.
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
        owners = _owners(dataset, config, run_id, target.name)
        tables, stamps = {path: owner for owner in owners for path in dataset.files(config, owner)}, {}
        if folder is not None:
            # Release the folder's lock, which blocks writers: the caller may read slowly, or may push while reading.
            # File stamps detect any change instead.
            stamps = {file: cache.stamp([file]) for file in map(dataset.snapshot.fetch, tables)}
            held.close()
        for path, owner in sorted(tables.items()):
            if stamps and cache.stamp([file := dataset.snapshot.fetch(path)]) != stamps[file]:
                raise TargetError(f"{file} changed while the rows were being read. Read them again.")
            kinds = {} if config == layout.CHAIN_METRICS else dataset.index.runs[owner].tables[config].kinds
            for rows in dataset.scan_file(path):
                yield from _decoded(rows.to_batches(_ROWS_AT_A_TIME), kinds, run_id)


def _owners(dataset: Dataset, config: str, run_id: str | None, repo_name: str) -> set[str]:
    """The runs or chains to read."""
    runs = dataset.index.runs
    if not runs:
        raise InputError(f"{repo_name} holds no runs that hubpub published. Check its name.")
    if run_id is not None and run_id not in runs:
        raise InputError(f"{repo_name} has no run {run_id!r}. It has {some(runs)}.")
    chosen = [run for run in runs.values() if run_id in (None, run.run_id)]
    return {run.placed.chain_id if config == layout.CHAIN_METRICS else run.run_id for run in chosen}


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
