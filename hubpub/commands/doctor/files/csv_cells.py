"""Parse the text of a CSV cell into a value."""

import re
from typing import Any

_WHOLE = re.compile(r"-?(0|[1-9][0-9]{0,3999})")
_FRACTION = re.compile(r"[-+]?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)(e[-+]?[0-9]+)?|[-+]?inf(inity)?|nan", re.I)
_MISSING = {"", "NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "None"}
_FLAGS = {"true": True, "false": False}


def typed(cell: str) -> Any:
    """The cell as a number, a boolean or None if it spells one, and otherwise as text. `007` stays text."""
    bare = cell.strip()
    if bare in _MISSING:
        return None
    if _WHOLE.fullmatch(bare):
        return int(bare)
    return float(bare) if _FRACTION.fullmatch(bare) else _FLAGS.get(bare.lower(), cell)
