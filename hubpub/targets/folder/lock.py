"""Locks on a folder, which are released when their process ends.

The folder itself is locked, so that a reader needs no write permission. On network file systems a folder's lock holds
on one machine only, so a writer also locks a file, and removes that file afterwards.
"""

import errno
import fcntl
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from hubpub.runtime import progress

LOCK_FILE = ".hubpub-lock"
_NO_LOCKS_HERE = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.EBADF)
# (thread, path) -> (descriptor, mode), so that a thread that is still reading a folder does not wait for itself.
_held: dict[tuple[int, Path], tuple[int, int]] = {}


@contextmanager
def locked(folder: Path, *, writing: bool) -> Iterator[None]:
    """Lock the folder, waiting for other holders. Raises `FileNotFoundError` if the folder does not exist."""
    folder = folder.resolve()
    with ExitStack() as stack:
        stack.enter_context(_lock(folder, os.O_RDONLY | os.O_DIRECTORY, fcntl.LOCK_EX if writing else fcntl.LOCK_SH))
        if writing:
            stack.enter_context(_lock(folder / LOCK_FILE, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, fcntl.LOCK_EX))
            stack.callback(_discard, folder / LOCK_FILE)
        yield


def _discard(lock_file: Path) -> None:
    # A leftover lock file is harmless, and failing to remove it must not make a finished commit look failed.
    with suppress(OSError):
        lock_file.unlink()


@contextmanager
def _lock(path: Path, flags: int, mode: int) -> Iterator[None]:
    key = threading.get_ident(), path
    with ExitStack() as stack:
        if key in _held:
            outer, outer_mode = _held[key]
            descriptor = os.dup(outer)
            stack.callback(os.close, descriptor)
            if mode == fcntl.LOCK_EX:
                _wait(descriptor, mode)
                stack.callback(_wait, descriptor, outer_mode)
        else:
            descriptor = _open_locked(path, flags, mode)
            stack.callback(os.close, descriptor)
            _held[key] = descriptor, mode
            stack.callback(_held.pop, key)
        yield


def _open_locked(path: Path, flags: int, mode: int) -> int:
    while True:
        with ExitStack() as stack:
            descriptor = os.open(path, flags, 0o666)
            stack.callback(os.close, descriptor)
            _wait(descriptor, mode)
            # The last holder may have removed the path while we waited.
            with suppress(FileNotFoundError):
                if os.path.samestat(os.fstat(descriptor), path.stat()):
                    stack.pop_all()
                    return descriptor


def _wait(descriptor: int, mode: int) -> None:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        progress.status("Waiting for another hubpub command that is using the folder")
        fcntl.flock(descriptor, mode)
    except OSError as error:
        if error.errno not in _NO_LOCKS_HERE:
            raise
