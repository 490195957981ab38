"""Recognise paths on the user's machine, which name people and clusters and are of no use to a reader."""

import re
from typing import Any

# These roots can only begin a path: file://host/, sqlite:///, ~/, C:\ and \\server\share\.
_SURE_ROOT = r"file://[\w.-]*/|[a-z][a-z+]{1,20}:///+|~[\w.-]*/|[A-Za-z]:(?:\\+|/(?!/))|\\\\+[\w.-]{2,}\\+[\w$.-]+\\+"
_SLASH = r"[/\\]+"
# Punctuation is part of a name, as in `lr=0.1` or `10:30`, unless the word ends there or another path begins.
_PUNCTUATION = r",;:=()\[\]{}<>|"
_NAME = rf"(?:[^\s\"'`/\\{_PUNCTUATION}]|[{_PUNCTUATION}]++(?![/\s\"'`]|~/|file:|$))++"
# After a bare slash it takes two names to make a path, since `/think` is a word of some models.
_ROOT = rf"(?:{_SURE_ROOT}|/(?=[\w.@+-][\w.@+=-]*/+{_NAME}))"
# An account's name may have spaces, as in C:\Users\Ada Lovelace\runs.
_HOME = rf"(?:home|Users){_SLASH}(?:[\w.-]+(?: [A-Z][\w.-]*){{1,3}}(?=[/\\]|$)|{_NAME})"
# A path starts a word, or follows an escaped line end or a flag such as -I. So `a/b/c` and URLs are not paths.
_START = r"(?:(?<![\w./\\~*-])|(?<=\\[nrt])|(?<=\s-[A-Z]))"
_PATH = re.compile(rf"{_START}{_ROOT}(?:(?P<home>{_HOME})|{_NAME})(?P<below>(?:{_SLASH}{_NAME})*)[/\\]*")
# Where machines keep people's files. /mnt/data is a sandbox that prompts often mention.
_PERSONAL = re.compile(
    r"(?:[\w+]+:(?://[\w.-]*)?)?[/\\]+(?:home|Users|root|scratch|fsx|lustre|gpfs|nfs|mnt(?!/data\b))[/\\]"
)
_ROOTED = re.compile(rf"(?:{_SURE_ROOT}|/|\.\.?[/\\]|\\\\).+")


def is_rooted(text: str) -> bool:
    """Whether text that is known to name a file, or else a Hub repo, names a file: `/x`, `./x` or `C:\\x`."""
    return bool(_ROOTED.fullmatch(text))


def is_path(text: str) -> bool:
    """Whether any text is a path and nothing else. Its names may have spaces."""
    return "\n" not in text and bool(_PATH.match(re.sub(r"^\.\.?(?=/)", "", text).replace(" ", "_")))


def is_personal_path(text: str) -> bool:
    return bool(_PATH.fullmatch(text) and _PERSONAL.match(text))


def holds_personal_path(text: str) -> bool:
    """Stricter than `shortened`, for a model's own text, in which `/usr/bin/env` is harmless."""
    return any(_PERSONAL.match(path[0]) for path in _PATH.finditer(text))


def last_part(path: str) -> str:
    """The name that a path ends in. A home folder gives `~`, since its name is the user's."""
    found = _PATH.fullmatch(path)
    if found and found["home"] and not found["below"]:
        return "~"
    return re.split(r"[/\\]", path.rstrip("/\\"))[-1]


def shortened(value: Any) -> Any:
    """A JSON value with each absolute path cut to its last part, in keys and inside sentences too."""
    if isinstance(value, str):
        return _PATH.sub(lambda path: last_part(path[0]), value)
    if isinstance(value, list):
        return list(map(shortened, value))
    if not isinstance(value, dict):
        return value
    result: dict[str, Any] = {}
    for key, item in value.items():
        name, number = shortened(key), 1
        # /a/train.json and /b/train.json are two keys, and both values must stay.
        while name != key and (name in result or name in value):
            number += 1
            name = f"{shortened(key)} ({number})"
        result[name] = last_part(item) if key.endswith("run_dir") and isinstance(item, str) else shortened(item)
    return result
