"""Find the whole of a private key, however its lines are wrapped.

Tools show a key with line numbers, diff or grep prefixes, quotes and any depth of JSON escapes. So a key is followed
from one run of base64 to the next, whatever short text lies between them.
"""

import base64
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from hubpub.privacy.placeholders import is_filler, looks_random

_ARMOUR = r"(?:[ +]|%20)(?:[A-Z0-9]{1,12}(?:[ +]|%20)){0,3}PRIVATE(?:[ +]|%20)KEY(?: BLOCK)?"
# How a key's body starts: RSA, PKCS#8, OpenSSH and P-256. The last is a whole PEM file in base64, as in a kubeconfig.
_BODY_START = r"MII...IBAAK[BC]|MII...IBADANBgkq|b3BlbnNzaC1r|MHcCAQEE|LS0tLS1CRUdJTi"
CLUES = ("PRIVATE", "Private-Lines", "IBAAK", "IBADANBgkq", "b3BlbnNzaC1r", "MHcCAQEE", "LS0tLS1CRUdJTi")
SIGN = rf"(?:BEGIN|END){_ARMOUR}|Private-Lines: |{_BODY_START}"

_MARK = re.compile(
    rf"(?P<begin>-{{0,5}}BEGIN{_ARMOUR} ?-{{0,5}}|Private-Lines: )|(?P<end>-{{0,5}}END{_ARMOUR} ?-{{0,5}})"
)
_START = re.compile(rf"{_MARK.pattern}|{_BODY_START}")
# A character of base64, which JSON or a URL may have escaped.
_ESCAPED = r"\\+/|\\+u002[BFbf]|%2[BF]|&#4[37];"
BASE64 = rf"(?:[A-Za-z0-9+/]|{_ESCAPED})"
_RUN = re.compile(rf"{BASE64}{{12,}}(?:=|%3D)*")
_PROSE = re.compile(r"(?:\b[A-Za-z][a-z]*,? ){5}")
_LONGEST_GAP = 250
_LONGEST_KEY = 50_000
_NEARBY_ROWS = 200
_LINE_LENGTHS = range(60, 80)


class Key(NamedTuple):
    start: int
    end: int
    # False if more of the key may lie outside this span, so that masking the span is not enough.
    is_whole: bool


def keys_in(text: str) -> Iterator[Key]:
    """A BEGIN line with no key after it, as in prose or in a parser's source, is not one."""
    position = 0
    while found := _START.search(text, position):
        key = _tail_before(text, position, found) if found["end"] else _key_from(text, found)
        if key:
            yield key
        position = max(found.end(), key.end if key else 0)


def has_mark(text: str) -> bool:
    """Whether the text has a key's BEGIN or END line."""
    return bool(_MARK.search(text))


def has_lines_elsewhere(texts: Sequence[str], index: int) -> bool:
    """Whether a key that begins or ends in one text has lines in those nearby, as in a log with a row for each line."""
    marks = list(_MARK.finditer(texts[index]))
    later, earlier = texts[index + 1 : index + _NEARBY_ROWS], texts[max(index - _NEARBY_ROWS, 0) : index]
    return bool(marks) and (
        (not marks[-1]["end"] and _has_line_before_mark(later, 0))
        or (not marks[0]["begin"] and _has_line_before_mark(reversed(earlier), -1))
    )


def _has_line_before_mark(texts: Iterable[str], nearest_part: int) -> bool:
    for text in texts:
        parts = _MARK.split(text)
        if _has_full_line(parts[nearest_part]):
            return True
        if len(parts) > 1:
            break
    return False


def unescaped(base64_text: str) -> str:
    """The text with a `+` for each escape, so that it has its true length."""
    return re.sub(_ESCAPED, "+", base64_text.replace("%3D", "="))


def holds_key_text(text: str) -> bool:
    return has_mark(text) or any(map(_is_body, _RUN.finditer(text)))


def _key_from(text: str, start: re.Match[str]) -> Key | None:
    if start[0].startswith("LS0t") and not _encodes_private_key(text, start.start()):
        return None
    mark = _MARK.search(text, start.end(), start.end() + _LONGEST_KEY)
    limit = mark.start() if mark else min(len(text), start.end() + _LONGEST_KEY)
    closing = mark.end() if mark and mark["end"] else None
    reached, lines, gap = start.end() if start["begin"] else start.start(), 0, ""
    for run in filter(_is_body, _RUN.finditer(text, reached, limit)):
        if not _is_wrapping(text[reached : run.start()]):
            break
        reached, lines, gap = run.end(), lines + 1, text[reached : run.start()] or gap
    if not lines:
        # The lines may have a prefix that reads like prose. An encrypted key has a few header lines first.
        if _has_full_line(text[start.end() : limit if closing else min(limit, start.end() + 4 * _LONGEST_GAP)]):
            return Key(start.start(), closing or start.end(), False)
        # A key may be printed in groups that are too short to be runs.
        inner = text[start.end() : limit]
        is_grouped = closing and sum(map(str.isalnum, inner)) >= 60 and looks_random(inner)
        return Key(start.start(), closing, True) if closing and is_grouped else None
    if closing and _is_wrapping(text[reached:limit]):
        return Key(start.start(), closing, True)
    has_stray_lines = _has_full_line(text[reached:limit])
    # One line with no BEGIN before it suggests a log with a row for each line of output.
    is_lone_line = not start["begin"] and lines == 1 and reached - start.start() in _LINE_LENGTHS
    return Key(start.start(), _end_of_last_line(text, reached, gap), not has_stray_lines and not is_lone_line)


def _end_of_last_line(text: str, reached: int, gap: str) -> int:
    """A cut key may end in a short line. It counts if it is wrapped like the line before, and is not a word."""
    wrapping = r"\s*\d+".join(map(re.escape, re.split(r"\s*\d+", gap))) if gap else r"\s"
    line = rf"""(?![nr]?[A-Z]?[a-z]+(?!{BASE64}|=))(?:{BASE64}{{3,}}+(?:=|%3D)*+)(?=$|[\\"'\n\r…<%]|\.\.\.)"""
    last = re.compile(wrapping + line).match(text, reached)
    return last.end() if last else reached


def _tail_before(text: str, earliest: int, end: re.Match[str]) -> Key | None:
    """The last lines of a key whose beginning is somewhere else, such as in an earlier row."""
    runs = _RUN.finditer(text, max(earliest, end.start() - _LONGEST_GAP), end.start())
    body = [
        run for run in runs if _is_full_line(run) or (_is_body(run) and _is_wrapping(text[run.end() : end.start()]))
    ]
    return Key(body[0].start(), end.end(), False) if body else None


def _is_body(run: re.Match[str]) -> bool:
    text = unescaped(run[0])
    # Models write the fixed start of a key and then "...".
    if is_filler(text) or (len(text) < 40 and run.string.startswith(("...", "…"), run.end())):
        return False
    if re.match(r"n?MI[GI]", text):
        return True
    has_both_cases = text.lower() != text != text.upper()
    is_long = len(text) >= 60 and text != text.lower() and text.count("/") < len(text) / 10
    return is_long or (len(text) >= 16 and has_both_cases and looks_random(text))


def _has_full_line(text: str) -> bool:
    return any(map(_is_full_line, _RUN.finditer(text)))


def _is_full_line(run: re.Match[str]) -> bool:
    return len(unescaped(run[0])) in _LINE_LENGTHS and _is_body(run)


def _is_wrapping(gap: str) -> bool:
    return len(gap) <= _LONGEST_GAP and not _PROSE.search(gap)


def _encodes_private_key(text: str, start: int) -> bool:
    """A certificate starts with the same characters."""
    head = re.match(r"(?:[A-Za-z0-9+/]{4}){0,12}", text[start : start + 48])
    return head is not None and b"PRIVATE" in base64.b64decode(head[0])
