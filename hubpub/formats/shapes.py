"""Check that a parsed document is as another program writes it."""

from pathlib import Path
from typing import Any, TypeVar

import msgspec

from hubpub.errors import InputError

_Shape = TypeVar("_Shape")


def shaped(document: Any, shape: type[_Shape], path: Path, writer: str, line: int | None = None) -> _Shape:
    try:
        return msgspec.convert(document, shape)
    except (msgspec.ValidationError, UnicodeError) as error:
        place = f"{path}, line {line}" if line else path
        raise InputError(f"{place}: not as {writer} writes it ({error}). Restore or remove the file.", path) from None
