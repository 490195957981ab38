"""The recorder's journals in an output folder: which launches are its last training, and what they say of it."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

import msgspec

from hubpub.errors import newer_format
from hubpub.formats import jsonl, recording
from hubpub.formats.recording import (
    BatchScored,
    CheckpointSaved,
    EvaluationEnded,
    MetricsLogged,
    TrainingBegan,
    TrainingEnded,
)
from hubpub.naming import digest
from hubpub.run import (
    EVAL,
    MODE,
    OUTSIDE_TRAINING,
    STEP,
    TIMESTAMP,
    TRAIN,
    Logged,
    Reading,
    RecordedFacts,
    Resumed,
    Row,
)
from hubpub.sources.launches import LaunchLog
from hubpub.sources.leftovers import Leftovers
from hubpub.sources.trainers.trl.trainer_state import State, mode_of
from hubpub.wording import some


class RecordedEvaluation(NamedTuple):
    entry: EvaluationEnded
    is_in_training: bool
    # The trainer had gone back to its best step's weights.
    is_of_best: bool
    # That of its metrics. If it logged none, any text that no other has.
    time: str

    @property
    def kind(self) -> tuple[str, str]:
        return self.entry.prefix, self.entry.problems


@dataclass(eq=False)
class RecordedLaunch:
    """Of one launch that began to train."""

    path: Path
    began: TrainingBegan
    metrics: list[Logged] = field(default_factory=list)
    batches: list[BatchScored] = field(default_factory=list)
    evaluations: list[RecordedEvaluation] = field(default_factory=list)
    saves: list[int] = field(default_factory=list)
    ended: TrainingEnded | None = None
    # The step of its checkpoint from which a launch without the recorder went on.
    left_at: float = math.inf

    @property
    def id(self) -> str:
        return self.began.saved_by.launch

    @property
    def last_step(self) -> int:
        steps = [*(batch.step for batch in self.batches), *(logged.row[STEP] for logged in self.metrics)]
        return max([self.began.step, *steps])

    def notice(self, state: State) -> None:
        """A resume without the recorder hands this launch's mark on, in states that have other rows for its steps."""
        own = {_telling(logged.row) for logged in self.metrics}
        trained = [row for row in state.values if "loss" in row and row[STEP] > self.began.step]
        if others := list(takewhile(lambda row: _telling(row) not in own, reversed(trained))):
            saves = (step for step in self.saves if step < others[-1][STEP])
            self.left_at = min(self.left_at, max(saves, default=math.inf))


@dataclass(frozen=True)
class RecordedBatch:
    scored: BatchScored
    eval_set: str | None
    is_superseded: bool


@dataclass
class RecordedTraining:
    # In the order in which they were launched.
    journals: list[RecordedLaunch] = field(default_factory=list)

    @property
    def metrics(self) -> list[Logged]:
        return [logged for journal in self.journals for logged in journal.metrics]

    @property
    def logs(self) -> list[LaunchLog]:
        return [LaunchLog(journal.metrics, journal.began.settings) for journal in self.journals]

    @property
    def last(self) -> TrainingBegan:
        return self.journals[-1].began

    def covers(self, step: int) -> bool:
        """Whether a recorded launch trained the step, or began with it."""
        spans = ((one.began.step + bool(one.began.step), min(one.last_step, one.left_at)) for one in self.journals)
        return any(first <= step <= last for first, last in spans)

    @cached_property
    def _outside_names(self) -> dict[str, str]:
        """By their time, the sets of the evaluations that have other problems or weights than the training's own."""
        found = [one for journal in self.journals for one in journal.evaluations]
        usual = {one.kind for one in found if one.is_in_training} or {one.kind for one in found[:1]}
        others = [one for one in found if one.kind not in usual or one.is_of_best]
        names: dict[tuple[str, str], str] = {}
        for prefix, problems in dict.fromkeys(one.kind for one in others):
            earlier = sum(other == prefix for other, _ in names)
            names[prefix, problems] = OUTSIDE_TRAINING + prefix + (f"-{earlier + 1}" if earlier else "")
        return {one.time: names[one.kind] for one in others}

    def _set_of(self, evaluation: RecordedEvaluation) -> str | None:
        prefix = evaluation.entry.prefix
        return self._outside_names.get(evaluation.time, None if prefix == EVAL else prefix.removeprefix(f"{EVAL}_"))

    def relabelled(self, metrics: list[Logged]) -> list[Logged]:
        """With other names for an evaluation outside training, which would pass for its step's."""
        prefixes = {
            one.time: (one.entry.prefix, self._outside_names[one.time])
            for journal in self.journals
            for one in journal.evaluations
            if one.time in self._outside_names and one.entry.prefix.startswith(EVAL)
        }

        def renamed(row: Row) -> Row:
            old, new = prefixes[row[TIMESTAMP]]
            return {new + key.removeprefix(old) if key.startswith(f"{old}_") else key: row[key] for key in row}

        return [one._replace(row=renamed(one.row)) if one.row.get(TIMESTAMP) in prefixes else one for one in metrics]

    @cached_property
    def batches(self) -> dict[RecordedLaunch, list[RecordedBatch]]:
        """A resume supersedes what came after its checkpoint, and an evaluation an earlier one of its step and set."""
        found: dict[RecordedLaunch, list[RecordedBatch]] = {}
        counts_until, evaluated = self._last_steps_that_count(), set()
        for journal in reversed(self.journals):
            until, by_number = counts_until.get(journal, -1), {batch.batch: batch for batch in journal.batches}
            trained = (batch for batch in journal.batches if batch.mode == TRAIN)
            found[journal] = [RecordedBatch(batch, None, batch.step > until) for batch in trained]
            for evaluation, name in ((one.entry, self._set_of(one)) for one in reversed(journal.evaluations)):
                batches = [by_number[number] for number in evaluation.batches if number in by_number]
                step = batches[0].step if batches else 0
                is_superseded = step > until or (step, name, evaluation.problems) in evaluated
                found[journal] += [RecordedBatch(batch, name, is_superseded) for batch in batches]
                evaluated |= set() if is_superseded else {(step, name, evaluation.problems)}
        return {journal: found[journal] for journal in self.journals}

    def _last_steps_that_count(self) -> dict[RecordedLaunch, float]:
        """For the last launch and those that it descends from. It may have gone back to any launch's checkpoint."""
        until: dict[RecordedLaunch, float] = {}
        step, wanted = math.inf, self.journals[-1].id
        for journal in reversed(self.journals):
            if journal.id == wanted:
                until[journal], step = min(step, journal.left_at), min(step, journal.began.step)
                wanted = journal.began.resumed.launch if journal.began.resumed else ""
        return until

    def facts(self) -> RecordedFacts:
        """A launch's id includes the folder. Training on in a copy of a folder must not pass for its original."""
        folder, first = self.last.saved_by.folder, self.journals[0].began
        launches = [digest(journal.id, folder) for journal in self.journals]
        resumes: list[Resumed] = []
        for began in (journal.began for journal in self.journals):
            if began.resumed and began.resumed.folder != began.saved_by.folder:
                is_copy = began.resumed.launch in {journal.id for journal in self.journals}
                resumes.insert(0, Resumed(began.step, digest(began.resumed.launch, began.resumed.folder), is_copy))
        # The folder may have been emptied but for a checkpoint, as on a new machine.
        if first.resumed and first.resumed.folder == folder:
            launches.insert(0, digest(first.resumed.launch, folder))
        superseded = Counter[tuple[int, str]]()
        for batch in (one.scored for batches in self.batches.values() for one in batches if one.is_superseded):
            superseded[batch.step, batch.mode] += batch.rollouts
        abandoned = [(step, mode, rows) for (step, mode), rows in sorted(superseded.items()) if rows]
        return RecordedFacts(launches, resumes, abandoned)

    @property
    def reward_rule(self) -> str:
        weighted = zip(self.last.reward_functions, self.last.reward_weights, strict=False)
        terms = " + ".join(f"{weight:g} × {name}" for name, weight in weighted)
        return f"Recorded in training, as {terms}. A function that gave None or NaN is left out of the sum."


def trainings_in(paths: Sequence[Path], reading: Reading) -> list[RecordedTraining]:
    """In the order of their last launches."""
    trainings: list[RecordedTraining] = []
    by_launch: dict[object, RecordedTraining] = {}
    for journal in filter(None, (_journal(path, reading) for path in paths)):
        # A job that was killed before its first save starts from the same checkpoint again, wherever that lies.
        origin = journal.began.resumed.launch if journal.began.resumed else journal.began.step or journal.id
        training = by_launch[journal.id] = by_launch.setdefault(origin, RecordedTraining())
        training.journals.append(journal)
        trainings = [*(other for other in trainings if other is not training), training]
    return trainings


def without_earlier_trainings(
    trainings: Sequence[RecordedTraining], states: list[State], logs: Sequence[LaunchLog], leftovers: Leftovers
) -> list[State]:
    """Add to `leftovers` what the journals show to be from before the last training, and return the other states."""
    if not trainings:
        return states
    *earlier, last = trainings
    first, owners = last.journals[0].began, {journal.id: journal for one in trainings for journal in one.journals}
    leftovers.add(logged for training in earlier for logged in training.metrics)
    if not first.step:
        times = ((logged, str(logged.row.get(TIMESTAMP))) for log in logs for logged in log.rows)
        leftovers.add(logged for logged, time in times if time.endswith("+00:00") and time < first.time)
    for state in states:
        if not (mark := recording.saved_by(state.facts)) or not (journal := owners.get(mark.launch)):
            continue
        if journal in last.journals:
            journal.notice(state)
        else:
            leftovers.add(state.rows)
            leftovers.files.update(state.copies)
    return [state for state in states if state.path not in leftovers.files]


def _journal(path: Path, reading: Reading) -> RecordedLaunch | None:
    entries = list(_entries(path, reading))
    start, began = next(((at, one) for at, (one, _) in enumerate(entries) if type(one) is TrainingBegan), (0, None))
    # Before a resume, the trainer has neither the checkpoint's weights nor its step.
    kept = entries[start if began and began.step else 0 :] if began else []
    if len(kept) < len(entries):
        reading.note(f"{path}: an evaluation outside the training is left out, as nothing says which step it is of.")
    if not began:
        return None
    journal = RecordedLaunch(path, began)
    for entry, line in kept:
        match entry:
            case BatchScored():
                journal.batches.append(entry)
            case EvaluationEnded():
                is_in_training = line > entries[start][1] and not journal.ended
                is_of_best = bool(journal.ended and journal.ended.loaded_best)
                # `predict()` logs no metrics.
                last = journal.metrics[-1] if journal.metrics else None
                time = last.row[TIMESTAMP] if last and last.line == line - 1 else f"{path.name} {line}"
                journal.evaluations.append(RecordedEvaluation(entry, is_in_training, is_of_best, time))
            case CheckpointSaved():
                journal.saves.append(entry.step)
            case TrainingEnded():
                journal.ended = entry
            case MetricsLogged(time, row) if type(step := row.pop("step", None)) is int:
                journal.metrics.append(Logged({MODE: mode_of(row), **row, STEP: step, TIMESTAMP: time}, path, line))
    # One that died before its first batch must not hide the training that the folder still holds.
    return journal if journal.batches or journal.metrics else None


def _telling(row: Row) -> str:
    """Not the whole row, which a callback may add to after it is recorded."""
    return repr([row.get(key) for key in (STEP, "loss", "step_time")])


def _entries(path: Path, reading: Reading) -> Iterator[tuple[recording.Entry, int]]:
    for row, _, line in jsonl.rows(path, reading):
        if type(version := row.get("version")) is int and version > recording.VERSION:
            raise newer_format(str(path), version, recording.VERSION)
        try:
            yield msgspec.convert(row, recording.AnyEntry), line
        except msgspec.ValidationError:
            reading.bad_line(path, line, "it is no entry that the recorder writes")


def note_gaps(training: RecordedTraining, reading: Reading) -> None:
    for journal, batches in training.batches.items():
        whole = {batch.scored.batch for batch in batches}
        if steps := dict.fromkeys(batch.step for batch in journal.batches if batch.batch not in whole):
            reading.note(f"{journal.path}: the evaluation at step {some(steps)} has not ended, and is left out.")
        if steps := dict.fromkeys(batch.step for batch in journal.batches if not batch.rollouts):
            reading.note(f"{journal.path}: recording failed at step {some(steps)}, so rollouts are missing there.")
