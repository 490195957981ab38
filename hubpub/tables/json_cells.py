"""Cells for the `Json` feature of `datasets`, whose parser is not exact: it reads 0.3 as 0.30000000000000004."""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import msgspec

# Beyond these, that parser raises an error.
_WHOLE_NUMBERS = range(-(2**63) + 1, 2**64)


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
    from pandas.io.json import ujson_loads

    for text in _spellings(number) if math.isfinite(number) else ():
        if ujson_loads(text) == number == float(text):
            return msgspec.Raw(text)
    raise _Misread


def _spellings(number: float) -> Iterator[str]:
    """The parser rounds otherwise with more zeros, or with the point elsewhere. It reads 0.30 exactly."""
    yield repr(number)
    yield from (f"{number:.{places}f}" for places in range(1, 16) if abs(number) < 1e15)
    mantissa, exponent = f"{abs(number):.17e}".split("e")
    sign, nearest = "-" * (number < 0), int(mantissa.replace(".", ""))
    # Several numbers of 18 digits are the same float.
    for digits in (str(nearest + offset) for offset in (0, 4, -4, 8, -8)):
        for point in range(3, len(digits)):
            yield f"{sign}{digits[:point]}.{digits[point:]}e{int(exponent) + 1 - point}"
