"""Run a user's command as a child process that ends, with all its descendants, when hubpub does."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

GRACE_SECONDS = 2
# The guard process leads the command's process group, and kills the group when its stdin closes. That happens when
# hubpub dies, even by SIGKILL.
_GUARD = "import os, sys; sys.stdin.read(); os.killpg(0, 9)"


def run_guarded(command: list[str], folder: Path, output: BinaryIO) -> int:
    """Run the command, and return its exit code or minus the signal that ended it.

    Raises `OSError` if it cannot start.
    """
    quiet = subprocess.DEVNULL
    guard_command = [sys.executable, "-I", "-S", "-c", _GUARD]
    with subprocess.Popen(guard_command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, process_group=0) as guard:
        child = subprocess.Popen(
            command, cwd=folder, stdin=quiet, stdout=output, stderr=output, process_group=guard.pid
        )
        try:
            return child.wait()
        finally:
            _stop(child, guard.pid)


def _stop(child: "subprocess.Popen[bytes]", group: int) -> None:
    if child.poll() is None:
        child.terminate()
        with suppress(subprocess.TimeoutExpired):
            child.wait(GRACE_SECONDS)
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, signal.SIGKILL)
    child.wait()
