"""Decide what an evaluated model is called in a repo, and which run it is of. In doubt, it is of none."""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from hubpub.benchmark import EvaluatedModel
from hubpub.dataset.benchmarks.incoming import IncomingResult
from hubpub.dataset.benchmarks.records import ResultRecord
from hubpub.dataset.benchmarks.state import ResultState
from hubpub.dataset.records import RunRecord, TrainingTraits
from hubpub.dataset.state import RunState
from hubpub.naming import digest, is_same_path, name_mark
from hubpub.run import METRICS
from hubpub.sources.benchmarks.evaluated_model import may_hold_other_weights
from hubpub.wording import some


class Tie(NamedTuple):
    run_id: str | None
    # Why the run that its path names is not taken.
    doubt: str | None = None


def folder_marks(model: EvaluatedModel) -> tuple[str, ...]:
    """Digests of its names. Two models of one name are in different folders if these differ where both have one."""
    plain, *longer = model.names
    return digest(plain), *map(name_mark, longer)


def is_same_training(opening: tuple[str, str] | None, training: TrainingTraits) -> bool | None:
    """None if nothing shows it."""
    known = opening and training.openings.get(METRICS, {}).get(opening[0])
    return known == opening[1] if opening and known else None


def is_in_source_folder(result: ResultRecord, runs: Collection[RunRecord]) -> bool | None:
    """Whether it is of the folder that all these runs were trained from. None if their paths do not show that."""
    verdicts = {is_same_path(result.path_mark, run.source_mark) for run in runs}
    return False if False in verdicts else True if True in verdicts else None


def is_a_source(result: ResultRecord, runs: Iterable[RunRecord]) -> bool:
    return any(is_same_path(result.path_mark, run.source_mark) for run in runs)


def follow_runs(results: Mapping[str, ResultState], runs: Mapping[str, RunRecord]) -> list[str]:
    """Change the results' ties to fit the runs, and return the notes.

    A run may arrive whose id spells more of a model's path, and an id may go to another training, as by --replace.
    """
    spelt = {
        (digest(run_id[dash + 1 :]), name_mark(run_id)): run_id
        for run_id in runs
        for dash, character in enumerate(run_id)
        if character == "-"
    }
    untied: dict[str, None] = {}
    for state in results.values():
        record, marks = state.record, state.record.folder_marks
        if record.is_of_folder and not record.is_run_given and record.run_id not in spelt.values():
            run_id = next(filter(None, (spelt.get((marks[0], mark)) for mark in reversed(marks[1:]))), None)
            is_sole = run_id and not any(other.startswith(f"{run_id}-") for other in runs)
            if run_id and is_sole and is_same_training(record.opening, runs[run_id].training) is not False:
                record = replace(record, run_id=run_id, run_opening=None)
        run = runs.get(record.run_id or "")
        if run and is_same_training(record.opening or record.run_opening, run.training) is False:
            state.record = replace(record, run_id=None, is_run_given=False, is_of_folder=False)
            untied[record.label] = None
        else:
            state.record = _with_run_opening(record, run)
    note = f"The evaluations of {some(untied)} are of another training, and leave their run. --run RUN ties them again."
    return [note] if untied else []


def untie_overwritten(results: Mapping[str, ResultState], added: Collection[ResultRecord]) -> list[str]:
    """Take results out of their run if an added one is of another save in their folder, and return the notes."""
    saves = {(one.subject, one.model, one.folder_marks): one.weights_mark for one in added if one.run_id}
    untied: dict[str, None] = {}
    for state in results.values():
        record = state.record
        latest = saves.get((record.subject, record.model, record.folder_marks))
        if not record.is_run_given and _are_other_weights(record.weights_mark, latest):
            state.record, untied[record.label] = _of_earlier_save(record), None
    note = f"The earlier evaluations of {some(untied)} are of other weights, and leave their run."
    return [note] if untied else []


class Ties:
    """`trainings` has the removed runs too, so that their results join no other run."""

    def __init__(
        self,
        pushed: Collection[IncomingResult],
        published: Collection[ResultRecord],
        trainings: Mapping[str, TrainingTraits],
    ) -> None:
        self._depths = {record.folder_marks: record.name_depth for record in published if record.folder_marks}
        self._marks = {*self._depths, *(folder_marks(one.model) for one in pushed if not one.given_model)}
        self._current = {one.model.folder: one.model.opening for one in pushed if not one.model.is_resaved}
        self._settled = {record.folder_marks for record in published if record.is_run_given}
        self._trainings = trainings

    def name_depth(self, model: EvaluatedModel) -> int:
        """Which of its `names` it gets: the one that its folder has in the repo, or else the shortest that is free."""
        marks = folder_marks(model)
        kin = [depth for other, depth in self._depths.items() if other[: len(marks)] == marks[: len(other)]]
        rivals = self._rivals(marks)
        free = (depth for depth, mark in enumerate(marks) if all(mark not in rival for rival in rivals))
        return min(kin[0] if len(set(kin)) == 1 else next(free, 0), len(marks) - 1)

    def is_redone(self, model: EvaluatedModel, opening: tuple[str, str] | None) -> bool:
        """Whether what may be the same training saved its checkpoint again, and that was evaluated too."""
        if not model.is_resaved or model.folder not in self._current:
            return False
        return not opening or self._current[model.folder] in (opening, None)

    def tie(self, model: EvaluatedModel, opening: tuple[str, str] | None) -> Tie:
        if not model.run_names:
            return Tie(None)
        if may_hold_other_weights(model) and model.run_names == model.names:
            return Tie(None, "that folder may hold other weights than the step's")
        plain, *longer = model.run_names
        verdicts = {
            run_id: is_same_training(opening, training)
            for run_id, training in self._trainings.items()
            if run_id in model.run_names or training.name == plain
        }
        if model.is_resaved and not opening:
            return Tie(None, "its checkpoint was saved again, or copied, after the evaluation")
        if len(proven := [run_id for run_id, verdict in verdicts.items() if verdict]) == 1:
            return Tie(proven[0])
        if model.needs_known_run and not verdicts:
            return Tie(None)
        named = next((name for name in reversed(longer) if name in verdicts), plain)
        if named == plain and self._is_contested(model):
            return Tie(None, f"models in several folders would be of the run {plain}")
        if named in verdicts and is_same_training(opening or model.opening_of_folder, self._trainings[named]) is False:
            return Tie(None, f"it is of another training than the published {named}")
        # A later training in the same folder has a suffix, and a run in another folder a prefix.
        others = [
            run_id
            for run_id, verdict in verdicts.items()
            if run_id != named and verdict is not False and (run_id.startswith(f"{named}-") or not longer)
        ]
        return Tie(None, f"it may be of {some(sorted({named, *others} & verdicts.keys()))}") if others else Tie(named)

    def _is_contested(self, model: EvaluatedModel) -> bool:
        """Whether another folder may have its plain name. The first to come keeps it."""
        if model.run_names != model.names or self.name_depth(model) == 0:
            return False
        known = {name_mark(run_id) for run_id in self._trainings if run_id.endswith(f"-{model.names[0]}")}
        return not all(known.intersection(rival) for rival in self._rivals(folder_marks(model)) - self._settled)

    def _rivals(self, marks: tuple[str, ...]) -> set[tuple[str, ...]]:
        return {one for one in self._marks if one[0] == marks[0] and one[: len(marks)] != marks[: len(one)]}


def tied_record(
    one: IncomingResult, old: ResultRecord | None, ties: Ties, runs: Mapping[str, RunState], notes: list[str]
) -> ResultRecord:
    """The record with its model, run and step. What an earlier push settled stays, unless a flag changes it."""
    model, depth = one.model, ties.name_depth(one.model)
    name = model.names[depth] if depth < model.public_names else f"{model.names[0]}-{name_mark(model.names[depth])}"
    record = old or ResultRecord(
        one.id,
        name + model.tail,
        one.result,
        model.revision,
        step=model.step,
        folder_marks=folder_marks(model),
        name_depth=depth,
        path_mark=model.path_mark,
        looks_trained=model.looks_trained,
        is_of_folder=model.run_names == model.names and not (model.is_resaved or may_hold_other_weights(model)),
        opening=model.opening,
        weights_mark=None if model.is_resaved else model.weights_mark,
    )
    if one.given_model:
        record = replace(record, model=one.given_model, folder_marks=(), name_depth=0, path_mark="")
        record = replace(record, is_of_folder=False, looks_trained=False)
    if one.given_step is not None:
        record = replace(record, step=one.given_step)
    if ties.is_redone(model, record.opening) and not record.is_run_given:
        record = _of_earlier_save(record)
    is_overwritten = not record.opening and _are_other_weights(record.weights_mark, model.weights_mark)
    if one.given_run:
        record = replace(record, run_id=one.given_run, is_run_given=True, opening=None, run_opening=None)
    elif not (record.is_run_given or record.run_id in runs or is_overwritten):
        run_id, doubt = ties.tie(model, record.opening or record.run_opening)
        # A repo's name, unlike its revision, gives a step only with its run.
        is_stepless = model.needs_known_run and not (run_id or model.revision) and one.given_step is None
        step = None if is_stepless else model.step if record.step is None else record.step
        record = replace(record, run_id=run_id, step=step, is_of_folder=record.is_of_folder and not model.is_resaved)
        if doubt:
            notes.append(f"{record.label} is tied to no run, as {doubt}. Push it with --run RUN.")
    run = runs.get(record.run_id or "")
    return _with_run_opening(record, run.record if run else None)


def _are_other_weights(mark: str | None, other: str | None) -> bool:
    return bool(mark and other and mark != other)


def _of_earlier_save(record: ResultRecord) -> ResultRecord:
    """Without its openings, it stays untied at later pushes too."""
    return replace(record, run_id=None, opening=None, run_opening=None, is_of_folder=False)


def _with_run_opening(record: ResultRecord, run: RunRecord | None) -> ResultRecord:
    openings = run.training.openings.get(METRICS, {}) if run else {}
    return replace(record, run_opening=record.run_opening or next(iter(openings.items()), None))
