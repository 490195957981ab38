"""The folder walk that the search for logs and the search for checkpoints share."""

import os
import re
from collections import deque
from collections.abc import Iterator
from itertools import filterfalse
from pathlib import Path
from typing import NamedTuple

from hubpub.errors import InputError
from hubpub.formats.text import readable
from hubpub.run import DATASET_INDEX, RECORDING
from hubpub.runtime.urls import check_local

MAX_DEPTH = 6
WANDB = "wandb"
# The trackers that hubpub does not read, by their folders.
UNREAD_TRACKERS = {"swanlog": "SwanLab", "mlruns": "MLflow"}
# `wandb` holds copies of the console output, and `mlruns` copies of checkpoints.
NEVER_RUNS = frozenset({WANDB, *UNREAD_TRACKERS, "node_modules", "site-packages", "__pycache__", "lost+found"})
# Folders that a trainer is about to rename or delete.
TRANSIENT = re.compile(r"(tmp|old)[-_](step|checkpoint)[-_]\d+|best_global_step\d+")


class Visit(NamedTuple):
    folder: Path
    # 0 for the root.
    depth: int
    files: list[Path]
    # The caller may remove entries from this list to stop the walk from entering them, as with `os.walk`.
    subfolders: list[Path]
    # The names of the subfolders that the walk never enters.
    passed_over: list[str]


def walk(root: Path, max_depth: int = MAX_DEPTH) -> Iterator[Visit]:
    """Visit each folder once, skipping hidden files and published datasets. An unreadable one raises `InputError`."""
    # Symlinks are visited last, so that a folder is reached by its real name and not as `last` or `best`.
    folders, links = deque([(root, 0)]), deque[tuple[Path, int]]()
    visited: set[Path] = set()
    while folders or links:
        folder, depth = (folders or links).popleft()
        if (real := folder.resolve()) in visited:
            continue
        visited.add(real)
        visit = Visit(folder, depth, *_listing(folder))
        if depth and folder / DATASET_INDEX in visit.files:
            continue
        yield visit
        for child in visit.subfolders if depth < max_depth else ():
            (links if child.is_symlink() else folders).append((child, depth + 1))


def check_searchable(path: Path) -> None:
    """Refuse a path that the user named, unless it is a local folder or file."""
    check_local(path)
    with readable(path):
        if not path.exists():
            raise InputError(f"{path} does not exist. Check the path.")
        if not (path.is_dir() or path.is_file()):
            raise InputError(f"{path} is a pipe or a device, and can be read only once. Save it to a file.")


def wandb_logs_in(folder: Path) -> list[Path]:
    """The only files of a `wandb` folder that a search takes. NeMo-RL has `wandb/wandb/`."""
    return sorted([*folder.glob("*run-*/*.wandb"), *folder.glob(f"{WANDB}/*run-*/*.wandb")])


def _is_passed_over(folder: Path) -> bool:
    return folder.name in NEVER_RUNS or folder.parent.name == RECORDING or bool(TRANSIENT.fullmatch(folder.name))


def _listing(folder: Path) -> tuple[list[Path], list[Path], list[str]]:
    with readable(folder):
        try:
            with os.scandir(folder) as listing:
                entries = sorted(listing, key=lambda entry: (entry.is_symlink(), entry.name))
        except FileNotFoundError:
            return [], [], []  # The trainer has just deleted the folder.
    # `DirEntry.is_dir` raises for a symlink loop, while `Path.is_dir` returns False.
    visible = [Path(entry) if entry.is_symlink() else entry for entry in entries if not entry.name.startswith(".")]
    folders = [folder / entry.name for entry in visible if entry.is_dir()]
    files = [folder / entry.name for entry in visible if entry.is_file()]
    return (
        files,
        list(filterfalse(_is_passed_over, folders)),
        [child.name for child in filter(_is_passed_over, folders)],
    )
