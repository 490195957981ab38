"""The JSON files that we publish: any parser reads them."""

import json
import math
from typing import Any


def dumps(value: Any, *, sort_keys: bool = False) -> bytes:
    """Indented JSON in which a number that is not finite becomes null."""
    text = json.dumps(finite(value), indent=2, ensure_ascii=False, allow_nan=False, sort_keys=sort_keys)
    # UTF-8 cannot hold a lone surrogate, and its backslash form is the JSON escape for it.
    return (text + "\n").encode("utf-8", "backslashreplace")


def finite(value: Any) -> Any:
    """The value with None for every number in it that is not finite."""
    if isinstance(value, float) and not math.isfinite(value):
        return None
    if isinstance(value, dict):
        return {key: finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [finite(item) for item in value]
    return value
