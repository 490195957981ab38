"""Compare and merge Arrow types. Unlike a run's tables, the examined files may hold any Arrow type."""

import re
from collections.abc import Iterable, Sequence
from functools import reduce
from itertools import chain
from typing import Any

import pyarrow as pa
from pyarrow import types

from hubpub.commands.doctor.files.footers import is_number

_SCALARS = {bool: pa.bool_(), int: pa.int64(), float: pa.float64(), str: pa.string()}
_FLOATS = {"halffloat": "float16", "float": "float32", "double": "float64"}
_LONGEST_NAME = 60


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


def join(one: pa.DataType | None, other: pa.DataType | None, *, pad: bool = True) -> pa.DataType | None:
    """The type that holds the values of both types, or None if only JSON text can. Huge integers may still not fit.

    With `pad`, structs with different fields are merged, and the missing fields are null.
    """
    if one is None or other is None:
        return None
    if one == other or types.is_null(other):
        return one
    if types.is_null(one):
        return other
    one, other = plain(one), plain(other)
    if is_list(one) and is_list(other):
        item = join(one.value_type, other.value_type, pad=pad)
        return None if item is None else pa.list_(item)
    if types.is_struct(one) and types.is_struct(other):
        return _join_structs(one, other, pad)
    return one if one == other else _join_scalars(one, other)


def join_all(kinds: Iterable[pa.DataType | None]) -> pa.DataType | None:
    return reduce(join, kinds, pa.null())


def holds(wide: pa.DataType, narrow: pa.DataType | None) -> bool:
    """Whether joining the two types gives `wide`, as it does for int64 and int32."""
    joined = join(plain(wide), narrow)
    return joined is not None and plain(joined) == plain(wide)


def leaf_pairs(source: pa.DataType, wanted: pa.DataType) -> list[tuple[pa.DataType, pa.DataType | None]]:
    """The (source, wanted) pairs of leaf types that differ. The second is None for a field that `wanted` lacks."""
    if source == wanted or types.is_null(source):
        return []
    if is_list(source) and is_list(wanted):
        return leaf_pairs(source.value_type, wanted.value_type)
    if not (types.is_struct(source) and types.is_struct(wanted)):
        return [(source, wanted)]
    fields = {field.name: field.type for field in wanted}
    pairs = (leaf_pairs(own.type, fields[own.name]) if own.name in fields else [(own.type, None)] for own in source)
    return list(chain.from_iterable(pairs))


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
    if not names or not all(map(str.isprintable, names)) or not (pad or all(len(one) == len(names) for one in present)):
        return None
    return _struct({name: type_of([value.get(name) for value in present], pad=pad) for name in names})


def type_name(kind: pa.DataType) -> str:
    text = re.sub(r"\b(halffloat|float|double)\b(?!:)", lambda name: _FLOATS[name[0]], str(plain(kind)))
    text = text.replace("item: ", "")
    return text if len(text) <= _LONGEST_NAME else text[:_LONGEST_NAME] + "..."


def _join_structs(one: pa.DataType, other: pa.DataType, pad: bool) -> pa.DataType | None:
    ours, theirs = ({field.name: field.type for field in kind} for kind in (one, other))
    if not pad and ours.keys() != theirs.keys():
        return None
    null = pa.null()
    return _struct({name: join(ours.get(name, null), theirs.get(name, null), pad=pad) for name in ours | theirs})


def _struct(fields: dict[str, pa.DataType | None]) -> pa.DataType | None:
    return None if any(kind is None for kind in fields.values()) else pa.struct(fields)


def _join_scalars(one: pa.DataType, other: pa.DataType) -> pa.DataType | None:
    if is_number(one) and is_number(other) and types.is_integer(one) != types.is_integer(other):
        return pa.float64()
    if not any(test(one) and test(other) for test in (is_number, types.is_temporal, types.is_decimal)):
        return None
    try:
        return pa.unify_schemas([pa.schema([("", kind)]) for kind in (one, other)], promote_options="permissive")[
            0
        ].type
    except pa.ArrowException:
        return None
