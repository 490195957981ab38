"""Tell text files that describe a dataset, such as `summary.json`, from its tables, by their names and first rows."""

import posixpath
import re
from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from hubpub.commands.doctor.files.listing import PARQUET, TABULAR, format_of
from hubpub.commands.doctor.files.rows import is_document, text_rows
from hubpub.commands.doctor.repo import ExaminedRepo, Unreadable

SAMPLED_ROWS = 20
_SHARD_WORDS = {"of", "train", "training", "validation", "valid", "dev", "val", "test", "testing", "eval", "evaluation"}
_LARGEST_JSON_BYTES, _LARGEST_LINES_BYTES = 5 * 2**20, 2**18
_SAMPLED_TABLES = 10
_SUMMARY = re.compile(r".*summar(y|ies)|manifest|meta(data)?|stat(e|s|istics)|config|info|lineage|index|args|schema")
# These are as often the names of real tables.
_RESULTS = re.compile(r"results?|scores?|report|totals?|overall|aggregated?")
_STEPS = {"step", "global_step"}


class Glimpse(NamedTuple):
    columns: frozenset[str] = frozenset()
    # For a text file, at most `SAMPLED_ROWS`.
    rows: int = 0


def glimpse(repo: ExaminedRepo, path: str, options: Mapping[str, Any]) -> Glimpse:
    """A damaged file counts as empty."""
    try:
        if format_of(path) == PARQUET:
            return Glimpse(frozenset(repo.footer(path).schema.names), repo.footer(path).rows)
        rows = list(islice(text_rows(repo, path, options), SAMPLED_ROWS))
    except Unreadable:
        return Glimpse()
    return Glimpse(frozenset(key for row in rows for key in row), len(rows))


def stem(path: str) -> str:
    """The file's name without its format and compression."""
    return re.sub(r"\.(jsonl?|ndjson|[ct]sv|parquet)(\.\w+)?$", "", posixpath.basename(path), flags=re.I)


def name_words(path: str) -> tuple[str, ...]:
    """The words that the shards and splits of one table share: `train_samples-003.jsonl` gives `samples`."""
    return tuple(word for word in re.findall(r"[^\W\d_]+", stem(path).lower()) if word not in _SHARD_WORDS)


def summaries_among(repo: ExaminedRepo, files: Sequence[str], options: Mapping[str, Any]) -> set[str]:
    """The small text files that have the name or the form of a summary, and are no shard of a table in `files`."""
    tabular = [path for path in dict.fromkeys(files) if format_of(path) in TABULAR and repo.size(path)]
    if "field" in options or len(tabular) < 2:
        return set()
    seen = {path: glimpse(repo, path, options) for path in tabular if is_small(repo, path)}
    documents = {path for path, sample in seen.items() if sample.rows == 1 and is_document(repo, path)}
    suspects = {path: sample for path, sample in seen.items() if path in documents or _has_summary_name(path, sample)}
    tables = (
        [path for path in tabular if path not in suspects and (path not in seen or seen[path].rows)]
        or [path for path in suspects if path not in documents and not _is_named(path, _SUMMARY)]
        or [path for path, sample in suspects.items() if sample.rows > 1]
        or [path for path in suspects if not _is_named(path, _SUMMARY) and not _is_named(path, _RESULTS)]
    )
    if not tables or not (unsure := suspects.keys() - set(tables)):
        return set()
    # One file of each name comes first, so that many shards of one table do not hide another table.
    sampled = [*dict.fromkeys([*{name_words(path): path for path in tables}.values(), *tables])][:_SAMPLED_TABLES]
    known = {path: seen.get(path) or glimpse(repo, path, options) for path in sampled}
    return {
        path
        for path in unsure
        if seen[path].columns
        and not any(
            _is_shard(path, seen[path], table, shard.columns, path in documents) for table, shard in known.items()
        )
    }


def is_small(repo: ExaminedRepo, path: str) -> bool:
    most = _LARGEST_JSON_BYTES if path.endswith(".json") else _LARGEST_LINES_BYTES
    return format_of(path) != PARQUET and repo.size(path) <= most


def _is_named(path: str, words: re.Pattern[str]) -> bool:
    return any(map(words.fullmatch, name_words(path)))


def _has_summary_name(path: str, sample: Glimpse) -> bool:
    if sample.rows == 1:
        return _is_named(path, _SUMMARY) or _is_named(path, _RESULTS)
    # A long file, or one with a row for each step, is a table whatever its name.
    is_log = sample.columns & _STEPS or (sample.rows == SAMPLED_ROWS and not path.endswith(".json"))
    return _is_named(path, _SUMMARY) and not is_log


def _is_shard(path: str, sample: Glimpse, table: str, columns: frozenset[str], is_one_object: bool) -> bool:
    shared, every = len(sample.columns & columns), len(sample.columns | columns)
    if shared and name_words(path) == name_words(table) and PurePosixPath(path).suffix == PurePosixPath(table).suffix:
        return True
    if _is_named(path, _SUMMARY) or (is_one_object and _is_named(path, _RESULTS)):
        return sample.columns == columns
    return shared * 2 > every or (not is_one_object and shared in (len(sample.columns), len(columns)))
