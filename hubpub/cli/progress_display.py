"""Progress on stderr: bars on a terminal, plain lines anywhere else."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from hubpub.cli.output import printable, warn
from hubpub.runtime.progress import Advance, Listener
from hubpub.wording import size

LINE_EVERY_SECONDS = 30


class Lines:
    def status(self, text: str) -> None:
        warn(text)

    @contextmanager
    def task(self, label: str, total_bytes: int | None) -> Iterator[Advance]:
        warn(label if total_bytes is None else f"{label} ({size(total_bytes)})")
        lock, done = threading.Lock(), 0
        started = said = time.monotonic()

        def advance(amount: int) -> None:
            nonlocal done, said
            with lock:
                done, now = done + amount, time.monotonic()
                if done > 0 and now - said >= LINE_EVERY_SECONDS:
                    said, speed = now, done / (now - started)
                    left = f", {max(total_bytes - done, 0) / speed:.0f} s left" if total_bytes else ""
                    warn(f"{label}: {size(done)}, {size(int(speed))}/s{left}")

        yield advance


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
