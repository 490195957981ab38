"""A sample's prompt, target or completion, as text."""

import json
import re
from typing import Any

from hubpub.run import Row

_INLINE_FILE = re.compile(r"data:([\w.+-]+/[\w.+-]+)(?:;[\w.=-]+){0,3};base64,[\w+/=-]*", re.ASCII)


def chat_text(chat: Any) -> str | None:
    """Text or messages, as text. An image or another file leaves only its kind."""
    if chat is None:
        return None
    if type(chat) is list and all(type(one) is dict and "role" in one for one in chat):
        text = "\n\n".join(f"{one['role']}: " * (len(chat) > 1) + _message_text(one) for one in chat)
    else:
        text = chat if type(chat) is str else json.dumps(chat, ensure_ascii=False)
    return _INLINE_FILE.sub(r"(\1)", text)


def content_texts(content: Any) -> list[str]:
    """The text of each part of a message. Other parts are named as in Inspect's summaries, such as `(Image)`."""
    return [
        str(part.get("text") or "" if part.get("type") == "text" else f"({part.get('type')})".title())
        if type(part) is dict
        else str(part or "")
        for part in (content if type(content) is list else [content])
    ]


def _message_text(message: Row) -> str:
    calls = [json.dumps(calls, ensure_ascii=False)] if (calls := message.get("tool_calls")) else []
    return "\n".join(filter(None, [*content_texts(message.get("content")), *calls]))


def as_text(value: Any) -> str | None:
    """One text as it is. Several answers, or a chat's messages, become JSON."""
    if isinstance(value, list) and len(value) < 2 and not any(isinstance(item, dict) for item in value):
        return as_text(value[0]) if value else None
    return value if value is None or isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
