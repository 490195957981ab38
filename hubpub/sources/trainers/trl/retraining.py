"""Find what earlier trainings left in a Trainer's output folder, by whose checkpoints and completions are there."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import islice, takewhile
from pathlib import Path

from hubpub.errors import InputError
from hubpub.formats import parquet
from hubpub.run import STEP, Columns, Logged, Reading, Row
from hubpub.sources.checkpoints.model_files import ARGUMENTS
from hubpub.sources.folders import newest_change
from hubpub.sources.launches import LaunchLog
from hubpub.sources.leftovers import Leftovers
from hubpub.sources.restarts import LoggerRecord, earlier_records, split_at_restarts
from hubpub.sources.run_names import checkpoint_step
from hubpub.sources.trainers.trl import completion_modes as modes
from hubpub.sources.trainers.trl import console, settings
from hubpub.sources.trainers.trl.recording import RecordedTraining
from hubpub.sources.trainers.trl.trainer_log import is_training_row
from hubpub.sources.trainers.trl.trainer_state import State

# Means of rewards that are 0 or 1 can match by chance, so several steps must.
_COMPARED_STEPS = 3
_CERTAIN_STEPS = 6


class Retraining:
    """Collects a folder's logs, and then adds all that is not the last training's to the reading's `Leftovers`."""

    def __init__(self, states: list[State], completions: Mapping[Path, int], reading: Reading) -> None:
        self._reading, self._leftovers = reading, Leftovers.of(reading)
        self._printed: list[Logged] = []
        self._completions, self._file_at = completions, {step: path for path, step in completions.items()}
        self._states = {LoggerRecord(state.rows, is_whole=True): state for state in states}
        self._loggers = [[record] for record in self._states]
        self._recorded = LoggerRecord([]), RecordedTraining()
        self._arguments: dict[Path, Row] = {}
        saves = [checkpoint_step(path.parent) or state.step for state in states for path in state.copies]
        self._first_save = min([*saves, *(state.whole_number("save_steps") or 0 for state in states)], default=0)

    def add_launches(self, logs: Sequence[LaunchLog], *, is_appended: bool) -> None:
        """A script's own events have the Trainer's tags but not its arguments, and may come from several ranks."""
        rows = [logged for log in logs for logged in log.rows]
        arguments = {log.rows[0].file: log.config for log in logs if log.rows}
        trainings = split_at_restarts(rows, is_appended=is_appended, may_overlap=not all(arguments.values()))
        self._loggers.append([LoggerRecord(rows) for rows in trainings])
        self._arguments |= arguments

    def add_appended(self, rows: list[Logged], *, is_console: bool = False) -> None:
        self._printed += rows if is_console else []
        trainings = split_at_restarts(rows, is_appended=True)
        self._loggers.append([LoggerRecord(rows, is_rounded=is_console, may_be_stray=is_console) for rows in trainings])

    def add_recorded(self, training: RecordedTraining | None) -> None:
        """The last one that was recorded. A later one may not have been."""
        if training:
            record = LoggerRecord(training.metrics, is_whole=not training.journals[0].began.step)
            self._recorded = record, training
            self._loggers.append([record] if record.rows else [])
            self._arguments |= {journal.path: journal.began.settings for journal in training.journals}

    def leave_out_earlier_trainings(self) -> RecordedTraining | None:
        """Returns the last training, if it was recorded."""
        records, (recorded, training) = [record for logger in self._loggers for record in logger], self._recorded
        trained = [record for record in records if record.marker]
        # Until it logs a step, only the files' times tell it from another training.
        has_only_begun = recorded.is_whole and not recorded.marker
        began = newest_change(journal.path for journal in training.journals)
        if has_only_begun and newest_change({logged.file for one in trained for logged in one.rows}) <= began:
            earlier = trained
            self._leftovers.files.update(self._completions)
        else:
            earlier = earlier_records(self._loggers, self._was_overwritten, self._first_save)
            earlier += [recorded] if has_only_begun else []
        last = [record for record in records if record not in earlier]
        earlier += [one for one in last if console.is_of_earlier_training(one.values, self._printed, self._reading)]
        last = [record for record in last if record not in earlier]
        if unlogged := self._steps_of_a_training_without_logs(last):
            earlier, last = earlier + last, []
        for record in earlier:
            self._leftovers.add(record.rows)
            self._leftovers.files.update(self._states[record].copies if record in self._states else ())
        if unlogged:
            self._leftovers.files.update(path for path, step in self._completions.items() if step > unlogged[-1])
        elif last and any(self._lost_completions(last[0], record) for record in earlier):
            # The last training logs none.
            self._leftovers.files.update(self._completions)
        elif last:
            rows = [row for record in last for row in record.values]
            stale = self._leftovers.among(self._completions, rows)
            self._leftovers.files.update(stale - self._written_since_last_row(stale, rows, earlier))
        return training if training.journals and recorded not in earlier else None

    def _was_overwritten(self, record: LoggerRecord, rival: LoggerRecord) -> bool:
        """Whether the rival's checkpoints or completions lie where the record's training wrote its own."""
        arguments = self._arguments.get(record.rows[0].file, {})
        if state := self._states.get(record):
            arguments = state.facts | settings.pickled_arguments(state.path.with_name(ARGUMENTS), Reading())
        interval = arguments.get("save_steps") if arguments.get("save_strategy", "steps") == "steps" else None
        saved = [checkpoint_step(path.parent) for path in self._states[rival].copies] if rival in self._states else []
        reached = record.values[-1][STEP] or 0
        if type(interval) is int and interval > 0 and any(at and at < reached and not at % interval for at in saved):
            return True
        return arguments.get("log_completions") is not False and self._lost_completions(record, rival)

    def _lost_completions(self, record: LoggerRecord, rival: LoggerRecord) -> bool:
        """Whether the completions of the record's first steps are the rival's."""
        means, rivals_means = self._means([record]), self._means([rival])
        steps = list(islice((step for step in means if step in rivals_means), _COMPARED_STEPS))
        return bool(steps) and self._fit(steps, rivals_means) and not self._fit(steps, means)

    def _steps_of_a_training_without_logs(self, records: list[LoggerRecord]) -> list[int]:
        """Without a tracker, a retraining shows only by its completions until it saves its first checkpoint."""
        means = self._means(record for record in records if not record.is_rounded)
        steps = sorted(means)
        if not steps or steps[0] > 2:
            return []
        is_newer = newest_change([self._file_at[steps[0]]]) > newest_change([self._file_at[steps[-1]]])
        # With the same seed, its first completions may be the same.
        early = [step for step in steps[1:_CERTAIN_STEPS] if is_newer and step <= self._first_save]
        branch = next((at for at, step in enumerate([steps[0], *early]) if not self._fit([step], means)), None)
        if branch is None or not (overwritten := self._overwritten(steps[branch:], means)):
            return []
        new = steps[:branch] + overwritten
        old = steps[len(new) :][:_CERTAIN_STEPS]
        telling = sum(modes.rewards_vary(self._rewards(step, means)) for step in old)
        return new if self._fit(old, means) and telling >= (2 if is_newer else _CERTAIN_STEPS) else []

    def _written_since_last_row(self, stale: set[Path], rows: list[Row], earlier: list[LoggerRecord]) -> set[Path]:
        """The files past the last training's metrics that are its own, as an earlier one's means do not fit them."""
        means, end = self._means(earlier) if stale else {}, max((row[STEP] or 0 for row in rows), default=0)
        last_new = max(self._overwritten(sorted(step for step in means if step > end), means), default=end)
        return {path for path in stale if end < self._completions[path] <= last_new}

    def _overwritten(self, steps: list[int], means: Mapping[int, Row]) -> list[int]:
        """The first steps, whose files lack these means. The last file must have them, or the means prove nothing."""
        return list(takewhile(lambda step: not self._fit([step], means), steps)) if self._fit(steps[-1:], means) else []

    def _means(self, records: Iterable[LoggerRecord]) -> dict[int, Row]:
        """The rows whose means are those of one file: no evaluation overwrote it, and they cover only that step."""
        rows = (row for record in records for row in record.values if row[STEP] is not None)
        by_step = modes.rows_by_step(rows) if self._file_at else {}
        trained = {step: row for step, at_step in by_step.items() for row in at_step if is_training_row(row)}
        return {
            step: row
            for step, row in trained.items()
            if step in self._file_at and (step == 1 or step - 1 in trained) and not modes.evals_in(by_step[step])
        }

    def _fit(self, steps: list[int], means: Mapping[int, Row]) -> bool:
        return all(modes.has_means(self._rewards(step, means), means[step]) for step in steps)

    def _rewards(self, step: int, means: Mapping[int, Row]) -> Columns:
        # A fault is reported when the completions are read.
        with suppress(InputError, OSError):
            if batches := list(parquet.batches_in(self._file_at[step].read_bytes(), self._file_at[step])):
                batch = Columns.concatenated(batches)
                terms = {f"rewards/{name}": column for name, column in batch.cells.items()}
                logged = {key.removesuffix("/mean") for key in means[step]}
                return Columns({term: terms[term] for term in terms.keys() & logged}, batch.places)
        return Columns({}, [])
