"""Show a repo with its folders under their safe names. hubpub 0.1 put `@` and `%` in them."""

from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

from hubpub.dataset import layout
from hubpub.runtime.blob import Blob
from hubpub.targets.base import Snapshot


class Renamed(Snapshot):
    """A snapshot in which each file of `runs/` and `chains/` is where `layout` would put it now."""

    def __init__(self, base: Snapshot) -> None:
        self._base = base
        self.commit, self.exists, self.private = base.commit, base.exists, base.private
        # Where each renamed file really is. One whose safe path is taken keeps its own, and so counts as a stray.
        self.moved = {safe: path for path in base.files if (safe := layout.safe_path(path)) not in base.files}
        shown = {path: safe for safe, path in self.moved.items()}
        self.files = {shown.get(path, path): info for path, info in base.files.items()}

    def stored(self, path: str) -> str:
        return self.moved.get(path, path)

    def left_behind(self, written: Iterable[str]) -> set[str]:
        """The old files that writing these paths replaces."""
        return {self.moved[path] for path in written if path in self.moved}

    def read(self, path: str) -> bytes:
        return self._base.read(self.stored(path))

    def fetch(self, path: str) -> Path:
        return self._base.fetch(self.stored(path))

    def open(self, path: str) -> BinaryIO:
        return self._base.open(self.stored(path))

    def release(self, path: str) -> None:
        self._base.release(self.stored(path))

    def as_blob(self, path: str, sha256: str) -> Blob:
        return self._base.as_blob(self.stored(path), sha256)

    def sha256(self, path: str) -> str:
        return self._base.sha256(self.stored(path))
