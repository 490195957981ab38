"""Write strict JSON, without NaN or Infinity, so that any parser can read the files that we publish."""

import json
import math
from typing import Any


def dumps(value: Any, *, sort_keys: bool = False) -> bytes:
    """Indented JSON in which a number that is not finite becomes null."""
    text = json.dumps(finite(value), indent=2, ensure_ascii=False, allow_nan=False, sort_keys=sort_keys)
    # UTF-8 cannot encode a lone surrogate. `backslashreplace` writes it as \ud800, which is a valid JSON escape.
    return (text + "\n").encode("utf-8", "backslashreplace")


def finite(value: Any) -> Any:
    """A copy of the value in which every NaN and infinity is replaced by None."""
    if isinstance(value, float) and not math.isfinite(value):
        return None
    if isinstance(value, dict):
        return {key: finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [finite(item) for item in value]
    return value
