"""Temporary space under TMPDIR. If a process is killed, the next command removes its leftovers."""

import errno
import itertools
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from hubpub.errors import TargetError

PREFIX = "hubpub-scratch-"
LOCK = "lock"
# A new, unlocked folder may belong to a process that is just starting, so it is left alone for this long.
GRACE_SECONDS = 60
DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class Scratch:
    def __init__(self, root: Path) -> None:
        self.root = root
        # When the command began, which is before it hashed any source.
        self.started = time.time()
        self._numbers = itertools.count()

    def path(self, suffix: str = "") -> Path:
        """A name that nothing has used yet. Safe to call from any thread."""
        return self.root / f"{next(self._numbers)}{suffix}"


@contextmanager
def scratch_space() -> Iterator[Scratch]:
    """A folder for one command. A full disk inside the block becomes a `TargetError`."""
    root = None
    try:
        root = _new_root()
        with FileLock(root / LOCK):
            (root / "files").mkdir()
            yield Scratch(root / "files")
    except OSError as error:
        if error.errno not in DISK_FULL:
            raise
        raise TargetError(
            f"No room for temporary files in {tempfile.gettempdir()}. Free some space, or point TMPDIR elsewhere."
        ) from error
    finally:
        if root:
            shutil.rmtree(root, ignore_errors=True)


def _new_root() -> Path:
    try:
        _clear_abandoned()
        return Path(tempfile.mkdtemp(prefix=PREFIX))
    except OSError as error:
        raise TargetError(
            f"Cannot make a temporary folder: {error.strerror}. Free some space, or point TMPDIR elsewhere."
        ) from error


def _clear_abandoned() -> None:
    for root in Path(tempfile.gettempdir()).glob(f"{PREFIX}*"):
        with suppress(OSError, Timeout):
            if root.is_symlink() or root.stat().st_uid != os.getuid():
                continue
            if (root / "files").exists() or time.time() - root.stat().st_mtime > GRACE_SECONDS:
                with FileLock(root / LOCK, timeout=0):
                    shutil.rmtree(root, ignore_errors=True)
