"""Tell when two metrics rows are the same row, and join them.

The same row reaches us twice in two ways: from two loggers of one run (`merge`), and from the published table and a
new reading of the logs (`paired`, `interleaved`). One of the two may have more keys, or only float32's digits.
"""

import math
from array import array
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from hubpub.run import MODE, STEP, TIMESTAMP, Logged, Row

_FLOAT32_ERROR = 2e-7
_FLOAT32_MAX, _FLOAT32_MIN = 3.4e38, 1.2e-38
_BOOKKEEPING = frozenset({STEP, "epoch", MODE, TIMESTAMP})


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
    precise = {
        name: value
        for name, value in old.items()
        if type(value) is float and value != new.get(name) and array("f", [value])[0] == new.get(name)
    }
    return {**old, **new, **precise} | ({MODE: old[MODE]} if len(old) > len(new) else {})


def merge(exact: Sequence[Logged], rough: Sequence[Logged], tolerance: float = 0.0) -> list[Logged]:
    """All rows in the order logged. Where both have a row, the values of `exact` win.

    Either may lack rows: a state file has none of an abandoned attempt, and events none from before a resume.
    """
    merged: list[Logged] = []
    next_exact = next_rough = 0
    for in_exact, in_rough in _pairs(exact, rough, tolerance):
        merged += _unpaired(exact[next_exact:in_exact], rough[next_rough:in_rough])
        better = exact[in_exact]
        merged.append(better._replace(row=_filled(better.row, rough[in_rough].row)))
        next_exact, next_rough = in_exact + 1, in_rough + 1
    return merged + _unpaired(exact[next_exact:], rough[next_rough:])


def _pairs(exact: Sequence[Logged], rough: Sequence[Logged], tolerance: float) -> list[tuple[int, int]]:
    """Matched from the end, so that of two equal attempts the one that counts gets the exact values."""
    at_step: defaultdict[int, list[int]] = defaultdict(list)
    for index, logged in enumerate(rough):
        at_step[logged.row["global_step"]].append(index)
    pairs = []
    limit = len(rough)
    for in_exact in reversed(range(len(exact))):
        row = exact[in_exact].row
        for in_rough in reversed(at_step.get(row["global_step"], [])):
            if in_rough < limit and _agree(row, rough[in_rough].row, tolerance):
                pairs.append((in_exact, in_rough))
                limit = in_rough
                break
    return pairs[::-1]


def _agree(exact: Row, rough: Row, tolerance: float) -> bool:
    """Different rows of one step share a counter or two, so most keys of the shorter row must be shared."""
    fewer, more = sorted((exact.keys() - _BOOKKEEPING, rough.keys() - _BOOKKEEPING), key=len)
    shared = [(exact[key], rough[key]) for key in fewer & more]
    is_alike = 2 * len(shared) > len(fewer)
    return is_alike and all(one is None or other is None or _is_close(one, other, tolerance) for one, other in shared)


def _filled(exact: Row, rough: Row) -> Row:
    return exact | {key: value for key, value in rough.items() if exact.get(key) is None}


def _unpaired(exact: Sequence[Logged], rough: Sequence[Logged]) -> list[Logged]:
    """Rows that only `rough` has are an attempt that came after the earlier steps of `exact`, and before the rest."""
    if not rough or not exact:
        return [*exact, *rough]
    first = rough[0].row
    start = first["global_step"] + (first.get("mode") == "eval" or "train_runtime" in first)
    split = next((index for index, logged in enumerate(exact) if logged.row["global_step"] >= start), len(exact))
    return [*exact[:split], *rough, *exact[split:]]


def _is_close(one: Any, other: Any, tolerance: float = 0.0) -> bool:
    """Equal, or two numbers that differ only as float32 would make them, or by at most `tolerance`."""
    if one == other or not isinstance(one, int | float) or not isinstance(other, int | float):
        # As text, NaN inside a list equals NaN.
        return one == other or repr(one) == repr(other)
    if one != one or other != other:
        return one != one and other != other
    # Beyond its range, float32 has only the infinities.
    one, other = (
        value if abs(value) < _FLOAT32_MAX else math.inf if value > 0 else -math.inf for value in (one, other)
    )
    return math.isclose(one, other, rel_tol=_FLOAT32_ERROR, abs_tol=tolerance or _FLOAT32_MIN)
