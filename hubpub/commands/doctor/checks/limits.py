"""Check the viewer's limits on columns."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from datasets import Features

from hubpub.commands.doctor.findings import ROWS, SEARCH, VALUES, Finding, finding
from hubpub.tables.viewer_limits import FIRST_PAGE_BYTES, MAX_COLUMNS, MAX_NAME_LENGTH

TO_OTHER_FIELDS = "--fix moves the values that can have no column into other_fields."


def feature_bytes(features: Features) -> dict[str, int]:
    """The bytes that each column's description adds to the viewer's first page."""
    sizes = {}
    for name, description in features.to_dict().items():
        entry = {"feature_idx": 999, "name": name, "type": description}
        sizes[name] = len(json.dumps(entry, separators=(",", ":"), ensure_ascii=False).encode("utf-8", "replace")) + 1
    return sizes


def column_findings(config: str, features: Features, files: Mapping[str, Sequence[str]]) -> Iterator[Finding]:
    """Findings for columns that break the viewer's limits. `files` maps each path to its column names."""

    def fault(kind: str, detail: str, breaks: list[str], columns: list[str]) -> Finding:
        holders = [path for path, names in files.items() if not set(columns).isdisjoint(names)]
        return finding(kind, detail, TO_OTHER_FIELDS, breaks=breaks, config=config, files=holders, columns=columns)

    names = list(features)
    if len(names) > MAX_COLUMNS:
        detail = f"There are {len(names):,} columns, and the viewer takes {MAX_COLUMNS:,}."
        yield fault("too_many_columns", detail, [ROWS], names[MAX_COLUMNS:])
    elif sum(feature_bytes(features).values()) > FIRST_PAGE_BYTES:
        yield fault("too_many_columns", "The list of features is over the viewer's 200 kB.", [ROWS], names)
    if long := [name for name in names if len(name) > MAX_NAME_LENGTH]:
        yield fault("column_name", f"A column name is over {MAX_NAME_LENGTH} characters.", [ROWS], long)
    spellings = defaultdict(list)
    for name in names:
        spellings[name.lower()].append(name)
    if twins := [name for group in spellings.values() if len(group) > 1 for name in group]:
        detail = "Column names differ only by case, and DuckDB shows the first one's values for both."
        yield fault("column_name", detail, [SEARCH, VALUES], twins)
