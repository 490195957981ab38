"""Compare a staged table with the published table.

Row groups with equal digests are known to be equal, so only the others are fetched and compared value by value.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

from hubpub.dataset.records import TableRecord
from hubpub.dataset.state import RunState
from hubpub.run import Run
from hubpub.runtime.scratch import Scratch
from hubpub.tables.parts import Table


class Differs(Exception):
    """The staged rows do not continue the published rows. The message says how they differ."""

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
    # The new table was staged with --redact-secrets.
    redacts: bool
    note: Callable[[str], None]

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
