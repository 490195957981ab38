"""Add what a tracker or the console recorded to the run that a trainer's reader has read."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial

from hubpub.metrics.matching import CONSOLE_ROUNDING, merge
from hubpub.metrics.names import assign_roles
from hubpub.run import MODE, STEP, TIMESTAMP, JsonLines, Log, Logged, Reading, Row, Run, StepLog, leaves
from hubpub.sources.claims import RunFiles
from hubpub.sources.launches import LaunchLog, start_alike
from hubpub.sources.own_logs import interleaved, rows_of
from hubpub.sources.reader import Reader
from hubpub.sources.trackers import tables
from hubpub.wording import some


def read_launches(files: RunFiles, reading: Reading, *, consoles: bool) -> list[LaunchLog]:
    """The logs of the run's console files, or of its tracker. Each is parsed once for a reading."""
    launches = [launch for launch in files.launches if launch.is_console == consoles]
    # A run that logs to two trackers has everything in each.
    launches = [launch for launch in launches if consoles or files.roles[launch.path] == files.roles[launches[0].path]]
    calls = 0
    for launch in (launch for launch in launches if launch not in reading.parsed):
        log = launch.read(reading)
        reading.parsed[launch] = log.after(calls) if calls and log.numbered_calls else log
        calls += log.numbered_calls
    return [reading.parsed[launch] for launch in launches]


def rows_once(logs: Sequence[LaunchLog]) -> list[Logged]:
    """All rows, except the start of a log that only repeats an earlier one, as a copy by `tee` does."""
    rows: list[Logged] = []
    for index, log in enumerate(logs):
        copied = [min(len(log.rows), len(one.rows)) for one in logs[:index] if start_alike(log.rows, one.rows)]
        rows += log.rows[max(copied, default=0) :]
    return rows


def add_to(run: Run, files: RunFiles, reader: Reader, reading: Reading) -> Run:
    if not files.launches:
        return run
    tracked = read_launches(files, reading, consoles=False)
    logs = tracked if any(log.rows for log in tracked) else tracked + read_launches(files, reading, consoles=True)
    settings: Row = {}
    for log in logs:
        settings |= log.config
    is_new = not run.metrics and not run.generations
    run = replace(run, hyperparameters=settings | run.hyperparameters, rewrites_steps=run.rewrites_steps or is_new)
    if not reader.reads_launches and (rows := rows_once(logs)):
        logged_keys = set[str]().union(*(logged.row for logged in rows))
        once = {key: value for log in logs for key, value in log.summary.items() if key not in logged_keys}
        run = replace(
            run,
            metrics=[partial(_metrics, run, rows, files.name, reading)],
            summary=once | run.summary,
            final_step=run.final_step or (max(one.row.get(STEP) or 0 for one in rows) if logs[-1].has_exited else None),
        )
    return _with_tables(run, tracked, files.name, reader.copied_tables if run.generations else (), reading)


def _metrics(run: Run, tracked: list[Logged], name: str, reading: Reading) -> Iterator[Logged]:
    own = list(rows_of(run.metrics, reading))
    flat = [logged._replace(row=dict(leaves(logged.row))) for logged in own]
    own_keys, keys = (
        set[str]().union(*(one.row for one in rows)) - {STEP, MODE, TIMESTAMP} for rows in (flat, tracked)
    )
    have_steps = all(type(logged.row.get(STEP)) is int for logged in (*own, *tracked))
    if not own:
        yield from tracked
    elif run.rewrites_steps and have_steps and 2 * len(own_keys & keys) > min(len(own_keys), len(keys)):
        yield from merge(tracked, flat, CONSOLE_ROUNDING)
    elif not assign_roles(own_keys):
        yield from interleaved([lambda: tracked], [lambda: own], reading)
    else:
        # Compare without sections, since a script may log `loss` to its file and `train/loss` to its tracker.
        if lacking := sorted(key for key in keys - own_keys if not _copies(key, own_keys)):
            reading.note(
                f"{name} has a metrics log of its own, so {some(lacking, 3)} in {tracked[0].file.name} are left out. "
                "Push that file by itself, with a --run-id, to publish them."
            )
        yield from own


def _copies(key: str, own_keys: Collection[str]) -> bool:
    return key.partition("/")[2] in own_keys or key.replace("/", "_", 1) in own_keys or key.endswith("step")


def _with_tables(run: Run, logs: list[LaunchLog], name: str, copies: Collection[str], reading: Reading) -> Run:
    """Add the tables that hold generations of a mode for which the trainer's own files have none."""
    keys = [key for key in dict.fromkeys(table.key for log in logs for table in log.tables) if key not in copies]
    own_modes = set(map(_mode_of, run.generations))
    taken, left_out = [], []
    for key in keys:
        if (holds_text := tables.holds_generations(logs, key)) is None:
            continue
        if not holds_text or None in own_modes:
            left_out.append(key)
        elif not own_modes or tables.mode_of(key) not in {None, *own_modes}:
            taken.append(key)
    if left_out:
        reading.note(f"{name}: these tables of its tracker are not published: {some(left_out, 3)}.")
    more = [StepLog(partial(tables.steps, logs, key)) for key in taken]
    return replace(run, generations=[*run.generations, *more])


def _mode_of(log: Log) -> str | None:
    return log.defaults.get(MODE) if isinstance(log, JsonLines) else log.mode if isinstance(log, StepLog) else None
