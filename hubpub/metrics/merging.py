"""Join two records of the same metrics, such as a state file and its events, so that each row comes once."""

import math
from collections import defaultdict
from collections.abc import Sequence

from hubpub.run import Logged, Row

_FLOAT32_ERROR = 2e-7
_FLOAT32_MAX, _FLOAT32_MIN = 3.4e38, 1.2e-38
_BOOKKEEPING = frozenset({"global_step", "epoch", "mode", "timestamp_utc"})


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
    return is_alike and all(one == other or _is_close(one, other, tolerance) for one, other in shared)


def _is_close(one: object, other: object, tolerance: float) -> bool:
    if not isinstance(one, int | float) or not isinstance(other, int | float):
        return one is None or other is None
    if not abs(one) < _FLOAT32_MAX:
        return not abs(other) < _FLOAT32_MAX
    return math.isclose(one, other, rel_tol=_FLOAT32_ERROR, abs_tol=tolerance or _FLOAT32_MIN)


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
