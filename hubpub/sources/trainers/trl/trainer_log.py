"""A Trainer run's metrics, from its state files and its events, with the evidence for its lineage."""

import re
from array import array
from dataclasses import dataclass, field
from hashlib import blake2b
from itertools import pairwise
from pathlib import Path

from hubpub.formats import events
from hubpub.metrics.matching import merge
from hubpub.metrics.modes import has_loss_or_reward
from hubpub.run import History, Logged, Reading, Row
from hubpub.sources.run_names import checkpoint_step
from hubpub.sources.trainers.trl import trainer_events, trainer_state
from hubpub.sources.trainers.trl.trainer_state import State

_TIMING_KEY = re.compile(r"(^|[_/ ])(time|runtime|timing|seconds?)($|[_/ ])", re.IGNORECASE)
_NOT_IN_MARKS = ("timestamp_utc", "total_flos")


@dataclass
class TrainerLog:
    states: list[State]
    # Every attempt, in the order logged.
    rows: list[Logged] = field(default_factory=list)
    event_rows: list[Logged] = field(default_factory=list)
    # The training arguments of each launch, with the first step that it logged.
    arguments: list[tuple[int, Row]] = field(default_factory=list)
    model_config: Row = field(default_factory=dict)

    def arguments_at(self, step: int) -> Row:
        """Those of the last launch that can have written this step."""
        earlier = [arguments for start, arguments in self.arguments if start <= step]
        return earlier[-1] if earlier else self.arguments[0][1] if self.arguments else {}


def read_log(state_paths: list[Path], event_paths: list[Path], reading: Reading, *, may_be_live: bool) -> TrainerLog:
    log = TrainerLog(trainer_state.read_states(state_paths, reading, may_be_live=may_be_live))
    for launch in events.launches(event_paths):
        rows = trainer_events.rows(launch, reading)
        log.event_rows += rows
        log.model_config = trainer_events.json_text(launch, "model_config") or log.model_config
        if rows and (arguments := trainer_events.json_text(launch, "args")):
            log.arguments.append((rows[0].row["global_step"], arguments))
    log.rows = merge(trainer_state.all_attempts(log.states), log.event_rows)
    return log


def is_training_row(row: Row) -> bool:
    """Not an eval, the closing row or a callback's extra row, which all share a step with one."""
    return row["mode"] == "train" and has_loss_or_reward(row)


def started_over(log: TrainerLog) -> bool:
    """Whether a later launch kept nothing of an earlier one, as when two experiments share a folder."""
    steps = [logged.row["global_step"] for logged in log.rows if is_training_row(logged.row)]
    is_from_start = bool(steps) and _last_unseen_step(log, [], steps[0]) is None
    return is_from_start and any(later <= steps[0] < earlier for earlier, later in pairwise(steps))


def history(log: TrainerLog, state_paths: list[Path], completion_steps: list[int]) -> History | None:
    line = _saved_line(log)
    if not line:
        return None
    evaluated = {row["global_step"] for row in line if row["mode"] == "eval"}
    trained = [logged.row["global_step"] for logged in log.event_rows if is_training_row(logged.row)]
    # The completions of a step with an eval may come from an eval on start, after another run trained it.
    first_own = min(trained + [step for step in completion_steps if step not in evaluated], default=None)
    saved = {checkpoint_step(path.parent) for path in state_paths} | {state.step for state in log.states}
    timed_keys = set(filter(_TIMING_KEY.search, set().union(*line)))
    return History(
        trail=_trail(line),
        first_own_step=first_own,
        checkpoints=sorted(step for step in saved if step is not None),
        last_unseen_step=_last_unseen_step(log, line, min(trained + completion_steps, default=0)),
        first_timed_row=next((index for index, row in enumerate(line) if any(map(row.get, timed_keys))), None),
        save_steps=log.states[-1].whole_number("save_steps") if log.states else None,
    )


def _saved_line(log: TrainerLog) -> list[Row]:
    """The history that a checkpoint saved now would hand to a child: the newest state, and the steps after it."""
    line = [logged.row for logged in log.states[-1].rows] if log.states else []
    saved_rows, saved_step = len(line), line[-1]["global_step"] if line else -1
    for row in (logged.row for logged in log.event_rows if logged.row["global_step"] > saved_step):
        while len(line) > saved_rows and line[-1]["global_step"] >= row["global_step"] + (not is_training_row(row)):
            line.pop()
        line.append(row)
    return line


def _trail(line: list[Row]) -> str:
    """Of the numbers as events hold them, so that a row has one mark wherever it was read."""
    digest = blake2b(digest_size=8)
    marks = []
    for row in line:
        numbers = (key for key, value in row.items() if isinstance(value, int | float) and abs(value) < 2**127)
        keys = sorted(key for key in numbers if key not in _NOT_IN_MARKS)
        digest.update("\0".join(keys).encode(errors="replace") + array("f", [row[key] for key in keys]).tobytes())
        marks.append(f"{row['global_step']}:{digest.hexdigest()}")
    return " ".join(marks)


def _last_unseen_step(log: TrainerLog, line: list[Row], first_seen: int) -> int | None:
    earlier = [row["global_step"] for row in line if is_training_row(row) and row["global_step"] < first_seen]
    if earlier or log.states:
        return max(earlier, default=None)
    # With events alone, only the logging interval shows that steps are missing.
    interval = log.arguments_at(first_seen).get("logging_steps")
    return first_seen - int(interval) if isinstance(interval, int | float) and 1 <= interval < first_seen else None
