"""Find the columns that fail the viewer's statistics. One such column leaves its split without any."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from datasets import Features, LargeList, List, Value

from hubpub.commands.doctor.files.arrow_types import is_number, plain
from hubpub.commands.doctor.files.extents import MOST_LABELS, Extent, add_extents
from hubpub.commands.doctor.files.footers import READ_ERRORS, Footer
from hubpub.commands.doctor.findings import STATISTICS, Finding, finding
from hubpub.commands.doctor.repo import ExaminedRepo
from hubpub.runtime.parallel import ordered_map
from hubpub.tables.parts import read_group

# Text is counted as labels if it has few different values, or many but repeated. Other text is charted by length.
_FEW_LABELS, _LABELS_PER_ROW = 10, 0.2
_SECOND = 1_000_000
# Stands for values that were not measured: too far apart for any rule about narrow ranges.
_UNMEASURED = Extent(2, 0, 2 * _SECOND)
_MOST_DOWNLOADED_BYTES = 32 * 2**20
_HARMLESS = "None is needed: the data is sound, and only the viewer's charts are missing."


def statistics_findings(
    config: str, features: Features, extents: Mapping[str, Mapping[str, Extent]], rows: int
) -> Iterator[Finding]:
    """Notes on one split. `extents` has the measured columns of each of its files."""
    note = partial(finding, "statistics", breaks=[STATISTICS], config=config)
    for column in features.arrow_schema:
        if not isinstance(features[column.name], Value | List | LargeList):
            continue
        by_file = {path: columns.get(column.name, _UNMEASURED) for path, columns in extents.items()}
        if cause := _cause(column.name, plain(column.type), sum(by_file.values(), Extent()), rows):
            infinite = [path for path, extent in by_file.items() if math.inf in (-extent.low, extent.high)]
            yield note(cause, _HARMLESS, files=infinite or extents, columns=[column.name])


def downloaded_extents(repo: ExaminedRepo, footers: Mapping[str, Footer]) -> dict[str, dict[str, Extent]]:
    """Each file's extents, with the smallest of the columns that its footer does not settle read from the Hub."""
    costs: Counter[str] = Counter()
    for footer in footers.values():
        costs.update(footer.unsettled)
    while costs.total() > _MOST_DOWNLOADED_BYTES:
        del costs[costs.most_common(1)[0][0]]

    def measure(path: str) -> dict[str, Extent]:
        footer, extents = footers[path], dict[str, Extent]()
        if names := [name for name in footer.unsettled if name in costs]:
            with suppress(*READ_ERRORS), repo.snapshot.open(path) as file:
                parquet = pq.ParquetFile(file, pre_buffer=True)
                for group in range(footer.groups):
                    add_extents(extents, read_group(parquet, group, names), names)
                return footer.extents | extents
        return footer.extents

    return dict(zip(footers, ordered_map(measure, footers), strict=True))


def _cause(name: str, kind: pa.DataType, extent: Extent, rows: int) -> str | None:
    # Null is a label too.
    distinct = len(extent.texts) + (extent.count < rows)
    has_few_values = distinct <= max(_FEW_LABELS, min(MOST_LABELS, rows * _LABELS_PER_ROW))
    is_counted = pa.types.is_boolean(kind) or (pa.types.is_string(kind) and has_few_values)
    if re.fullmatch(r"\^.*\$", name) or (name == "name" and is_number(kind) and extent.count):
        return "The viewer's statistics cannot take a column of this name."
    if name == "count" and is_counted and extent.count:
        return "The viewer's statistics cannot take a column of labels named count."
    if is_counted:
        return None
    if extent.count == 1:
        return "A numeric column has exactly one value." if is_number(kind) else "A column has exactly one value."
    if pa.types.is_floating(kind):
        return _float_cause(extent) if extent.low != extent.high else None
    span = extent.high - extent.low
    if pa.types.is_timestamp(kind):
        return "A column's times span one second." if span // _SECOND == 1 else None
    if is_number(kind):
        return "An integer column has only two neighbouring values, such as 0 and 1." if span == 1 else None
    return "A column's lengths differ by one." if span == 1 else None


def _float_cause(extent: Extent) -> str | None:
    if math.inf in (-extent.low, extent.high):
        return "A column holds an infinity, which the viewer shows as null."
    with np.errstate(over="ignore"):
        low, high = np.round([float(extent.low), float(extent.high)], 5)
    if not -np.inf < low - 1 <= extent.low <= extent.high <= high + 1 < np.inf:
        return "A column holds a number so large that the viewer's rounding leaves it out of the histogram."
    return None
