"""What a column holds, and the one rule for how two kinds combine.

`join` is commutative and associative, so a schema does not depend on the order of rows, chunks or pushes.
"""

from collections.abc import Collection, Iterable, Mapping
from itertools import chain
from typing import Any

import pyarrow as pa

from hubpub.run import is_image

Kind = str
Kinds = Mapping[str, Kind]

NULL = "null"
BOOL = "bool"
INT = "int"
# Fits int64, but a float would round it.
BIG_INT = "bigint"
FLOAT = "float"
# Text, and JSON text for whatever no other kind holds exactly.
TEXT = "text"
TIME = "time"
# Lists of messages that have only a role and a text.
MESSAGES = "messages"
# Any other conversations, and whatever shares a column with a conversation. It loads as the `Json` feature.
JSON = "json"
LIST = "list:"
EMPTY_LIST = LIST + "empty"
# Whatever else is logged under the name of such a column goes to `other_fields`.
IMAGE = "image"
IMAGES = LIST + IMAGE
IMAGE_KINDS = (IMAGES, IMAGE)
# The kinds that take any value. Of two, the earlier wins, so that images and conversations never turn into text.
CATCH_ALLS = (*IMAGE_KINDS, JSON, TEXT)

LARGEST_EXACT_FLOAT = 2**53
_SCALARS = {BOOL: pa.bool_(), INT: pa.int64(), BIG_INT: pa.int64(), FLOAT: pa.float64(), TEXT: pa.string()}
_IMAGE = pa.struct({"bytes": pa.binary(), "path": pa.string()})
_ARROW_TYPES = {
    **_SCALARS,
    **{LIST + kind: pa.list_(item) for kind, item in _SCALARS.items()},
    NULL: pa.string(),
    LIST + NULL: pa.list_(pa.string()),
    EMPTY_LIST: pa.list_(pa.string()),
    TIME: pa.timestamp("us", "UTC"),
    MESSAGES: pa.list_(pa.struct({"role": pa.string(), "content": pa.string()})),
    JSON: pa.json_(),
    IMAGE: _IMAGE,
    IMAGES: pa.list_(_IMAGE),
}
_PROMOTIONS = {frozenset((INT, FLOAT)): FLOAT, frozenset((INT, BIG_INT)): BIG_INT}


def arrow_type(kind: Kind) -> pa.DataType:
    return _ARROW_TYPES[kind]


def join(first: Kind, second: Kind) -> Kind:
    for kind in (*IMAGE_KINDS, JSON):
        if kind in (first, second):
            return kind
    if first.startswith(LIST) and second.startswith(LIST) and EMPTY_LIST not in (first, second):
        item = _join_exactly(first.removeprefix(LIST), second.removeprefix(LIST))
        return LIST + item if item else TEXT
    for empty, rest in ((first, second), (second, first)):
        if empty == EMPTY_LIST and (rest.startswith(LIST) or rest == MESSAGES):
            return rest
    return _join_exactly(first, second) or (JSON if MESSAGES in (first, second) else TEXT)


def join_all(all_kinds: Iterable[Kinds]) -> dict[str, Kind]:
    widest: dict[str, Kind] = {}
    for kinds in all_kinds:
        for name, kind in kinds.items():
            if (known := widest.setdefault(name, kind)) != kind:
                widest[name] = join(known, kind)
    return widest


def can_widen(stored: Kinds, wider: Kinds) -> bool:
    """Whether published rows of the `stored` kinds still read exactly as rows of the `wider` kinds.

    They do not if a column turns to text: a logged 12 that was published as 12.0 would become the JSON text `12.0`.
    """
    return all(
        kind in (NULL, wider.get(name)) or join(kind, wider.get(name, TEXT)) == wider.get(name) not in CATCH_ALLS
        for name, kind in stored.items()
    )


def typed_kind(values: Collection[Any]) -> Kind | None:
    """The kind that holds all these values as they are, or None if some need JSON text.

    Text is not checked for lone surrogates here: Arrow finds them for free when it builds the column.
    """
    types = set(map(type, values)) - {type(None)}
    if types != {list}:
        return _scalar_kind(values, types)
    items = list(chain.from_iterable(filter(None, values)))
    if not items:
        return EMPTY_LIST
    if all(map(_is_message, items)):
        return MESSAGES
    item = _scalar_kind(items, set(map(type, items)) - {type(None)})
    return item and LIST + item


def catch_all_kind(values: Collection[Any]) -> Kind:
    """The kind for values that have no `typed_kind`."""
    lists = [value for value in values if type(value) is list]
    if any(are_images(items) and any(items) for items in lists):
        return IMAGES
    if any(map(is_image, values)):
        return IMAGE
    return JSON if any(map(is_conversation, lists)) else TEXT


def are_images(value: Any) -> bool:
    return type(value) is list and all(item is None or is_image(item) for item in value)


def is_conversation(value: Any) -> bool:
    """In OpenAI's or ShareGPT's form. A tool's call or result may be an item without a role."""
    if type(value) is not list or not all(type(item) is dict for item in value):
        return False
    return any("role" in item or {"from", "value"} <= item.keys() for item in value)


def _join_exactly(first: Kind, second: Kind) -> Kind | None:
    if second in (first, NULL):
        return first
    return second if first == NULL else _PROMOTIONS.get(frozenset((first, second)))


def _scalar_kind(values: Collection[Any], types: set[type]) -> Kind | None:
    if not types:
        return NULL
    if int in types and types <= {int, float}:
        whole = [value for value in values if type(value) is int]
        low, high = min(whole), max(whole)
        if max(high, -low) <= LARGEST_EXACT_FLOAT:
            return FLOAT if float in types else INT
        return BIG_INT if float not in types and -(2**63) <= low <= high < 2**63 else None
    return {bool: BOOL, float: FLOAT, str: TEXT}.get(next(iter(types))) if len(types) == 1 else None


def _is_message(item: Any) -> bool:
    return type(item) is dict and len(item) == 2 and type(item.get("role")) is type(item.get("content")) is str
