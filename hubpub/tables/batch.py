"""Convert batches of Python rows to Arrow and back, exactly. Every faster path must give the same result."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from hubpub.run import MODE, STEP, TIMESTAMP, UNKNOWN, Row, as_base64, is_image
from hubpub.tables import kinds as k
from hubpub.tables.json_cells import json_cell
from hubpub.tables.kinds import Kind, Kinds
from hubpub.tables.schema import JSON_FIELDS, OTHER_FIELDS, choose_columns

# Row index -> value, in the order of the rows.
Cells = dict[int, Any]
ToJson = Callable[[Any], str | bytes]
# As seconds since 1970 this is the year 5138, so a larger number is read as milliseconds.
_LARGEST_SECONDS = 1e11
_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False, default=as_base64).encode


@dataclass(frozen=True)
class Batch:
    """Rows in memory. The table has the fixed columns, and one for each chosen field that has a value."""

    table: pa.Table
    # The kind of every logged field except the step and the mode, whether or not the field has a column.
    kinds: Kinds

    @property
    def stashed(self) -> frozenset[str]:
        """Fields whose values are in `other_fields`, and may get a column in a larger table."""
        columns = set(self.table.column_names)
        return frozenset(name for name, kind in self.kinds.items() if kind != k.NULL and name not in columns)


class EscapeWriter:
    """Builds a batch's `json_fields` and `other_fields`, from the cells that no typed column holds."""

    def __init__(self, size: int) -> None:
        self.size = size
        # By row index.
        self.json_fields: dict[int, tuple[str, ...]] = defaultdict(tuple)
        self.other_fields: dict[int, Row] = defaultdict(dict)

    def text_column(self, name: str, cells: Cells, to_json: ToJson) -> pa.Array:
        """A column in which text stays as it is, and every other value is JSON text."""

        def with_json(odd: list[int]) -> pa.Array:
            column = _column(cells | {index: to_json(cells[index]) for index in odd}, self.size, k.TEXT)
            for index in odd:
                self.json_fields[index] += (name,)
            return column

        not_text = [index for index, value in cells.items() if type(value) is not str and value is not None]
        try:
            return with_json(not_text)
        except UnicodeEncodeError:
            return with_json(not_text + [i for i, cell in cells.items() if type(cell) is str and has_surrogate(cell)])

    def json_column(self, name: str, cells: Cells) -> pa.Array:
        """A column that loads as the logged values. One that `datasets` would misread is JSON text, as in any other."""
        stored = {index: json_cell(value) for index, value in cells.items() if value is not None}
        for index in [index for index, text in stored.items() if text is None]:
            stored[index] = json_cell(json_text(cells[index]))
            self.json_fields[index] += (name,)
        return _column(stored, self.size, k.TEXT).cast(k.arrow_type(k.JSON))

    def image_column(self, name: str, cells: Cells, kind: Kind) -> pa.Array:
        if kind == k.IMAGES:
            cells = {index: [value] if is_image(value) else value for index, value in cells.items()}
        fits = k.are_images if kind == k.IMAGES else is_image
        self.stash(name, {index: value for index, value in cells.items() if not fits(value)})
        return _column({index: value for index, value in cells.items() if fits(value)}, self.size, kind)

    def stash(self, name: str, cells: Cells) -> None:
        for index, value in cells.items():
            if value is not None:
                self.other_fields[index][name] = value

    def columns(self) -> dict[str, pa.Array]:
        marks = {index: json_fields_text(names) for index, names in sorted(self.json_fields.items())}
        others = {index: json_text(dict(sorted(row.items()))) for index, row in sorted(self.other_fields.items())}
        return {JSON_FIELDS: _column(marks, self.size, k.TEXT), OTHER_FIELDS: _column(others, self.size, k.TEXT)}


def json_text(value: Any) -> str:
    text = _encode(value)
    # UTF-8 cannot hold a lone surrogate, and its backslash form is the JSON escape for it.
    return text if text.isascii() else text.encode("utf-8", "backslashreplace").decode()


@lru_cache(maxsize=1024)
def json_fields_text(names: tuple[str, ...]) -> str:
    return json.dumps(sorted(names), ensure_ascii=False)


def cells_by_field(rows: Sequence[Row]) -> dict[str, Cells]:
    names = list(rows[0]) if rows else []
    if all(list(row) == names for row in rows):
        # Most logs repeat the same keys, and `zip` turns such rows into columns with no Python loop over the cells.
        columns, indexes = zip(*(row.values() for row in rows), strict=True), list(range(len(rows)))
        return {name: dict(zip(indexes, column, strict=True)) for name, column in zip(names, columns, strict=True)}
    fields: dict[str, Cells] = defaultdict(dict)
    for index, row in enumerate(rows):
        for name, value in row.items():
            fields[name][index] = value
    return dict(fields)


def encode(
    rows: Sequence[Row], *, as_text: Collection[str] = (), placed: Kinds | None = None, to_json: ToJson = json_text
) -> Batch:
    """Encode rows as a batch. `placed` gives the fields that get a column, and their kinds; by default, inferred."""
    size = len(rows)
    fields = cells_by_field(rows)
    escapes = EscapeWriter(size)
    columns = {name: _fixed_column(name, fields.pop(name, {}), escapes) for name in (STEP, MODE)}
    kinds = {name: _kind(name, cells, as_text) for name, cells in fields.items()}
    placed = choose_columns(kinds) if placed is None else placed

    for name, cells in sorted(fields.items()):
        if kinds[name] == k.NULL:
            continue
        if name not in placed:
            escapes.stash(name, cells)
        elif name == TIMESTAMP:
            columns[name] = _fixed_column(name, cells, escapes)
        elif placed[name] == k.TEXT:
            columns[name] = escapes.text_column(name, cells, to_json)
        elif placed[name] == k.JSON:
            columns[name] = escapes.json_column(name, cells)
        elif placed[name] in k.IMAGE_KINDS:
            columns[name] = escapes.image_column(name, cells, placed[name])
        else:
            columns[name] = _column(cells, size, placed[name])
    return Batch(pa.table(columns | escapes.columns()), kinds)


def decode(table: pa.Table) -> list[Row]:
    """The rows as they were logged, with a timestamp as ISO text."""
    return _as_logged(loaded_rows(table))


def decode_without_nulls(table: pa.Table) -> list[Row]:
    """Like `decode`, but omits nulls. Empty cells are never visited, which matters with a thousand sparse columns."""
    rows: list[Row] = [{} for _ in range(len(table))]
    for name, column in zip(table.column_names, table.columns, strict=True):
        filled = pc.indices_nonzero(column.is_valid()).to_pylist() if column.null_count else range(len(table))
        for index, value in zip(filled, loaded(column.drop_null()), strict=True):
            rows[index][name] = value
    return _as_logged(rows)


def loaded(column: pa.Array | pa.ChunkedArray) -> list[Any]:
    """The cells as `datasets` gives them, but with an image as its bytes and path."""
    cells = column.to_pylist()
    return [text and json.loads(text) for text in cells] if isinstance(column.type, pa.JsonType) else cells


def loaded_rows(table: pa.Table) -> list[Row]:
    names = table.column_names
    return [dict(zip(names, cells, strict=True)) for cells in zip(*map(loaded, table.columns), strict=True)]


def unescape(row: Row) -> Row:
    """Put the values in `json_fields` and `other_fields` back as they were logged, in place."""
    for name in json.loads(marked) if (marked := row.pop(JSON_FIELDS, None)) else ():
        row[name] = json.loads(row[name])
    if others := row.pop(OTHER_FIELDS, None):
        row |= json.loads(others)
    return row


def _as_logged(rows: list[Row]) -> list[Row]:
    for row in rows:
        if isinstance(moment := row.get(TIMESTAMP), datetime):
            row[TIMESTAMP] = moment.astimezone(UTC).isoformat().replace("+00:00", "Z")
        unescape(row)
    return rows


def _kind(name: str, cells: Cells, as_text: Collection[str]) -> Kind:
    kind = k.typed_kind(cells.values()) or k.catch_all_kind(cells.values())
    if kind == k.NULL:
        return kind
    if name == TIMESTAMP:
        return k.TIME
    if name in as_text or (kind in (k.MESSAGES, k.LIST + k.TEXT) and has_surrogate(list(cells.values()))):
        return k.join(kind, k.TEXT)
    return kind


def has_surrogate(value: Any) -> bool:
    try:
        (value if type(value) is str else _encode(value)).encode()
    except UnicodeEncodeError:
        return True
    return False


def _column(cells: Cells, size: int, kind: Kind) -> pa.Array:
    if not cells:
        return pa.nulls(size, k.arrow_type(kind))
    if len(cells) == size:
        return pa.array(list(cells.values()), k.arrow_type(kind))
    values = [None] * size
    for index, value in cells.items():
        values[index] = value
    return pa.array(values, k.arrow_type(kind))


def _fixed_column(name: str, cells: Cells, escapes: EscapeWriter) -> pa.Array:
    """Build the step, mode or timestamp column. A value that its fixed type cannot hold also goes to `other_fields`."""
    kind, read = FIXED_READERS[name]
    stored: Cells = {}
    for index, value in cells.items():
        if value is not None:
            stored[index], is_exact = read(value)
            if not is_exact:
                escapes.other_fields[index][name] = value
    return _column(stored, escapes.size, kind)


def _read_step(value: Any) -> tuple[int | None, bool]:
    if (type(value) is int or (type(value) is float and value.is_integer())) and abs(value) < 2**63:
        return int(value), True
    is_digits = type(value) is str and re.fullmatch(r"[0-9]{1,18}", value)
    return int(value) if is_digits else None, False


def _read_mode(value: Any) -> tuple[str, bool]:
    return (value, True) if type(value) is str and value.isprintable() else (UNKNOWN, False)


def _read_timestamp(value: Any) -> tuple[datetime | None, bool]:
    try:
        if type(value) in (int, float):
            return datetime.fromtimestamp(value if value < _LARGEST_SECONDS else value / 1000, UTC), False
        moment = datetime.fromisoformat(value)
        in_utc = moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (TypeError, ValueError, OverflowError, OSError):
        return None, False
    return in_utc, not re.search(r"[.,]\d{6}0*[1-9]", value)


# Each returns the value to store, and whether the conversion was lossless.
FIXED_READERS: dict[str, tuple[Kind, Callable[[Any], tuple[Any, bool]]]] = {
    STEP: (k.INT, _read_step),
    MODE: (k.TEXT, _read_mode),
    TIMESTAMP: (k.TIME, _read_timestamp),
}
