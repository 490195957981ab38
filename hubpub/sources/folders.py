"""List and read source folders, tolerating that a live trainer may delete them at any moment."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from hubpub.errors import InputError
from hubpub.formats.text import read_json, readable


def names_in(folder: Path) -> list[str]:
    with readable(folder):
        try:
            return sorted(entry.name for entry in folder.iterdir())
        except (FileNotFoundError, NotADirectoryError):
            return []


def subfolders(folder: Path) -> list[Path]:
    """The subfolders, including symlinked ones, that are not hidden and that this user may enter."""
    paths = (folder / name for name in names_in(folder) if not name.startswith("."))
    return [path for path in paths if os.access(path, os.R_OK | os.X_OK) and path.is_dir()]


def files_under(folder: Path, depth: int = 4) -> Iterator[str]:
    """Yield each file's relative path, skipping hidden folders. Broken links are included so that they get reported."""
    inner = subfolders(folder)
    yield from (name for name in names_in(folder) if not os.path.isdir(folder / name))  # noqa: PTH112 (never raises)
    for child in inner if depth else ():
        if not folder.resolve().is_relative_to(child.resolve()):
            yield from (f"{child.name}/{name}" for name in files_under(child, depth - 1))


def json_object(path: Path) -> dict[str, Any]:
    """Read an optional JSON file. Return {} if it is missing, invalid or not an object."""
    try:
        value = read_json(path)
    except InputError:
        return {}
    return value if isinstance(value, dict) else {}


def newest_change(paths: Iterable[Path]) -> float:
    """The latest modification time among the paths that exist, or 0."""
    newest = 0.0
    for path in paths:
        with suppress(OSError):
            newest = max(newest, path.stat().st_mtime)
    return newest
