"""What a CSV cell spells. A number is only what a program prints for one: `(3)`, `+5` or `1 000` may be an answer."""

import math
import re
from decimal import Decimal
from enum import Enum, auto

# Ids look like 007 or 1e5, so there is no leading zero, and an exponent needs a sign or a fraction.
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+(?:[eE][-+]?[0-9]{1,3})?|[eE][-+][0-9]{1,3})?")
_NOT_FINITE = re.compile(r"-?(?:nan|NaN|inf|Inf|Infinity)")
_MAYBE_THOUSANDS = re.compile(r"-?[1-9][0-9]{0,2}[.,][0-9]{3}")
_THOUSANDS = re.compile(r"[1-9][0-9]{0,2}(,[0-9]{3})+")
_SHORT_POWER = re.compile(r"[0-9]{1,6}[eE][0-9]")
_LARGEST_EXACT_WHOLE = 2**53
DIGITS_ALWAYS_HELD = 15
_LONGEST_NUMBER = 400
_FLAGS = {"true": True, "false": False}
_ERRORS = {"#N/A", "#DIV/0!", "#VALUE!", "#NUM!", "#REF!", "#NAME?", "#NULL!"}
_NO_VALUE = {"na", "n/a", "<na>", "null", "none", "-", "–", "—"}


class Spelling(Enum):
    # A number without a decimal mark.
    PLAIN = auto()
    POINT = auto()
    COMMA = auto()
    # 1.234 and 1,234, whose mark may also separate thousands.
    UNSURE_POINT = auto()
    UNSURE_COMMA = auto()
    FLAG = auto()
    # A spreadsheet's error, such as #DIV/0!.
    ERROR = auto()
    # A word such as None, which is a missing value in one column and an answer in another.
    NO_VALUE = auto()
    TEXT = auto()


NUMBERS = {
    ".": {Spelling.PLAIN, Spelling.POINT, Spelling.UNSURE_POINT},
    ",": {Spelling.PLAIN, Spelling.COMMA, Spelling.UNSURE_COMMA},
}
ANY_NUMBER = NUMBERS["."] | NUMBERS[","]


def typed(cell: str, decimal_mark: str = ".") -> int | float | bool | str | None:
    """The number or boolean that the cell spells, None if it is blank, and otherwise its exact text."""
    bare = cell.strip()
    number = _number(bare.replace(decimal_mark, "."))
    return number if number is not None else _FLAGS.get(bare.lower(), cell) if bare else None


def spelling(cell: str) -> Spelling:
    bare = cell.strip()
    if _number(bare.replace(",", ".")) is not None:
        if "." in bare:
            return Spelling.UNSURE_POINT if _MAYBE_THOUSANDS.fullmatch(bare) else Spelling.POINT
        if "," in bare:
            return Spelling.UNSURE_COMMA if _MAYBE_THOUSANDS.fullmatch(bare) else Spelling.COMMA
        return Spelling.PLAIN
    if bare in _ERRORS:
        return Spelling.ERROR
    word = bare.lower()
    return Spelling.FLAG if word in _FLAGS else Spelling.NO_VALUE if word in _NO_VALUE else Spelling.TEXT


def is_number(cell: str) -> bool:
    """Whether the cell is a number with either decimal mark."""
    return spelling(cell) in ANY_NUMBER


def step_digits(cell: str, delimiter: str) -> str:
    """A step is a count, so `1e3` is 1000, and so is `1,000` unless the file may have decimal commas."""
    if _SHORT_POWER.fullmatch(cell):
        return str(int(float(cell)))
    return cell.replace(",", "") if delimiter == "," and _THOUSANDS.fullmatch(cell) else cell


def _number(text: str) -> int | float | None:
    if len(text) > _LONGEST_NUMBER or not _NUMBER.fullmatch(text):
        return float(text) if _NOT_FINITE.fullmatch(text) else None
    if text.lstrip("-").isdecimal() and text != "-0":
        return whole if abs(whole := int(text)) <= _LARGEST_EXACT_WHOLE else None
    value = float(text)
    is_short = len(text) <= DIGITS_ALWAYS_HELD and "e" not in text.lower()
    return value if is_short or repr(value) == text or _prints_as(value, Decimal(text)) else None


def _prints_as(value: float, written: Decimal) -> bool:
    """Whether the float gives back every written digit. NumPy and C print more digits than the shortest form has."""
    decimals = len(written.as_tuple().digits) - 1
    return math.isfinite(value) and written in (Decimal(repr(value)), Decimal(f"{value:.{decimals}e}"))
