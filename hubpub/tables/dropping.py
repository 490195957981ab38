"""Take fields out of stored rows: their columns, and their places in `json_fields` and `other_fields`."""

import json
from collections.abc import Callable, Iterable

import pyarrow as pa
import pyarrow.compute as pc

from hubpub.runtime.parallel import ordered_map
from hubpub.runtime.scratch import Scratch
from hubpub.tables.batch import Batch, json_fields_text, json_text
from hubpub.tables.conform import map_texts
from hubpub.tables.kinds import Kinds
from hubpub.tables.parts import Part, Table, save_part
from hubpub.tables.schema import FIXED, JSON_FIELDS, LINEAGE, OTHER_FIELDS

IsDropped = Callable[[str], bool]
ALWAYS_KEPT = frozenset({*FIXED, *LINEAGE})


def batch_without(batch: Batch, is_dropped: IsDropped) -> tuple[Batch, set[str]]:
    """The batch without those fields, and the names of the ones that it had."""
    names = _dropped(batch.kinds, is_dropped)
    return (Batch(_rows_without(batch.table, names), _kinds_without(batch.kinds, names)) if names else batch), names


def table_without(table: Table, is_dropped: IsDropped, scratch: Scratch) -> tuple[Table, set[str]]:
    """The table without those fields, and the names of the ones that it had."""
    others = (pc.unique(part.read([OTHER_FIELDS])[OTHER_FIELDS].drop_null()) for part in table.parts)
    stashed = (name for texts in others for text in texts.to_pylist() for name in json.loads(text))
    if not (names := _dropped({*table.kinds, *stashed}, is_dropped)):
        return table, names

    def without(part: Part) -> Part:
        return save_part(_rows_without(table.read(part), names).combine_chunks(), scratch)

    return Table(list(ordered_map(without, table.parts)), _kinds_without(table.kinds, names)), names


def _dropped(names: Iterable[str], is_dropped: IsDropped) -> set[str]:
    return {name for name in names if name not in ALWAYS_KEPT and is_dropped(name)}


def _kinds_without(kinds: Kinds, names: set[str]) -> Kinds:
    return {name: kind for name, kind in kinds.items() if name not in names}


def _rows_without(rows: pa.Table, names: set[str]) -> pa.Table:
    def marks(text: str | None) -> str | None:
        kept = tuple(name for name in json.loads(text or "[]") if name not in names)
        return json_fields_text(kept) if kept else None

    def others(text: str | None) -> str | None:
        kept = {name: value for name, value in json.loads(text or "{}").items() if name not in names}
        return json_text(kept) if kept else None

    rows = rows.select([name for name in rows.column_names if name not in names])
    for column, change in ((JSON_FIELDS, marks), (OTHER_FIELDS, others)):
        rows = rows.set_column(rows.column_names.index(column), column, map_texts(rows[column], change))
    return rows
