"""A launch is one start of a training job, as a tracker or the console recorded it. A run may have several."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import xxhash

from hubpub.naming import as_run_name
from hubpub.run import STEP, Logged, Reading, Row


@dataclass(frozen=True)
class LoggedTable:
    """A table that was logged to a tracker, not read yet."""

    key: str
    step: int
    # How many rows of metrics the launch had logged before it.
    position: int
    # Equal for tables with equal rows.
    digest: str
    read: Callable[[], list[Logged]]


@dataclass(frozen=True)
class LaunchLog:
    """What a launch logged. Each row has `global_step`, if the step can be told, and its keys as they were logged."""

    rows: list[Logged]
    config: Row = field(default_factory=dict)
    tables: list[LoggedTable] = field(default_factory=list)
    # Numbers that were recorded once, outside the rows.
    summary: Row = field(default_factory=dict)
    has_exited: bool = False
    # If the launch logged no steps, how many calls it made. Its rows are then numbered by call, from 0.
    numbered_calls: int = 0
    source_model: str | None = None

    @property
    def values(self) -> list[Row]:
        return [logged.row for logged in self.rows]

    def after(self, calls: int) -> "LaunchLog":
        """The log with its calls numbered on from an earlier launch's, as W&B's server would."""
        rows = [logged._replace(row=logged.row | {STEP: logged.row[STEP] + calls}) for logged in self.rows]
        return replace(self, rows=rows, tables=[replace(table, step=table.step + calls) for table in self.tables])


@dataclass(frozen=True, kw_only=True, eq=False)
class Launch:
    """What the start of a launch's log shows, which is enough to tell which run it belongs to."""

    path: Path
    read: Callable[[Reading], LaunchLog]
    # A function, because only launches that may continue each other need them.
    first_rows: Callable[[], Sequence[Row]]
    # The folder in which the job put its console log or its `wandb` folder.
    folder: Path
    # Launches with one id are one run. A resumed run may also get a new id.
    id: str
    name: str = ""
    # In natural order, these sort launches by their start.
    started: str
    is_console: bool = False
    # False if a tracker numbered the calls, from 0 at every launch.
    has_steps: bool = True
    # The furthest step in a console log.
    last_step: Callable[[], int] = int
    config: Row = field(default_factory=dict)
    # For a metric's name or glob, the metric that holds its step.
    axes: Mapping[str, str] = field(default_factory=dict)
    # The files besides `path` that `read` looks at.
    other_files: Sequence[Path] = ()

    @property
    def digest(self) -> str:
        """Stays the same wherever the log is moved, and names no path."""
        identity = (self.path.name, self.first_rows()[:1]) if self.is_console else self.id
        return xxhash.xxh3_64_hexdigest(ascii(identity).encode())

    @property
    def short_id(self) -> str:
        """trackio's ids have 32 digits."""
        return as_run_name(self.id[:8] if len(self.id) == 32 else self.id)

    @property
    def first_step(self) -> int:
        """Step 0 counts as step 1, since only some launches evaluate before they train."""
        return next((max(1, row[STEP]) for row in self.first_rows() if row.get(STEP) is not None), 0)


def first_table_rows(logs: Sequence[LaunchLog], key: str) -> list[Logged]:
    """The rows of the first table under this key that has any."""
    return next(filter(None, (table.read() for log in logs for table in log.tables if table.key == key)), [])


def start_alike(rows: Iterable[Row], others: Iterable[Row]) -> bool:
    """Whether the shorter is the start of the longer. Rows are compared as text too, so that NaN equals NaN."""
    return all(row == other or repr(row) == repr(other) for row, other in zip(rows, others, strict=False))
