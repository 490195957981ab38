"""Whether two values are the same one."""

from typing import Any


def same(one: Any, other: Any) -> bool:
    """1 is 1.0 and NaN is NaN, but True is not 1. A missing key reads as null."""
    if isinstance(one, dict) and isinstance(other, dict):
        return all(same(one.get(key), other.get(key)) for key in one.keys() | other.keys())
    if isinstance(one, list | tuple) and isinstance(other, list | tuple):
        return len(one) == len(other) and all(map(same, one, other))
    if isinstance(one, bool) != isinstance(other, bool):
        return False
    return bool(one == other or (one != one and other != other))
