"""Encode a batch with the escape columns `json_fields` and `other_fields`, and check that no value changed."""

import json
from collections.abc import Iterator, Mapping
from datetime import date, time
from typing import Any, TypeAlias

import pyarrow as pa

from hubpub.commands.doctor.repairs.columns import ColumnChoices
from hubpub.tables.batch import json_fields_text, json_text
from hubpub.tables.equality import same
from hubpub.tables.schema import JSON_FIELDS, OTHER_FIELDS

Cells: TypeAlias = pa.Array | list[Any]
_CANNOT_HOLD = (pa.ArrowException, TypeError, ValueError, OverflowError)


class Inexact(Exception):
    """A chosen type would change a column's values. The arguments are the names of the affected columns."""


def encode(rows: int, source: Mapping[str, Cells], columns: ColumnChoices) -> pa.RecordBatch:
    cells = dict(source)
    if mixed := [name for name in columns.mixed if name in source]:
        marks = _parsed(source, JSON_FIELDS, rows, list)
        for name in mixed:
            cells[name] = list(_mixed_cells(name, source[name], marks))
        cells[JSON_FIELDS] = [json_fields_text(tuple(names)) if names else None for names in marks]
    if stashed := [name for name in columns.stashed if name in source]:
        others = _parsed(source, OTHER_FIELDS, rows, dict)
        for name in stashed:
            for row, value in zip(others, _json_values(source[name]), strict=True):
                row.update({} if value is None else {name: value})
        cells[OTHER_FIELDS] = [_json(OTHER_FIELDS, row) if row else None for row in others]
    arrays = {name: _array(cells.get(name), column.type, rows) for name, column in columns.chosen.items()}
    if unfit := [name for name, array in arrays.items() if array is None]:
        raise Inexact(*unfit)
    return pa.record_batch(arrays)


def changed_columns(source: Mapping[str, Cells], stored: pa.Table, columns: ColumnChoices) -> Iterator[str]:
    """The columns whose stored values, decoded as a reader would decode them, differ from the source."""
    mixed, rows = set(columns.mixed), len(stored)
    if mixed or columns.stashed:
        escapes = {name: stored[name] for name in (JSON_FIELDS, OTHER_FIELDS) if name in stored.schema.names}
        before = _parsed(source, JSON_FIELDS, rows, list)
        marks, others = _parsed(escapes, JSON_FIELDS, rows, list), _parsed(escapes, OTHER_FIELDS, rows, dict)
    for name, cells in source.items():
        if (name == JSON_FIELDS and mixed) or (name == OTHER_FIELDS and columns.stashed):
            continue
        if name in mixed:
            read = zip(stored[name].to_pylist(), marks, before, strict=True)
            decoded = [json.loads(cell) if name in now and name not in old else cell for cell, now, old in read]
            is_same = same(_json_values(cells), decoded)
        elif name not in columns.choices:
            is_same = same(_json_values(cells), [row.get(name) for row in others])
        else:
            is_equal = isinstance(cells, pa.Array) and pa.chunked_array([cells]).equals(stored[name])
            is_same = is_equal or same(_values(cells), stored[name].to_pylist())
        if not is_same:
            yield name


def _array(cells: Cells | None, kind: pa.DataType, rows: int) -> pa.Array | None:
    if cells is None:
        return pa.nulls(rows, kind)
    try:
        return pa.array(cells, kind) if isinstance(cells, list) else cells if cells.type == kind else cells.cast(kind)
    except _CANNOT_HOLD:
        return None if isinstance(cells, list) else _array(cells.to_pylist(), kind, rows)


def _mixed_cells(name: str, cells: Cells, marks: list[list[str]]) -> Iterator[str | None]:
    for value, names in zip(_json_values(cells), marks, strict=True):
        if value is None or (type(value) is str and value.encode(errors="replace").decode() == value):
            yield value
        else:
            names.append(name)
            yield _json(name, value)


def _json(name: str, value: Any) -> str:
    try:
        return json_text(value)
    except TypeError:
        raise Inexact(name) from None


def _parsed(source: Mapping[str, Cells], name: str, rows: int, kind: type) -> list[Any]:
    """Each row's parsed `json_fields` or `other_fields` cell, or an empty `kind` if the source has none."""
    try:
        parsed = [json.loads(text) if text else kind() for text in _values(source.get(name, [None] * rows))]
    except (TypeError, ValueError):
        raise Inexact(name) from None
    if not all(isinstance(value, kind) for value in parsed):
        raise Inexact(name)
    return parsed


def _values(cells: Cells) -> list[Any]:
    return cells if isinstance(cells, list) else cells.to_pylist()


def _json_values(cells: Cells) -> list[Any]:
    return [value.isoformat() if isinstance(value, date | time) else value for value in _values(cells)]
