"""Read the local files that a plan writes. A failure is reported as the source's fault, not the target's."""

import errno
import io
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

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

    def open(self, advance: Advance = lambda _: None) -> io.BufferedIOBase:
        if isinstance(self.blob.content, bytes):
            return _BlobReader(io.BytesIO(self.blob.content), self, advance)
        with reading(self.blob.content):
            return _BlobReader(self.blob.content.open("rb"), self, advance)

    def read_from(self, file: io.BufferedIOBase, size: int) -> bytes:
        """Read from `file`. If the file has changed, the last read raises, so a corrupt upload never completes."""
        if isinstance(self.blob.content, bytes):
            return file.read(size)
        with reading(self.blob.content):
            data = file.read(size)
            at_end = len(data) != size or file.tell() >= self.blob.size
            if at_end and _version(os.fstat(file.fileno())) != self._version:
                raise SourceChanged(self.blob.content)
        return data


class _BlobReader(io.BufferedIOBase):
    def __init__(self, file: io.BufferedIOBase, source: CheckedBlob, advance: Advance) -> None:
        self._file, self._source, self._advance = file, source, advance
        self._furthest = 0

    def read(self, size: int | None = -1) -> bytes:
        data = self._source.read_from(self._file, -1 if size is None else size)
        position = self._file.tell()
        self._advance(max(0, position - self._furthest))
        self._furthest = max(position, self._furthest)
        return data

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence == os.SEEK_END:
            # An upload takes its length from here. Given the hashed size, it reads far enough to notice a shrunk file.
            return self._file.seek(self._source.blob.size + offset)
        return self._file.seek(offset, whence)

    def close(self) -> None:
        self._file.close()
        super().close()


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
