"""Check the viewer's limits on columns, and find values that break its statistics."""

import json
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from datasets import Features, Value

from hubpub.commands.doctor.files.footers import Spread
from hubpub.commands.doctor.findings import ROWS, SEARCH, STATISTICS, VALUES, Finding, finding
from hubpub.tables.viewer_limits import (
    FIRST_PAGE_BYTES,
    MAX_COLUMNS,
    MAX_NAME_LENGTH,
    WIDE,
    Extent,
    joined,
    statistics_fault,
)

TO_OTHER_FIELDS = "--fix moves the values that can have no column into other_fields."
_HARMLESS = "None is needed: the data is sound, and only the viewer's charts are missing."


def feature_bytes(name: str, description: object) -> int:
    """The bytes that a column's description adds to the viewer's first page."""
    entry = {"feature_idx": 999, "name": name, "type": description}
    return len(json.dumps(entry, separators=(",", ":"), ensure_ascii=False).encode("utf-8", "replace")) + 1


def column_findings(config: str, features: Features, files: Mapping[str, Sequence[str]]) -> Iterator[Finding]:
    """Findings for columns that break the viewer's limits. `files` maps each path to its column names."""

    def fault(kind: str, detail: str, breaks: list[str], columns: list[str]) -> Finding:
        holders = [path for path, names in files.items() if not set(columns).isdisjoint(names)]
        return finding(kind, detail, TO_OTHER_FIELDS, breaks=breaks, config=config, files=holders, columns=columns)

    names = list(features)
    if len(names) > MAX_COLUMNS:
        detail = f"There are {len(names):,} columns, and the viewer takes {MAX_COLUMNS:,}."
        yield fault("too_many_columns", detail, [ROWS], names[MAX_COLUMNS:])
    elif sum(feature_bytes(*column) for column in features.to_dict().items()) > FIRST_PAGE_BYTES:
        yield fault("too_many_columns", "The list of features is over the viewer's 200 kB.", [ROWS], names)
    if long := [name for name in names if len(name) > MAX_NAME_LENGTH]:
        yield fault("column_name", f"A column name is over {MAX_NAME_LENGTH} characters.", [ROWS], long)
    spellings = defaultdict(list)
    for name in names:
        spellings[name.lower()].append(name)
    if twins := [name for group in spellings.values() if len(group) > 1 for name in group]:
        detail = "Column names differ only by case, and DuckDB shows the first one's values for both."
        yield fault("column_name", detail, [SEARCH, VALUES], twins)


def statistics_findings(
    config: str, features: Features, spreads: Mapping[str, Mapping[str, Spread]]
) -> Iterator[Finding]:
    """Notes on columns that break the viewer's statistics. `spreads` covers the files of one split."""
    for name, feature in features.items():
        if not isinstance(feature, Value):
            continue
        extents = {path: _extent(columns.get(name)) for path, columns in spreads.items()}
        total = joined(list(extents.values()))
        if cause := statistics_fault(name, feature.pa_type, total, total.count):
            infinite = [path for path, one in extents.items() if math.inf in (-one.low, one.high)]
            yield _note(cause, config, infinite or list(spreads), name)


def _extent(spread: Spread | None) -> Extent:
    return WIDE if spread is None else Extent(spread.count, spread.low or 0, spread.high or 0)


def _note(detail: str, config: str, files: list[str], column: str) -> Finding:
    return finding("statistics", detail, _HARMLESS, breaks=[STATISTICS], config=config, files=files, columns=[column])
