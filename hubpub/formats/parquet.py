"""The rows of a Parquet file as JSON values."""

import base64
import json
import re
from collections.abc import Callable, Iterator
from datetime import date, time, timedelta
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

from hubpub.errors import InputError
from hubpub.formats.limits import MAX_LINE_BYTES, OverLimit
from hubpub.formats.overwrites import open_source
from hubpub.formats.text import readable
from hubpub.run import Row

MAGIC = b"PAR1"
_BATCH_ROWS = 512
_MAX_FOOTER_BYTES = 128 * 2**20
_Convert = Callable[[Any], Any]


class BrokenParquet(InputError):
    """The file cannot be read as Parquet. A caller may tolerate this if the file could still be being written."""


def rows(path: Path) -> Iterator[Row]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    with readable(path), open_source(path) as file:
        try:
            _check_footer(file, path)
            table = pq.ParquetFile(file, page_checksum_verification=True, buffer_size=2**20, pre_buffer=False)
            _check_row_sizes(table.metadata, path)
            schema = table.schema_arrow
            if len(set(schema.names)) < len(schema.names):
                raise InputError(f"{path}: two of its columns have the same name. Rename one.")
            converters = {field.name: convert for field in schema if (convert := _converter(field.type))}
            stored = pa.schema(field.with_type(_without_nanoseconds(field.type)) for field in schema)
            for batch in table.iter_batches(_BATCH_ROWS, use_threads=False):
                for row in (batch if stored == schema else batch.cast(stored)).to_pylist():
                    yield _converted(row, converters)
        except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
            cause = "cut short" if is_cut(path) else f"damaged ({type(error).__name__})"
            raise BrokenParquet(f"{path}: the Parquet file is {cause}. Restore or remove it.") from error


def _check_footer(file: BinaryIO, path: Path) -> None:
    size = file.seek(0, 2)
    file.seek(max(0, size - 8))
    length, magic = file.read(4), file.read(4)
    if magic == MAGIC and _MAX_FOOTER_BYTES < int.from_bytes(length, "little") < size:
        raise OverLimit(
            f"{path}: its Parquet footer is larger than {_MAX_FOOTER_BYTES >> 20} MiB, which is the limit. "
            "Save it with fewer columns or larger row groups."
        )


def _check_row_sizes(metadata: Any, path: Path) -> None:
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        if group.total_byte_size > MAX_LINE_BYTES * max(group.num_rows, 1):
            raise OverLimit(f"{path}: a row is larger than {MAX_LINE_BYTES >> 20} MiB, which is the limit. Shorten it.")


def is_cut(path: Path) -> bool:
    """Whether the file is truncated: it lacks the closing magic bytes, which a writer adds last."""
    with readable(path), path.open("rb") as file:
        size = file.seek(0, 2)
        file.seek(max(0, size - len(MAGIC)))
        return size <= len(MAGIC) or file.read() != MAGIC


def _converted(row: Row, converters: dict[str, _Convert]) -> Row:
    for name, convert in converters.items():
        if row[name] is not None:
            row[name] = convert(row[name])
    return row


def _converter(kind: Any) -> _Convert | None:
    """A function that turns values of this Arrow type into JSON values, or None if they need no conversion."""
    import pyarrow as pa

    types = pa.types
    if isinstance(kind, pa.JsonType):
        return _from_json
    if types.is_dictionary(kind):
        return _converter(kind.value_type)
    if types.is_struct(kind):
        fields = {field.name: convert for field in kind if (convert := _converter(field.type))}
        return (lambda value: _converted(value, fields)) if fields else None
    if types.is_nested(kind) and not types.is_map(kind):
        each = _converter(kind.value_type)
        return (lambda items: [None if item is None else each(item) for item in items]) if each else None
    if types.is_map(kind):
        return partial(_from_map, _converter(kind.key_type), _converter(kind.item_type))
    if getattr(kind, "unit", None) == "ns":
        return partial(_from_nanoseconds, kind)
    is_plain = (types.is_integer, types.is_floating, types.is_boolean, types.is_null, types.is_string)
    return None if any(test(kind) for test in (*is_plain, types.is_large_string)) else _json_value


def _from_json(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _from_map(each_key: _Convert | None, each_item: _Convert | None, stored: list[tuple[Any, Any]]) -> Any:
    pairs = [
        [each_key(key) if each_key else key, each_item(item) if each_item and item is not None else item]
        for key, item in stored
    ]
    keys = [key for key, _ in stored]
    is_object = all(type(key) is str for key in keys) and len(set(keys)) == len(keys)
    return dict(pairs) if is_object else pairs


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
            return "base64:" + base64.b64encode(value).decode()
        case date() | time():
            return value.isoformat()
        case timedelta():
            return value.total_seconds()
        case Decimal() if value.as_tuple().exponent == 0:
            return int(value)
        case Decimal() if Decimal(repr(float(value))) == value:
            return float(value)
    return str(value)
