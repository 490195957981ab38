"""What the Hub's dataset viewer accepts. A push stays within these limits, and `doctor` reports what does not."""

import re
import sys
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
from msgspec import Struct

MAX_COLUMNS = 1000
MAX_NAME_LENGTH = 500
# The size of the viewer's first page, in which the list of features alone must fit.
FIRST_PAGE_BYTES = 200_000
# The names of a class label count towards that page. Two labels of this size fit in the margin that a schema leaves.
MAX_CLASS_NAMES = 1000
# Arrow's Parquet scanner adds columns of these names to every file, and the viewer adds its own.
SCANNER_COLUMNS = ("__filename", "__fragment_index", "__batch_index", "__last_in_fragment")
VIEWER_COLUMNS = ("__hf_index_id", "__hf_fts_score")

# Text is counted as labels if it has few different values, or many but repeated. Other text is charted by length.
FEW_LABELS, MOST_LABELS, _LABELS_PER_ROW = 10, 1000, 0.2
# Stands for an infinity, which strict JSON cannot hold.
LARGEST_FLOAT = sys.float_info.max
_SECOND = 1_000_000


class Extent(Struct, frozen=True, array_like=True, omit_defaults=True):
    """The count and range of a column's values: lengths for text and lists, and microseconds for times."""

    count: int = 0
    low: int | float = 0
    high: int | float = 0
    # For text: how many values differ, counted to just past `MOST_LABELS`, and hashes of the first few.
    distinct: int = 0
    sample: tuple[int, ...] = ()


# Stands for ordinary values, or for values that were not measured: too far apart for any rule about narrow ranges.
WIDE = Extent(2, 0, 2 * _SECOND)


def joined(extents: Sequence[Extent]) -> Extent:
    """The extent of a column over several files. Their samples tell how far their different values overlap."""
    if not (filled := [one for one in extents if one.count]):
        return Extent()
    hashes = [value for one in filled for value in one.sample]
    distinct = sum(one.distinct for one in filled) * len(set(hashes)) // (len(hashes) or 1)
    return Extent(
        sum(one.count for one in filled),
        min(one.low for one in filled),
        max(one.high for one in filled),
        max(distinct, *(one.distinct for one in filled)),
    )


def statistics_fault(name: str, kind: pa.DataType, extent: Extent, rows: int) -> str | None:
    """Why the viewer's statistics fail on this column of a split. One such column leaves the split without any."""
    is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind)
    distinct = extent.distinct + (extent.count < rows)
    has_few_values = distinct <= max(FEW_LABELS, min(MOST_LABELS, rows * _LABELS_PER_ROW))
    is_counted = pa.types.is_boolean(kind) or (pa.types.is_string(kind) and has_few_values)
    if re.fullmatch(r"\^.*\$", name) or (name == "name" and is_number and extent.count):
        return "The viewer's statistics cannot take a column of this name."
    if name == "count" and is_counted and extent.count:
        return "The viewer's statistics cannot take a column of labels named count."
    if is_counted:
        return None
    if extent.count == 1:
        return f"A {'numeric ' * is_number}column has exactly one value."
    if pa.types.is_floating(kind):
        return _float_fault(extent) if extent.low != extent.high else None
    if _span(kind, extent) != 1:
        return None
    if is_number:
        return "An integer column has only two neighbouring values, such as 0 and 1."
    return "A column's times span one second." if pa.types.is_timestamp(kind) else "A column's lengths differ by one."


def is_wide(name: str, kind: pa.DataType, extent: Extent) -> bool:
    """Whether `WIDE` can stand for these values, because it gets the same verdict whatever other files hold."""
    if extent.count < WIDE.count or name == "count":
        return False
    if pa.types.is_floating(kind):
        return not is_huge(extent.low, extent.high)
    return pa.types.is_boolean(kind) or _span(kind, extent) > 1


def is_huge(low: float, high: float) -> bool:
    """Whether the viewer's histogram loses the margin of 1 that it adds at either end."""
    return max(-low, high) >= 2**52


def _span(kind: pa.DataType, extent: Extent) -> float:
    return (extent.high - extent.low) // (_SECOND if pa.types.is_timestamp(kind) else 1)


def _float_fault(extent: Extent) -> str | None:
    if max(-extent.low, extent.high) >= LARGEST_FLOAT:
        return "A column holds an infinity, which the viewer shows as null."
    with np.errstate(over="ignore"):
        low, high = np.round([float(extent.low), float(extent.high)], 5)
    if not -np.inf < low - 1 <= extent.low <= extent.high <= high + 1 < np.inf:
        return "A column holds a number so large that the viewer's rounding leaves it out of the histogram."
    return None


def columns_that_fit(feature_bytes: Mapping[str, int], most: int, room: int) -> list[str]:
    """The first names that the viewer can take together, with `room` bytes for their features."""
    kept: dict[str, str] = {}
    for name, size in feature_bytes.items():
        # DuckDB cannot tell apart names that differ only by case.
        if len(name) <= MAX_NAME_LENGTH and name.lower() not in kept and size <= room and len(kept) < most:
            kept[name.lower()] = name
            room -= size
    return list(kept.values())
