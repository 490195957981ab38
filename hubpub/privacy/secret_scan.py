"""Find and mask secrets in text and JSON values. A secret is reported by its kind and place, never by its value."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from operator import attrgetter
from typing import Any, NamedTuple

from hubpub.privacy import private_keys
from hubpub.privacy.secret_rules import PRIVATE_KEY, Rule, current_rules, rules_with_home

# An escape such as \n or %20, or a terminal's colour code, also ends the word before a secret.
_WORD_START = (
    r"(?:(?<![A-Za-z0-9])|(?<=\\[nrtbf])|(?<=\\x[0-9a-fA-F]{2})|(?<=\\u[0-9a-fA-F]{4})"
    r"|(?<=%[0-9a-fA-F]{2})|(?<=[\[;\d][mK]))"
)
# The search uses SIMD for up to this many clues, and is several times slower beyond.
_CLUES_PER_SEARCH = 64
MASK_START = "[redacted "


class Secret(NamedTuple):
    kind: str
    start: int
    end: int
    # False if more of it may lie elsewhere, so that masking this span is not enough.
    is_whole: bool = True

    @property
    def mask(self) -> str:
        return f"{MASK_START}{self.kind}]"


def secrets_in(text: str, *, with_home: bool = False) -> list[Secret]:
    """In order. Where matches overlap, they are one secret. `with_home` counts the user's own home folder as one."""
    known = rules_with_home() if with_home else current_rules()
    rules = [rule for rule in known if any(clue in text for clue in rule.clues)]
    found: list[Secret] = []
    for secret in sorted((secret for rule in rules for secret in _matches(rule, text)), key=attrgetter("start")):
        if found and secret.start < found[-1].end:
            last = found[-1]
            found[-1] = last._replace(end=max(last.end, secret.end), is_whole=last.is_whole and secret.is_whole)
        else:
            found.append(secret)
    return found


def find(text: str, *, with_home: bool = False) -> Iterator[tuple[str, int]]:
    """The kind and the offset of each secret."""
    return ((secret.kind, secret.start) for secret in secrets_in(text, with_home=with_home))


def holds_secret(text: str, *, with_home: bool = False) -> bool:
    return bool(secrets_in(text, with_home=with_home))


def mask(text: str) -> str:
    return _masked(text, secrets_in(text))


def _masked(text: str, secrets: Iterable[Secret]) -> str:
    parts, position = [], 0
    for secret in secrets:
        parts += [text[position : secret.start], secret.mask]
        position = secret.end
    return "".join([*parts, text[position:]])


class ClueSearch:
    """Finds where UTF-8 text might hold a secret, at nearly the speed of memory."""

    def __init__(self, rules: tuple[Rule, ...]) -> None:
        from ahocorasick_rs import BytesAhoCorasick, MatchKind

        self._rules = rules
        clues = list(dict.fromkeys(clue for rule in rules for clue in rule.clues))
        # Three-character clues are searched for apart, because the shortest clue sets the speed for all beside it.
        longer = [clue for clue in clues if len(clue) > 3]
        groups = [[clue for clue in clues if len(clue) <= 3]]
        groups += (longer[start : start + _CLUES_PER_SEARCH] for start in range(0, len(longer), _CLUES_PER_SEARCH))
        self._searches = [
            (BytesAhoCorasick([clue.encode() for clue in group], MatchKind.LeftmostFirst), group) for group in groups
        ]

    def find(self, data: bytes | memoryview) -> tuple[list[int], set[str]]:
        """The offset of each clue in the data, and the distinct clues."""
        offsets, found = [], set()
        for search, clues in self._searches:
            matches = search.find_matches_as_indexes(data)
            offsets += [start for _, start, _ in matches]
            found |= {clues[number] for number, _, _ in matches}
        return offsets, found

    def patterns_for(self, clues: set[str]) -> list[str]:
        """Patterns for Arrow's RE2. Text with these clues holds a secret only if it matches one of them."""
        # Of two clues that overlap, only one is reported. So `_key` also stands for a variable's value `_key...`.
        known = (clue for rule in self._rules for clue in rule.clues)
        related = {clue for clue in known if any(clue in found or found in clue for found in clues)}
        return [rule.pattern for rule in self._rules if not related.isdisjoint(rule.clues)]


def clue_search() -> ClueSearch:
    return _clue_search(rules_with_home())


_clue_search = cache(ClueSearch)


def _matches(rule: Rule, text: str) -> Iterator[Secret]:
    if rule.kind == PRIVATE_KEY:
        yield from (Secret(rule.kind, *key) for key in private_keys.keys_in(text))
        return
    pattern = _compiled(rule)
    group = "value" if "value" in pattern.groupindex else 0
    for match in pattern.finditer(text):
        if rule.is_real(match[group]) and match[group] != match.groupdict().get("user"):
            yield Secret(rule.kind, *match.span(group))


@cache
def _compiled(rule: Rule) -> re.Pattern[str]:
    return re.compile(f"{_WORD_START}(?:{rule.pattern})" if rule.starts_word else rule.pattern, re.ASCII)


def secrets_in_values(values: Sequence[Any]) -> list[list[Secret]]:
    """The secrets in each of some consecutive JSON values. A span counts in its value's joined text, for `redacted`.

    A value's strings are scanned as one text, because a secret may span several, as a list of a key's lines does, or be
    known only by the name or the access key id beside it.
    """
    texts = ["".join(text + after for text, after in _strings(value)) for value in values]
    found = [secrets_in(text, with_home=True) for text in texts]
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
        texts.append(_masked(text, inside))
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
