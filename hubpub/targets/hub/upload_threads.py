"""Run uploads in parallel threads, and stop them all when one fails."""

import threading
from collections.abc import Callable, Iterable
from contextvars import copy_context
from queue import Empty, SimpleQueue
from typing import Any

from hubpub.runtime import progress


class _Cancelled(Exception):
    """Ends a thread's upload once another has failed or the user has interrupted."""


def in_threads(
    work: Callable[[Any, progress.Advance], None], items: Iterable[Any], count: int, advance: progress.Advance
) -> None:
    """Run `work` on the items in `count` threads. They are never joined, so a stalled socket cannot hold up Ctrl-C."""
    todo: SimpleQueue[Any] = SimpleQueue()
    outcomes: SimpleQueue[BaseException | None] = SimpleQueue()
    over = threading.Event()

    def advance_unless_over(amount: int) -> None:
        if over.is_set():
            raise _Cancelled
        advance(amount)

    def drain() -> None:
        try:
            while True:
                work(todo.get_nowait(), advance_unless_over)
        except Empty:
            outcomes.put(None)
        except BaseException as error:  # Raised again in the caller's thread.
            outcomes.put(error)

    for item in items:
        todo.put(item)
    count = min(count, todo.qsize())
    try:
        for _ in range(count):
            threading.Thread(target=copy_context().run, args=[drain], daemon=True).start()
        for _ in range(count):
            if error := outcomes.get():
                raise error
    finally:
        over.set()
