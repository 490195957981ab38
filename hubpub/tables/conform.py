"""Convert stored rows to other column types, without changing what `decode` returns."""

import json
from collections.abc import Callable, Collection, Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from hubpub.tables import kinds as k
from hubpub.tables.batch import Batch, decode_without_nulls, encode, json_fields_text, json_text
from hubpub.tables.kinds import Kinds
from hubpub.tables.schema import FIXED, JSON_FIELDS, choose_columns

# Not a set: equal list types have different hashes if their items' names differ, as after reading Parquet.
_CATCH_ALL_TYPES = tuple(map(k.arrow_type, k.CATCH_ALLS))


def conform(table: pa.Table, stashed: Collection[str], logged: Kinds, placed: Kinds) -> pa.Table:
    """Convert the table to the fixed columns plus the `placed` columns. An all-null column may be absent.

    Values are first restored to their `logged` kinds, so a 12 that was stored as 12.0 becomes the JSON text `12`.
    """
    types = dict(zip(table.column_names, table.schema.types, strict=True))
    if needs_rows(types, stashed, placed):
        return encode(decode_without_nulls(restore(table, logged)), placed=placed).table
    changing = {name: logged[name] for name in types if name not in FIXED and types[name] != k.arrow_type(placed[name])}
    return _converted(restore(table, changing), placed)


def needs_rows(types: Mapping[str, pa.DataType], stashed: Collection[str], placed: Kinds) -> bool:
    """Whether values may move into or out of `other_fields` or JSON, which is done row by row."""

    def moves(stored: pa.DataType, kind: k.Kind) -> bool:
        return stored != k.arrow_type(kind) and (stored in _CATCH_ALL_TYPES or kind in (k.JSON, *k.IMAGE_KINDS))

    return any(name in placed for name in stashed) or any(
        name not in placed or moves(stored, placed[name]) for name, stored in types.items() if name not in FIXED
    )


def restore(table: pa.Table, logged: Kinds) -> pa.Table:
    """Convert typed columns back to the kinds that the run logged. The other columns are already exact."""
    kinds = {field.name: logged[field.name] for field in table.schema if _is_widened(field, logged)}
    return _converted(table, kinds)


def _is_widened(field: pa.Field, logged: Kinds) -> bool:
    kind = logged.get(field.name)
    if field.type in _CATCH_ALL_TYPES:
        return kind == k.IMAGE and field.type == k.arrow_type(k.IMAGES)
    return kind not in (None, k.JSON, *k.IMAGE_KINDS)


def concat(batches: Sequence[Batch]) -> Batch:
    kinds = k.join_all(batch.kinds for batch in batches)
    placed = choose_columns(kinds)
    tables = [conform(batch.table, batch.stashed, kinds, placed) for batch in batches]
    return Batch(pa.concat_tables(tables, promote_options="default"), kinds)


def _converted(table: pa.Table, kinds: Kinds) -> pa.Table:
    for index, field in enumerate(table.schema):
        if field.name not in kinds or field.type == (wanted := k.arrow_type(kinds[field.name])):
            continue
        column = table[index]
        if pa.types.is_string(wanted):
            marks = _marked(table[JSON_FIELDS], field.name, column.is_valid())
            table = table.set_column(table.schema.get_field_index(JSON_FIELDS), JSON_FIELDS, marks)
        table = table.set_column(index, field.name, _converted_column(column, wanted))
    return table


def _converted_column(column: pa.ChunkedArray, wanted: pa.DataType) -> pa.Array | pa.ChunkedArray:
    if pa.types.is_string(wanted) and not pa.types.is_integer(column.type):
        return pa.array([None if value is None else json_text(value) for value in column.to_pylist()], wanted)
    if wanted == k.arrow_type(k.IMAGE):
        return pa.array([images[0] if images else None for images in column.to_pylist()], wanted)
    if k.arrow_type(k.MESSAGES) in (wanted, column.type):
        # Only empty lists change to or from messages, but Arrow has no such cast.
        return pa.array(column.to_pylist(), wanted)
    return column.cast(wanted)


def _marked(marks: pa.ChunkedArray, name: str, where: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.if_else(where, map_texts(marks, lambda text: json_fields_text((*json.loads(text or "[]"), name))), marks)


def map_texts(column: pa.ChunkedArray, change: Callable[[str | None], str | None]) -> pa.ChunkedArray:
    """Change each cell, with one call for each distinct text and for null."""
    distinct = pc.unique(column)
    return pa.array(map(change, distinct.to_pylist()), pa.string()).take(pc.index_in(column, distinct))
