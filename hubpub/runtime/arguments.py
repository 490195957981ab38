"""Arguments of the public functions that take a path, or one value or several."""

from collections.abc import Iterable
from os import PathLike

PathArg = str | PathLike[str]


def several(values: PathArg | Iterable[PathArg]) -> list[PathArg]:
    return [values] if isinstance(values, str | PathLike) else list(values)
