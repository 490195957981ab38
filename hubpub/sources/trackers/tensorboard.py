"""Read TensorBoard events from any writer: one row per step, with the tags as columns."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from hubpub.formats import events
from hubpub.run import Logged, Reading, Row, Run
from hubpub.sources.claims import Claim, Role, RunFiles
from hubpub.sources.reader import Tracker

EVENTS = Role("tensorboard", "events", is_tracked=True)

_OUR_COLUMNS = frozenset(("global_step", "timestamp_utc", "mode"))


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
        row: Row = {}
        row_step = None
        for column, value, step, wall_time, record in launch.scalars(reading):
            if column in _OUR_COLUMNS:
                column = f"scalars/{column}"
            if step != row_step or column in row:
                if current:
                    yield current
                row, row_step = {"global_step": step, "timestamp_utc": events.timestamp(wall_time)}, step
                current = Logged(row, launch.path, record)
            row[column] = value
        if current and not launch.is_cut:
            yield current
