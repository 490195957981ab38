"""A first look at a data file: the words of its name, its columns, and whether it has many rows."""

import posixpath
import re
from collections.abc import Mapping
from itertools import islice
from typing import Any, NamedTuple

from hubpub.commands.doctor.files.listing import PARQUET, format_of
from hubpub.commands.doctor.files.text_rows import text_rows
from hubpub.commands.doctor.repo import ExaminedRepo, Unreadable

SAMPLED_ROWS = 20
_SHARD_WORDS = {"of", "train", "training", "validation", "valid", "dev", "val", "test", "testing", "eval", "evaluation"}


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
