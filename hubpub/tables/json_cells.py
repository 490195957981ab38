"""Cells for the `Json` feature of `datasets`, whose parser is not exact: it reads 0.3 as 0.30000000000000004."""

import math
from collections.abc import Iterator
from fractions import Fraction
from functools import lru_cache
from typing import Any

import msgspec

# Beyond these, that parser raises an error.
_WHOLE_NUMBERS = range(-(2**63) + 1, 2**64)
# It ignores further decimal places, and its powers of ten lose digits near the smallest floats.
_PLACES, _SMALLEST = 15, 1e-280


class _Misread(Exception):
    pass


def json_cell(value: Any) -> bytes | None:
    """JSON text that both `datasets` and Python's `json` read as this very value, or None if there is none."""
    try:
        return msgspec.json.encode(_respelt(value))
    except (_Misread, UnicodeEncodeError):
        return None


def _respelt(value: Any) -> Any:
    if type(value) is str:
        return value
    if type(value) is dict:
        return {key: _respelt(item) for key, item in value.items()}
    if type(value) is list:
        return list(map(_respelt, value))
    if type(value) is float and value:
        return _exact_float(value)
    if type(value) is bytes or (type(value) is int and value not in _WHOLE_NUMBERS):
        raise _Misread
    return value


@lru_cache(maxsize=4096)
def _exact_float(number: float) -> msgspec.Raw:
    size = abs(number)
    for whole, fraction, exponent in _spellings(size) if _SMALLEST < size < math.inf else ():
        text = whole + (fraction and f".{fraction}") + (f"e{exponent}" if exponent else "")
        if _is_parsed_as(size, whole, fraction, exponent) and float(text) == size:
            return msgspec.Raw("-" * (number < 0) + text)
    raise _Misread


def _spellings(size: float) -> Iterator[tuple[str, str, int]]:
    """The digits before and after the point, and the exponent. The parser rounds otherwise with each of these."""
    shortest, _, power = repr(size).partition("e")
    whole, _, fraction = shortest.partition(".")
    yield from ((whole, fraction + "0" * zeros, int(power or 0)) for zeros in range(_PLACES + 1 - len(fraction)))
    mantissa, _, power = f"{size:.17e}".partition("e")
    nearest = int(mantissa.replace(".", ""))
    # Several numbers of 18 digits are the same float.
    for digits in (str(nearest + offset) for offset in (0, 4, -4, 8, -8)):
        for places in range(_PLACES + 1):
            point = len(digits) - places
            # With neither a point nor an exponent, it would be an integer.
            yield digits[:point], digits[point:] or "0", int(power) - 17 + places


def _is_parsed_as(size: float, whole: str, fraction: str, exponent: int) -> bool:
    """By that parser's arithmetic, which on some processors rounds the product and the sum as one."""
    start, digits, unit, scale = float(whole), float(fraction or 0), float(f"1e-{len(fraction)}"), 10.0**exponent
    if (start + digits * unit) * scale != size:
        return False
    return not (start and digits) or float(Fraction(start) + Fraction(digits) * Fraction(unit)) * scale == size
