"""Write one data file as Parquet under a given schema, then read it back and compare it with its source."""

import json
from collections.abc import Iterator, Mapping
from datetime import date, time
from pathlib import Path
from typing import Any, TypeAlias

import pyarrow as pa
import pyarrow.parquet as pq

from hubpub.commands.doctor.checks.declared import Config
from hubpub.commands.doctor.files.column_types import values_in
from hubpub.commands.doctor.files.listing import CSV, PARQUET, format_of
from hubpub.commands.doctor.files.rows import text_batches
from hubpub.commands.doctor.findings import RESTORE, NeedsDecision
from hubpub.commands.doctor.repairs.columns import ESCAPES, ColumnChoices
from hubpub.commands.doctor.repo import ExaminedRepo
from hubpub.formats.csv import cells as csv_cells
from hubpub.run import Row
from hubpub.runtime.blob import Blob
from hubpub.tables.batch import EscapeWriter, json_text, unescape
from hubpub.tables.json_cells import json_cell
from hubpub.tables.matching import same
from hubpub.tables.schema import JSON_FIELDS, OTHER_FIELDS

GROUP_BYTES = 48 * 2**20
_WRITERS_KEYS = (b"huggingface", b"pandas", b"ARROW:schema", b"content_defined_chunking")
Cells: TypeAlias = pa.Array | list[Any]


class Inexact(Exception):
    """The chosen types would change the values of these columns."""

    def __init__(self, *columns: str) -> None:
        self.columns = columns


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
    typed = columns.chosen.keys() - columns.texts
    for rows, cells in text_batches(repo, path, config.options):
        if format_of(path) == CSV:
            cells = {name: [_cell(text, name in typed) for text in texts] for name, texts in cells.items()}
        yield rows, cells


def _cell(text: str | None, is_typed: bool) -> object:
    return csv_cells.typed(text) if text and is_typed else text or None


def encode(rows: int, source: Mapping[str, Cells], columns: ColumnChoices) -> pa.RecordBatch:
    cells = {**source, **_escaped(rows, source, columns)} if columns.escaped else source
    arrays = {name: _array(cells.get(name), column.type, rows) for name, column in columns.chosen.items()}
    if unfit := [name for name, array in arrays.items() if array is None]:
        raise Inexact(*unfit)
    return pa.record_batch(arrays)


def _escaped(rows: int, source: Mapping[str, Cells], columns: ColumnChoices) -> dict[str, pa.Array]:
    """The mixed columns, and the two escape columns with whatever the source already had in them."""
    escapes, mixed = EscapeWriter(rows), {}
    for name in filter(source.__contains__, [*ESCAPES, *columns.escaped]):
        cells = dict(enumerate(_json_values(source[name])))
        try:
            if name == JSON_FIELDS:
                escapes.json_fields |= {index: tuple(json.loads(text)) for index, text in cells.items() if text}
            elif name == OTHER_FIELDS:
                escapes.other_fields |= {index: {**json.loads(text)} for index, text in cells.items() if text}
            elif name in columns.choices:
                mixed[name] = escapes.text_column(name, cells, json_text)
            else:
                escapes.stash(name, cells)
        except (TypeError, ValueError):
            raise Inexact(name) from None
    try:
        return mixed | escapes.columns()
    except TypeError:
        raise Inexact(*columns.escaped) from None


def _array(cells: Cells | None, kind: pa.DataType, rows: int) -> pa.Array | None:
    if cells is None:
        return pa.nulls(rows, kind)
    try:
        if isinstance(kind, pa.JsonType) and getattr(cells, "type", None) != kind:
            # A value with no exact spelling becomes null, which `_check` finds.
            return pa.array(
                [None if value is None else json_cell(value) for value in _values(cells)], pa.string()
            ).cast(kind)
        return pa.array(cells, kind) if isinstance(cells, list) else cells if cells.type == kind else cells.cast(kind)
    except (pa.ArrowException, TypeError, ValueError, OverflowError):
        return None if isinstance(cells, list) else _array(values_in(cells), kind, rows)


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
        unread = empty = pa.Table.from_batches([], file.schema_arrow)
        expected = 0
        for rows, cells in source:
            expected += rows
            # A batch never spans two row groups, so one group at a time is enough.
            unread = unread if len(unread) else next(groups, empty)
            if len(unread) >= rows and (changed := list(_changed_columns(cells, unread.slice(0, rows), columns))):
                raise Inexact(*changed)
            unread = unread.slice(rows)
        if expected and not columns.chosen:
            raise NeedsDecision(f"{path}: its rows have no fields. {RESTORE}")
        if expected != file.metadata.num_rows:
            raise NeedsDecision(f"{path} changed while it was being read. Run the command again once it is complete.")


def _changed_columns(source: Mapping[str, Cells], stored: pa.Table, columns: ColumnChoices) -> Iterator[str]:
    """The columns whose stored values, decoded as a reader would decode them, differ from the source."""
    escaped = {*columns.escaped, *ESCAPES} if columns.escaped else set()
    for name, cells in source.items():
        if name in escaped or (isinstance(cells, pa.Array) and pa.chunked_array([cells]).equals(stored[name])):
            continue
        if not same(_values(cells), values_in(stored[name])):
            yield name
    if escaped:
        # The source's own `json_fields` may name any text column.
        names = escaped | columns.texts
        written = dict(zip(stored.column_names, stored.columns, strict=True))
        for old, new in zip(_decoded(source, names), _decoded(written, names), strict=False):
            if not same(old, new):
                yield from (name for name in old | new if not same(old.get(name), new.get(name)))
                return


def _decoded(source: Mapping[str, Cells], names: set[str]) -> list[Row]:
    values = {name: _json_values(cells) for name, cells in source.items() if name in names}
    try:
        return [unescape(dict(zip(values, row, strict=True))) for row in zip(*values.values(), strict=True)]
    except (TypeError, ValueError, KeyError):
        raise Inexact(*(name for name in ESCAPES if name in source)) from None


def _values(cells: Cells) -> list[Any]:
    return cells if isinstance(cells, list) else values_in(cells)


def _json_values(cells: Cells) -> list[Any]:
    return [value.isoformat() if isinstance(value, date | time) else value for value in _values(cells)]
