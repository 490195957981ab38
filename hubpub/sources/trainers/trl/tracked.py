"""A Trainer run in W&B or trackio: its rows under the Trainer's own names, and GRPO's `completions` tables."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

from hubpub.run import EVAL, MODE, STEP, TIMESTAMP, TRAIN, Columns, Logged, Reading, Row, StepRows, in_columns
from hubpub.sources.launches import Launch, LaunchLog, LoggedTable, first_table_rows
from hubpub.sources.trainers.trl import completion_modes as modes
from hubpub.sources.trainers.trl.reward_terms import RewardTerms
from hubpub.sources.trainers.trl.trainer_events import trainer_key
from hubpub.sources.trainers.trl.trainer_log import TrainerLog
from hubpub.sources.trainers.trl.trainer_state import mode_of

TABLE = "completions"
_AXIS = "train/global_step"
# The Trainer sends these to W&B's summary, and not with the rest of its closing row.
_CLOSING_KEYS = ("train_runtime", "train_samples_per_second", "train_steps_per_second", "total_flos", "train_loss")


def is_trainers(launch: Launch) -> bool:
    """OpenRLHF has the same axis, but only for `train/*`."""
    if launch.axes:
        return launch.axes.get("*") == _AXIS
    return any(_AXIS in row for row in launch.first_rows())


def rows(log: LaunchLog, reading: Reading) -> list[Logged]:
    found = list(filter(None, map(_as_trainers, log.rows)))
    if any(key.startswith("profiling/") for logged in log.rows for key in logged.row):
        reading.note("TRL's `profiling/` timings are no metrics of a step, and are left out.")
    closing = {key: log.summary[key] for key in _CLOSING_KEYS if key in log.summary}
    bare = [logged for logged in found if logged.row.keys() <= {STEP, MODE, TIMESTAMP, "epoch"}]
    if bare and closing:
        bare.pop().row.update(closing)
    return [logged for logged in found if not any(logged is other for other in bare)]


def _as_trainers(logged: Logged) -> Logged | None:
    kept = (key for key in logged.row if key != _AXIS and not key.startswith("profiling/"))
    row = {trainer_key(key): logged.row[key] for key in kept}
    return logged._replace(row={MODE: mode_of(row)} | row) if row.keys() - {STEP, TIMESTAMP} else None


def has_completions(logs: Sequence[LaunchLog]) -> bool:
    """The reward and PPO trainers log other tables under the same key."""
    first = first_table_rows(logs, TABLE)
    return bool(first and {"step", "prompt", "completion"} <= first[0].row.keys())


def steps(logs: Sequence[LaunchLog], trainer_log: TrainerLog, reading: Reading) -> Iterator[StepRows]:
    """Each log call sends a row of metrics and then the whole buffer, so that row gives the new completions' mode."""
    calls: defaultdict[int, list[tuple[LoggedTable, Row]]] = defaultdict(list)
    for log in logs:
        for table in (table for table in log.tables if table.key == TABLE):
            earlier = (_as_trainers(log.rows[index]) for index in reversed(range(table.position)))
            calls[table.step].append((table, next((logged.row for logged in earlier if logged), {})))
    metrics = [logged.row for logged in trainer_log.rows]
    terms = RewardTerms.named_in(metrics, reading, trainer_log.arguments_at)

    def read(step: int) -> Iterator[Columns]:
        previous: list[str] = []
        for table, call in calls[step]:
            buffer = table.read()
            texts = [repr(logged.row) for logged in buffer]
            arguments = trainer_log.arguments_at(step)
            for batch in in_columns(buffer[_overlap(previous, texts) :]):
                batch = terms.apply_unless_logged(batch | {"step": [step] * len(batch)}, step, arguments, True)
                labels = [EVAL if call.get(MODE) == EVAL else TRAIN] * len(batch)
                if call.get(MODE) == EVAL and not previous:
                    labels = modes.modes_after_eval(batch, [call], arguments)
                yield batch | {MODE: labels}
            previous = texts or previous

    for step, at_step in sorted(calls.items()):
        facts = terms.facts(step, [call for _, call in at_step], trainer_log.arguments_at(step))
        yield StepRows(step, [*(table.digest.encode() for table, _ in at_step), facts], partial(read, step))


def _overlap(previous: list[str], buffer: list[str]) -> int:
    """How many rows at the buffer's start were in it before. It drops its oldest rows as it gets new ones."""
    ends = (previous[start:] for start, text in enumerate(previous) if [text] == buffer[:1])
    return next((len(end) for end in ends if end == buffer[: len(end)]), 0)
