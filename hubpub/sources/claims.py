"""The kinds of file that trainers write, and the set of them that makes one run."""

from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path

from hubpub.errors import InputError
from hubpub.formats.text import utf8_pieces
from hubpub.runtime.ordering import natural_order


class Kind(Enum):
    PLAIN = auto()
    TABLE = auto()
    EVENTS = auto()
    TRAINER_STATE = auto()
    TRL_COMPLETIONS = auto()
    SWIFT_LOG = auto()
    SWIFT_COMPLETIONS = auto()
    VERL_DUMP = auto()
    VERL_FILE_LOG = auto()
    VERL_CONSOLE = auto()


@dataclass
class RunFiles:
    folder: Path
    name: str
    kinds: dict[Path, Kind] = field(default_factory=dict)
    # The user named only a part of the run's folder.
    partial: bool = True

    def of(self, *kinds: Kind) -> list[Path]:
        return sorted((path for path, kind in self.kinds.items() if kind in kinds), key=natural_order)


def head(path: Path, size: int = 2**16) -> bytes:
    """The start of a file, to tell its kind. What keeps it from being read is reported if it is ever read."""
    try:
        return next(utf8_pieces(path, size), b"").lstrip()
    except InputError:
        return b""


def first_line(path: Path) -> bytes:
    return head(path).partition(b"\n")[0]


def unzipped_name(path: Path) -> str:
    return path.name.removesuffix(".gz")
