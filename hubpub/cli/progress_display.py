"""Progress on stderr: bars on a terminal. Anywhere else, a line now and then, and none for a quick command."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from hubpub.cli.output import printable, warn
from hubpub.runtime.progress import SLOW_SECONDS, Advance, Listener
from hubpub.wording import size

FIRST_LINE_SECONDS = 10
LINE_EVERY_SECONDS = 30


@dataclass(eq=False)
class _Task:
    label: str
    total: int | None
    done: int = 0
    started: float = field(default_factory=time.monotonic)

    def __str__(self) -> str:
        if not self.done:
            return f"{self.label} ({size(self.total)})" if self.total else self.label
        line = f"{self.label}: {size(self.done)}{f' of {size(self.total)}' if self.total else ''}"
        if (seconds := time.monotonic() - self.started) < SLOW_SECONDS:
            return line
        speed = self.done / seconds
        left = f", {max(self.total - self.done, 0) / speed:.0f} s left" if self.total else ""
        return f"{line}, {size(int(speed))}/s{left}"


class Lines:
    """All tasks share one clock, so that a long row of short ones shows signs of life too."""

    def __init__(self) -> None:
        self._due = time.monotonic() + FIRST_LINE_SECONDS
        self._lock = threading.Lock()
        self._tasks: list[_Task] = []

    def status(self, text: str) -> None:
        warn(text)

    @contextmanager
    def task(self, label: str, total_bytes: int | None) -> Iterator[Advance]:
        task, ended = _Task(label, total_bytes), threading.Event()

        def advance(amount: int) -> None:
            with self._lock:
                task.done += amount

        # A thread, since a task that is stuck, or counts no bytes, never calls `advance`.
        def watch() -> None:
            while not ended.wait(self._due - time.monotonic()):
                self._show_if_due()

        with self._lock:
            self._tasks.append(task)
        try:
            self._show_if_due()
            threading.Thread(target=watch, daemon=True).start()
            yield advance
        finally:
            ended.set()
            with self._lock:
                self._tasks.remove(task)

    def _show_if_due(self) -> None:
        with self._lock:
            if self._tasks and time.monotonic() >= self._due:
                self._due = time.monotonic() + LINE_EVERY_SECONDS
                warn("; ".join(map(str, self._tasks)))


class Bars:
    def __init__(self) -> None:
        from rich import progress
        from rich.console import Console
        from rich.text import Text

        class BytesIfCounted(progress.DownloadColumn):
            def render(self, task: progress.Task) -> Text:
                return super().render(task) if task.total or task.completed else Text()

        class SpeedIfKnown(progress.TransferSpeedColumn):
            def render(self, task: progress.Task) -> Text:
                return super().render(task) if task.speed else Text()

        self._bars = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            BytesIfCounted(),
            SpeedIfKnown(),
            progress.TimeRemainingColumn(),
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
        )

    def status(self, text: str) -> None:
        self._bars.console.print(printable(text), markup=False, highlight=False, emoji=False)

    @contextmanager
    def task(self, label: str, total_bytes: int | None) -> Iterator[Advance]:
        task = self._bars.add_task(printable(label), total=total_bytes)
        self._bars.start()
        try:
            yield lambda amount: self._bars.advance(task, amount)
        finally:
            self._bars.remove_task(task)
            if not self._bars.tasks:
                self._bars.stop()


def for_stderr() -> Listener:
    return Bars() if sys.stderr.isatty() else Lines()
