"""Match the `paths` patterns of a config table, and search the matches so that one bad path does not hide the rest."""

import glob
import os
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import takewhile
from pathlib import Path
from typing import TypeVar

from hubpub.errors import HubpubError
from hubpub.sources.walk import NEVER_RUNS, WANDB, wandb_logs_in

P = TypeVar("P")
T = TypeVar("T")
_WILDCARD = re.compile(r"[*?]")


@dataclass(frozen=True)
class Pattern:
    text: str
    config_folder: Path

    @property
    def absolute(self) -> str:
        return os.path.normpath(Path(*self._split()))

    @property
    def has_wildcard(self) -> bool:
        return bool(_WILDCARD.search(self.text))

    @property
    def takes_any_file(self) -> bool:
        """Whether the pattern may match unrelated files: `outputs/*` also matches notes, unlike `exports/*.csv`."""
        return self.text.endswith("*")

    def matches(self, *, with_wandb: bool = False) -> list[Path]:
        # The start folder is passed as `root_dir`, so that characters such as [ in its name are taken literally.
        start, rest = self._split()
        names = {rest, *glob.glob(rest, root_dir=start, recursive=True)}  # noqa: PTH207 (leaves out hidden names)
        unmeant = NEVER_RUNS.difference(Path(rest).parts) if self.takes_any_file else frozenset()
        paths = {start / name for name in names if unmeant.isdisjoint(Path(name).parts)}
        for name in map(Path, names if with_wandb else ()):
            if name.name == WANDB and unmeant.isdisjoint(name.parent.parts):
                paths.update(wandb_logs_in(start / name))
        return _without_aliases(filter(os.path.exists, paths))

    def overlaps(self, other: "Pattern") -> bool:
        """Whether one may match a folder that holds a match of the other, as `outputs/*` and `outputs/a/ckpts` do."""
        pairs = zip(Path(*self._split()).parts, Path(*other._split()).parts, strict=False)
        return all(ours == theirs or fnmatchcase(ours, theirs) or fnmatchcase(theirs, ours) for ours, theirs in pairs)

    def starts_in(self, folder: Path) -> bool:
        start, rest = self._split()
        fixed = takewhile(lambda part: not _WILDCARD.search(part), Path(rest).parts)
        return is_within(start.joinpath(*fixed), [folder])

    def _split(self) -> tuple[Path, str]:
        first, _, rest = self.text.partition("/")
        home = os.path.expanduser(first)  # noqa: PTH111 (never raises)
        return (self.config_folder, self.text) if home == first else (Path(home), rest)


def _without_aliases(paths: Iterable[Path]) -> list[Path]:
    """The paths without symlinked duplicates. A link such as `latest` would publish a run again under a second name."""
    kept = []
    fewest_links: dict[Path, int] = {}
    for links, path in sorted((sum(map(os.path.islink, (path, *path.parents))), path) for path in paths):
        real = Path(os.path.realpath(path))
        if all(fewest_links.get(place, links) == links for place in (real, *real.parents)):
            fewest_links[real] = links
            kept.append(path)
    return sorted(kept)


def is_within(path: Path, folders: Iterable[Path]) -> bool:
    return any(Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder)) for folder in folders)


def off_limits(patterns: Sequence[Pattern], target_folders: Iterable[Path]) -> list[Path]:
    """The target folders to skip, so that published output is not taken as a source, unless a pattern starts there."""
    return [folder for folder in target_folders if not any(pattern.starts_in(folder) for pattern in patterns)]


def search_apart(
    search: Callable[[list[P]], T],
    paths: list[P],
    set_aside: Callable[[P, HubpubError], None],
    split: Callable[[P], list[P]] = lambda _: [],
) -> T:
    """Search the paths together, since several may make up one run, but leave out any path that fails on its own.

    A failing path is divided with `split`. If only some of its parts fail, only those parts go to `set_aside`.
    """

    def sound_parts(path: P) -> list[P]:
        try:
            search([path])
        except HubpubError as error:
            parts = split(path)
            sound = [kept for part in parts for kept in sound_parts(part)]
            if sound != parts:
                return sound
            set_aside(path, error)
            return []
        return [path]

    with suppress(HubpubError):
        return search(paths)
    return search([kept for path in paths for kept in sound_parts(path)])
