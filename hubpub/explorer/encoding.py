"""A document as the page reads it."""

import json
from typing import Any

from hubpub.formats import strict_json

Document = dict[str, Any]


def encoded(document: Any) -> bytes:
    text = json.dumps(strict_json.finite(document), ensure_ascii=False, separators=(",", ":"))
    return text.encode("utf-8", "backslashreplace")
