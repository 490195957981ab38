"""Natural sort order for names that contain numbers."""

import re

# Bounded, because `int` refuses thousands of digits.
_NUMBER = re.compile(r"([0-9]{1,255})")


def natural_order(name: object) -> list[str | int]:
    """A sort key that puts `step_9` before `step_10`, since trainers do not zero-pad their numbers."""
    return [int(part) if index % 2 else part for index, part in enumerate(_NUMBER.split(str(name)))]
