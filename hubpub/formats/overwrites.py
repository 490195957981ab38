"""Notice that a file was overwritten while it was read, or between two readings of it.

A file's status cannot tell an append from an overwrite. So every read is checksummed, and if the status has changed by
the end, the same bytes are read again and compared.
"""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import xxhash

from hubpub.errors import InputError

_BUFFER_BYTES = 2**16


class Overwritten(InputError):
    """Bytes that were read from a file are no longer in it."""

    def __init__(self, path: Path) -> None:
        super().__init__(
            f"{path}: it was overwritten while it was read, so old and new rows could be mixed. "
            "Push again once it is complete, or only appended to.",
            path,
        )


@dataclass
class _Span:
    """Consecutive bytes that were read."""

    start: int
    size: int = 0
    checksum: xxhash.xxh3_64 = field(default_factory=xxhash.xxh3_64)

    def is_in(self, file: io.BufferedReader) -> bool:
        file.seek(self.start)
        found, left = xxhash.xxh3_64(), self.size
        while data := file.read(min(left, _BUFFER_BYTES)):
            found.update(data)
            left -= len(data)
        return found.digest() == self.checksum.digest()


@dataclass
class _Reads:
    """What was read from one file, and its status when it was first opened."""

    status: tuple[int, ...]
    spans: list[_Span] = field(default_factory=list)

    def add(self, start: int, data: memoryview) -> None:
        if not self.spans or self.spans[-1].start + self.spans[-1].size != start:
            self.spans.append(_Span(start))
        # A network file system can show zeros in place of appended bytes that have not arrived yet.
        arrived = data if data[-1] else bytes(data).rstrip(b"\0")
        self.spans[-1].checksum.update(arrived)
        self.spans[-1].size += len(arrived)

    def were_overwritten(self, path: Path) -> bool:
        # A trainer may rotate a file away after it was read. Over NFS, that need not be a FileNotFoundError.
        with suppress(OSError):
            if _status(path.stat()) != self.status:
                with path.open("rb") as file:
                    return not all(span.is_in(file) for span in self.spans)
        return False


_watched: ContextVar[dict[Path, _Reads] | None] = ContextVar("watched", default=None)


@contextmanager
def refusing_overwrites() -> Iterator[None]:
    """Raise `Overwritten` at the end if a file that this thread opened with `open_source` has lost what was read.

    It replaces any other error, which the mixture may have caused. A file that is read in an inner block is checked
    only by that block, so a document that was read whole may be rewritten afterwards.
    """
    files: dict[Path, _Reads] = {}
    token = _watched.set(files)
    try:
        yield
    except Exception:
        _check(files)
        raise
    else:
        _check(files)
    finally:
        _watched.reset(token)


def open_source(path: Path) -> io.BufferedReader:
    files = _watched.get()
    return path.open("rb") if files is None else io.BufferedReader(_WatchedFile(path, files), _BUFFER_BYTES)


class _WatchedFile(io.FileIO):
    # FileIO's own versions would bypass `readinto`.
    read, readall = io.RawIOBase.read, io.RawIOBase.readall  # type: ignore[assignment]

    def __init__(self, path: Path, files: dict[Path, _Reads]) -> None:
        super().__init__(path)
        self._reads = files.setdefault(path, _Reads(_status(os.fstat(self.fileno()))))

    def readinto(self, buffer: Any) -> int | None:
        start = self.tell()
        if size := super().readinto(buffer):
            self._reads.add(start, memoryview(buffer)[:size])
        return size


def _check(files: dict[Path, _Reads]) -> None:
    for path, reads in files.items():
        if reads.were_overwritten(path):
            raise Overwritten(path)


def _status(stat: os.stat_result) -> tuple[int, ...]:
    return stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
