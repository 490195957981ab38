"""Run ids from paths, and the digest that tells one training from another. Both kinds of repo name runs by these."""

import os
import re
from array import array
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import xxhash

from hubpub.privacy.homes import HomePaths, names_a_person
from hubpub.run import STEP, Row

# Runs with the same seed can log equal losses, but not equal wall-clock timings.
TIMING_KEY = re.compile(r"(^|[_/ ])(time|runtime|timing|seconds?)($|[_/ ])", re.IGNORECASE)

_SUFFIX_DIGITS = 6
# Too few to confirm a guess at a folder's name, and enough to tell a few namesakes apart.
_MARK_DIGITS = 4
_MARKED_FOLDERS = 3


class Opening(NamedTuple):
    """How a training began, as digests. Two openings can be compared only if they measure the same thing."""

    measure: str
    values: str

    @property
    def suffix(self) -> str:
        """For the id of a run whose name another training has."""
        return self.values[:_SUFFIX_DIGITS]


def digest(*facts: object) -> str:
    return xxhash.xxh3_64_hexdigest(ascii(facts).encode())


def distinct_names(columns: Sequence[str]) -> list[str]:
    """Two columns or two lambdas may have one name. The later ones are numbered, as in `score (2)`."""
    taken, seen, names = set(columns), Counter[str](), []
    for column in columns:
        seen[column] += 1
        while seen[column] > 1 and f"{column} ({seen[column]})" in taken:
            seen[column] += 1
        names.append(f"{column} ({seen[column]})" if seen[column] > 1 else column)
    return names


def opening_of(first_training_row: Row) -> Opening:
    """The row's timings, or else all of its numbers. They count as float32, so that every exact logger agrees."""
    numbers = {
        key: value
        for key, value in first_training_row.items()
        if key != STEP and type(value) in (int, float) and abs(value) < 2**127
    }
    keys = sorted(key for key in numbers if TIMING_KEY.search(key) and numbers[key]) or sorted(numbers)
    values = array("f", [numbers[key] for key in keys]).tobytes()
    return Opening(digest(first_training_row.get(STEP), keys), digest(values))


def as_run_name(label: str) -> str:
    """A label with only the characters that a run id may have."""
    return re.sub(r"[^\w.=+-]+", "-", label).strip("-._")


def name_from_folder(folder: Path) -> str:
    """The name that a run gets from its folder. A link such as `latest` is followed."""
    return "run" if names_a_person(real := folder.resolve()) else real.name


def longer_names(name: str, named_after: Path) -> list[str]:
    """The name, and then the name with one more folder of its path each time: `seed1`, `grpo-seed1` and so on.

    Only folders that the user spelt out count, and none that is named after a person.
    """
    names = [name]
    for folder in Path(os.path.normpath(named_after)).parents:
        if not as_run_name(folder.name) or names_a_person(folder):
            break
        names.append(f"{as_run_name(folder.name)}-{names[-1]}")
    return names


def name_mark(name: str) -> str:
    return digest(name)[:_MARK_DIGITS]


def path_mark(path: str, near: Path | None = None) -> str:
    """Marks of a folder's first `longer_names` and, if its whole path is known, a slash and the mark of the last.

    A relative path is looked for from above `near`. A mere name has no mark.
    """
    path, bases = path.replace("\\", "/"), (*near.absolute().parents, Path.cwd()) if near else ()
    if "/" not in path or not path.isprintable():
        return ""
    path = str(next(filter(os.path.isdir, (base / path for base in bases)), path))
    path = os.path.realpath(path) if path.startswith("/") else path
    below = HomePaths().below(path)
    folder = Path(os.path.normpath(path if below is None else f"/home/user{below}"))
    names = [] if names_a_person(folder) else longer_names(folder.name, folder)
    whole = f"/{name_mark(names[-1])}" if names and folder.is_absolute() else ""
    return "".join(map(name_mark, names[:_MARKED_FOLDERS])) + whole


def is_same_path(mark: str, other: str) -> bool | None:
    """By their `path_mark`. None if too little is known of either."""
    if not (mark.startswith(other) or other.startswith(mark)):
        return False
    return True if mark == other and "/" in mark else None


def told_apart(runs: Sequence[Sequence[str]]) -> list[str]:
    """For each run's `longer_names`, the shortest that no other run could have. Failing that, the plain name."""
    # Ids that differ only by case would share a folder on macOS and Windows.
    holders = Counter(name.casefold() for names in runs for name in names)
    return [next((name for name in names if holders[name.casefold()] == 1), names[0]) for names in runs]
