"""The recorder's journals in an output folder: which launches are its last training, and what they say of it."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import msgspec

from hubpub.errors import newer_format
from hubpub.formats import jsonl, recording
from hubpub.formats.recording import BatchScored, EvaluationEnded, MetricsLogged, TrainingBegan, TrainingEnded
from hubpub.naming import digest
from hubpub.run import EVAL, MODE, STEP, TIMESTAMP, TRAIN, Logged, Reading, RecordedFacts, Resumed
from hubpub.sources.launches import LaunchLog
from hubpub.sources.trainers.trl.trainer_state import mode_of
from hubpub.wording import some


@dataclass(eq=False)
class RecordedLaunch:
    """Of one launch that began to train."""

    path: Path
    began: TrainingBegan
    metrics: list[Logged]
    batches: list[BatchScored]
    evaluations: list[EvaluationEnded]
    final_step: int | None

    @property
    def id(self) -> str:
        return self.began.saved_by.launch

    @property
    def last_step(self) -> int:
        steps = [*(batch.step for batch in self.batches), *(logged.row[STEP] for logged in self.metrics)]
        return max([self.began.step, *steps])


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
        spans = ((journal.began.step + bool(journal.began.step), journal.last_step) for journal in self.journals)
        return any(first <= step <= last for first, last in spans)

    @cached_property
    def batches(self) -> dict[RecordedLaunch, list[RecordedBatch]]:
        """A resume supersedes what came after its checkpoint, and an evaluation an earlier one of its step and set."""
        found: dict[RecordedLaunch, list[RecordedBatch]] = {}
        counts_until, evaluated = self._last_steps_that_count(), set()
        for journal in reversed(self.journals):
            until, by_number = counts_until.get(journal, -1), {batch.batch: batch for batch in journal.batches}
            trained = (batch for batch in journal.batches if batch.mode == TRAIN)
            found[journal] = [RecordedBatch(batch, None, batch.step > until) for batch in trained]
            for evaluation in reversed(journal.evaluations):
                batches = [by_number[number] for number in evaluation.batches if number in by_number]
                name = None if evaluation.prefix == EVAL else evaluation.prefix.removeprefix(f"{EVAL}_")
                found[journal] += [
                    RecordedBatch(b, name, b.step > until or (b.step, name) in evaluated) for b in batches
                ]
                evaluated |= {(batch.step, name) for batch in batches if batch.step <= until}
        return {journal: found[journal] for journal in self.journals}

    def _last_steps_that_count(self) -> dict[RecordedLaunch, float]:
        """For the last launch and those that it descends from. It may have gone back to any launch's checkpoint."""
        until: dict[RecordedLaunch, float] = {}
        step, wanted = math.inf, self.journals[-1].id
        for journal in reversed(self.journals):
            if journal.id == wanted:
                until[journal], step = step, min(step, journal.began.step)
                wanted = journal.began.resumed.launch if journal.began.resumed else ""
        return until

    def facts(self) -> RecordedFacts:
        """A launch's id includes the folder. Training on in a copy of a folder must not pass for its original."""
        folder, first = self.last.saved_by.folder, self.journals[0].began
        launches = [digest(journal.id, folder) for journal in self.journals]
        parent = digest(first.resumed.launch, first.resumed.folder) if first.resumed else None
        # The folder may have been emptied but for a checkpoint, as on a new machine.
        if parent and first.resumed and first.resumed.folder == folder:
            launches.insert(0, parent)
        superseded = Counter[tuple[int, str]]()
        for batch in (one.scored for batches in self.batches.values() for one in batches if one.is_superseded):
            superseded[batch.step, batch.mode] += batch.rollouts
        abandoned = [(step, mode, rows) for (step, mode), rows in sorted(superseded.items()) if rows]
        return RecordedFacts(launches, Resumed(first.step, parent) if first.step else None, abandoned)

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


def _journal(path: Path, reading: Reading) -> RecordedLaunch | None:
    entries = list(_entries(path, reading))
    start, began = next(((at, one) for at, (one, _) in enumerate(entries) if type(one) is TrainingBegan), (0, None))
    # Before a resume, the trainer has neither the checkpoint's weights nor its step.
    kept = entries[start if began and began.step else 0 :] if began else []
    if len(kept) < len(entries):
        reading.note(f"{path}: an evaluation outside the training is left out, as nothing says which step it is of.")
    if not began:
        return None
    journal = RecordedLaunch(path, began, [], [], [], None)
    for entry, line in kept:
        match entry:
            case BatchScored():
                journal.batches.append(entry)
            case EvaluationEnded():
                journal.evaluations.append(entry)
            case TrainingEnded():
                journal.final_step = entry.step
            case MetricsLogged(time, row) if type(step := row.pop("step", None)) is int:
                journal.metrics.append(Logged({MODE: mode_of(row), **row, STEP: step, TIMESTAMP: time}, path, line))
    return journal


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
