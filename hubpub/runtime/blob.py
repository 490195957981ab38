"""A file's content with its hash."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self


@dataclass(frozen=True)
class Blob:
    """The content of one file, with the size and hash that it must have in the target."""

    content: bytes | Path
    size: int
    sha256: str
    # True for a file in our scratch space, which a folder target may link rather than copy.
    ours: bool = False
    # True if the Hub has the bytes already, so that a commit only names their hash. `content` is then empty.
    is_uploaded: bool = False

    @classmethod
    def uploaded(cls, size: int, sha256: str) -> Self:
        return cls(b"", size, sha256, is_uploaded=True)

    @classmethod
    def of_bytes(cls, content: bytes) -> Self:
        return cls(content, len(content), hashlib.sha256(content).hexdigest())

    @classmethod
    def of_file(cls, path: Path, *, ours: bool = False) -> Self:
        with path.open("rb") as file:
            return cls(path, path.stat().st_size, hashlib.file_digest(file, "sha256").hexdigest(), ours)

    def discarded(self) -> Self:
        """Delete the scratch file, and keep only its size and hash."""
        assert self.ours and isinstance(self.content, Path)
        self.content.unlink()
        return self.uploaded(self.size, self.sha256)


def git_blob_id(size: int, chunks: Iterable[bytes], algorithm: str = "sha1") -> str:
    """Git's object id for the content, which is the only hash that the Hub lists for a small file."""
    digest = hashlib.new(algorithm, b"blob %d\0" % size, usedforsecurity=False)
    for chunk in chunks:
        digest.update(chunk)
    return digest.hexdigest()
