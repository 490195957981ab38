"""A document as the page reads it."""

import json
from dataclasses import replace
from typing import Any

from hubpub.formats import strict_json
from hubpub.runtime.blob import Blob
from hubpub.runtime.scratch import Scratch

Document = dict[str, Any]
# Stands for the step of rollouts that have none. -1 would not do, as AReaL evaluates at that step.
NO_STEP = -999_999_999


def encoded(document: Any) -> bytes:
    text = json.dumps(strict_json.finite(document), ensure_ascii=False, separators=(",", ":"))
    return text.encode("utf-8", "backslashreplace")


def saved(content: bytes, scratch: Scratch) -> Blob:
    """On disk, as the text of a few steps may not fit in memory."""
    file = scratch.path()
    file.write_bytes(content)
    return replace(Blob.of_bytes(content), content=file, ours=True)
