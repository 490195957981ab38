"""How long to keep trying, and how long to wait in between."""

import math
import os
import random
import time
from pathlib import Path

from hubpub.errors import InputError
from hubpub.runtime import progress

RETRY_SECONDS = 90.0
# The total that we wait when the Hub asks us to (Retry-After). Its rate limits run in windows of five minutes.
MAX_TOLD_SECONDS = 600.0
MAX_PAUSE_SECONDS = 8.0
# The callback names a file here, and creates it when training ends. A file reaches a pass that is under way, and lets
# the first operation that gives up tell all later ones, by making it one byte long.
HURRY_FILE = "HUBPUB_HURRY_FILE"
HURRIED_SECONDS = 12.0


def patience(hurry_file: str | Path | None = None) -> float:
    """How long a fault may hold up someone who waits for this process. Infinite if nobody does."""
    try:
        return 0 if Path(hurry_file or os.environ[HURRY_FILE]).stat().st_size else HURRIED_SECONDS
    except (KeyError, OSError):
        return math.inf


def seconds_setting(name: str, default: float) -> float:
    text = os.environ.get(name) or str(default)
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 < seconds < 1e9:
        raise InputError(f"{name} is {text!r}. Set it to a number of seconds above 0, or unset it.")
    return seconds


class Backoff:
    """Exponential backoff within a time budget, for one operation. The clock starts at the first failure."""

    def __init__(self) -> None:
        self._budget = seconds_setting("HUBPUB_RETRY_SECONDS", RETRY_SECONDS)
        # Pauses shrink with a shorter budget, so that the number of tries stays the same.
        self._scale = min(1.0, self._budget / RETRY_SECONDS)
        self._longest = 0.5
        self._failing_since: float | None = None
        self._deadline = math.inf
        self._told = 0.0

    def restart_clock(self) -> None:
        self._failing_since, self._deadline = None, math.inf

    def pause(self, reason: str, *, told: float | None = None, within: float = math.inf) -> bool:
        """Wait before the next try, or return False if it is time to give up.

        `told` is a wait that the server asked for, which does not count against the budget. `within` caps the budget.
        In a hurry, `patience` takes the place of `within`, and does count `told`.
        """
        now, is_hurried = time.monotonic(), patience() < math.inf
        if self._failing_since is None:
            self._failing_since = now
        # In a hurry, a long pause would give up well before the time is over.
        seconds = min(random.uniform(self._longest / 4, self._longest) * self._scale, patience() / 8)
        self._longest = min(2 * self._longest, MAX_PAUSE_SECONDS)
        self._told += told or 0
        budget = self._budget if is_hurried else min(self._budget, within)
        if self._told > MAX_TOLD_SECONDS or now + seconds - self._failing_since > budget:
            return _give_up()
        if told:
            seconds += told
            self._failing_since += seconds
        progress.status(f"{reason} in {seconds:.1f} s")
        while True:
            self._deadline = min(self._deadline, time.monotonic() + patience())
            if time.monotonic() + seconds >= self._deadline:
                return _give_up()
            # A hurry may begin during a long wait.
            time.sleep(step := min(seconds, 1) if HURRY_FILE in os.environ else seconds)
            if not (seconds := seconds - step):
                return True


def _give_up() -> bool:
    if patience() < math.inf:
        # Unlike a write, this needs no free space.
        os.truncate(os.environ[HURRY_FILE], 1)
    return False
