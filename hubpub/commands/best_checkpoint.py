"""`--steps best`: pick among the saved steps by their logged score."""

from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from hubpub.commands.checkpoint_logs import CheckpointLogs
from hubpub.commands.run_log import RunLog, value_at
from hubpub.errors import InputError
from hubpub.metrics.names import better_direction
from hubpub.metrics.sketches import by_step, main_series
from hubpub.privacy.hyperparameters import flattened
from hubpub.run import EVAL
from hubpub.sources.checkpoints.checkpoint import Checkpoint
from hubpub.sources.checkpoints.discovery import Found
from hubpub.sources.checkpoints.model_files import STATE
from hubpub.sources.folders import json_object
from hubpub.wording import nearest, some


class _Criterion(NamedTuple):
    column: str
    # -1 if lower is better.
    sign: int


class _Pick(NamedTuple):
    checkpoint: Checkpoint
    criterion: _Criterion | None
    score: float | None
    why: str

    def __str__(self) -> str:
        score = f", {self.criterion.column} {self.score:.4g}" if self.criterion and self.score is not None else ""
        return f"step {self.checkpoint.step}{score} ({self.why})"


def only_best(found: Found, logs: CheckpointLogs, best_by: str | None, *, over_all_runs: bool = False) -> Found:
    """Keep the best checkpoint of each run, or of all runs, with notes that say which."""
    runs = [list(run) for _, run in groupby(found.checkpoints, lambda saved: (saved.run, saved.run_folder))]
    by_run = [(run[0].run, _best(run, logs, best_by)) for run in runs]
    picks = [pick for _, pick in by_run if pick]
    if over_all_runs and len(picks) > 1:
        criteria = {pick.criterion if pick.score is not None else None for pick in picks}
        if len(criteria) > 1 or None in criteria:
            described = some(f"{pick.checkpoint.run}: {pick}" for pick in picks)
            raise InputError(
                f"The runs' best checkpoints have no score in common ({described}). Give --best-by COLUMN."
            )
        best = max(picks, key=_merit)
        picks = [best._replace(why=f"the best of {len(picks)} runs")]
    notes = [f"{pick.checkpoint.run}: the best checkpoint is {pick}." for pick in picks]
    logs.picked_by |= {pick.checkpoint.home: pick.criterion.column for pick in picks if pick.criterion}
    if lacking := [name for name, pick in by_run if not pick]:
        what = best_by or "an eval reward"
        notes.append(f"No best checkpoint, as no saved step has {what} logged: {some(lacking, len(lacking))}.")
        if best_by and not picks and (log := logs.of(found.checkpoints[-1])):
            notes.append(nearest(best_by, log.table.kinds))
    return replace(found, checkpoints=tuple(pick.checkpoint for pick in picks), notes=(*found.notes, *notes))


def _best(run: list[Checkpoint], logs: CheckpointLogs, best_by: str | None) -> _Pick | None:
    newest = next(filter(None, map(logs.of, reversed(run))), None)
    criterion = _criterion(newest, run[-1], best_by) if newest else None

    def pick(checkpoint: Checkpoint, why: str) -> _Pick:
        log = logs.of(checkpoint)
        score = value_at(log.series(criterion.column), checkpoint.step) if log and criterion else None
        return _Pick(checkpoint, criterion, score, why)

    saves = [(checkpoint, checkpoint.save) for checkpoint in run if checkpoint.save]
    if linked := [checkpoint for checkpoint, save in saves if save.linked_best_step() == checkpoint.step]:
        return pick(linked[0], "as the `best` link says")
    if scored := [found for checkpoint, _ in saves if (found := pick(checkpoint, "")).score is not None]:
        why = f"the {'lowest' if criterion and criterion.sign < 0 else 'highest'} of the saved steps"
        why += f"; only {len(scored)} of the {len(saves)} were scored" if len(scored) < len(saves) else ""
        sets = [series.column for series in newest.curves.total.evals] if newest and newest.curves.total else []
        why += f"; --best-by may name {some(sets[1:])}" if not best_by and len(set(sets)) > 1 else ""
        return max(scored, key=_merit)._replace(why=why)
    best_step = next((step for _, save in reversed(saves) if (step := save.recorded_best_step()) is not None), None)
    recorded = [checkpoint for checkpoint, _ in saves if checkpoint.step == best_step]
    return pick(recorded[0], "as the trainer recorded") if recorded and not best_by else None


def _merit(pick: _Pick) -> float:
    return (pick.score or 0) * (pick.criterion.sign if pick.criterion else 0)


def _criterion(log: RunLog, newest: Checkpoint, best_by: str | None) -> _Criterion | None:
    configured = _trainers_own(log, newest)
    if best_by:
        direction, _, column = best_by.partition(":") if best_by.startswith(("min:", "max:")) else ("", "", best_by)
        if not direction and configured and configured.column == column:
            return configured
        return _Criterion(column, {"min": -1, "max": 1}.get(direction) or better_direction(column) or 1)
    evaluated = main_series(log.curves).get(EVAL) if log.curves.total else None
    return configured or (_Criterion(evaluated.column, 1) if evaluated else None)


def _trainers_own(log: RunLog, newest: Checkpoint) -> _Criterion | None:
    settings = flattened(log.settings)
    if type(name := settings.get("metric_for_best_model")) is str:
        column = name if name.startswith("eval_") else f"eval_{name}"
        is_higher = settings.get("greater_is_better", not name.endswith("loss"))
        return _Criterion(column, 1 if is_higher else -1) if column in log.table.kinds else None
    # NeMo-RL names it as in `val:accuracy`.
    if type(name := settings.get("checkpointing.metric_name")) is str:
        column = name.replace("val:", "validation/").replace("train:", "train/")
        is_higher = settings.get("checkpointing.higher_is_better", True)
        return _Criterion(column, 1 if is_higher else -1) if column in log.table.kinds else None
    # Without the arguments, the state's best value shows the column, if only one has it.
    best = json_object(newest.home / STATE).get("best_metric")
    found = []
    for column in (name for name in log.table.kinds if name.startswith("eval_") and type(best) is float):
        values: list[float] = by_step(series)[1].tolist() if (series := log.series(column)) else []
        if (sign := better_direction(column)) and best in values:
            return _Criterion(column, sign)
        if len(set(values)) > 1 and best in (min(values), max(values)):
            found.append(_Criterion(column, 1 if best == max(values) else -1))
    return found[0] if len(found) == 1 else None
