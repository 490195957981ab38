"""What staging has learnt about some rows, beside their row groups."""

from collections import Counter
from dataclasses import dataclass, field

from hubpub.tables import kinds as k
from hubpub.tables.parts import Part, Table
from hubpub.tables.schema import choose_columns


@dataclass
class Staged:
    """The result of staging a chunk or a whole table."""

    parts: list[Part] = field(default_factory=list)
    kinds: dict[str, k.Kind] = field(default_factory=dict)
    # Each distinct set of lineage fields in the rows, as JSON text, in order of first appearance.
    lineages: dict[str, None] = field(default_factory=dict)
    last_lineage: str | None = None
    masked: Counter[str] = field(default_factory=Counter)
    inherited_rows: int = 0
    # The columns of which this is true in some batch.
    stored_as_floats: set[str] = field(default_factory=set)
    may_hold_integers: set[str] = field(default_factory=set)
    # A file that is named for one step has rows of another.
    has_strays: bool = False
    dropped: set[str] = field(default_factory=set)

    @property
    def table(self) -> Table:
        return Table(self.parts, choose_columns(self.kinds))

    @property
    def text_with_widened_integers(self) -> frozenset[str]:
        """Text columns in which a logged 12 may have been stored as 12.0 before the first text value was seen."""
        return frozenset(name for name in self.stored_as_floats & self.may_hold_integers if self.kinds[name] == k.TEXT)

    def add(self, other: "Staged") -> None:
        self.parts += other.parts
        for name, kind in other.kinds.items():
            self.kinds[name] = k.join(self.kinds.get(name, kind), kind)
        self.lineages |= other.lineages
        self.saw_lineage(other.last_lineage)
        self.masked += other.masked
        self.inherited_rows += other.inherited_rows
        self.stored_as_floats |= other.stored_as_floats
        self.may_hold_integers |= other.may_hold_integers
        self.dropped |= other.dropped
        self.has_strays |= other.has_strays

    def saw_lineage(self, lineage: str | None) -> None:
        if lineage:
            self.lineages[lineage], self.last_lineage = None, lineage
