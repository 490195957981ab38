"""Progress reporting for slow work. Silent unless the CLI installs a listener."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Protocol

Advance = Callable[[int], None]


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


def task(label: str, total_bytes: int | None = None) -> AbstractContextManager[Advance]:
    """Start a task. Yields a function that takes the number of bytes just done, and is safe to call from any thread."""
    listener = _listener.get()
    return listener.task(label, total_bytes) if listener else nullcontext(lambda _: None)


def status(text: str) -> None:
    """Show a transient message, such as a wait before a retry. Lasting remarks belong in a result's notes."""
    if listener := _listener.get():
        listener.status(text)
