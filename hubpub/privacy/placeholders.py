"""Tell what stands in for a secret, such as `${TOKEN}` or `your_password`, from a real one."""

import re
from itertools import pairwise

_FILLER = re.compile(r"[xX]{8}|^0+$|EXAMPLE|(?i:example_?key|your[_-]?(api|key|token|secret)|placeholder|redacted)")
# Published in documentation as examples: jwt.io's signature, and the key of Azure's storage emulator.
_DOCUMENTED = ("SflKxwRJSMeKKF2QT4fwpMeJf36POk6yJV_adQssw5c", "Eby8vdM02xNOcqFlqUwJPLlmEtlCDXJ1OUzFT50uSRZ6")
_TEMPLATE = re.compile(r"^\$\w+$|\$\(|\{.*\}|<.*>|\[.*\]|^%\w+%$|%\(|^%s$|\*\*\*|\.\.\.|…|(?i:%3C.*%3E|%7B.*%7D|&lt;)")
_WORDS = (
    "a my your the db database user username name some super very strong secure new old real actual test testing dev "
    "example sample dummy fake default pass password passwd pwd pw word secret token key api access auth app proxy "
    "here change me admin root postgres mysql mongo redis rabbit guest foo bar baz tiger and or in insert enter x"
)
_MADE_OF_WORDS = re.compile(rf"(?:{'|'.join(_WORDS.split())}|[_.!@-]|%40|%20|1(?:2(?:3(?:4(?:56?)?)?)?)?){{1,8}}")


def is_filler(token: str) -> bool:
    """Whether text that has the shape of a key is a stand-in, such as `hf_xxxx...` or AWS's `...EXAMPLE` keys."""
    return bool(_FILLER.search(token)) or any(example in token for example in _DOCUMENTED)


def is_placeholder(password: str) -> bool:
    """Whether free text in a password's place is a variable, or only words such as `my_password123`."""
    return is_filler(password) or bool(_TEMPLATE.search(password) or _MADE_OF_WORDS.fullmatch(password.lower()))


def looks_random(text: str) -> bool:
    """Whether text switches between capitals, small letters and digits as often as a key does, and a name does not."""
    classes = [character.isupper() + 2 * character.isdigit() for character in text[:200] if character.isalnum()]
    switches = sum(before != after for before, after in pairwise(classes))
    return switches >= 0.4 * len(classes) > 0


def is_made_up(token: str) -> bool:
    """Whether a token counts up or repeats itself, as in `abc123def456` or `1234567890abcdef`."""
    runs = sum(ord(after) - ord(before) == 1 for before, after in pairwise(token))
    return runs > len(token) / 4 or len(set(token)) < 10 or "a1b2c3" in token.lower()
