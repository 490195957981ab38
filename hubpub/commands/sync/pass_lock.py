"""Allow one pass over a config at a time, using locks that end with their process and leave no file."""

import errno
import fcntl
import hashlib
import os
import socket
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from hubpub.formats.text import readable


@contextmanager
def only_pass(config: Path) -> Iterator[bool]:
    """Hold the config's locks, and yield True. Yields False if another pass holds them."""
    with ExitStack() as held:
        with readable(config):
            is_ours = _lock_file(config, held) and _lock_name(config.resolve(), held)
        yield is_ours


def _lock_file(config: Path, held: ExitStack) -> bool:
    """Lock the config file, or return False if it is locked already.

    The lock holds across users and containers, and across machines if the file system supports locks.
    """
    # Nothing is written, but NFS gives an exclusive lock only on a file that is open for writing.
    descriptor = os.open(config, os.O_RDWR if os.access(config, os.W_OK) else os.O_RDONLY)
    held.callback(os.close, descriptor)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return not isinstance(error, BlockingIOError)
    return True


def _lock_name(config: Path, held: ExitStack) -> bool:
    """Lock the config's name by binding an abstract socket (Linux only). Returns False if the name is taken.

    The file lock is not enough, because an editor that saves the config replaces it with a new, unlocked file.
    """
    if sys.platform != "linux":
        return True
    folder = config.parent.stat()
    name = hashlib.sha256(ascii((folder.st_dev, folder.st_ino, config.name)).encode()).hexdigest()
    try:
        held.enter_context(socket.socket(socket.AF_UNIX)).bind(f"\0hubpub-sync-{name}")
    except OSError as error:
        return error.errno != errno.EADDRINUSE
    return True
