"""How long to keep trying, and how long to wait in between."""

import math
import os
import random
import time

from hubpub.errors import InputError
from hubpub.runtime import progress

RETRY_SECONDS = 90.0
# The total that we wait when the Hub asks us to (Retry-After). Its rate limits run in windows of five minutes.
MAX_TOLD_SECONDS = 600.0
MAX_PAUSE_SECONDS = 8.0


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
        self._told = 0.0

    def restart_clock(self) -> None:
        self._failing_since = None

    def pause(self, reason: str, *, told: float | None = None, within: float = math.inf) -> bool:
        """Wait before the next try, or return False if it is time to give up.

        `told` is a wait that the server asked for, which does not count against the budget. `within` caps the budget.
        """
        now = time.monotonic()
        if self._failing_since is None:
            self._failing_since = now
        seconds = random.uniform(self._longest / 4, self._longest) * self._scale
        self._longest = min(2 * self._longest, MAX_PAUSE_SECONDS)
        self._told += told or 0
        if self._told > MAX_TOLD_SECONDS or now + seconds - self._failing_since > min(self._budget, within):
            return False
        if told:
            seconds += told
            self._failing_since += seconds
        progress.status(f"{reason} in {seconds:.1f} s")
        time.sleep(seconds)
        return True
