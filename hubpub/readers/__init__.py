"""Find runs in what trainers leave on disk."""

from collections.abc import Iterable
from pathlib import Path

from hubpub.errors import InputError
from hubpub.readers import plain
from hubpub.run import Source


def find_sources(paths: Iterable[Path], format: str | None = None, *, allow_none: bool = False) -> list[Source]:
    """The runs at or below each path, each once. With `allow_none`, a path that holds no run yet is no error."""
    sources: list[Source] = []
    for path in paths:
        if not path.exists():
            raise InputError(f"{path} does not exist. Check the path.")
        found = [own] if (own := plain.detect(path)) else list(filter(None, map(plain.detect, sorted(path.glob("*/")))))
        if not found and not allow_none:
            raise InputError(f"{path} holds no run. Looked for {plain.LOOKS_FOR}.")
        sources += found
    return sources
