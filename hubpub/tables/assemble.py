"""Assemble a Parquet file for publishing from runs' row groups, converted to the repo's schema."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from operator import call
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from hubpub.runtime.blob import Blob
from hubpub.runtime.parallel import ordered_map
from hubpub.tables import splice
from hubpub.tables.conform import conform, needs_rows
from hubpub.tables.parts import Part, Table, to_parquet
from hubpub.tables.schema import JSON_FIELDS, OTHER_FIELDS, Schema

# A table, and the values of the columns that say whose rows they are.
Section = tuple[Table, Mapping[str, Any]]
_MOST_WORKERS = 4


@dataclass
class Escapes:
    """How many cells of each field are JSON text, or are in `other_fields`."""

    json_fields: Counter[str] = field(default_factory=Counter)
    other_fields: Counter[str] = field(default_factory=Counter)

    def add(self, other: "Escapes") -> None:
        self.json_fields += other.json_fields
        self.other_fields += other.other_fields


def assemble(sections: Sequence[Section], schema: Schema, path: Path) -> tuple[Blob, Escapes]:
    escapes = Escapes()

    def groups() -> Iterator[tuple[int, list[splice.ColumnChunk]]]:
        jobs = [partial(_row_group, part, section, schema) for section in sections for part in section[0].parts]
        for chunks, marks in ordered_map(call, jobs, _MOST_WORKERS):
            escapes.json_fields += _names_in(marks[JSON_FIELDS])
            escapes.other_fields += _names_in(marks[OTHER_FIELDS])
            yield len(marks), chunks

    return splice.splice(path, schema.arrow, groups()), escapes


def _row_group(part: Part, section: Section, schema: Schema) -> tuple[list[splice.ColumnChunk], pa.Table]:
    """Copy the encoded columns that already have the schema's type, and encode only the rest."""
    table, constants = section
    placed = {name: schema.kinds[name] for name in table.kinds if name in schema.kinds}
    copied = set()
    if not needs_rows(part.types, part.stashed, placed):
        copied = {name for name, stored in part.types.items() if stored == schema.arrow.field(name).type}
        copied -= {JSON_FIELDS, OTHER_FIELDS, *constants}
    changed = conform(part.read(part.types.keys() - copied), part.stashed, table.kinds, placed)

    columns = dict(zip(changed.column_names, changed.columns, strict=True))
    for column in schema.arrow:
        if column.name in constants or (column.name not in copied and column.name not in columns):
            columns[column.name] = _constant(constants.get(column.name), column.type, part.rows)
    encoded = pa.BufferReader(to_parquet(pa.table(columns)))
    fresh = splice.column_chunks(encoded, splice.row_groups(encoded)[0], columns)
    return part.column_chunks(copied) + fresh, changed.select([JSON_FIELDS, OTHER_FIELDS])


def _constant(value: Any, arrow_type: pa.DataType, rows: int) -> pa.Array:
    return pa.nulls(rows, arrow_type) if value is None else pa.repeat(pa.scalar(value, arrow_type), rows)


def _names_in(column: pa.ChunkedArray) -> Counter[str]:
    names: Counter[str] = Counter()
    if column.null_count == len(column):
        return names
    for entry in pc.value_counts(column.drop_null()).to_pylist():
        for name in json.loads(entry["values"]):
            names[name] += entry["counts"]
    return names
