"""Read the local files that a plan writes. A failure is reported as the source's fault, not the target's."""

import errno
import io
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from hubpub.errors import InputError
from hubpub.runtime.blob import Blob
from hubpub.runtime.progress import Advance
from hubpub.targets.base import SourceChanged

CHUNK_BYTES = 2**20
# File times are coarse, and a file server has a clock of its own.
CLOCK_MARGIN_SECONDS = 2


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ESTALE):
            raise SourceChanged(path) from error
        raise InputError(f"Cannot read {path}: {error.strerror}. Nothing was written. Check the file.") from error


def chunks_of(path: Path) -> Iterator[bytes]:
    with reading(path), path.open("rb") as file:
        while chunk := file.read(CHUNK_BYTES):
            yield chunk


def content_of(blob: Blob) -> bytes:
    return blob.content if isinstance(blob.content, bytes) else b"".join(chunks_of(blob.content))


@dataclass(frozen=True)
class FileRange:
    """Part of an open file, in chunks. Each iteration begins at `start` again."""

    file: io.BufferedIOBase
    start: int
    size: int

    def __iter__(self) -> Iterator[bytes]:
        self.file.seek(self.start)
        for done in range(0, self.size, CHUNK_BYTES):
            yield self.file.read(min(CHUNK_BYTES, self.size - done))


class CheckedBlob:
    """A blob checked against its hash. The check holds while the file's inode, size and times stay the same."""

    def __init__(self, blob: Blob, hashed_after: float) -> None:
        self.blob = blob
        if isinstance(path := blob.content, Path):
            with reading(path):
                self._version = _version(path.stat())
                trusted = blob.ours or not _touched_since(path, hashed_after - CLOCK_MARGIN_SECONDS)
                if path.stat().st_size != blob.size or not (trusted or Blob.of_file(path).sha256 == blob.sha256):
                    raise SourceChanged(path)

    def open(self) -> "BlobReader":
        return BlobReader(self)

    def check_unchanged(self, opened: BinaryIO | None = None) -> None:
        """Raise `SourceChanged` unless the path, or else the file that was `opened` there, is what was checked."""
        if isinstance(path := self.blob.content, Path):
            with reading(path):
                if _version(os.fstat(opened.fileno()) if opened else path.stat()) != self._version:
                    raise SourceChanged(path)


class BlobReader(io.BufferedIOBase):
    """If the file has changed, the last read raises, so a corrupt upload never completes.

    The file is open only from a read until its end is reached, so that thousands of readers can wait their turn.
    """

    def __init__(self, source: CheckedBlob) -> None:
        self.source, self.blob = source, source.blob
        self._file: BinaryIO | None = None
        self._position = 0
        self.report_to(lambda _: None)

    def report_to(self, advance: Advance) -> None:
        """Count the bytes that are read from now on, each only once."""
        self._advance, self._reported = advance, 0

    def report_rest(self) -> None:
        self._advance(self.blob.size - self._reported)

    def read(self, size: int | None = -1) -> bytes:
        if self.closed:
            raise ValueError("the file is closed")
        left = max(0, self.blob.size - self._position)
        # Xet asks for more at once, and every buffer of that size would be mapped and faulted in afresh.
        size = left if size is None or size < 0 else min(size, left, CHUNK_BYTES)
        content, start = self.blob.content, self._position
        data = self._read(content, size) if isinstance(content, Path) else content[start : start + size]
        self._position += len(data)
        self._advance(max(0, self._position - self._reported))
        self._reported = max(self._position, self._reported)
        return data

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self.blob.size}[whence]
        return self._position

    def close(self) -> None:
        super().close()
        if file := self._file:
            file.close()

    def _read(self, path: Path, size: int) -> bytes:
        with reading(path):
            file = self._file = self._file or path.open("rb")
            file.seek(self._position)
            data = file.read(size)
        if len(data) < size:
            raise SourceChanged(path)
        if self._position + size >= self.blob.size:
            with file:
                self._file = None
                self.source.check_unchanged(file)
        return data


def _version(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _touched_since(path: Path, moment: float) -> bool:
    """Whether, since `moment`, the file was written, or the file or a folder above it was moved into place."""
    for step in {path, *path.absolute().parents, path.resolve(), *path.resolve().parents}:
        status = step.lstat()
        only_entries_changed = stat.S_ISDIR(status.st_mode) and status.st_ctime_ns == status.st_mtime_ns
        if status.st_ctime >= moment and not only_entries_changed:
            return True
    return False
