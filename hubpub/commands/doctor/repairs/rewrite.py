"""Write one data file as Parquet under a given schema, then read it back and compare it with its source."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from hubpub.commands.doctor.checks.declared import Config
from hubpub.commands.doctor.files.arrow_types import plain
from hubpub.commands.doctor.files.listing import CSV, PARQUET, format_of
from hubpub.commands.doctor.files.text_types import text_batches
from hubpub.commands.doctor.findings import RESTORE, NeedsDecision
from hubpub.commands.doctor.repairs.columns import ColumnChoices
from hubpub.commands.doctor.repairs.escapes import Cells, Inexact, changed_columns, encode
from hubpub.commands.doctor.repo import ExaminedRepo
from hubpub.formats.csv import cells as csv_cells
from hubpub.runtime.blob import Blob

GROUP_BYTES = 48 * 2**20
_WRITERS_KEYS = (b"huggingface", b"pandas", b"ARROW:schema", b"content_defined_chunking")


def rewrite(repo: ExaminedRepo, path: str, config: Config, columns: ColumnChoices) -> Blob:
    """The file rewritten as Parquet with these columns. Raises `Inexact` if a column's type changes a value."""
    local = repo.scratch.path(".parquet")
    schema = columns.schema
    schema = schema.with_metadata(_owners_metadata(repo, path) | schema.metadata)
    with pq.ParquetWriter(local, schema, compression="zstd", write_page_index=True) as writer:
        encoded = (encode(rows, cells, columns) for rows, cells in _source(repo, path, config, columns))
        for group in _row_groups(encoded):
            writer.write_table(group, row_group_size=len(group))
    _check(path, _source(repo, path, config, columns), local, columns)
    return Blob.of_file(local, ours=True)


def _owners_metadata(repo: ExaminedRepo, path: str) -> dict[bytes, bytes]:
    metadata = repo.footer(path).schema.metadata if format_of(path) == PARQUET and repo.size(path) else None
    return {key: value for key, value in (metadata or {}).items() if key not in _WRITERS_KEYS}


def _source(
    repo: ExaminedRepo, path: str, config: Config, columns: ColumnChoices
) -> Iterator[tuple[int, dict[str, Cells]]]:
    if format_of(path) == PARQUET:
        for batch in repo.batches(path) if repo.size(path) else ():
            yield len(batch), dict(zip(batch.schema.names, batch.columns, strict=True))
        return
    typed = {name for name, column in columns.chosen.items() if plain(column.type) != pa.string()}
    for rows, cells in text_batches(repo, path, config):
        if format_of(path) == CSV:
            cells = {name: [_cell(text, name in typed) for text in texts] for name, texts in cells.items()}
        yield rows, cells


def _cell(text: str | None, is_typed: bool) -> object:
    return csv_cells.typed(text) if text and is_typed else text or None


def _row_groups(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.Table]:
    group, size = [], 0
    for batch in filter(len, batches):
        group.append(batch)
        size += batch.nbytes
        if size >= GROUP_BYTES:
            yield pa.Table.from_batches(group)
            group, size = [], 0
    if group:
        yield pa.Table.from_batches(group)


def _check(path: str, source: Iterator[tuple[int, dict[str, Cells]]], written: Path, columns: ColumnChoices) -> None:
    with pq.ParquetFile(written) as file:
        groups = (file.read_row_group(index) for index in range(file.num_row_groups))
        unread = empty = file.schema_arrow.empty_table()
        expected = 0
        for rows, cells in source:
            expected += rows
            # A batch never spans two row groups, so one group at a time is enough.
            unread = unread if len(unread) else next(groups, empty)
            if len(unread) >= rows and (changed := list(changed_columns(cells, unread.slice(0, rows), columns))):
                raise Inexact(*changed)
            unread = unread.slice(rows)
        if expected and not columns.chosen:
            raise NeedsDecision(f"{path}: its rows have no fields. {RESTORE}")
        if expected != file.metadata.num_rows:
            raise NeedsDecision(f"{path} changed while it was being read. Run the command again once it is complete.")
