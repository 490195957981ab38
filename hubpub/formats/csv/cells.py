"""Infer a CSV column's type from all of its cells, and parse numbers in any locale's notation."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

_SPREADSHEET_ERRORS = {"#n/a", "#div/0!", "#value!", "#num!", "#ref!", "#name?", "#null!"}
_MISSING = _SPREADSHEET_ERRORS | {"na", "n/a", "<na>", "null", "none", "-", "–", "—"}
_TO_ASCII = str.maketrans("０１２３４５６７８９．，－＋−", "0123456789.,-+-")
_ACCOUNTING_NEGATIVE = re.compile(r"\(([0-9][0-9.,]*)\)|([0-9][0-9.,]*)-")
_NOT_FINITE = re.compile(r"[-+]?(nan|inf|infinity)", re.IGNORECASE)
_SPACES = " \u00a0\u202f'’"


def _pattern(decimal: str, grouping: str) -> re.Pattern[str]:
    # A cell with a leading zero, such as "007", is an id and not a number.
    whole = rf"0|[1-9][0-9]{{0,400}}|[1-9][0-9]{{0,2}}(?:[{grouping}{_SPACES}][0-9]{{3}})+"
    return re.compile(rf"[-+]?(?:(?:{whole})(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eE][-+]?[0-9]{{1,3}})?")


_NUMBER = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_TO_PYTHON = {
    ".": str.maketrans("", "", "," + _SPACES),
    ",": str.maketrans(",", ".", "." + _SPACES),
}

# A line number and the cell on it.
Example = tuple[int, str]


@dataclass
class CellKinds:
    """The kinds of cell seen in one column, with the first example of each."""

    # The kinds are "." or "," for a number that can have only that decimal mark; "either" for an ambiguous number such
    # as 1,234; and "number", "truth" (a boolean), "missing" or "text" for all other cells.
    seen: dict[str, Example] = field(default_factory=dict)

    def add(self, cell: str, line: int) -> None:
        if text := _tidied(cell):
            self.seen.setdefault(_kind(text), (line, text))

    @property
    def has_numbers(self) -> bool:
        return not self.seen.keys().isdisjoint({".", ",", "either", "number"})

    @property
    def is_numeric(self) -> bool:
        return self.has_numbers and self.seen.keys().isdisjoint({"text", "truth"})

    @property
    def marks(self) -> set[str]:
        return self.seen.keys() & {".", ","}

    def converter(self, decimal_mark: str) -> Callable[[str], Any]:
        if self.is_numeric:
            return lambda cell: number(cell, decimal_mark)
        if self.seen.keys() == {"truth"}:
            return lambda cell: cell.strip().lower() == "true" if cell.strip() else None
        return str


def is_number(cell: str) -> bool:
    return _kind(_tidied(cell)) in (".", ",", "either", "number")


def number(cell: str, decimal_mark: str) -> int | float | None:
    text = _tidied(cell)
    if not text or text.lower() in _MISSING:
        return None
    text = text.translate(_TO_PYTHON[decimal_mark])
    return int(text) if text.lstrip("+-").isdecimal() else float(text)


def _tidied(cell: str) -> str:
    text = cell.strip() if cell.isascii() else cell.strip().translate(_TO_ASCII)
    negative = text.endswith((")", "-")) and _ACCOUNTING_NEGATIVE.fullmatch(text)
    return f"-{negative[1] or negative[2]}" if negative else text


def _kind(text: str) -> str:
    with_point = _NUMBER["."].fullmatch(text)
    if with_point and "." not in text and "," not in text:
        return "number"
    with_comma = _NUMBER[","].fullmatch(text)
    if with_point or with_comma:
        return "either" if with_point and with_comma else "." if with_point else ","
    if _NOT_FINITE.fullmatch(text):
        return "number"
    return "truth" if text.lower() in ("true", "false") else "missing" if text.lower() in _MISSING else "text"
