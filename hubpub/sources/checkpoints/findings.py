"""The faults and warnings of an inspection, collected so that one push reports all of them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from hubpub.errors import InputError


@dataclass
class Findings:
    faults: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def add(self, text: str, *, certain: bool) -> None:
        """Record a fault if the problem is `certain`, and otherwise a warning."""
        (self.faults if certain else self.notes).append(text)

    @contextmanager
    def collecting(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self.faults.append(str(error))
