"""The `paths` of a table: what they match, and a search in which one bad match does not hide the rest."""

import glob
import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import TypeVar

from hubpub.errors import HubpubError

P = TypeVar("P")
T = TypeVar("T")
_WILDCARD = re.compile(r"[*?]")


@dataclass(frozen=True)
class Pattern:
    text: str
    config_folder: Path

    @property
    def has_wildcard(self) -> bool:
        return bool(_WILDCARD.search(self.text))

    @property
    def takes_any_file(self) -> bool:
        """`outputs/*` meets notes and job logs too, where `exports/*.csv` means each file that it matches."""
        return self.text.endswith("*")

    def matches(self) -> list[Path]:
        # The folder that the glob starts from is no pattern, whatever its name.
        start, rest = self._split()
        names = {rest, *glob.glob(rest, root_dir=start, recursive=True)}  # noqa: PTH207 (leaves out hidden names)
        return sorted(path for path in {start / name for name in names} if os.path.exists(path))  # noqa: PTH110

    def starts_in(self, folder: Path) -> bool:
        start, rest = self._split()
        fixed = takewhile(lambda part: not _WILDCARD.search(part), Path(rest).parts)
        return is_within(start.joinpath(*fixed), [folder])

    def _split(self) -> tuple[Path, str]:
        first, _, rest = self.text.partition("/")
        home = os.path.expanduser(first)  # noqa: PTH111 (never raises)
        return (self.config_folder, self.text) if home == first else (Path(home), rest)


def is_within(path: Path, folders: Iterable[Path]) -> bool:
    return any(Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder)) for folder in folders)


def off_limits(patterns: Sequence[Pattern], target_folders: Iterable[Path]) -> list[Path]:
    """What hubpub has published is no source, unless a pattern starts inside it."""
    return [folder for folder in target_folders if not any(pattern.starts_in(folder) for pattern in patterns)]


def search_apart(search: Callable[[list[P]], T], paths: list[P], set_aside: Callable[[P, HubpubError], None]) -> T:
    """Search all paths at once, since several may make up one run, but without those that fail by themselves."""
    try:
        return search(paths)
    except HubpubError:
        sound = []
    for path in paths:
        try:
            search([path])
            sound.append(path)
        except HubpubError as error:
            set_aside(path, error)
    return search(sound)
