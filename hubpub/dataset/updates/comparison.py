"""A staged table beside the published one.

Row groups with equal digests are known to be equal, so only the others are fetched and compared value by value.
"""

import json
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import xxhash

from hubpub.dataset.records import TableRecord
from hubpub.dataset.state import RunState
from hubpub.run import Row, Run
from hubpub.runtime.scratch import Scratch
from hubpub.tables.parts import Table


class Differs(Exception):
    """How the staged rows fail to continue the published ones."""

    def __init__(self, how: str, *, only_shrunk: bool = False) -> None:
        super().__init__(how)
        self.only_shrunk = only_shrunk


@dataclass
class Comparison:
    published: RunState
    name: str
    new: Table
    run: Run
    scratch: Scratch

    @property
    def old_record(self) -> TableRecord:
        return self.published.record.tables[self.name]

    @property
    def old_digests(self) -> list[str]:
        return self.published.details.row_groups[self.name]

    @cached_property
    def only_old(self) -> Table:
        return self.published.excerpt(
            self.name, _unmatched(self.old_digests, (p.digest for p in self.new.parts)), self.scratch
        )

    @cached_property
    def only_new(self) -> Table:
        groups = _unmatched([part.digest for part in self.new.parts], self.old_digests)
        return Table([self.new.parts[group] for group in groups], self.new.kinds)


def _unmatched(digests: list[str], others: Iterable[str]) -> list[int]:
    spare = Counter(others)
    unmatched = []
    for index, digest in enumerate(digests):
        spare[digest] -= 1
        if spare[digest] < 0:
            unmatched.append(index)
    return unmatched


def row_hashes(rows: Iterable[Row]) -> np.ndarray:
    texts = (json.dumps(_whole_floats_as_ints(row), sort_keys=True).encode() for row in rows)
    return np.fromiter(map(xxhash.xxh3_64_intdigest, texts), np.uint64)


def _whole_floats_as_ints(value: Any) -> Any:
    """A column of integers becomes one of floats when a fraction is logged later."""
    if type(value) is dict:
        return {key: _whole_floats_as_ints(item) for key, item in value.items()}
    if type(value) is list:
        return list(map(_whole_floats_as_ints, value))
    return int(value) if type(value) is float and value.is_integer() else value


def count_missing(old: np.ndarray, new: np.ndarray) -> int:
    """How many of `old` are not in `new`, counting repeats."""
    values, needed = np.unique(old, return_counts=True)
    new = np.sort(new)
    return int((needed - (np.searchsorted(new, values, "right") - np.searchsorted(new, values))).clip(0).sum())
