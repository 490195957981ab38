"""Parse the interval of `--every`, such as 30s or 1h30m."""

import re

from hubpub.errors import InputError

_UNITS = {"d": 86_400, "h": 3_600, "m": 60, "s": 1}
_NUMBER = r"[0-9]{1,6}(?:\.[0-9]+)?"
_LONGEST_SECONDS = 366 * _UNITS["d"]


def seconds_in(text: str) -> float:
    spelt = f"{text}s" if re.fullmatch(_NUMBER, text) else text.lower()
    parts = re.findall(rf"({_NUMBER})([dhms])", spelt)
    seconds = sum(float(number) * _UNITS[unit] for number, unit in parts)
    if "".join(map("".join, parts)) != spelt or not 0 < seconds <= _LONGEST_SECONDS:
        raise InputError(f"--every {text}: give a time above 0 and up to a year, such as 30s, 10m, 1h30m or 1d.")
    return seconds
