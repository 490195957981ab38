"""A Trainer run's metrics, from its state files and trackers, with the evidence for its lineage."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce
from hashlib import blake2b
from pathlib import Path

from hubpub.metrics.matching import merge
from hubpub.metrics.modes import has_loss_or_reward
from hubpub.naming import TIMING_KEY
from hubpub.run import History, Logged, Row
from hubpub.sources.launches import LaunchLog
from hubpub.sources.run_names import checkpoint_step
from hubpub.sources.trainers.trl import trainer_state
from hubpub.sources.trainers.trl.trainer_state import State

_NOT_IN_MARKS = ("timestamp_utc", "total_flos")


@dataclass
class TrainerLog:
    states: list[State]
    # All rows in the order logged, including steps that were trained again after a restart.
    rows: list[Logged] = field(default_factory=list)
    event_rows: list[Logged] = field(default_factory=list)
    # The training arguments of each launch, with the first step that it logged.
    arguments: list[tuple[int, Row]] = field(default_factory=list)

    def arguments_at(self, step: int) -> Row:
        """The training arguments of the last launch that could have logged this step."""
        for start, arguments in reversed(self.arguments):
            if start <= step:
                return arguments
        return self.arguments[0][1] if self.arguments else {}


def combined(
    states: list[State], in_events: list[LaunchLog], tracked: list[LaunchLog], recorded: Sequence[LaunchLog] = ()
) -> TrainerLog:
    """`tracked` has the launches in W&B or trackio. Their rows count as events, and so do the recorder's."""
    event_rows = reduce(merge, ([row for log in logs for row in log.rows] for logs in (recorded, tracked, in_events)))
    arguments = (
        [(log.rows[0].row["global_step"], log.config) for log in logs if log.rows and log.config]
        for logs in (in_events, tracked, recorded)
    )
    rows = merge(trainer_state.all_attempts(states), event_rows)
    return TrainerLog(states, rows, event_rows, next(filter(None, arguments), []))


def is_training_row(row: Row) -> bool:
    """Whether the row is a training step's own row, and not an eval, the final summary or a callback's extra row."""
    return row["mode"] == "train" and has_loss_or_reward(row)


def final_step(log: TrainerLog) -> int | None:
    """The newest state's step, if training ends there and no later launch has gone back."""
    if not log.states or not log.rows:
        return None
    state = log.states[-1]
    has_gone_back = bool(state.rows) and log.rows[-1].row["global_step"] < state.rows[-1].row["global_step"]
    return state.step if 0 < (state.whole_number("max_steps") or 0) <= state.step and not has_gone_back else None


def history(log: TrainerLog, state_paths: list[Path], completion_steps: list[int]) -> History | None:
    line = _saved_line(log)
    if not line:
        return None
    evaluated = {row["global_step"] for row in line if row["mode"] == "eval"}
    trained = [logged.row["global_step"] for logged in log.event_rows if is_training_row(logged.row)]
    # Ignore completions at a step with an eval: `eval_on_start` writes them for a step that the parent run trained.
    first_own = min(trained + [step for step in completion_steps if step not in evaluated], default=None)
    saved = {checkpoint_step(path.parent) for path in state_paths} | {state.step for state in log.states}
    timed_keys = set(filter(TIMING_KEY.search, set().union(*line)))
    return History(
        trail=_trail(line),
        first_own_step=first_own,
        checkpoints=sorted(step for step in saved if step is not None),
        last_unseen_step=_last_unseen_step(log, line, min(trained + completion_steps, default=0)),
        first_timed_row=next((index for index, row in enumerate(line) if any(map(row.get, timed_keys))), None),
        save_steps=log.states[-1].whole_number("save_steps") if log.states else None,
    )


def _saved_line(log: TrainerLog) -> list[Row]:
    """The rows that a run resumed from here would inherit: the newest state's rows, then the later event rows."""
    line = log.states[-1].values if log.states else []
    saved_rows, saved_step = len(line), line[-1]["global_step"] if line else -1
    for row in (logged.row for logged in log.event_rows if logged.row["global_step"] > saved_step):
        while len(line) > saved_rows and line[-1]["global_step"] >= row["global_step"] + (not is_training_row(row)):
            line.pop()
        line.append(row)
    return line


def _trail(line: list[Row]) -> str:
    """Build `History.trail`. Numbers are hashed as float32, so a state file and events give the same digests."""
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
