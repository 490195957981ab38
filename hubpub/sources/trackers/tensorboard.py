"""Read TensorBoard events from any writer: one row per step, with the tags as columns."""

from collections.abc import Iterator
from pathlib import Path

from hubpub.formats import events
from hubpub.run import Logged, Reading, Row
from hubpub.sources.reader import Reader
from hubpub.sources.roles import Role

EVENTS = Role("tensorboard", "events", is_certain=True, is_tracked=True)

_OUR_COLUMNS = frozenset(("global_step", "timestamp_utc", "mode"))


class TensorBoard(Reader):
    name = "tensorboard"
    looks_for = "events.out.tfevents.*"
    takes_events = True

    def claim(self, path: Path, named: bool) -> Role | None:
        return EVENTS if events.is_event_file(path) else None

    def assume(self, path: Path, named: bool) -> Role | None:
        return EVENTS if named else None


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
