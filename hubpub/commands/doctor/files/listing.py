"""Ask `datasets` which files a pattern matches, and which loader reads them.

`datasets` is run on a temporary tree of empty files named like the repo's. The answer therefore holds for exactly one
commit, works for private repos, and needs neither the network nor the user's cache.
"""

import logging
import posixpath
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from glob import escape
from pathlib import Path
from typing import NamedTuple

from hubpub.commands.doctor.datasets_internals import (
    EmptyDatasetError,
    data_files_matching,
    get_data_patterns,
    infer_module_for_data_files_list,
)

PARQUET, JSON, CSV = "parquet", "json", "csv"
TABULAR = (PARQUET, JSON, CSV)
_SHARD = re.compile(r"data/([^/]+)-\d{5}-of-\d{5}[^/]*\.[^/]*")


class Loader(NamedTuple):
    name: str
    # Set for tab-separated files, which share the CSV loader.
    separator: str | None = None

    def __str__(self) -> str:
        return "tsv" if self.separator else self.name


class Listing:
    def __init__(self, root: Path, paths: Iterable[str]) -> None:
        self._paths = list(paths)
        root.mkdir()
        self._root = root.resolve()
        for folder in {posixpath.dirname(path) for path in self._paths}:
            (self._root / folder).mkdir(parents=True, exist_ok=True)
        for path in self._paths:
            (self._root / path).touch()

    def matches(self, pattern: str, folder: str = "") -> list[str]:
        if leaves_repo(pattern) or leaves_repo(folder):
            return []
        try:
            found = data_files_matching(pattern, self._root / folder)
        except (FileNotFoundError, ValueError, re.error):
            return []
        return [posixpath.relpath(path, self._root) for path in found]

    def all_matches(self, patterns: Iterable[str], folder: str = "") -> list[str]:
        return [path for pattern in patterns for path in self.matches(pattern, folder)]

    def default_patterns(self, folder: str = "") -> dict[str, list[str]]:
        """The splits that `datasets` infers from file names, even those whose names it then refuses."""
        if leaves_repo(folder):
            return {}
        try:
            return {str(split): found for split, found in get_data_patterns(str(self._root / folder)).items()}
        except EmptyDatasetError:
            return {}
        except ValueError:
            shards = (_SHARD.fullmatch(posixpath.relpath(path, folder or ".")) for path in self._paths)
            names = sorted({shard[1] for shard in shards if shard})
            return {name: [f"data/{escape(name)}-{'[0-9]' * 5}-of-*"] for name in names}

    def patterns_for(self, files: Sequence[str]) -> list[str]:
        """A short list of patterns that match exactly these files, in this order."""
        by_folder = [posixpath.join(escape(posixpath.dirname(path)), f"*{Path(path).suffix}") for path in files]
        by_name = [re.sub(r"(?<![^\W\d_])\d+(.*\d)?", "*", escape(path)) for path in files]
        for patterns in (list(dict.fromkeys(by_name)), list(dict.fromkeys(by_folder))):
            if (len(patterns) < len(files) or _SHARD.fullmatch(files[0])) and self.all_matches(patterns) == list(files):
                return patterns
        return list(map(escape, files))


def leaves_repo(pattern: str) -> bool:
    return ":/" in pattern or "::" in pattern or pattern.startswith(("/", "~")) or ".." in pattern.split("/")


def loader_for(files: Iterable[str]) -> Loader | None:
    """The loader that `datasets` picks for these files, or None if no file has a known format.

    Zip files are ignored.
    """
    name, options = infer_module_for_data_files_list([path for path in files if ".zip" not in path.lower()])
    return Loader(name, options.get("sep")) if name else None


def format_of(path: str) -> str | None:
    return _format_by_suffixes(posixpath.basename(path).partition(".")[2])


@lru_cache(maxsize=1024)
def _format_by_suffixes(suffixes: str) -> str | None:
    loader = loader_for([f"file.{suffixes}"])
    return loader.name if loader else None


@contextmanager
def quiet_libraries() -> Iterator[None]:
    """Silence `datasets` and pandas, which log and warn about the same faults that `doctor` reports."""
    logger = logging.getLogger("datasets")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)
