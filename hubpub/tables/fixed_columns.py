"""The columns whose type is fixed: step, mode and timestamp.

Each reader returns the value to store, and whether the conversion was lossless.
"""

import re
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from hubpub.run import MODE, STEP, TIMESTAMP, UNKNOWN
from hubpub.tables import kinds as k

# As seconds since 1970 this is the year 5138, so a larger number is read as milliseconds.
_LARGEST_SECONDS = 1e11


def _step(value: Any) -> tuple[int | None, bool]:
    if (type(value) is int or (type(value) is float and value.is_integer())) and abs(value) < 2**63:
        return int(value), True
    is_digits = type(value) is str and re.fullmatch(r"[0-9]{1,18}", value)
    return int(value) if is_digits else None, False


def _mode(value: Any) -> tuple[str, bool]:
    return (value, True) if type(value) is str and value.isprintable() else (UNKNOWN, False)


def _timestamp(value: Any) -> tuple[datetime | None, bool]:
    try:
        if type(value) in (int, float):
            return datetime.fromtimestamp(value if value < _LARGEST_SECONDS else value / 1000, UTC), False
        moment = datetime.fromisoformat(value)
        in_utc = moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (TypeError, ValueError, OverflowError, OSError):
        return None, False
    return in_utc, not re.search(r"[.,]\d{6}0*[1-9]", value)


FIXED_READERS: dict[str, tuple[k.Kind, Callable[[Any], tuple[Any, bool]]]] = {
    STEP: (k.INT, _step),
    MODE: (k.TEXT, _mode),
    TIMESTAMP: (k.TIME, _timestamp),
}
