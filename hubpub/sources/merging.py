"""Make one run of what a trainer's reader has read, a script's own logs, and the run's trackers and consoles."""

import heapq
import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from hubpub.formats import jsonl
from hubpub.metrics.matching import CONSOLE_ROUNDING, merge
from hubpub.metrics.names import assign_roles
from hubpub.run import MODE, STEP, TIMESTAMP, JsonLines, Log, Logged, Reading, Row, Run, StepLog, each_row, leaves
from hubpub.sources.json_logs import json_log, logs_training, with_step
from hubpub.sources.launches import LaunchLog, start_alike
from hubpub.sources.reader import Reader
from hubpub.sources.roles import MORE_GENERATIONS, OWN_GENERATIONS, OWN_METRICS, RunFiles
from hubpub.sources.trackers import tables, tensorboard
from hubpub.wording import some

# From the most exact values to the least.
_TRACKER, _LOG_FILE, _CONSOLE, _EVENTS, _ROUNDED_CONSOLE = range(5)


class _Logger(NamedTuple):
    """One of the places in which a run keeps its metrics."""

    exactness: int
    rows: list[Logged]

    def keys(self) -> set[str]:
        return set[str]().union(*(logged.row for logged in self.rows)) - {STEP, MODE, TIMESTAMP}


def read_run(files: RunFiles, reader: Reader, reading: Reading) -> Run:
    run = reader.read(files, reading)
    script_generations = files.of(OWN_GENERATIONS) or ([] if run.generations else files.of(MORE_GENERATIONS))
    run = replace(run, generations=[*run.generations, *(json_log(path, reading) for path in script_generations)])
    script_metrics = [json_log(path, reading) for path in files.of(OWN_METRICS)]
    is_fuller = reading.step_column or reading.reward_column or any(map(logs_training, files.of(OWN_METRICS)))
    if script_metrics and is_fuller:
        run = replace(run, metrics=script_metrics, history=None)
    if files.launches or (reader.takes_events and files.of(tensorboard.EVENTS)):
        run = _with_loggers(run, files, reader, reading)
    if script_metrics and not is_fuller:
        trainers = run.metrics
        run = replace(run, metrics=[lambda: _by_step(_rows_of(trainers, reading), _rows_of(script_metrics, reading))])
    return run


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
        copies = (other for other in logs[:index] if start_alike(log.values, other.values))
        rows += log.rows[max((len(other.rows) for other in copies), default=0) :]
    return rows


def _with_loggers(run: Run, files: RunFiles, reader: Reader, reading: Reading) -> Run:
    tracked = read_launches(files, reading, consoles=False)
    # Other trainers print their metrics under other names, or in another order, than they track them.
    needs_console = reader.is_scattered or not any(log.rows for log in tracked)
    printed = read_launches(files, reading, consoles=True) if needs_console else []
    logs = printed + tracked if any(log.rows for log in tracked) else tracked + printed
    settings: Row = {}
    for log in logs:
        settings |= log.config
    run = replace(
        run,
        hyperparameters=settings | run.hyperparameters,
        source_model=run.source_model or next(filter(None, (log.source_model for log in logs)), None),
        rewrites_steps=run.rewrites_steps or not (run.metrics or run.generations),
    )
    if not reader.reads_launches:
        loggers = [
            _Logger(_TRACKER, rows_once(tracked)),
            _Logger(_ROUNDED_CONSOLE if any(map(_is_rounded, printed)) else _CONSOLE, rows_once(printed)),
        ]
        logged_keys = set[str]().union(*(logger.keys() for logger in loggers))
        once = {key: value for log in logs for key, value in log.summary.items() if key not in logged_keys}
        ended = [log for log in (*tracked[-1:], *printed[-1:]) if log.has_exited]
        run = replace(
            run,
            metrics=_merged_metrics(run, loggers, files, reader, reading),
            summary=once | run.summary,
            final_step=run.final_step or max((row.get(STEP) or 0 for log in ended for row in log.values), default=None),
        )
    return _with_tables(run, tracked, files.name, reader.copied_tables if run.generations else (), reading)


def _is_rounded(log: LaunchLog) -> bool:
    values = (value for row in log.values[:3] for value in row.values() if type(value) is float and value == value)
    return all(round(value, 3) == value for value in values)


def _merged_metrics(
    run: Run, loggers: list[_Logger], files: RunFiles, reader: Reader, reading: Reading
) -> Sequence[Log]:
    """Each row once, with its most exact values. Any logger may lack rows that another has."""
    events = partial(tensorboard.rows, files.of(tensorboard.EVENTS) if reader.takes_events else [], reading)
    loggers = [logger for logger in loggers if logger.rows]
    if not loggers and not run.metrics:
        return [events] if events.args[0] else []
    in_file = list(_rows_of(run.metrics, reading))
    flat = [logged._replace(row=dict(leaves(logged.row))) for logged in in_file]
    loggers = [_Logger(_LOG_FILE, flat), *loggers, _Logger(_EVENTS, list(events()))]
    loggers = [logger for logger in loggers if logger.rows]
    if not loggers:
        return run.metrics
    main, *others = loggers
    copies, apart, main_keys = [main], [], main.keys()
    for logger in others:
        keys = logger.keys()
        have_steps = all(type(logged.row.get(STEP)) is int for logged in (*main.rows, *logger.rows))
        if run.rewrites_steps and have_steps and 2 * len(main_keys & keys) > min(len(main_keys), len(keys)):
            copies.append(logger)
        elif not assign_roles(main_keys) or (run.rewrites_steps and not assign_roles(keys)):
            apart.append(logger)
        elif lacking := sorted(key for key in keys - main_keys if not _copies(key, main_keys)):
            reading.note(
                f"{files.name} has a metrics log of its own, so {some(lacking, 3)} in {logger.rows[0].file.name} are "
                "left out. Push that file by itself, with a --run-id, to publish them."
            )
    copies.sort(key=lambda logger: logger.exactness)
    rows = copies[0].rows if copies[1:] or not in_file else in_file
    for logger in copies[1:]:
        rows = merge(rows, logger.rows, CONSOLE_ROUNDING if logger.exactness == _ROUNDED_CONSOLE else 0.0)
    for logger in apart:
        rows = list(_by_step(rows, logger.rows) if assign_roles(main_keys) else _by_step(logger.rows, rows))
    return [lambda: rows]


def _copies(key: str, main_keys: Collection[str]) -> bool:
    """Compares without sections, since a script may log `loss` to its file and `train/loss` to its tracker."""
    return key.partition("/")[2] in main_keys or key.replace("/", "_", 1) in main_keys or key.endswith("step")


def _by_step(training: Iterable[Logged], more: Iterable[Logged]) -> Iterable[Logged]:
    """Put more rows among a training's at their steps, since a log whose steps go back would be taken for a restart."""

    def step(logged: Logged) -> float:
        return logged.row[STEP] if type(logged.row.get(STEP)) is int else math.inf

    return heapq.merge(training, sorted(more, key=step), key=step)


def _rows_of(logs: Sequence[Log], reading: Reading) -> Iterator[Logged]:
    """The rows of metrics logs, each with its step as `global_step`."""
    for log in logs:
        if isinstance(log, JsonLines):
            yield from (with_step(logged, ["step", *log.rename]) for logged in jsonl.rows(log.path, reading))
        else:
            assert callable(log), "only generations come step by step"
            yield from (with_step(logged, ["step"]) for logged in each_row(log()))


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
