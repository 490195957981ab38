"""Name the tables and logs in a run's folder that no reader takes, so that none is left out in silence."""

import os
import re
from collections.abc import Callable, Container, Iterator
from contextlib import suppress
from pathlib import Path

from hubpub.run import DATASET_INDEX
from hubpub.runtime.ordering import natural_order
from hubpub.sources.run_names import CHECKPOINT
from hubpub.sources.walk import NEVER_RUNS, UNREAD_TRACKERS
from hubpub.wording import some

_DATA_FILE = re.compile(
    r".*\.(jsonl|ndjson|csv|tsv|parquet|log|out|err|db)(\.gz)?|.*tfevents.*|trainer_state\.json", re.I
)
_MAX_DEPTH = 3


def unread_note(folder: Path, is_taken: Callable[[str], bool], run_folders: Container[Path]) -> str | None:
    """`is_taken` says whether some run reads a file."""
    names = sorted(
        (os.path.relpath(path, folder) for path in _unread(folder, is_taken, run_folders)), key=natural_order
    )
    return f"{folder}: not published with the run: {some(names, 3)}." if names else None


def _unread(
    folder: Path, is_taken: Callable[[str], bool], run_folders: Container[Path], depth: int = 0
) -> Iterator[Path]:
    # `os.walk` passes over a folder that it cannot list.
    _, subfolders, files = next(os.walk(folder), ("", list[str](), list[str]()))
    if DATASET_INDEX in files:
        return
    # As text, since making a `Path` for each of thousands of dumps is slow.
    prefix = str(folder / "_").removesuffix("_")
    paths = (prefix + name for name in files if not name.startswith(".") and _DATA_FILE.fullmatch(name))
    yield from filter(_has_content, (Path(path) for path in paths if not is_taken(path)))
    yield from (folder / name for name in subfolders if name in UNREAD_TRACKERS)
    for child in (folder / name for name in subfolders if depth < _MAX_DEPTH and not name.startswith(".")):
        is_apart = child.name in NEVER_RUNS or CHECKPOINT.fullmatch(child.name) or child in run_folders
        if not is_apart and not child.is_symlink():
            yield from _unread(child, is_taken, run_folders, depth + 1)


def _has_content(path: Path) -> bool:
    with suppress(OSError):
        return path.stat().st_size > 0
    return False
