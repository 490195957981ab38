"""Progress reporting for slow work. Silent unless the CLI installs a listener."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Protocol

Advance = Callable[[int], None]
SLOW_SECONDS = 3


class Listener(Protocol):
    def task(self, label: str, total_bytes: int | None) -> AbstractContextManager[Advance]: ...

    def status(self, text: str) -> None: ...


_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


@contextmanager
def only_if_slow() -> Iterator[None]:
    """Show the tasks in this block only once they have gone on for a while, so that a quick pass prints nothing."""
    listener = _listener.get()
    with listening(_Patient(listener)) if listener else nullcontext():
        yield


@dataclass(frozen=True)
class _Patient:
    """For tasks that advance on one thread."""

    listener: Listener

    def status(self, text: str) -> None:
        self.listener.status(text)

    @contextmanager
    def task(self, label: str, total_bytes: int | None) -> Iterator[Advance]:
        started, unshown = time.monotonic(), 0
        show: Advance | None = None

        def advance(amount: int) -> None:
            nonlocal show, unshown
            unshown += amount
            if show or time.monotonic() - started > SLOW_SECONDS:
                show = show or stack.enter_context(self.listener.task(label, total_bytes))
                show(unshown)
                unshown = 0

        with ExitStack() as stack:
            yield advance


def task(label: str, total_bytes: int | None = None) -> AbstractContextManager[Advance]:
    """Start a task. Yields a function that takes the number of bytes just done, and is safe to call from any thread."""
    listener = _listener.get()
    return listener.task(label, total_bytes) if listener else nullcontext(lambda _: None)


def status(text: str) -> None:
    """Show a transient message, such as a wait before a retry. Lasting remarks belong in a result's notes."""
    if listener := _listener.get():
        listener.status(text)
