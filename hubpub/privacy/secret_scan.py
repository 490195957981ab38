"""Find and mask credentials in text. Callers get a secret's kind and position, never its value."""

import os
import re
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

# A key starts a word. An escape such as \n or %20, or a terminal's colour code, also ends the word before it.
_START = (
    r"(?:(?<![A-Za-z0-9])|(?<=\\[nrtbf])|(?<=\\x[0-9a-fA-F]{2})|(?<=\\u[0-9a-fA-F]{4})"
    r"|(?<=%[0-9a-fA-F]{2})|(?<=[\[;\d][mK]))"
)
# For a token in the middle of a word, require a real token's length and a capital letter, so that a name such as
# rlhf_<hash> does not match.
_GLUED = r"(?=[a-z0-9]*[A-Z])[A-Za-z0-9]{34,40}(?![A-Za-z0-9])"
_KEY_BODY = r"(?:[A-Za-z0-9+/=\s]|\\[nr]|(?:Proc-Type|DEK-Info): [A-Z0-9,-]+)*"


class _Rule(NamedTuple):
    kind: str
    # Every match contains one of these substrings, so text without them is ruled out without running the pattern.
    clues: tuple[str, ...]
    pattern: re.Pattern[str]


def _rule(kind: str, clues: str, pattern: str) -> _Rule:
    return _Rule(kind, tuple(clues.split("|")), re.compile(pattern))


_RULES = (
    _rule(
        "Hugging Face token", "hf_|api_org_", _START + r"(?:hf_(?:oauth_|jwt_)?|api_org_)[A-Za-z0-9]{30,}|hf_" + _GLUED
    ),
    _rule("AWS access key", "AKIA|ASIA", _START + r"(?:AKIA|ASIA)[A-Z0-9]{16}(?![A-Za-z0-9])"),
    _rule(
        "AWS secret key",
        "_access_key|_ACCESS_KEY|AccessKey|aws_secret|AWS_SECRET",
        r"(?:secret_access_key|SECRET_ACCESS_KEY|[sS]ecretAccessKey|aws_secret(?:_key)?|AWS_SECRET(?:_KEY)?)"
        r"(?:\\t|[\\\"'\s])*[=:](?:\\t|[\\\"'\s])*(?P<value>[A-Za-z0-9/+]{40,})",
    ),
    _rule(
        "GitHub token",
        "ghp_|gho_|ghu_|ghs_|ghr_|github_pat_",
        _START + r"(?:gh[pousr]_[A-Za-z0-9]{30,})|github_pat_[A-Za-z0-9_]{40,}|gh[pousr]_" + _GLUED,
    ),
    # One long unbroken run, or mixed case with digits, tells a key from a hyphenated name such as sk-learn-....
    _rule(
        "OpenAI-style API key",
        "sk-",
        _START
        + r"sk-(?:(?=[\w-]{0,80}[A-Za-z0-9]{20})|(?=[\w-]{0,80}[A-Z])(?=[\w-]{0,80}\d)(?=[\w-]{40}))[A-Za-z0-9_-]{20,}",
    ),
    _rule("Google API key", "AIza", _START + r"AIza[A-Za-z0-9_-]{35}"),
    _rule("Slack token", "xoxb-|xoxp-", _START + r"xox[bp]-\d{6,}-[A-Za-z0-9-]{16,}"),
    _rule(
        "private key",
        "PRIVATE KEY",
        rf"-----BEGIN [A-Z0-9 ]{{0,30}}PRIVATE KEY(?: BLOCK)?-----{_KEY_BODY}(?:-----END [A-Z0-9 ]{{0,50}}-----)?",
    ),
)
_SHORTEST_OWN_TOKEN = 12


def find(text: str) -> Iterator[tuple[str, int]]:
    """The kind and the offset of each secret."""
    for rule in _rules_for(text):
        yield from ((rule.kind, match.start()) for match in rule.pattern.finditer(text))


def holds_secret(text: str) -> bool:
    return any(find(text))


def mask(text: str) -> str:
    for rule in _rules_for(text):
        text = _mask(rule, text)
    return text


def clue_offsets(data: bytes | memoryview) -> list[int]:
    """The offsets at which UTF-8 text might hold a secret. This is a fast first pass, for `find` to confirm."""
    return [start for _, start, _ in _searcher(_rules()).find_matches_as_indexes(data)]


def rough_pattern() -> str:
    """A loose pattern for Arrow's RE2, which has no look-behind. It matches every secret, and little else."""
    clues = ((re.escape(clue), rule) for rule in _rules() for clue in rule.clues)
    return "|".join(clue + r"[\w-]{16}" * rule.pattern.pattern.startswith(_START) for clue, rule in clues)


def _mask(rule: _Rule, text: str) -> str:
    def masked(match: re.Match[str]) -> str:
        label = text[match.start() : match.start("value")] if "value" in rule.pattern.groupindex else ""
        return f"{label}[redacted {rule.kind}]"

    return rule.pattern.sub(masked, text)


def _rules() -> tuple[_Rule, ...]:
    return _with_own_token(os.environ.get("HF_TOKEN", "").strip())


@cache
def _with_own_token(token: str) -> tuple[_Rule, ...]:
    """The rules, plus one for the user's own HF_TOKEN, which is a secret even if it matches no pattern."""
    if len(token) < _SHORTEST_OWN_TOKEN or _RULES[0].pattern.fullmatch(token):
        return _RULES
    return (*_RULES, _Rule(_RULES[0].kind, (token,), re.compile(re.escape(token))))


def _rules_for(text: str) -> list[_Rule]:
    return [rule for rule in _rules() if any(clue in text for clue in rule.clues)]


@cache
def _searcher(rules: tuple[_Rule, ...]) -> Any:
    from ahocorasick_rs import BytesAhoCorasick, MatchKind

    return BytesAhoCorasick([clue.encode() for rule in rules for clue in rule.clues], MatchKind.LeftmostFirst)
