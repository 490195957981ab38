"""Compare and merge the types of columns, as Arrow types and as features. The examined files may hold any."""

import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import reduce
from itertools import chain
from typing import Any

import pyarrow as pa
from datasets import Features, Json, Value
from pyarrow import types

from hubpub.commands.doctor.datasets_internals import generate_from_arrow_type

_SCALARS = {bool: pa.bool_(), int: pa.int64(), float: pa.float64(), str: pa.string()}
_FLOATS = {"halffloat": "float16", "float": "float32", "double": "float64"}
_LONGEST_NAME = 60


def is_number(kind: pa.DataType) -> bool:
    return types.is_integer(kind) or types.is_floating(kind)


def is_list(kind: pa.DataType) -> bool:
    return types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind)


def plain(kind: pa.DataType) -> pa.DataType:
    """The type without distinctions that do not affect values: `large_string` becomes `string`, for example."""
    if isinstance(kind, pa.BaseExtensionType):
        return plain(kind.storage_type)
    if types.is_dictionary(kind):
        return plain(kind.value_type)
    if is_list(kind):
        return pa.list_(plain(kind.value_type))
    if types.is_struct(kind):
        return pa.struct([(field.name, plain(field.type)) for field in kind])
    if types.is_large_string(kind) or types.is_string_view(kind):
        return pa.string()
    return pa.binary() if types.is_large_binary(kind) or types.is_binary_view(kind) else kind


def has_json(kind: pa.DataType | None) -> bool:
    return str(pa.json_()) in str(kind)


def values_in(cells: pa.Array | pa.ChunkedArray) -> list[Any]:
    """With the `Json` feature decoded, at any depth."""
    values = cells.to_pylist()
    return [_decoded(value, cells.type) for value in values] if has_json(cells.type) else values


def _decoded(value: Any, kind: pa.DataType) -> Any:
    if value is None:
        return None
    if isinstance(kind, pa.JsonType):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    if types.is_struct(kind):
        return {field.name: _decoded(value[field.name], field.type) for field in kind}
    return [_decoded(item, kind.value_type) for item in value] if is_list(kind) else value


def join(first: pa.DataType | None, second: pa.DataType | None, *, pad: bool = True) -> pa.DataType | None:
    """The type that holds the values of both types, or None if only JSON text can.

    Huge integers may still not fit, as int64 stands for uint64 too, and float64 for both. Only the values can tell.
    With `pad`, structs with different fields are merged, and the missing fields are null.
    """
    if first is None or second is None:
        return None
    if first == second or types.is_null(second):
        return first
    if types.is_null(first):
        return second
    sides = plain(first), plain(second)
    try:
        wide = pa.unify_schemas([pa.schema([("", side)]) for side in sides], promote_options="permissive")[0].type
    except pa.ArrowException:
        return None
    widened = (pair for side in sides for pair in leaf_pairs(wide, side))
    return wide if all(pad if old is None else _keeps_meaning(old, new) for new, old in widened) else None


def join_all(kinds: Iterable[pa.DataType | None]) -> pa.DataType | None:
    return reduce(join, kinds, pa.null())


def holds(wide: pa.DataType, narrow: pa.DataType | None) -> bool:
    """Whether joining the two types gives `wide`, as it does for int64 and int32."""
    common = join(plain(wide), narrow)
    return common is not None and plain(common) == plain(wide)


def leaf_pairs(source: pa.DataType, wanted: pa.DataType | None) -> list[tuple[pa.DataType, pa.DataType | None]]:
    """The (source, wanted) pairs of leaf types that differ. The second is None for a field that `wanted` lacks."""
    if wanted is None:
        return [(source, None)]
    if source == wanted or types.is_null(source):
        return []
    if is_list(source) and is_list(wanted):
        return leaf_pairs(source.value_type, wanted.value_type)
    if not (types.is_struct(source) and types.is_struct(wanted)):
        return [(source, wanted)]
    fields = {field.name: field.type for field in wanted}
    return [pair for field in source for pair in leaf_pairs(field.type, fields.get(field.name))]


def type_of(values: Sequence[Any], *, pad: bool = False) -> pa.DataType | None:
    """The type that holds these JSON values, or None if only JSON text can."""
    present = [value for value in values if value is not None]
    kinds = set(map(type, present))
    if kinds == {list}:
        item = type_of(list(chain.from_iterable(present)), pad=pad)
        return None if item is None else pa.list_(item)
    if kinds != {dict}:
        return join_all(_SCALARS.get(kind) for kind in kinds)
    names = list(dict.fromkeys(chain.from_iterable(present)))
    if not names or not all(map(str.isprintable, names)) or not (pad or set(map(len, present)) == {len(names)}):
        return None
    fields = {name: type_of([value.get(name) for value in present], pad=pad) for name in names}
    return None if None in fields.values() else pa.struct(fields)


def type_name(kind: pa.DataType) -> str:
    text = re.sub(r"\b(halffloat|float|double)\b(?!:)", lambda name: _FLOATS[name[0]], str(plain(kind)))
    text = text.replace("item: ", "")
    return text if len(text) <= _LONGEST_NAME else text[:_LONGEST_NAME] + "..."


def _keeps_meaning(old: pa.DataType, new: pa.DataType) -> bool:
    """Arrow would also turn text into bytes, and a decimal into a float."""
    families = (is_number, types.is_temporal, types.is_decimal)
    return types.is_null(old) or any(is_member(old) and is_member(new) for is_member in families)


def feature_for(kind: pa.DataType) -> Any:
    """The feature for an Arrow type, or None if `datasets` does not know the type."""
    try:
        return generate_from_arrow_type(kind)
    except (ValueError, TypeError):
        return None


def features_of(schema: pa.Schema) -> Features:
    """The features that `datasets` infers from a file's schema, including any embedded in its metadata."""
    try:
        return Features.from_arrow_schema(schema)
    except (ValueError, TypeError, LookupError, AttributeError):
        return Features({column.name: feature_for(column.type) or Value("string") for column in schema})


def arrow_type_of(feature: Any) -> pa.DataType:
    return Features({"column": feature}).type.field(0).type


def has_fixed_length(feature: Any) -> bool:
    return bool(getattr(feature, "length", -1) >= 0)


def encodes(feature: Any, stored: pa.DataType | None) -> bool:
    """Whether the feature can build its values from the `stored` type: a label from its name, an image from a path."""
    if stored is None:
        return False
    stored = plain(stored)
    if is_list(stored) and hasattr(feature, "feature"):
        return encodes(feature.feature, stored.value_type)
    is_rich = hasattr(feature, "cast_storage") and not isinstance(feature, Json)
    return is_rich and stored in (pa.string(), pa.binary())
