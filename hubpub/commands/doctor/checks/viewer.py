"""What the checks of all formats share: the viewer's limits on columns, and the rules of its statistics."""

import json
import math
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from datasets import Features, LargeList, List, Value

from hubpub.commands.doctor.checks.declared import Config, Splits
from hubpub.commands.doctor.files.column_types import is_number, plain
from hubpub.commands.doctor.files.footers import MOST_LABELS, READ_ERRORS, Extent, Footer, add_extents
from hubpub.commands.doctor.findings import LOADING, ONE_SCHEMA, ROWS, SEARCH, STATISTICS, VALUES, Finding, finding
from hubpub.commands.doctor.repo import ExaminedRepo
from hubpub.runtime.parallel import ordered_map
from hubpub.tables.parts import read_group
from hubpub.tables.viewer_limits import FIRST_PAGE_BYTES, MAX_COLUMNS, MAX_NAME_LENGTH

TO_OTHER_FIELDS = "--fix moves the values that can have no column into other_fields."
# Text is counted as labels if it has few different values, or many but repeated. Other text is charted by length.
_FEW_LABELS, _LABELS_PER_ROW = 10, 0.2
_SECOND = 1_000_000
# Stands for values that were not measured: too far apart for any rule about narrow ranges.
_UNMEASURED = Extent(2, 0, 2 * _SECOND)
_MOST_DOWNLOADED_BYTES = 32 * 2**20
_HARMLESS = "None is needed: the data is sound, and only the viewer's charts are missing."


class FilesCheck(ABC):
    """Checks those files of a config that have one format."""

    def __init__(self, repo: ExaminedRepo, config: Config, splits: Splits) -> None:
        self.repo, self.config, self.splits = repo, config, splits
        self._finding = partial(finding, config=config.name)
        # The card's, or else those that the loader takes from the first file.
        self._features, self._origin = config.features, "the card's features"
        # The rows and the measured columns of each file that can be read.
        self.counts: dict[str, int] = {}
        self._extents: dict[str, dict[str, Extent]] = {}

    @abstractmethod
    def findings(self) -> Iterator[Finding]:
        """Read the files, which fills `counts`."""

    def _extra_columns(self, path: str, names: list[str]) -> Finding:
        detail = f"These files have columns that are not in {self._origin} (the CastError)."
        return self._finding("columns", detail, ONE_SCHEMA, breaks=[LOADING, ROWS], files=[path], columns=names)

    def _column_limits(self, features: Features, files: Mapping[str, Sequence[str]]) -> Iterator[Finding]:
        """Findings for columns that break the viewer's limits. `files` maps each path to its column names."""

        def fault(kind: str, detail: str, breaks: list[str], columns: list[str]) -> Finding:
            holders = [path for path, names in files.items() if not set(columns).isdisjoint(names)]
            return self._finding(kind, detail, TO_OTHER_FIELDS, breaks=breaks, files=holders, columns=columns)

        names = list(features)
        if len(names) > MAX_COLUMNS:
            detail = f"There are {len(names):,} columns, and the viewer takes {MAX_COLUMNS:,}."
            yield fault("too_many_columns", detail, [ROWS], names[MAX_COLUMNS:])
        elif sum(feature_bytes(features).values()) > FIRST_PAGE_BYTES:
            yield fault("too_many_columns", "The list of features is over the viewer's 200 kB.", [ROWS], names)
        if long := [name for name in names if len(name) > MAX_NAME_LENGTH]:
            yield fault("column_name", f"A column name is over {MAX_NAME_LENGTH} characters.", [ROWS], long)
        spellings = Counter(map(str.lower, names))
        if twins := [name for name in names if spellings[name.lower()] > 1]:
            detail = "Column names differ only by case, and DuckDB shows the first one's values for both."
            yield fault("column_name", detail, [SEARCH, VALUES], twins)

    def _statistics(self, features: Features, files: list[str]) -> Iterator[Finding]:
        """Notes on the columns of one split that fail its statistics. One such column leaves it without any."""
        note = partial(self._finding, "statistics", breaks=[STATISTICS])
        rows = sum(self.counts.get(path, 0) for path in files)
        for column in features.arrow_schema:
            if not isinstance(features[column.name], Value | List | LargeList):
                continue
            by_file = {path: self._extents.get(path, {}).get(column.name, _UNMEASURED) for path in files}
            if cause := _cause(column.name, plain(column.type), sum(by_file.values(), Extent()), rows):
                infinite = [path for path, extent in by_file.items() if math.inf in (-extent.low, extent.high)]
                yield note(cause, _HARMLESS, files=infinite or files, columns=[column.name])


def feature_bytes(features: Features) -> dict[str, int]:
    """The bytes that each column's description adds to the viewer's first page."""
    sizes = {}
    for name, description in features.to_dict().items():
        entry = {"feature_idx": 999, "name": name, "type": description}
        sizes[name] = len(json.dumps(entry, separators=(",", ":"), ensure_ascii=False).encode("utf-8", "replace")) + 1
    return sizes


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
