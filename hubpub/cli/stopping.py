"""Handle SIGTERM like Ctrl-C: unwind the stack, so that locks, child processes and temporary files are cleaned up."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# Work in other threads, such as hashing a large file, cannot be interrupted, so the process exits anyway after this
# long. That is no worse than being killed, which hubpub is built to survive.
GRACE_SECONDS = 5


class Terminated(KeyboardInterrupt):
    """SIGTERM arrived."""


@contextmanager
def stopping_on_sigterm(last_words: Callable[[], None], exit_code: int) -> Iterator[None]:
    """On SIGTERM, leave the block, call `last_words` once, and exit with the code."""
    spoken = threading.Lock()

    def speak() -> None:
        if spoken.acquire(blocking=False):
            last_words()

    def leave_now() -> None:
        speak()
        os._exit(exit_code)

    deadline = threading.Timer(GRACE_SECONDS, leave_now)
    deadline.daemon = True

    def terminate(*_: object) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        deadline.start()
        raise Terminated

    before = signal.signal(signal.SIGTERM, terminate)
    try:
        yield
    finally:
        # Check the timer, not the exception's type: a C extension that is being imported turns `Terminated` into an
        # ImportError.
        if deadline.is_alive():
            speak()
            raise SystemExit(exit_code)
        signal.signal(signal.SIGTERM, before)
