"""`read_rows`: stream the rows of a published table as they were logged."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from hubpub.dataset import layout
from hubpub.dataset.records import Index
from hubpub.dataset.renamed import Renamed
from hubpub.dataset.state import load_index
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
        yield from _rows_of(Path(folder), {}, run_id)
        return
    with scratch_space() as scratch, ExitStack() as held:
        target = open_target("dataset", scratch, repo_id=repo_id, folder=folder, revision=revision)
        snapshot = Renamed(held.enter_context(target.snapshot()))
        index = load_index(snapshot)
        tables = _tables(index, config, run_id, target.name)
        files: Iterable[Path] = map(snapshot.fetch, tables)
        if folder is not None:
            # Release the folder's lock, which blocks writers: the caller may read slowly, or may push while reading.
            # File stamps detect any change instead.
            files = _unchanged({file: cache.stamp([file]) for file in files})
            held.close()
        for kinds, file in zip(tables.values(), files, strict=True):
            yield from _rows_of(file, kinds, run_id)


def _rows_of(file: Path, kinds: Kinds, run_id: str | None) -> Iterator[dict[str, Any]]:
    try:
        table = pq.ParquetFile(file)
    except pa.ArrowInvalid:
        raise InputError(f"{file} is not a Parquet file. Give a published table, or the dataset's folder.") from None
    with table:
        for batch in table.iter_batches(_ROWS_AT_A_TIME):
            yield from (row for row in decode(restore(pa.table(batch), kinds)) if run_id in (None, row.get("run_id")))


def _unchanged(stamps: dict[Path, str]) -> Iterator[Path]:
    for file, stamp in stamps.items():
        if cache.stamp([file]) != stamp:
            raise TargetError(f"{file} changed while the rows were being read. Read them again.")
        yield file


def _tables(index: Index, config: str, run_id: str | None, repo_name: str) -> dict[str, Kinds]:
    """The files to read, in order, each with the kinds that its run logged."""
    if not index.runs:
        raise InputError(f"{repo_name} holds no runs that hubpub published. Check its name.")
    if run_id is not None and run_id not in index.runs:
        raise InputError(f"{repo_name} has no run {run_id!r}. It has {some(index.runs)}.")
    runs = [run for run in index.runs.values() if run_id in (None, run.run_id)]
    tables: dict[str, Kinds]
    if config == layout.CHAIN_METRICS:
        tables = {layout.chain_metrics_path(run.placed.chain_id): {} for run in runs}
    else:
        tables = {path: run.tables[config].kinds for run in runs for path in run.files(config)}
    return {path: tables[path] for path in sorted(tables) if path in index.files}
