"""What the readers of harnesses that evaluate through a chat have in common."""

import json
import re
from typing import Any

from hubpub.naming import digest
from hubpub.privacy import hyperparameters
from hubpub.run import Row

# These differ between two evaluations of one task, and do not change it.
_OF_A_CLIENT = re.compile(r"(api_?key(_var)?|base_url|(hf|auth|access|api)_token|password|secret|cache_dir)$")
_CHOOSES_PROBLEMS = re.compile(r"(.*[._])?(subset|split|subject|category|lang(uage)?|difficulty|level)s?")
_WORD = re.compile(r"\w[\w-]{0,23}", re.ASCII)
_MOST_SHOWN = 3
_INLINE_FILE = re.compile(r"data:([\w.+-]+/[\w.+-]+)(?:;[\w.=-]+){0,3};base64,[\w+/=-]*", re.ASCII)


def version_with(version: str | None, arguments: Row, hidden: Row) -> str | None:
    """Other arguments make another task, so they are part of its version, as in `1 (subset=algebra, #3fa2c1)`.

    Numbers and the names of subsets are shown. The others may be paths or keys, so like `hidden` they give a digest.
    """
    given, unseen = (
        sorted(pair for pair in hyperparameters.flattened(one).items() if not _OF_A_CLIENT.search(pair[0].lower()))
        for one in (arguments, hidden)
    )
    shown = [pair for pair in given if _is_shown(*pair)][:_MOST_SHOWN]
    parts = [f"{key}={value}" for key, value in shown]
    if rest := [pair for pair in given if pair not in shown] + unseen:
        parts.append(f"#{digest(json.dumps(rest, sort_keys=True))[:6]}")
    listed = ", ".join(parts)
    return f"{version} ({listed})" if version and listed else version or listed or None


def _is_shown(key: str, value: Any) -> bool:
    is_choice = type(value) is str and _CHOOSES_PROBLEMS.fullmatch(key) and _WORD.fullmatch(value)
    is_safe = hyperparameters.is_plain_key(key) and not hyperparameters.is_secret_name(key)
    return is_safe and bool(is_choice or isinstance(value, int | float))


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
