"""Compare values and rows, however they were stored. 1 equals 1.0, since an integer column can widen to floats."""

import json
from collections.abc import Iterable
from typing import Any

import numpy as np
import xxhash

from hubpub.run import Row


def same(one: Any, other: Any) -> bool:
    """Whether two values are equal. 1 equals 1.0, NaN equals NaN, True differs from 1, and a missing key is null."""
    if isinstance(one, dict) and isinstance(other, dict):
        return all(same(one.get(key), other.get(key)) for key in one.keys() | other.keys())
    if isinstance(one, list | tuple) and isinstance(other, list | tuple):
        return len(one) == len(other) and all(map(same, one, other))
    if isinstance(one, bool) != isinstance(other, bool):
        return False
    return bool(one == other or (one != one and other != other))


def row_hash(row: Any) -> int:
    return xxhash.xxh3_64_intdigest(json.dumps(_whole_floats_as_ints(row), sort_keys=True).encode())


def row_hashes(rows: Iterable[Row]) -> np.ndarray:
    return np.fromiter(map(row_hash, rows), np.uint64)


def _whole_floats_as_ints(value: Any) -> Any:
    if type(value) is dict:
        return {key: _whole_floats_as_ints(item) for key, item in value.items()}
    if type(value) is list:
        return list(map(_whole_floats_as_ints, value))
    return int(value) if type(value) is float and value.is_integer() else value


def count_missing(old: np.ndarray, new: np.ndarray) -> int:
    """How many of `old` are not in `new`, counting repeats."""
    values, needed = np.unique(old, return_counts=True)
    new = np.sort(new)
    return int((needed - (np.searchsorted(new, values, "right") - np.searchsorted(new, values))).clip(0).sum())
