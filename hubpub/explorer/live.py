"""The documents of a dataset that may change while it is explored."""

import threading
from collections.abc import Mapping, Sequence
from contextlib import ExitStack

from hubpub.dataset.dataset import Dataset, readable_tables
from hubpub.errors import InputError
from hubpub.explorer.catalog import Catalog
from hubpub.explorer.documents import OVERVIEW, Documents
from hubpub.explorer.encoding import encoded
from hubpub.naming import digest
from hubpub.runtime.scratch import Scratch
from hubpub.targets.base import Snapshot, Target
from hubpub.targets.folder.target import FolderSnapshot


class LiveDocuments:
    """The page asks for the overview from time to time, and that moves a Hub repo on to its newest commit."""

    def __init__(self, target: Target, first: Snapshot, name: str, problem: Sequence[str], scratch: Scratch) -> None:
        self._target, self._name, self._problem, self._scratch = target, name, problem, scratch
        # A `Dataset` is not safe on several threads, and one step at a time bounds the memory.
        self._lock = threading.Lock()
        self._version, self._snapshot = _version_of(first), first
        self._documents = Documents(Catalog(Dataset.open(first), name, problem), scratch)
        self._documents.catalog.check()

    def read(self, path: str, query: Mapping[str, str]) -> bytes | None:
        with self._lock, readable_tables(self._name), ExitStack() as stack:
            # A folder's snapshot keeps writers out, so it is held for one document only.
            if path == OVERVIEW or not self._target.repo_id:
                self._move_to(stack.enter_context(self._target.snapshot()))
            if path == OVERVIEW:
                return encoded(self._documents.overview | {"version": self._version})
            return self._documents.read(path, query)

    def _move_to(self, snapshot: Snapshot) -> None:
        if not snapshot.exists:
            raise InputError(f"{self._name} is gone, or may no longer be read.")
        if (version := _version_of(snapshot)) == self._version:
            return
        for path, info in self._snapshot.files.items():
            if snapshot.files.get(path) != info:
                self._snapshot.release(path)
        self._documents.forget_steps()
        self._version, self._snapshot = version, snapshot
        self._documents = Documents(Catalog(Dataset.open(snapshot), self._name, self._problem), self._scratch)


def _version_of(snapshot: Snapshot) -> str:
    return digest(snapshot.versions if isinstance(snapshot, FolderSnapshot) else snapshot.commit)
