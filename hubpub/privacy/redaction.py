"""Find and mask the secrets in a JSON value, such as a logged row.

Its strings are scanned as one text, because a secret may span several, as a list of a key's lines does, or be known
only by the name or the access key id beside it.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from hubpub.privacy import private_keys, secret_scan
from hubpub.privacy.secret_rules import PRIVATE_KEY
from hubpub.privacy.secret_scan import Secret


def secrets_in(values: Sequence[Any]) -> list[list[Secret]]:
    """The secrets in each of some consecutive values. A span counts in its value's joined text, for `redacted`."""
    texts = ["".join(text + after for text, after in _strings(value)) for value in values]
    found = list(map(secret_scan.secrets_in, texts))
    for index, text in enumerate(texts):
        if "PRIVATE" in text and private_keys.has_lines_elsewhere(texts, index):
            found[index].append(Secret(PRIVATE_KEY, len(text), len(text), is_whole=False))
    return found


def redacted(value: Any, secrets: list[Secret]) -> Any:
    texts, position = [], 0
    for text, after in _strings(value):
        end = position + len(text)
        inside = [
            secret._replace(start=max(secret.start - position, 0), end=min(secret.end, end) - position)
            for secret in secrets
            if secret.start < end and secret.end > position
            if not (secret.start < position and secret.end > end and _is_label(text))
        ]
        texts.append(secret_scan.masked(text, inside))
        position = end + len(after)
    return _rebuilt(value, iter(texts))


def _is_label(text: str) -> bool:
    """Whether a string between two lines of a key is a field's name or a role, such as `content` or `assistant`."""
    return bool(re.fullmatch(r"[A-Za-z][a-z_ ]*|[a-z]+([A-Z][a-z]+)+", text)) and not private_keys.holds_key_text(text)


def _strings(value: Any) -> Iterator[tuple[str, str]]:
    """Each key and each string in order, with the character that follows it in the joined text."""
    if type(value) is str:
        yield value, "\n"
    elif type(value) is list:
        for item in value:
            yield from _strings(item)
    elif type(value) is dict:
        for key, item in value.items():
            yield key, "=" if type(item) is str else "\n"
            yield from _strings(item)


def _rebuilt(value: Any, texts: Iterator[str]) -> Any:
    """The value with `texts` in place of what `_strings` gave."""
    if type(value) is str:
        return next(texts)
    if type(value) is list:
        return [_rebuilt(item, texts) for item in value]
    if type(value) is not dict:
        return value
    result: dict[str, Any] = {}
    for key, item in value.items():
        name = next(texts)
        # Two keys may be masked alike, and both values must stay.
        while name != key and (name in result or name in value):
            name += "+"
        result[name] = _rebuilt(item, texts)
    return result
