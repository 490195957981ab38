"""The order in which a run's files were written, as far as their times can be trusted."""

from contextlib import suppress
from functools import cached_property
from itertools import pairwise
from pathlib import Path

from hubpub.sources.folders import files_under

_PAUSE_SECONDS = 0.5
_SLOWEST_COPY_BYTES_PER_SECOND = 5 * 10**6


class Timeline:
    """A copy writes files in any order and without a break. So two times are in order only with a pause between."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder

    def order(self, one: float, other: float) -> int:
        """1 if `one` is the later time, -1 if it is the earlier, and 0 if that is not known. A time of 0 is unknown."""
        early, late = sorted((one, other))
        if not early or late - early < _PAUSE_SECONDS or not any(early < end <= late for end in self._ends_of_pauses):
            return 0
        return 1 if one > other else -1

    @cached_property
    def _ends_of_pauses(self) -> list[float]:
        if not self._folder:
            return []
        files = []
        for name in files_under(self._folder):
            with suppress(OSError):
                stat = (self._folder / name).stat()
                files.append((stat.st_mtime, stat.st_size))
        return [
            written
            for (before, _), (written, size) in pairwise(sorted(files))
            if written - before > _PAUSE_SECONDS + size / _SLOWEST_COPY_BYTES_PER_SECOND
        ]
