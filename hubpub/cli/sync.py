"""What `hubpub sync` prints, its --every loop, and how it stops."""

import dataclasses
import os
import signal
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

import hubpub
from hubpub.cli import output, progress_display
from hubpub.errors import HubpubError
from hubpub.flags import SyncFlags
from hubpub.runtime import progress
from hubpub.runtime.options import seconds_in
from hubpub.wording import count

# The command takes a while to import, so it is loaded only once SIGTERM is handled.
if TYPE_CHECKING:
    from hubpub.commands.sync.outcomes import SyncItem, SyncResult

# Work in other threads, such as hashing a large file, cannot be interrupted, so the process exits anyway after this
# long. That is no worse than being killed, which hubpub is built to survive.
GRACE_SECONDS = 5
TERMINATED = 128 + signal.SIGTERM


class Terminated(KeyboardInterrupt):
    """SIGTERM arrived."""


@contextmanager
def _stopping_on_sigterm(last_words: Callable[[], None], exit_code: int) -> Iterator[None]:
    """On SIGTERM, leave the block as on Ctrl-C, call `last_words` once, and exit with the code.

    Unwinding the stack cleans up locks, child processes and temporary files.
    """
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


def run(flags: SyncFlags, as_json: bool) -> int:
    if flags.every is not None:
        _Loop(flags, as_json).run(seconds_in(flags.every))
    last_words = partial(output.show_error, "Stopped by SIGTERM. Run it again.", TERMINATED, as_json=as_json)
    with _stopping_on_sigterm(last_words, TERMINATED):
        result = hubpub.sync(flags.config, dry_run=flags.dry_run)
    if as_json:
        _show_remarks(result)
        output.show_json(result)
    else:
        _show(result, output.say)
    return result.exit_code


class _Loop:
    """Repeats passes until a signal. With --json, passes are reported on stderr, and stdout gets one final document."""

    def __init__(self, flags: SyncFlags, as_json: bool) -> None:
        self._flags, self._as_json = flags, as_json
        self._say = output.warn if as_json else output.say
        self._passes = self._failed = 0
        self._last: dict[str, Any] | None = None

    def run(self, seconds: float) -> None:
        with _stopping_on_sigterm(self._sum_up, 0):
            try:
                while True:
                    started = time.monotonic()
                    self._one_pass()
                    time.sleep(max(started + seconds - time.monotonic(), 0))
            except KeyboardInterrupt as stop:
                if not isinstance(stop, Terminated):
                    self._sum_up()
                raise

    def _one_pass(self) -> None:
        heading = f"Pass {self._passes + 1:,} at {time.strftime('%Y-%m-%d %H:%M:%S %Z')}"
        try:
            # A new listener, as the wait between passes must not make a quick one look slow.
            with progress.listening(progress_display.for_stderr()):
                result = hubpub.sync(self._flags.config, dry_run=self._flags.dry_run)
        except HubpubError as error:
            # On the first pass, the user is there to fix a bad config. Later, the config may just be half edited.
            if not self._passes:
                raise
            self._count({"error": str(error), "exit_code": error.exit_code})
            self._say(heading)
            output.warn(f"error: {error}")
            return
        self._count(dataclasses.asdict(result))
        _show(result, self._say, heading, every_item=self._passes == 1)

    def _count(self, document: dict[str, Any]) -> None:
        self._last = document
        self._passes += 1
        self._failed += bool(document["exit_code"])

    def _sum_up(self) -> None:
        self._say(f"Stopped. Passes: {self._passes:,}, of which {self._failed:,} failed.")
        if self._as_json:
            output.show_json({"passes": self._passes, "failed_passes": self._failed, "last_pass": self._last})


def _totals(result: "SyncResult") -> str:
    statuses = Counter(_status(item, result) for item in result.items)
    return ", ".join(f"{number:,} {status}" for status, number in sorted(statuses.items()))


def _show_skipped(result: "SyncResult") -> None:
    output.show_notes(f"Skipped {item.source}: {item.reason}." for item in result.items if item.status == "skipped")


def _show_remarks(result: "SyncResult") -> None:
    output.show_notes(result.notes, {item.run_id for item in result.items})
    _show_skipped(result)
    # A failed target gives all its items the same reason, so print each reason once.
    for reason in dict.fromkeys(item.reason for item in result.items if item.status == "failed"):
        output.warn(f"error: {reason}")


def _show(result: "SyncResult", say: Callable[[str], None], heading: str = "", every_item: bool = True) -> None:
    if result.items and not (result.changed or result.dry_run or result.exit_code):
        # The notes were shown when their items were published.
        notes = f" (--dry-run shows {count(len(result.notes), 'note')})" if result.notes else ""
        _show_skipped(result)
        repos = ", ".join(f"{one.target} ({one.visibility})" for one in result.targets if one.visibility)
        say(f"{heading and f'{heading}. '}Nothing to change{repos and f' in {repos}'}: {_totals(result)}{notes}")
        return
    if heading:
        say(heading)
    _show_remarks(result)
    if result.already_running:
        return
    for item in result.items:
        if every_item or item.status != "unchanged":
            say(f"{_status(item, result):<11}{item.source}{f' -> {item.path}' if item.path else ''}")
    for changes in result.targets:
        paths = changes.added + changes.updated + changes.deleted
        files = count(len(paths), "file") if paths else "only branches"
        done = f"Dry run, nothing written ({files})" if result.dry_run else f"Committed {files}"
        commit = f" in commit {changes.commit}" if paths and changes.commit and not changes.dry_run else ""
        say(f"{done + commit if changes.changed else 'Nothing to change'}: {output.link(changes)}")
    say(_totals(result) or "Nothing to publish yet")


def _status(item: "SyncItem", result: "SyncResult") -> str:
    return "to publish" if result.dry_run and item.status == "published" else item.status
