"""Read a Parquet file. Plain columns stay in Arrow, and the others become JSON values."""

import io
import json
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import date, time, timedelta
from decimal import Decimal
from functools import cache
from itertools import repeat
from pathlib import Path
from typing import Any, BinaryIO

from hubpub.errors import InputError
from hubpub.formats.images import image_cell, in_file
from hubpub.formats.limits import MAX_LINE_BYTES, OverLimit
from hubpub.formats.overwrites import open_source
from hubpub.formats.text import readable
from hubpub.run import Columns, Row, as_base64

MAGIC = b"PAR1"
# The footer understates the size of text that repeats, so a batch is limited in rows too.
_BATCH_ROWS, _BATCH_BYTES = 512, 4 * 2**20
_IMAGE_ROWS = 16
_MAX_FOOTER_BYTES = 128 * 2**20


class BrokenParquet(InputError):
    """The file cannot be read as Parquet. A caller may tolerate this if the file could still be being written."""


def batches(path: Path) -> Iterator[Columns]:
    with readable(path), open_source(path) as file:
        yield from batches_in(file, path)


def rows(path: Path, columns: Collection[str]) -> Iterator[Row]:
    """Reads only those of these columns that the file has. `a.b` is the field `b` of the struct `a`."""
    with readable(path), open_source(path) as file, _checked(file, path):
        table = _opened(file)
        leaves = [
            index for index, parts in enumerate(table.column_paths) if {parts[0], ".".join(parts[:2])} & {*columns}
        ]
        size = min(_BATCH_ROWS, _BATCH_BYTES // _row_bytes(table.metadata, path, leaves) + 1)
        for batch in table.iter_batches(size, range(table.num_row_groups), leaves, use_threads=False):
            yield from batch.to_pylist()


def column_names(path: Path) -> list[str]:
    """For detecting what a file holds. Empty if it is unreadable."""
    import pyarrow.parquet as pq

    with suppress(InputError, OSError), path.open("rb") as file, _checked(file, path):
        return list(pq.read_schema(file).names)
    return []


def row_count(path: Path) -> int:
    with readable(path), open_source(path) as file, _checked(file, path):
        return _opened(file).metadata.num_rows


def batches_in(content: bytes | BinaryIO, path: Path) -> Iterator[Columns]:
    with _checked(io.BytesIO(content) if isinstance(content, bytes) else content, path):
        table = _opened(content)
        names = table.schema_arrow.names
        if len(set(names)) < len(names):
            raise InputError(f"{path}: two of its columns have the same name. Rename one.", path)
        size = min(_BATCH_ROWS, _BATCH_BYTES // _row_bytes(table.metadata, path) + 1)
        size = min(size, _IMAGE_ROWS) if any(path[1:][-1:] == ["bytes"] for path in table.column_paths) else size
        first = 1
        for batch in table.iter_batches(size, range(table.num_row_groups), use_threads=False):
            # Arrow reads text without checking that it is UTF-8.
            batch.validate(full=True)
            with in_file(path):
                cells = dict(zip(names, map(_column, batch.columns), strict=True))
            yield Columns(cells, _places(path, first, len(batch)))
            first += len(batch)


@contextmanager
def _checked(file: BinaryIO, path: Path) -> Iterator[None]:
    import pyarrow as pa

    try:
        _check_footer(file, path)
        yield
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        cause = "cut short" if is_cut(file) else f"damaged ({type(error).__name__})"
        raise BrokenParquet(f"{path}: the Parquet file is {cause}. Restore or remove it.", path) from error


def small_files(contents: Mapping[Path, bytes]) -> list[Columns] | None:
    """Each file whole, with less work for each than `batches_in`. None unless they are sound, plain and alike."""
    import pyarrow as pa

    if max(map(len, contents.values())) > _BATCH_BYTES:
        return None
    try:
        tables = []
        for path, content in contents.items():
            if (table := _opened(content)).metadata.num_rows * _row_bytes(table.metadata, path) > _BATCH_BYTES:
                return None
            tables.append(table.read_all(use_threads=False))
        whole = pa.concat_tables(tables)
        whole.validate(full=True)
    except (pa.ArrowException, OSError, ValueError, OverflowError):
        return None
    names = whole.column_names
    if len(set(names)) < len(names) or not all(map(_plain_type, whole.schema.types)):
        return None
    # Arrow gives one chunk for each file, or else the lengths differ.
    columns = [column.cast(_plain_type(column.type)).chunks for column in whole.columns]
    if any(list(map(len, chunks)) != list(map(len, tables)) for chunks in columns):
        return None
    by_file = zip(contents, tables, *columns, strict=True)
    return [
        Columns(dict(zip(names, cells, strict=True)), _places(path, 1, len(table))) for path, table, *cells in by_file
    ]


def _opened(content: bytes | BinaryIO) -> Any:
    import pyarrow as pa
    import pyarrow.parquet as pq

    source, buffer_size = (pa.BufferReader(content), 0) if isinstance(content, bytes) else (content, 2**20)
    # Not `ParquetFile`, which adds a tenth to the time for a small file.
    reader = pq.ParquetReader()
    reader.open(
        source,
        buffer_size=buffer_size,
        pre_buffer=False,
        page_checksum_verification=True,
        arrow_extensions_enabled=True,
    )
    return reader


def _places(path: Path, first: int, rows: int) -> list[tuple[Path, int]]:
    return list(zip(repeat(path), range(first, first + rows)))


def _check_footer(file: BinaryIO, path: Path) -> None:
    size = file.seek(0, 2)
    file.seek(max(0, size - 8))
    length, magic = file.read(4), file.read(4)
    if magic == MAGIC and _MAX_FOOTER_BYTES < int.from_bytes(length, "little") < size:
        raise OverLimit(
            f"{path}: its Parquet footer is larger than {_MAX_FOOTER_BYTES >> 20} MiB, which is the limit. "
            "Save it with fewer columns or larger row groups."
        )


def _row_bytes(metadata: Any, path: Path, leaves: list[int] | None = None) -> int:
    """The mean size of a row, or of these columns of it, in the row group where it is largest."""

    def total(group: Any) -> int:
        return sum(group.column(leaf).total_uncompressed_size for leaf in leaves) if leaves else group.total_byte_size

    groups = map(metadata.row_group, range(metadata.num_row_groups))
    size = max((total(group) // max(group.num_rows, 1) for group in groups), default=0)
    if size > MAX_LINE_BYTES:
        raise OverLimit(f"{path}: a row is larger than {MAX_LINE_BYTES >> 20} MiB, which is the limit. Shorten it.")
    return max(size, 1)


def is_cut(file: BinaryIO) -> bool:
    """Whether the file is truncated: it lacks the closing magic bytes, which a writer adds last."""
    size = file.seek(0, 2)
    file.seek(max(0, size - len(MAGIC)))
    return size <= len(MAGIC) or file.read() != MAGIC


def _column(array: Any) -> Any:
    kind = array.type
    if plain := _plain_type(kind):
        return array if kind == plain else array.cast(plain)
    if _reads_as_json(kind) and not _may_be_padded(kind):
        return array.to_pylist()
    stored = _without_nanoseconds(kind)
    cells = (array if stored == kind else array.cast(stored)).to_pylist()
    is_padded = _may_be_padded(kind)
    return [_images(value, kind) or _converted(value, kind, is_padded) for value in cells]


def _may_be_padded(kind: Any) -> bool:
    """A struct gives each message the keys of all the others, as nulls. Nothing tells those from logged nulls."""
    import pyarrow as pa

    item = kind.value_type if pa.types.is_list(kind) or pa.types.is_large_list(kind) else pa.null()
    if not pa.types.is_struct(item) or "role" not in item.names:
        return False
    return len(item) > 2 or any(pa.types.is_nested(field.type) for field in item)


def _images(cell: Any, kind: Any) -> Any:
    """The cell of an `Image` column, or of a list of them. None for any other, such as `Audio`, stored alike."""
    if not cell or not _may_be_images(kind):
        return None
    if type(cell) is list:
        images = [item and _images(item, kind.value_type) for item in cell]
        return images if images.count(None) == cell.count(None) else None
    if type(cell) is bytes:
        return image_cell(cell)
    # One that has only a path is left for the reader.
    return cell if cell["bytes"] is None else image_cell(cell["bytes"], cell.get("path"))


@cache
def _may_be_images(kind: Any) -> bool:
    import pyarrow as pa

    types = pa.types
    item = kind.value_type if types.is_list(kind) or types.is_large_list(kind) else kind
    if types.is_struct(item) and sorted(item.names) in (["bytes"], ["bytes", "path"]):
        item = item.field("bytes").type
    return types.is_binary(item) or types.is_large_binary(item)


@cache
def _plain_type(kind: Any) -> Any:
    """The type that holds these values in `Columns`, or None if they must become JSON values."""
    import pyarrow as pa

    types = pa.types
    if types.is_list(kind) or types.is_large_list(kind):
        item = _plain_type(kind.value_type)
        return pa.list_(item) if item and not types.is_list(item) else None
    if types.is_string(kind) or types.is_large_string(kind):
        return pa.string()
    if types.is_integer(kind) and not types.is_uint64(kind):
        return pa.int64()
    return pa.float64() if types.is_floating(kind) else kind if types.is_boolean(kind) else None


def _reads_as_json(kind: Any) -> bool:
    """Whether Arrow gives JSON values for this type, as it does for lists of messages."""
    import pyarrow as pa

    types = pa.types
    if types.is_nested(kind) and not types.is_map(kind):
        return all(_reads_as_json(kind.field(index).type) for index in range(kind.num_fields))
    values = kind.value_type if types.is_dictionary(kind) else kind
    return types.is_null(values) or types.is_integer(values) or bool(_plain_type(values))


def _converted(value: Any, kind: Any, is_padded: bool = False) -> Any:
    """A value of this Arrow type as a JSON value."""
    import pyarrow as pa

    if value is None:
        return None
    match kind:
        case pa.JsonType():
            return _from_json(value)
        case pa.DictionaryType():
            return _converted(value, kind.value_type)
        case pa.StructType():
            kept = (one for one in kind if not is_padded or value[one.name] is not None or "bytes" in kind.names)
            return _images(value, kind) or {one.name: _converted(value[one.name], one.type, is_padded) for one in kept}
        case pa.MapType():
            pairs = [[_converted(key, kind.key_type), _converted(item, kind.item_type)] for key, item in value]
            has_distinct_text_keys = len({key for key, _ in value if type(key) is str}) == len(value)
            return dict(pairs) if has_distinct_text_keys else pairs
        case _ if pa.types.is_nested(kind):
            return [_converted(item, kind.value_type, is_padded) for item in value]
    return _from_nanoseconds(kind, value) if getattr(kind, "unit", None) == "ns" else _json_value(value)


def _from_json(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _without_nanoseconds(kind: Any) -> Any:
    """The type with nanosecond times replaced by int64. Arrow needs pandas to convert such times to Python."""
    import pyarrow as pa

    def inner(field: Any) -> Any:
        return field.with_type(_without_nanoseconds(field.type))

    if "[ns" not in str(kind):
        return kind
    if pa.types.is_struct(kind):
        return pa.struct(map(inner, kind))
    if pa.types.is_map(kind):
        return pa.map_(inner(kind.key_field), inner(kind.item_field))
    if pa.types.is_nested(kind):
        return pa.large_list(inner(kind.value_field))
    return pa.int64() if getattr(kind, "unit", None) == "ns" else kind


def _from_nanoseconds(kind: Any, count: int) -> Any:
    """Convert a nanosecond time like a microsecond one, adding the last three digits unless they are zero."""
    import pyarrow as pa

    if pa.types.is_duration(kind):
        return _json_value(Decimal(count).scaleb(-9))
    microseconds, rest = divmod(count, 1000)
    moment = pa.scalar(microseconds, pa.time64("us") if pa.types.is_time(kind) else pa.timestamp("us", kind.tz)).as_py()
    if not rest:
        return moment.isoformat()
    return re.sub(r"\.\d{6}", rf"\g<0>{rest:03}", moment.isoformat(timespec="microseconds"))


def _json_value(value: Any) -> Any:
    match value:
        case None | bool() | int() | float() | str():
            return value
        case dict():
            return {key: _json_value(item) for key, item in value.items()}
        case list() | tuple():
            return [_json_value(item) for item in value]
        case bytes():
            return as_base64(value)
        case date() | time():
            return value.isoformat()
        case timedelta():
            return value.total_seconds()
        case Decimal() if value.as_tuple().exponent == 0:
            return int(value)
        case Decimal() if Decimal(repr(float(value))) == value:
            return float(value)
    return str(value)
