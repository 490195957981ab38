"""Run the callback's passes of `hubpub sync` in a child process, one at a time."""

import atexit
import os
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from hubpub.cli import output
from hubpub.errors import TargetError
from hubpub.formats.text import object_or_empty
from hubpub.targets.backoff import HURRY_FILE, patience

# What messages name in place of the config, which the user never sees.
ORIGIN = "HubpubCallback"
# A pass skips files that were written a moment ago, so the last one is repeated if need be.
_LAST_PASSES = 3
_SETTLING_SECONDS = 2
_REMINDER_SECONDS = 30
Result = dict[str, Any]


class Passes:
    """Makes passes on a thread. Any number of requests during a pass give one more pass after it."""

    def __init__(self, make_pass: Callable[[], Result]) -> None:
        self._make_pass = make_pass
        self._is_due, self.is_ending = threading.Event(), False
        self.hurry_file = Path(tempfile.gettempdir(), f"hubpub-callback-{uuid.uuid4().hex}")
        # Registered before the handlers that make passes, so that it runs after them.
        atexit.register(self.hurry_file.unlink, missing_ok=True)
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def ask(self) -> None:
        self._is_due.set()

    def finish(self) -> None:
        with suppress(OSError):
            self.hurry_file.touch()
        self.is_ending = True
        self.ask()
        self._thread.join(_REMINDER_SECONDS)
        while self._thread.is_alive():
            output.warn("hubpub: still waiting for the last upload. Ctrl-C leaves it for a later push.")
            self._thread.join(_REMINDER_SECONDS)

    def _work(self) -> None:
        while self._is_due.wait():
            self._is_due.clear()
            if self.is_ending:
                break
            self._make_pass()
        self.make_last()

    def make_last(self) -> None:
        for left in reversed(range(_LAST_PASSES)):
            items = self._make_pass().get("items", ())
            if not left or not patience(self.hurry_file) or all(item["status"] != "skipped" for item in items):
                return
            time.sleep(_SETTLING_SECONDS)


def sync_in_child(config: str, hurry_file: Path) -> Result:
    """The result as `hubpub sync --json` prints it. This starts no thread, so it also works while Python exits."""
    # Xet's own pauses add up to minutes, and are fixed when it starts. hubpub repeats a batch that Xet gives up on.
    hurry = {HURRY_FILE: str(hurry_file), "HF_XET_CLIENT_RETRY_MAX_DURATION": "1s" if patience(hurry_file) else "1ms"}
    # A user who has said how long to retry is not hurried.
    env = None if os.environ.get("HUBPUB_RETRY_SECONDS") else hurry | os.environ
    try:
        with tempfile.TemporaryDirectory(prefix="hubpub-callback-") as folder:
            (path := Path(folder, "hubpub.toml")).write_text(f'origin = "{ORIGIN}"\n{config}', "utf-8")
            # With -P, a file beside the training script, such as datasets.py, cannot take a library's place.
            command = [sys.executable, "-P", "-m", "hubpub", "sync", str(path), "--json"]
            done = subprocess.run(
                command,
                env=env,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
            )
    except OSError as error:
        return _failure(f"could not start ({error}).")
    last_line = done.stderr.strip().rpartition("\n")[2]
    return object_or_empty(done.stdout) or _failure(f"ended with code {done.returncode}. {last_line}")


def _failure(what_happened: str) -> Result:
    return {"error": f"`hubpub sync` {what_happened}", "exit_code": TargetError.exit_code}
