"""Merge published metrics rows with a new reading of them, which may be fuller, more precise or cut short."""

import math
from collections import defaultdict
from typing import Any

import numpy as np

from hubpub.run import MODE, STEP, TIMESTAMP, Row

_FLOAT32_TOLERANCE = 2**-23


def paired(old: list[Row], new: list[Row]) -> dict[int, int]:
    """For published rows, the new row that is the same one, perhaps fuller or more precise."""
    free = defaultdict(list)
    for index, row in enumerate(new):
        free[repr(row.get(STEP))].append(index)
    pairs = {}
    for index, row in enumerate(old):
        candidates = free[repr(row.get(STEP))]
        if (match := next((other for other in candidates if _is_same_row(row, new[other])), None)) is not None:
            candidates.remove(match)
            pairs[index] = match
    return pairs


def _is_same_row(old: Row, new: Row) -> bool:
    fewer, more = sorted((row.keys() - {STEP, MODE, TIMESTAMP} for row in (old, new)), key=len)
    return fewer <= more and all(_is_close(old[name], new[name]) for name in fewer)


def _is_close(old: Any, new: Any) -> bool:
    if isinstance(old, int | float) and isinstance(new, int | float) and old != new:
        return (old != old and new != new) or math.isclose(old, new, rel_tol=_FLOAT32_TOLERANCE, abs_tol=1e-38)
    return old == new or repr(old) == repr(new)


def interleaved(old: list[Row], new: list[Row], pairs: dict[int, int]) -> list[Row]:
    """The new rows, and each published row that the source no longer has, after the row that it followed."""
    rows = [[row] for row in [{}, *new]]
    position = 0
    for index, row in enumerate(old):
        if index in pairs:
            position = max(position, pairs[index] + 1)
            rows[pairs[index] + 1][0] = _fuller(row, new[pairs[index]])
        else:
            rows[position].append(row)
    return [row for group in rows for row in group][1:]


def _fuller(old: Row, new: Row) -> Row:
    """Both rows' fields. A value that the source now has only as a float32 keeps its published digits."""
    with np.errstate(over="ignore"):
        precise = {
            name: value
            for name, value in old.items()
            if type(value) is float and value != new.get(name) and float(np.float32(value)) == new.get(name)
        }
    return {**old, **new, **precise} | ({MODE: old[MODE]} if len(old) > len(new) else {})
