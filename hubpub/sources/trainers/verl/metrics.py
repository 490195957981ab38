"""verl's metrics, from its file logger, its console output or TensorBoard."""

import re
from collections.abc import Iterable, Iterator
from itertools import combinations, islice
from pathlib import Path

from hubpub.errors import InputError
from hubpub.formats import jsonl
from hubpub.formats.text import unzipped_name
from hubpub.metrics.matching import CONSOLE_ROUNDING, merge
from hubpub.metrics.modes import TRAINING_SECTIONS
from hubpub.run import Logged, Reading, Row
from hubpub.sources.claims import RunFiles
from hubpub.sources.trackers import tensorboard
from hubpub.sources.trackers.tensorboard import EVENTS
from hubpub.sources.trainers.verl import console
from hubpub.sources.trainers.verl.files import CONSOLE, FILE_LOG
from hubpub.wording import some

_VALIDATION_KEYS = ("val-", "val/")
_TRAINING_KEYS = (*TRAINING_SECTIONS, "train/", "response_length/")


def rows(files: RunFiles, reading: Reading) -> Iterable[Logged]:
    """Merge the rows of all loggers, preferring the most exact values.

    Any logger may lack rows that another has. For example, the file logger starts its file afresh at every launch.
    """
    consoles = files.of(CONSOLE)
    loggers = {
        FILE_LOG: _file_log_rows(files.of(FILE_LOG), reading),
        CONSOLE: _console_rows(consoles, reading),
        EVENTS: tensorboard.rows(files.of(EVENTS), reading),
    }
    is_rounded = any(_is_rounded(path) for path in consoles)
    if is_rounded:
        loggers[CONSOLE] = loggers.pop(CONSOLE)
    most_exact, *others = (map(_with_mode, rows) for kind, rows in loggers.items() if files.of(kind))
    merged: Iterable[Logged] = most_exact
    for other in others:
        merged = merge(list(merged), list(other), CONSOLE_ROUNDING if is_rounded else 0.0)
    return merged


def _with_mode(logged: Logged) -> Logged:
    """Mark a row as eval only if it has no training metrics.

    verl logs validation scores in the training step's row, except for the validation before training.
    """
    row = logged.row
    trains = any(key.startswith(_TRAINING_KEYS) for key in row)
    row["mode"] = "eval" if not trains and any(key.startswith(_VALIDATION_KEYS) for key in row) else "train"
    return logged


def _file_log_rows(paths: list[Path], reading: Reading) -> Iterator[Logged]:
    for row, path, line in (logged for log in paths for logged in jsonl.rows(log, reading)):
        step, data = row.pop("step", None), row.pop("data", None)
        if type(step) is not int or type(data) is not dict:
            reading.bad_line(path, line, "it lacks the whole `step` and the `data` object of verl's file logger")
            continue
        flat: Row = {"global_step": step, **row}
        flat |= {f"data/{key}" if key in flat or key == "mode" else key: value for key, value in data.items()}
        yield Logged(flat, path, line)


def _console_rows(paths: list[Path], reading: Reading) -> Iterator[Logged]:
    """Read console logs as launches of one run. Rows that an earlier log has, as in a copy by `tee`, are skipped."""
    if len(paths) > 1:
        paths = sorted(paths, key=_first_step)
        _check_one_experiment([path for path in paths if _first_step(path) == 1])
        reading.note(
            f"{some(path.name for path in paths)} are read, in this order, as launches of one run. "
            "If they are separate runs, push each file with a --run-id of its own."
        )
    earlier: set[int] = set()
    for path in paths:
        here: set[int] = set()
        for logged in console.rows(path, reading):
            fingerprint = hash(repr(logged.row)) if len(paths) > 1 else 0
            here.add(fingerprint)
            if fingerprint not in earlier:
                yield logged
        earlier |= here


def _check_one_experiment(fresh_starts: list[Path]) -> None:
    """Refuse logs that each start at step 1 and look like different experiments.

    A job that died early also starts over, but it keeps its experiment name. If a log shows no such name, file names
    are compared without their digits, so `job-1.log` and `job-2.log` are one experiment.
    """
    names = [console.experiment(path) for path in fresh_starts]
    if not all(names):
        names = [re.sub(r"[\W\d_]+", "", Path(unzipped_name(path)).stem) for path in fresh_starts]
    starts = [_first_training_row(path) for path in fresh_starts]
    logs = combinations(zip(fresh_starts, names, starts, strict=True), 2)
    for (one, name, start), (other, other_name, other_start) in logs:
        if name != other_name and start and other_start and start != other_start:
            raise InputError(
                f"{one} and {other.name} both train from step 1, and look like separate experiments. "
                "Push each file by itself, with a --run-id of its own."
            )


def _first_training_row(path: Path) -> str | None:
    rows = (logged.row for logged in console.rows(path, Reading()))
    return next((repr(row) for row in rows if row["global_step"]), None)


def _first_step(path: Path) -> int:
    # Count step 0 as step 1: a fresh launch logs step 0 only if it validates before training.
    return next((max(1, logged.row["global_step"]) for logged in console.rows(path, Reading())), 0)


def _is_rounded(path: Path) -> bool:
    values = (value for logged in islice(console.rows(path, Reading()), 3) for value in logged.row.values())
    return all(round(value, 3) == value for value in values if value == value)
