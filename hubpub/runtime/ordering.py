"""Names in the order that people count in."""

import re

# Bounded, because `int` refuses thousands of digits.
_NUMBER = re.compile(r"([0-9]{1,255})")


def natural_order(name: object) -> list[str | int]:
    """A sort key. Trainers do not pad the numbers in their names, and 10 comes after 9."""
    return [int(part) if index % 2 else part for index, part in enumerate(_NUMBER.split(str(name)))]
