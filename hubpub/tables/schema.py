"""Which fields get a column, in what order and of what type. `Schema` gives the Arrow schema and card features."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import pyarrow as pa

from hubpub.run import MODE, STEP, TIMESTAMP
from hubpub.tables import kinds as k
from hubpub.tables.kinds import Kind, Kinds
from hubpub.tables.viewer_limits import FIRST_PAGE_BYTES, MAX_COLUMNS, SCANNER_COLUMNS, VIEWER_COLUMNS, columns_that_fit

JSON_FIELDS = "json_fields"
OTHER_FIELDS = "other_fields"
SEQUENCE_INDEX = "run_sequence_index"
# Columns that every stored row has, whatever was logged.
FIXED = {STEP: k.INT, MODE: k.TEXT, JSON_FIELDS: k.TEXT, OTHER_FIELDS: k.TEXT}
# Columns that are constant within a run, and known only once the run has its place in a chain.
LINEAGE = {
    "run_id": k.TEXT,
    "chain_id": k.TEXT,
    "root_run_id": k.TEXT,
    "parent_run_id": k.TEXT,
    SEQUENCE_INDEX: k.INT,
}

# The per-feature sizes below are estimates, so the limit leaves a 10% margin.
MAX_FEATURE_BYTES = FIRST_PAGE_BYTES * 9 // 10
_BYTES_PER_FEATURE = {k.MESSAGES: 200}
_USUAL_BYTES = 105

_LEADING = ("run_id", STEP, MODE, "prompt_index", "candidate_index", "prompt", "completion", "reward", "loss")
_TRAILING = (TIMESTAMP, "chain_id", "root_run_id", "parent_run_id", SEQUENCE_INDEX, JSON_FIELDS, OTHER_FIELDS)
_ESSENTIAL = {*_LEADING, *_TRAILING, "eval_reward", "eval_loss", "critic/score/mean"}
_RESERVED = {*FIXED, *LINEAGE, *SCANNER_COLUMNS, *VIEWER_COLUMNS}
# Names that cannot be columns: the card mangles control characters and lone surrogates, and polars reads ^...$ as a
# regex.
_UNFIT = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufeff\ufffe\uffff]|^\\^.*\\$$")


@dataclass(frozen=True)
class Schema:
    """The columns that every file of a config has."""

    kinds: Kinds

    @classmethod
    def of(cls, logged: Iterable[Kinds], *, all_numbers_are_floats: bool) -> Self:
        """The schema for runs that logged these kinds, whatever their order."""
        columns = {**stored_kinds(logged, all_numbers_are_floats=all_numbers_are_floats), **FIXED, **LINEAGE}
        return cls({name: columns[name] for name in sorted(columns, key=_position)})

    @cached_property
    def arrow(self) -> pa.Schema:
        return pa.schema((name, k.arrow_type(kind)) for name, kind in self.kinds.items())

    def features(self, class_labels: Mapping[str, int]) -> list[dict[str, Any]]:
        """The card's features. `class_labels` has the integer columns to declare as labels, and their sizes."""
        return [
            _class_label(field.name, class_labels[field.name]) if field.name in class_labels else _feature(field)
            for field in self.arrow
        ]


def stored_kinds(logged: Iterable[Kinds], *, all_numbers_are_floats: bool) -> dict[str, Kind]:
    chosen = choose_columns(k.join_all(logged))
    return {name: _stored(kind, all_numbers_are_floats or _is_reward(name)) for name, kind in chosen.items()}


def choose_columns(kinds: Kinds) -> dict[str, Kind]:
    """The logged fields that get a column. The rest go to `other_fields`."""
    spread = {name[: slash.start()] for name in kinds if "/" in name for slash in re.finditer("/", name)}
    # If `rewards` was spread into `rewards/a` and is null in the other rows, it needs no column of its own.
    names = [name for name, kind in kinds.items() if _fits(name) and not (kind == k.NULL and name in spread)]
    families = {name: re.sub(r"\d+", "", name.partition("/")[0]) for name in names}
    sizes = Counter(families.values())
    # Large families of names, such as thousands of per-problem metrics, are the first to lose their columns. Of two
    # names that differ only by case, the lower-case name wins.
    names.sort(key=lambda name: (name not in _ESSENTIAL, kinds[name] == k.NULL, sizes[families[name]], name.swapcase()))
    costs = {name: len(json.dumps(name)) + _BYTES_PER_FEATURE.get(kinds[name], _USUAL_BYTES) for name in names}
    chosen = columns_that_fit(costs, MAX_COLUMNS - len(FIXED) - len(LINEAGE), MAX_FEATURE_BYTES)
    return {name: kinds[name] for name in sorted(chosen)}


def _fits(name: str) -> bool:
    return name != "" and name.lower() not in _RESERVED and not _UNFIT.search(name)


def _is_reward(name: str) -> bool:
    return name.startswith(("reward", "eval_reward")) or name in ("score", "advantage")


def _stored(kind: Kind, as_float: bool) -> Kind:
    """The kind to publish. An all-null column gets its likely type, since `null` cannot be widened in place."""
    if kind in (k.INT, k.NULL) and as_float:
        return k.FLOAT
    if kind in (k.EMPTY_LIST, k.LIST + k.NULL):
        return k.LIST + k.TEXT
    return k.TEXT if kind == k.NULL else kind.replace(k.BIG_INT, k.INT)


def _position(name: str) -> tuple[int, int, str]:
    if name in _LEADING:
        return 0, _LEADING.index(name), name
    return (2, _TRAILING.index(name), name) if name in _TRAILING else (1, 0, name)


def _feature(field: pa.Field) -> dict[str, Any]:
    if not pa.types.is_list(field.type):
        return {"name": field.name, "dtype": _dtype(field.type)}
    item = field.type.value_type
    is_message = field.type == k.arrow_type(k.MESSAGES)
    return {"name": field.name, "list": list(map(_feature, item)) if is_message else _dtype(item)}


def _class_label(name: str, size: int) -> dict[str, Any]:
    # The Hub wants the names as a mapping with text keys, as `push_to_hub` writes them.
    return {"name": name, "dtype": {"class_label": {"names": {str(number): str(number) for number in range(size)}}}}


def _dtype(arrow_type: pa.DataType) -> str:
    names = {pa.float64(): "float64", k.arrow_type(k.JSON): "json", k.arrow_type(k.IMAGE): "image"}
    return names.get(arrow_type, str(arrow_type))
