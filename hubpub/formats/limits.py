"""Limits on input that would otherwise cost minutes or gigabytes. docs/limits.md states the main ones."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from hubpub.errors import InputError

MAX_LINE_BYTES = 64 * 2**20
MAX_IMAGE_BYTES = 32 * 2**20
MAX_DOCUMENT_BYTES = 512 * 2**20
# A parsed value takes up to 100 bytes of memory, however short its text is.
MAX_DOCUMENT_VALUES = 30_000_000
MAX_TRACKER_VALUES = 2_000_000
MAX_KEYS = 50_000
# A spreadsheet may save all 1,048,576 rows of a sheet, however few are filled.
MAX_EMPTY_LINES = 2_000_000
# Empty lines that come with each row, as in a double-spaced log, do not count.
FREE_LINES_PER_ROW = 10


class OverLimit(InputError):
    """The input is beyond a limit, so waiting for its writer cannot help."""


def values_in(text: bytes) -> int:
    """At most how many values JSON text holds, by its commas and opening brackets."""
    return len(text) - len(text.translate(None, b",[{"))


def check_document(pieces: Iterable[bytes], name: object) -> None:
    """Refuse a JSON document that is too large to parse, without keeping any of it in memory."""
    size = values = 0
    for piece in pieces:
        size += len(piece)
        values += values_in(piece)
        if size > MAX_DOCUMENT_BYTES or values > MAX_DOCUMENT_VALUES:
            commas = f"{MAX_DOCUMENT_VALUES:,} commas and opening brackets"
            limit = f"{MAX_DOCUMENT_BYTES >> 20} MiB" if size > MAX_DOCUMENT_BYTES else commas
            raise OverLimit(
                f"{name}: it holds more than {limit}, the limit for a JSON document. "
                "Save its rows as JSON Lines, or remove the file."
            )


@dataclass
class EmptyLines:
    """Counts the lines of one file that hold no row."""

    name: object
    lines: int = 0
    size: int = 0

    def add(self, lines: int, size: int) -> None:
        self.lines += lines
        self.size += size
        if self.lines > MAX_EMPTY_LINES or self.size > MAX_LINE_BYTES:
            raise OverLimit(
                f"{self.name}: it has more than {MAX_EMPTY_LINES:,} lines or {MAX_LINE_BYTES >> 20} MiB that hold no "
                "row, which is the limit. Remove the empty lines."
            )


def checked_lines(pieces: Iterable[bytes], name: object, *, may_be_long: bool) -> Iterator[bytes]:
    """Pass a text file's pieces on, and refuse long lines and empty stretches before another library parses them."""
    empty, length = EmptyLines(name), 0
    for piece in pieces:
        if piece.isspace():
            empty.add(piece.count(b"\n"), len(piece))
        end = max(piece.rfind(b"\n"), piece.rfind(b"\r"))
        length = length + len(piece) if end < 0 else len(piece) - end - 1
        if length > MAX_LINE_BYTES and not may_be_long:
            raise OverLimit(
                f"{name}: a line is longer than {MAX_LINE_BYTES >> 20} MiB, which is the limit. Shorten it."
            )
        yield piece


@dataclass
class Keys:
    """Collects the distinct keys of one table. Threads may share it."""

    seen: set[str] = field(default_factory=set)

    def add(self, rows: Iterable[Iterable[str]], name: object) -> None:
        self.seen.update(*rows)
        if len(self.seen) > MAX_KEYS:
            raise OverLimit(
                f"{name}: its rows have more than {MAX_KEYS:,} different keys, the limit for a table. "
                'Log what varies as a value, as in {"problem": 17, "reward": 1}, and not as part of a key.'
            )
