"""Tell a live run, whose trainer is in the middle of writing a file, from a broken run."""

import os
import time
from contextlib import suppress
from pathlib import Path

from hubpub.errors import InputError
from hubpub.formats import parquet
from hubpub.formats.overwrites import Overwritten
from hubpub.formats.text import is_cut_json, read_document
from hubpub.run import Source
from hubpub.sources.benchmarks.files import missing_samples
from hubpub.sources.folders import newest_change
from hubpub.sources.run_names import LINEAGE

# A file that has not changed for this long is no longer being written.
QUIET_SECONDS = 600
# A run whose files have not changed for this long is taken to have ended, whatever its trainer said.
STILL_SECONDS = 4 * 3600
# Files that a trainer rewrites whole. Other files are logs, and appending to a log cannot fix a bad line in it.
_DOCUMENTS = (".json", ".parquet")


class Watch:
    """Records the status of a source's files before they are read, to detect changes during the read."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._before = {path: _status(path) for path in source.files}

    def why_not_yet(self) -> str | None:
        """The reason to wait before reading the run, or None.

        A `lineage.json` that is still empty would read as absent, and the run would be published under the wrong id.
        """
        for path, status in self._before.items():
            if path.name == LINEAGE and status and not status.st_size and _is_fresh(path):
                return f"{path} is half-written"
        return None

    def is_being_written(self) -> bool:
        return any(map(_is_fresh, (self._source.path, *self._before)))

    def is_still(self) -> bool:
        return all(time.time() - status.st_mtime > STILL_SECONDS for status in self._before.values() if status)

    def excuse_for(self, error: InputError) -> str | None:
        """If the error comes from a file that the trainer was writing or deleting, a sentence that says so."""
        if isinstance(error, Overwritten):
            return f"{error.path} changed while it was read"
        for path, before in self._before.items():
            now, is_blamed = _status(path), path == error.path
            if now is None and (is_blamed or isinstance(error.__cause__, FileNotFoundError)):
                return f"{path} was deleted while the run was read"
            if now is None or not is_blamed:
                continue
            if _is_fresh(path) and _is_cut(path):
                return f"{path} is half-written"
            if _was_rewritten(path, before):
                return f"{path} changed while it was read"
        return None


def awaits_samples(results: Path) -> bool:
    return _is_fresh(results) and bool(missing_samples(results))


def why_unwritten(path: Path, error: InputError) -> str | None:
    """If an evaluation's error comes from a harness that is writing or replacing its files, a sentence that says so."""
    blamed = error.path or path
    if isinstance(error, Overwritten) or not (status := _status(path)):
        return f"{blamed} changed while it was read"
    # The files of samples are written last, and one that stops at the end of a line looks whole.
    is_unwritten = blamed != path or not status.st_size or _is_cut(path)
    return f"{blamed} is half-written" if is_unwritten and _is_fresh(blamed if _status(blamed) else path) else None


def _status(path: Path) -> os.stat_result | None:
    with suppress(OSError):
        return path.stat()
    return None


def _is_fresh(path: Path) -> bool:
    return time.time() - newest_change([path]) < QUIET_SECONDS


def _was_rewritten(path: Path, before: os.stat_result | None) -> bool:
    now = _status(path)
    if before is None or now is None or now.st_ino != before.st_ino:
        return True
    if path.suffix not in _DOCUMENTS and now.st_size > before.st_size:
        return False
    return (now.st_size, now.st_mtime_ns) != (before.st_size, before.st_mtime_ns)


def _is_cut(path: Path) -> bool:
    with suppress(OSError, InputError), path.open("rb") as file:
        if path.suffix == ".json":
            return is_cut_json(read_document(path))
        if path.suffix == ".parquet" and parquet.MAGIC.startswith(file.read(len(parquet.MAGIC))):
            return parquet.is_cut(file)
    return False
