"""Compare a staged table with the published table.

Row groups that match whole are set aside first, so that only the others are compared row by row.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from hubpub.dataset.records import TableRecord
from hubpub.dataset.state import RunState
from hubpub.run import Run
from hubpub.runtime.scratch import Scratch
from hubpub.tables.matching import matching_parts, without
from hubpub.tables.parts import Part, Table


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
    def old(self) -> Table:
        return self.published.table(self.name)

    @cached_property
    def matches(self) -> dict[int, Part]:
        return matching_parts(self.old, self.new)

    @cached_property
    def only_old(self) -> Table:
        matched = set(map(id, self.matches.values()))
        return Table([part for part in self.old.parts if id(part) not in matched], self.old.kinds).copied(self.scratch)

    @cached_property
    def only_new(self) -> Table:
        return without(self.matches, self.new, self.scratch)
