"""Put things in order, and into groups."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import TypeVar

T = TypeVar("T")

# Bounded, because `int` refuses thousands of digits.
_NUMBER = re.compile(r"([0-9]{1,255})")


def natural_order(name: object) -> list[str | int]:
    """A sort key that puts `step_9` before `step_10`, since trainers do not zero-pad their numbers."""
    return [int(part) if index % 2 else part for index, part in enumerate(_NUMBER.split(str(name)))]


def split_by(items: Iterable[T], keys: Iterable[Hashable]) -> list[list[T]]:
    """The items of equal keys together, in the order of their first."""
    parts = defaultdict(list)
    for item, key in zip(items, keys, strict=True):
        parts[key].append(item)
    return list(parts.values())
