"""Read TensorBoard events from any writer: one row per step, with the tags as columns."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from hubpub.formats import events
from hubpub.run import Logged, Reading, Run
from hubpub.sources.claims import Claim, Role, RunFiles
from hubpub.sources.reader import Tracker

EVENTS = Role("tensorboard", "events", is_tracked=True)

_OUR_COLUMNS = ("global_step", "timestamp_utc", "mode")


class TensorBoard(Tracker):
    name = "tensorboard"
    looks_for = "events.out.tfevents.*"

    def claim(self, path: Path, named: bool) -> Claim | None:
        return Claim(EVENTS, is_certain=True) if events.is_event_file(path) else None

    def assume(self, path: Path, named: bool) -> Claim | None:
        return Claim(EVENTS) if named else None

    def mentions(self, path: Path, metric_names: re.Pattern[bytes]) -> bool:
        return events.mentions(path, metric_names)

    def is_empty(self, path: Path) -> bool:
        return events.is_bare(path)

    def read(self, files: RunFiles, reading: Reading) -> Run:
        return Run(metrics=[partial(rows, files.of(EVENTS), reading)], rewrites_steps=True)


def rows(paths: list[Path], reading: Reading) -> Iterator[Logged]:
    for launch in events.launches(paths):
        current: Logged | None = None
        for tag, value, step, wall_time, record in launch.scalars(reading):
            column = f"scalars/{tag}" if tag in _OUR_COLUMNS else tag
            if current is None or step != current.row["global_step"] or column in current.row:
                if current:
                    yield current
                current = Logged(
                    {"global_step": step, "timestamp_utc": events.timestamp(wall_time)}, launch.path, record
                )
            current.row[column] = value
        if current and not launch.is_cut:
            yield current
