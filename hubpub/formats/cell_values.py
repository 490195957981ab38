"""Read a cell whose column has a known type, from text or from a typed value. `ValueError` says what is wrong."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from typing import Any

from hubpub.formats import jsonl
from hubpub.formats.csv.cells import Spelling, spelling, step_digits

_NUMBER = re.compile(r"[-+]?((\d+(\.\d*)?|\.\d+)(e[-+]?\d{1,2})?|nan|inf(inity)?)", re.I | re.A)
# With two digits of exponent, no such number overflows.
_LONGEST_NUMBER = 200
_COUNT = re.compile(r"(\d{1,18})([.,]00?)?", re.A)
# As a name, `none` or `na` may be meant.
_NO_NAME = re.compile(r"(?i:n/a|#n/a|<na>|null|nan|[-–—]+)|None|NA")
_CONTROL = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]")
_TRUTHS = {"true": True, "yes": True, "1": True, "1.0": True, "false": False, "no": False, "0": False, "0.0": False}


def is_blank(cell: Any) -> bool:
    return cell is None or not str(cell).strip()


def is_missing(cell: Any) -> bool:
    """Whether the cell is blank, or a word such as `n/a`."""
    return is_blank(cell) or spelling(str(cell)) in (Spelling.NO_VALUE, Spelling.ERROR)


def is_unstated(cell: Any) -> bool:
    """Whether an optional cell says nothing. pandas has NaN for that."""
    return is_blank(cell) or bool(_NO_NAME.fullmatch(str(cell).strip()))


def decimal_mark(cells: Iterable[Any]) -> str:
    """A comma only if some number shows it, as 0,5 does and 1,234 does not."""
    return "," if any(type(cell) is str and spelling(cell) is Spelling.COMMA for cell in cells) else "."


def number(cell: Any, mark: str) -> float:
    text = str(cell).strip().replace("−", "-")
    if type(cell) is float:
        return cell
    if text.endswith("%"):
        raise ValueError("is a percentage, which may be meant as 45.2 or as 0.452. Write the number without %")
    if not _NUMBER.fullmatch(text.replace(",", ".")) or len(text) > _LONGEST_NUMBER:
        raise ValueError("is not a number. Write one number, and its error under `stderr`")
    if ("," if mark == "." else ".") in text:
        raise ValueError("has an unclear decimal mark. Save all numbers with a point and no thousands separators")
    return float(text.replace(",", "."))


def count(cell: Any) -> int:
    if not (match := _COUNT.fullmatch(step_digits(str(cell).strip(), ","))):
        raise ValueError("is not a whole number. Write digits only, or leave it empty")
    return int(match[1])


def integer(cell: Any) -> int:
    text = str(cell).strip()
    return -count(text[1:]) if text.startswith("-") else count(text)


def truth(cell: Any) -> bool:
    if (value := _TRUTHS.get(str(cell).strip().lower())) is None:
        raise ValueError("is neither true nor false. Write one of them")
    return value


def name(cell: Any) -> str:
    """A float no longer shows how it was spelt: 1.10 or 1.1, 1e3 or 1000.0."""
    if type(cell) not in (str, int):
        raise ValueError("is not text. Save it as text, in quotes")
    if _CONTROL.search(text := str(cell).strip()):
        raise ValueError("has a line break or a control character. Take it out")
    return text


def version(cell: Any) -> str:
    return str(cell) if type(cell) is float else name(cell)


def moment(cell: Any) -> str:
    with suppress(ValueError):
        return datetime.fromisoformat(str(cell).strip()).isoformat()
    raise ValueError("is not an ISO 8601 time. Write it as in 2026-01-31T14:00")


def settings(cell: Any) -> dict[str, Any]:
    with suppress(ValueError):
        return dict(sorted(jsonl.parse_line((cell if type(cell) is str else json.dumps(cell)).encode()).items()))
    raise ValueError('is not a JSON object. Write it as in {"temperature": 0.6}')
