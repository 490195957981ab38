"""Walk a folder for the files of runs."""

import os
from collections import deque
from collections.abc import Iterator
from pathlib import Path

from hubpub.errors import InputError
from hubpub.formats.text import readable
from hubpub.sources.claims import Kind
from hubpub.sources.registry import Reader, kind_of
from hubpub.sources.run_names import CHECKPOINT
from hubpub.sources.trainers.trl import trainer_state

MAX_DEPTH = 6
_TARGET_INDEX = "hubpub_index.json"
# `wandb` holds copies of the console output.
NEVER_RUNS = frozenset({"wandb", "swanlog", "mlruns", "node_modules", "site-packages", "__pycache__", "lost+found"})


def run_files(root: Path, chosen: Reader | None) -> Iterator[tuple[Path, Kind]]:
    queue = deque([(root, 0)])
    visited: set[Path] = set()
    while queue:
        folder, depth = queue.popleft()
        if (real := folder.resolve()) in visited:
            continue
        visited.add(real)
        files, folders = _listing(folder)
        if depth and folder / _TARGET_INDEX in files:
            continue
        if depth and CHECKPOINT.fullmatch(folder.name):
            files, folders = [path for path in files if path.name == trainer_state.NAME], []
        found = {path: kind for path in files if (kind := _kind(path, chosen))}
        yield from found.items()
        if depth < MAX_DEPTH and {Kind.PLAIN, Kind.TABLE}.isdisjoint(found.values()):
            queue += ((child, depth + 1) for child in folders)


def _kind(path: Path, chosen: Reader | None) -> Kind | None:
    try:
        return kind_of(path, chosen, is_named=False)
    except InputError:
        # Only a would-be console log is read this far, and most text files are none.
        return None


def _listing(folder: Path) -> tuple[list[Path], list[Path]]:
    """Links come last, so that a folder is reached by its own name and not as `last` or `best`."""
    with readable(folder):
        try:
            with os.scandir(folder) as listing:
                entries = sorted(listing, key=lambda entry: (entry.is_symlink(), entry.name))
        except FileNotFoundError:
            return [], []  # The trainer has just rotated it away.
    paths = [(Path(entry.path), entry) for entry in entries if not entry.name.startswith((".", "tmp-checkpoint-"))]
    files = [path for path, entry in paths if (path.is_file() if entry.is_symlink() else entry.is_file())]
    folders = [path for path, entry in paths if (path.is_dir() if entry.is_symlink() else entry.is_dir())]
    return files, [path for path in folders if path.name not in NEVER_RUNS]
