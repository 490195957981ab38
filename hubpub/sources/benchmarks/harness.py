"""The reader interface for evaluation harnesses."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from pathlib import Path

from hubpub.benchmark import LoggedResult
from hubpub.run import Reading


class Harness(ABC):
    # It is stored with each result, so it never changes.
    name: str
    # A short description of its files, for the "holds no evaluation" error.
    looks_for: str

    @abstractmethod
    def claim(self, path: Path, named: bool) -> bool:
        """Whether this is the main file of one evaluation. A file that the user `named` may have any name."""

    @abstractmethod
    def read(self, path: Path, reading: Reading) -> Iterable[LoggedResult]:
        """A result for each task. It reads no samples unless the scores need them, as `sync` calls it at every pass.

        Averages over tasks, and evaluations that did not finish, give a note and no result.
        """
