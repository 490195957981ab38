"""How long work reports on itself. It is silent unless the CLI listens."""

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
    """Open a task. The function it yields takes the bytes just done, and may be called from any thread."""
    listener = _listener.get()
    return listener.task(label, total_bytes) if listener else nullcontext(lambda _: None)


def status(text: str) -> None:
    """Say something that matters only now, such as a wait before a retry. Lasting remarks go in a result's notes."""
    if listener := _listener.get():
        listener.status(text)
