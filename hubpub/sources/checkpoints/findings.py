"""The faults and warnings of an inspection, collected so that one push reports all of them."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from hubpub.errors import InputError
from hubpub.wording import count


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


def refusal(faults: Iterable[str]) -> InputError:
    distinct = list(dict.fromkeys(faults))
    listed = "".join(f"\n- {fault}" for fault in distinct)
    return InputError(f"Nothing was published, because of {count(len(distinct), 'fault')}:{listed}")
