"""TensorBoard events of any other writer: a row for each step, with the tags as columns."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from hubpub.formats import events
from hubpub.run import Logged, Reading, Run
from hubpub.sources.claims import Kind, RunFiles

FORMAT = "tensorboard"
LOOKS_FOR = "events.out.tfevents.*"
KINDS = (Kind.EVENTS,)
_OUR_COLUMNS = ("global_step", "timestamp_utc", "mode")


def recognise(path: Path, is_named: bool) -> Kind | None:
    return Kind.EVENTS if events.is_event_file(path) else None


def assume(path: Path) -> Kind:
    return Kind.EVENTS


def inputs(files: RunFiles) -> list[Path]:
    return files.of(*KINDS)


def read(files: RunFiles, reading: Reading) -> Run:
    return Run(metrics=[partial(rows, files.of(Kind.EVENTS), reading)], rewrites_steps=True)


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
