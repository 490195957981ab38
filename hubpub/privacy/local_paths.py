"""Recognise paths on the user's machine, which name people and clusters and are of no use to a reader."""

import re
from typing import Any

# These roots can only begin a path: file://host/, sqlite:///, ~/, C:\ and \\server\share\.
_SURE_ROOT = (
    r"(?i:file)://[\w.-]*/|[a-z][a-z+]{1,20}:///+|~(?:[A-Za-z][\w.-]*)?/|[A-Za-z]:(?:\\+|/(?!/))"
    r"|\\\\+[\w.-]{2,}\\+[\w$.-]+\\+"
)
_SLASH = r"[/\\]+"
# Punctuation is part of a name, as in `lr=0.1` or `10:30`, unless the word ends there or another path begins.
_PUNCTUATION = r",;:=()\[\]{}<>|"
_NAME = rf"(?:[^\s\"'`/\\{_PUNCTUATION}]|[{_PUNCTUATION}]++(?![/\s\"'`]|~/|file:|$)|[)\]}}](?=/))++"
# A path that starts with a bare slash needs at least two parts, since some models use words such as `/think`.
_ROOT = rf"(?:{_SURE_ROOT}|/(?=[\w.@+-][\w.@+=-]*/+{_NAME}))"
# An account's name may have spaces, as in C:\Users\Ada Lovelace\runs.
_HOME = rf"(?:mnt/[a-z]/)?(?:home|Users){_SLASH}(?:[\w.-]+(?: [A-Z][\w.-]*){{1,3}}(?=[/\\]|$)|{_NAME})"
# A path starts a word, or follows an escaped line end, a colour code or a flag such as -I.
# So `a/b/c`, `f(x)/a/b` and URLs are not paths.
_START = r"(?:(?<![\w./\\~*)\]}>-])|(?<=\\[nrt])|(?<=[\[;\d]\dm)|(?<=\s-[A-Z]))"
# A home folder counts in more places, as in ../../home/ada, //home/ada and <td>/home/ada.
_BEFORE_HOME = r"(?<![A-Za-z0-9_./:-])(?:(?:\.\./)+|//?)(?=(?:home|Users)/)"
_PATH = re.compile(
    rf"(?:{_START}{_ROOT}|{_BEFORE_HOME})(?:(?P<home>{_HOME})|{_NAME})(?P<below>(?:{_SLASH}{_NAME})*)[/\\]*"
)
# A value that is one path, though a folder's name has spaces: /data/my runs/x.
_SPACED_PATH = re.compile(rf"(?:{_SURE_ROOT}|/)(?:[\w.=-]+(?: [\w.=-]+){{0,2}}{_SLASH}){{2,}}[\w.=-]+[/\\]*")
# Folders that hold users' own files. /mnt/data is excluded: it is a sandbox folder that prompts often mention.
_PERSONAL = re.compile(
    r"(?:[\w+]+:(?://[\w.-]*)?)?[./\\]+(?:home|Users|root|scratch|fsx|lustre|gpfs|nfs|mnt(?!/data\b))[/\\]"
)
_ROOTED = re.compile(rf"(?:{_SURE_ROOT}|/|\.\.?[/\\]|\\\\).+")


def is_rooted(text: str) -> bool:
    """Whether text starts like a path: `/x`, `./x` or `C:\\x`. For values that are either a path or a Hub id."""
    return bool(_ROOTED.fullmatch(text))


def is_path(text: str) -> bool:
    """Whether the whole text is a path. Its folder and file names may contain spaces."""
    return "\n" not in text and bool(_PATH.match(re.sub(r"^\.\.?(?=/)", "", text).replace(" ", "_")))


def is_personal_path(text: str) -> bool:
    return bool(_PATH.fullmatch(text) and _PERSONAL.match(text))


def holds_personal_path(text: str) -> bool:
    """Whether the text has a path under a root such as /home or /scratch. `/usr/bin/env` does not count."""
    return any(_PERSONAL.match(path[0]) for path in _PATH.finditer(text))


def last_part(path: str) -> str:
    """The last part of a path. A home folder gives `~`, because its name is the user's name."""
    found = _PATH.fullmatch(path)
    if found and found["home"] and not found["below"]:
        return "~"
    return re.split(r"[/\\]", path.rstrip("/\\"))[-1]


def _may_be_formula(path: str) -> bool:
    r"""Such as `/2/3`, `/dx/dt` or `A:\frac{1}{2}`. A path with no word in it names nobody."""
    is_latex = re.search(r":\\[a-z]+\{", path)
    return not _PERSONAL.match(path) and bool(is_latex or not re.search(r"[^\W\d_]{3}", path))


def shortened(value: Any) -> Any:
    """A JSON value with each absolute path cut to its last part, in keys and inside sentences too."""
    if isinstance(value, str):
        if _SPACED_PATH.fullmatch(value) and not _may_be_formula(value):
            return last_part(value)
        return _PATH.sub(lambda path: path[0] if _may_be_formula(path[0]) else last_part(path[0]), value)
    if isinstance(value, list):
        return list(map(shortened, value))
    if not isinstance(value, dict):
        return value
    result: dict[str, Any] = {}
    for key, item in value.items():
        name, number = shortened(key), 1
        # /a/train.json and /b/train.json shorten to the same key, so number the second one to keep both values.
        while name != key and (name in result or name in value):
            number += 1
            name = f"{shortened(key)} ({number})"
        result[name] = last_part(item) if key.endswith("run_dir") and isinstance(item, str) else shortened(item)
    return result
