"""A repo as it would be after a commit."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import BinaryIO

from hubpub.runtime.blob import Blob
from hubpub.runtime.scratch import Scratch
from hubpub.targets.base import FileInfo, Snapshot


class Overlay(Snapshot):
    """A snapshot with planned writes laid over it, so that they can be examined before they are committed."""

    def __init__(
        self, base: Snapshot, scratch: Scratch, writes: Mapping[str, Blob], hidden: Collection[str] = ()
    ) -> None:
        self._base, self._scratch, self._writes = base, scratch, writes
        self.commit, self.exists, self.private = base.commit, base.exists, base.private
        kept = {path: info for path, info in base.files.items() if path not in hidden}
        self.files = kept | {path: FileInfo(blob.size, blob.sha256) for path, blob in writes.items()}

    def read(self, path: str) -> bytes:
        return self.fetch(path).read_bytes()

    def fetch(self, path: str) -> Path:
        if path not in self._writes:
            return self._base.fetch(path)
        content = self._writes[path].content
        if isinstance(content, Path):
            return content
        local = self._scratch.path()
        local.write_bytes(content)
        return local

    def open(self, path: str) -> BinaryIO:
        return self.fetch(path).open("rb") if path in self._writes else self._base.open(path)
