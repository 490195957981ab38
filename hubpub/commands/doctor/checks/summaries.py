"""Tell JSON files that describe a dataset, such as `summary.json`, from JSON files that hold its rows."""

import re
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any

from hubpub.commands.doctor.files.listing import PARQUET, TABULAR, format_of
from hubpub.commands.doctor.files.text_rows import text_rows
from hubpub.commands.doctor.repo import ExaminedRepo, Unreadable

_LARGEST_BYTES = 5 * 2**20
_SAMPLED_TABLES, _SAMPLED_ROWS = 10, 20
_SUMMARY_NAME = re.compile(
    r"summary|manifest|meta|stat(e|s|istics)|config|info|lineage|index|results|args|schema", re.I
)


def summaries_among(repo: ExaminedRepo, files: Sequence[str], options: Mapping[str, Any]) -> set[str]:
    """The small `.json` files whose keys barely overlap with the columns of the tables in `files`."""
    tabular = [path for path in dict.fromkeys(files) if format_of(path) in TABULAR]
    small = {path for path in tabular if path.endswith(".json") and repo.size(path) <= _LARGEST_BYTES}
    if "field" in options or not small or len(tabular) == 1:
        return set()
    samples = {path: _sample(repo, path, {}) for path in tabular if path in small}
    plainly_named = [path for path in samples if not _has_summary_name(path)]
    tables = (
        [path for path in tabular if path not in small and repo.size(path)]
        or [path for path, (_, rows) in samples.items() if rows > 1]
        or plainly_named
    )
    if not tables:
        return set()
    known = [_sample(repo, path, options)[0] for path in tables[:_SAMPLED_TABLES]]
    return {
        path
        for path, (keys, rows) in samples.items()
        if keys and path not in tables and not any(_alike(path, keys, columns, rows) for columns in known)
    }


def _has_summary_name(path: str) -> bool:
    return bool(_SUMMARY_NAME.search(path.rpartition("/")[2]))


def _alike(path: str, keys: set[str], columns: set[str], rows: int) -> bool:
    if rows == 1 and _has_summary_name(path):
        return keys == columns
    shared = len(keys & columns)
    return shared * 2 > len(keys | columns) if rows == 1 else shared * 3 >= len(keys | columns)


def _sample(repo: ExaminedRepo, path: str, options: Mapping[str, Any]) -> tuple[set[str], int]:
    """A file's column names and row count. Text files are only sampled, and a damaged file counts as empty."""
    try:
        if format_of(path) == PARQUET:
            return set(repo.footer(path).schema.names), repo.footer(path).rows
        rows = list(islice(text_rows(repo, path, options), _SAMPLED_ROWS))
    except Unreadable:
        return set(), 0
    return {key for row in rows for key in row}, len(rows)
