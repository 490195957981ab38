"""`--steps best`: pick among the saved steps by their logged score."""

import shlex
from dataclasses import replace
from itertools import groupby
from typing import TYPE_CHECKING, Literal, NamedTuple

from hubpub.benchmark import mean_scores
from hubpub.commands.checkpoint_logs import CheckpointLogs, ChosenCheckpoint
from hubpub.commands.run_log import value_at
from hubpub.errors import InputError
from hubpub.metrics.names import better_direction, sounds_bad
from hubpub.metrics.sketches import main_series
from hubpub.models.manifests.scores import Choice, full_name
from hubpub.run import EVAL
from hubpub.sources.checkpoints.checkpoint import Checkpoint
from hubpub.sources.checkpoints.discovery import Found
from hubpub.sources.checkpoints.model_files import STATE
from hubpub.sources.checkpoints.output_folder import OutputFolder
from hubpub.sources.checkpoints.scored_save import Criterion, ScoredSave
from hubpub.sources.folders import json_object
from hubpub.wording import count, nearest, some

if TYPE_CHECKING:
    from hubpub.models.benchmarks.evaluations import CheckpointEvaluations

_SIGNS = {"min:": -1, "max:": 1}


class _Pick(NamedTuple):
    checkpoint: Checkpoint
    criterion: Criterion | None
    score: float | None
    why: str
    # The steps whose scores were compared. Empty if a link or the trainer's record decided.
    among: tuple[int, ...] = ()
    runs: int = 1

    def __str__(self) -> str:
        score = f", {self.criterion.column} {self.score:.4g}" if self.criterion and self.score is not None else ""
        return f"step {self.checkpoint.step}{score} ({self.why})"

    @property
    def merit(self) -> float:
        return (self.score or 0) * (self.criterion.sign if self.criterion else 0)

    @property
    def chosen(self) -> Checkpoint:
        if not self.among or not self.criterion or self.score is None:
            return self.checkpoint
        choice = Choice(
            self.criterion.column, _best_end(self.criterion), self.score, len(self.among), max(self.among), self.runs
        )
        return ChosenCheckpoint(**vars(self.checkpoint), choice=choice)


def only_best(
    found: Found,
    logs: CheckpointLogs,
    best_by: str | None,
    evaluations: "CheckpointEvaluations | None" = None,
    *,
    over_all_runs: bool = False,
) -> Found:
    """Keep the best checkpoint of each run, or of all runs, with notes that say which."""
    runs = [list(run) for _, run in groupby(found.checkpoints, lambda saved: (saved.run, saved.run_folder))]
    notes: list[str] = []
    scores = mean_scores(one.result for one in evaluations.results) if evaluations and best_by else []
    if evaluations and best_by and (name := full_name("--best-by", _column_in(best_by), scores)):
        from hubpub.commands.best_benchmark import best_on

        pools = [_newest_training(run, logs, notes) for run in runs]
        pools = [[checkpoint for pool in pools for checkpoint in pool]] if over_all_runs else pools
        best = (best_on(name, _SIGNS.get(best_by[:4]), pool, evaluations, notes) for pool in pools)
        chosen = tuple(ChosenCheckpoint(**vars(checkpoint), choice=choice) for checkpoint, choice in filter(None, best))
        return replace(found, checkpoints=chosen, notes=(*found.notes, *notes))
    by_run = [(run[0].run, _best(_newest_training(run, logs, notes), logs, best_by)) for run in runs]
    picks = [pick for _, pick in by_run if pick]
    picks = [_best_of_all(picks)] if over_all_runs and len(picks) > 1 else picks
    notes += [f"{pick.checkpoint.run}: the best checkpoint is {pick}." for pick in picks]
    if lacking := [name for name, pick in by_run if not pick]:
        what = _column_in(best_by) if best_by else "an eval reward"
        notes.append(f"No best checkpoint, as no saved step has {what} logged: {some(lacking, len(lacking))}.")
        if best_by and not picks and what not in (known := _columns(found.checkpoints[-1], logs)):
            notes.append(nearest(what, known | {score.name for score in scores}))
    return replace(found, checkpoints=tuple(pick.chosen for pick in picks), notes=(*found.notes, *notes))


def _newest_training(run: list[Checkpoint], logs: CheckpointLogs, notes: list[str]) -> list[Checkpoint]:
    """The run's saves, without those that an earlier training left in its folder."""
    with_state = [
        checkpoint for checkpoint in run if checkpoint.is_in_step_folder and (checkpoint.home / STATE).exists()
    ]
    own = {save.step for save in OutputFolder(run[0].run_folder, with_state, []).own_saves} if with_state else set()

    def is_left_over(checkpoint: Checkpoint) -> bool:
        if checkpoint in with_state:
            return checkpoint.step not in own
        if _own_scores(checkpoint) or (checkpoint.home / STATE).exists():
            return False
        # The folder's log has the scores of other weights at its step.
        return bool((log := logs.of(checkpoint)) and log.did_again(checkpoint))

    if earlier := list(filter(is_left_over, run)):
        names = some(checkpoint.home.name for checkpoint in earlier)
        notes.append(f"{run[0].run}: not compared, as an earlier training left them in the folder: {names}.")
    return [checkpoint for checkpoint in run if checkpoint.save and checkpoint not in earlier]


def _best_of_all(picks: list[_Pick]) -> _Pick:
    criteria = {pick.criterion if pick.score is not None else None for pick in picks}
    if len(criteria) > 1 or None in criteria:
        described = some(f"{pick.checkpoint.run}: {pick}" for pick in picks)
        raise InputError(
            f"The runs' best checkpoints have no score in common ({described}). "
            "Give --best-by min:COLUMN or max:COLUMN."
        )
    best = max(picks, key=lambda pick: pick.merit)
    # Of a run with a link, only the linked step was compared.
    among = tuple(step for pick in picks for step in pick.among or [pick.checkpoint.step or 0])
    return best._replace(why=f"the best of {len(picks)} runs", among=among, runs=len(picks))


def _best(run: list[Checkpoint], logs: CheckpointLogs, best_by: str | None) -> _Pick | None:
    criterion = _criterion(run, logs, best_by) if run else None

    def pick(checkpoint: Checkpoint, why: str) -> _Pick:
        return _Pick(checkpoint, criterion, _score(checkpoint, criterion.column, logs) if criterion else None, why)

    # Only a score answers --best-by.
    saves = [(checkpoint, checkpoint.save) for checkpoint in run if checkpoint.save and not best_by]
    if linked := [checkpoint for checkpoint, save in saves if save.linked_best_step() == checkpoint.step]:
        return pick(linked[0], "as the `best` link says")
    if criterion and (scored := [found for checkpoint in run if (found := pick(checkpoint, "")).score is not None]):
        why = f"the {_best_end(criterion)} of {count(len(scored), 'saved step')}"
        why += f"; only {len(scored)} of the {len(run)} were scored" if len(scored) < len(run) else ""
        total = log.curves.total if (log := logs.of(run[-1])) and not best_by else None
        sets = {series.column: None for series in (total.evals if total else ()) if series.column != criterion.column}
        why += f"; --best-by may name {some(sets)}" if sets else ""
        among = tuple(found.checkpoint.step or 0 for found in scored)
        return max(scored, key=lambda found: found.merit)._replace(why=why, among=among)
    best_step = next((step for _, save in reversed(saves) if (step := save.recorded_best_step()) is not None), None)
    recorded = [checkpoint for checkpoint, _ in saves if checkpoint.step == best_step]
    return pick(recorded[0], "as the trainer recorded") if recorded else None


def _best_end(criterion: Criterion) -> Literal["highest", "lowest"]:
    return "lowest" if criterion.sign < 0 else "highest"


def _own_scores(checkpoint: Checkpoint) -> dict[str, float]:
    return checkpoint.save.scores() if isinstance(checkpoint.save, ScoredSave) else {}


def _score(checkpoint: Checkpoint, column: str, logs: CheckpointLogs) -> float | None:
    """None also for a score that is not finite."""
    if column in (own := _own_scores(checkpoint)):
        return own[column]
    return value_at(log.series(column), checkpoint.step) if (log := logs.of(checkpoint)) else None


def _columns(checkpoint: Checkpoint, logs: CheckpointLogs) -> set[str]:
    return {*_own_scores(checkpoint), *(log.table.kinds if (log := logs.of(checkpoint)) else ())}


def _column_in(best_by: str) -> str:
    return best_by[4:] if best_by[:4] in _SIGNS else best_by


def _criterion(run: list[Checkpoint], logs: CheckpointLogs, best_by: str | None) -> Criterion | None:
    if best_by and best_by[:4] in _SIGNS:
        return Criterion(_column_in(best_by), _SIGNS[best_by[:4]])
    known = {column for checkpoint in run for column in _columns(checkpoint, logs)}
    own = _trainers_own(run, logs)
    if own and own.column in known and best_by in (None, own.column):
        # Trainers assume this direction if none is set, and record it as if it had been.
        may_be_default = own.sign == (-1 if own.column.endswith("loss") else 1)
        if may_be_default and (sounds_bad(own.column) if own.sign > 0 else better_direction(own.column) > 0):
            raise _undecided(run, own.column, f"its name speaks against the trainer's default, the {_best_end(own)}")
        return own
    if best_by in known and not better_direction(best_by):
        raise _undecided(run, best_by, "neither its name nor the trainer's settings say")
    if best_by:
        return Criterion(best_by, better_direction(best_by))
    log = next(filter(None, map(logs.of, reversed(run))), None)
    evaluated = main_series(log.curves).get(EVAL) if log and log.curves.total else None
    return Criterion(evaluated.column, 1) if evaluated else None


def _undecided(run: list[Checkpoint], column: str, why: str) -> InputError:
    lowest, highest = (shlex.quote(prefix + column) for prefix in _SIGNS)
    return InputError(
        f"{run[0].run}: is the lowest or the highest {column} the best? {why.capitalize()}. "
        f"Give --best-by {lowest} or --best-by {highest}."
    )


def _trainers_own(run: list[Checkpoint], logs: CheckpointLogs) -> Criterion | None:
    newest = run[-1]
    if isinstance(newest.save, ScoredSave):
        return newest.save.criterion()
    if not (log := next(filter(None, map(logs.of, reversed(run))), None)):
        return None
    if type(name := log.settings.get("metric_for_best_model")) is str:
        is_higher = log.settings.get("greater_is_better")
        is_higher = not name.endswith("loss") if is_higher is None else is_higher
        return Criterion(name if name.startswith("eval_") else f"eval_{name}", 1 if is_higher else -1)
    # Without the arguments, the state's best value shows the column, if only one has it.
    best = json_object(newest.home / STATE).get("best_metric")
    if type(best) is not float:
        return None
    found = []
    for column in (name for name in log.table.kinds if name.startswith("eval_")):
        if not (series := log.series(column)) or best not in series.values:
            continue
        if sign := better_direction(column):
            return Criterion(column, sign)
        # The trainer preferred it to the score of each step that it saved.
        scores = (value_at(series, checkpoint.step) for checkpoint in run)
        signs = {1 if value < best else -1 for value in scores if value is not None and value != best}
        if len(signs) == 1:
            found.append(Criterion(column, signs.pop()))
    return found[0] if len(found) == 1 else None
