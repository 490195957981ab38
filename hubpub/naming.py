"""Run ids from paths, and the digest that tells one training from another. Both kinds of repo name runs by these."""

import os
import re
from array import array
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import xxhash

from hubpub.privacy.homes import names_a_person
from hubpub.run import STEP, Row

# Runs with the same seed can log equal losses, but not equal wall-clock timings.
TIMING_KEY = re.compile(r"(^|[_/ ])(time|runtime|timing|seconds?)($|[_/ ])", re.IGNORECASE)

_SUFFIX_DIGITS = 6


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


def told_apart(runs: Sequence[Sequence[str]]) -> list[str]:
    """For each run's `longer_names`, the shortest that no other run could have. Failing that, the plain name."""
    # Ids that differ only by case would share a folder on macOS and Windows.
    holders = Counter(name.casefold() for names in runs for name in names)
    return [next((name for name in names if holders[name.casefold()] == 1), names[0]) for names in runs]
