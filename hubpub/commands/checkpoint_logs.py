"""Read the logs beside a checkpoint, for its score, its training's opening and what its card says."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from itertools import compress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hubpub.dataset import measures
from hubpub.dataset.lineage.repeated_steps import current_rows
from hubpub.errors import InputError
from hubpub.formats import strict_json
from hubpub.metrics import settings
from hubpub.metrics.curves import Curves, Series, find_curves
from hubpub.metrics.modes import is_training
from hubpub.metrics.sketches import by_step, main_series, sketches
from hubpub.models.manifests.release import Score, TrainingRecord
from hubpub.naming import Opening, opening_of
from hubpub.privacy import hyperparameters
from hubpub.privacy.hub_ids import model_name
from hubpub.run import EVAL, MODE, STEP, TIMESTAMP, TRAIN, Reading, Row, Source
from hubpub.runtime.scratch import Scratch
from hubpub.sources.checkpoints.checkpoint import Checkpoint
from hubpub.sources.checkpoints.fingerprint import saved_at
from hubpub.sources.checkpoints.model_files import STATE
from hubpub.sources.find import find_sources
from hubpub.sources.folders import json_object, newest_change
from hubpub.sources.run_names import checkpoint_step
from hubpub.sources.walk import WANDB, wandb_logs_in
from hubpub.staging.logs import stage_logs
from hubpub.staging.rules import Rules
from hubpub.tables.parts import Table

# verl saves to checkpoints/<project>/<experiment>, and writes `wandb/` where it was started.
_WANDB_HEIGHT = 3
_SEARCH_DEPTH = 3
_CLOCK_SLACK_SECONDS = 2


@dataclass
class RunLog:
    """A run's metrics and settings."""

    format: str
    # As the trainer recorded them, secrets included.
    settings: Row
    source_model: str | None
    near: Path
    table: Table

    def numbers(self, names: Iterable[str] | None = None) -> pa.Table:
        """The rewards and losses, or else these columns, without the steps that were done again."""
        if names is None:
            rows = measures.reward_columns(self.table, None)
        else:
            wanted = list(dict.fromkeys([STEP, MODE, *names]))
            rows = measures.stacked(measures.as_numbers(part.read(wanted)) for part in self.table.parts)
        return rows.filter(pa.array(self._current))

    @cached_property
    def _current(self) -> np.ndarray:
        return current_rows(self.table)

    @cached_property
    def first_training_row(self) -> Row | None:
        rows = compress(self.table.logged_rows(), self._current)
        # Step 0 is an evaluation before training, or a header.
        return next((row for row in rows if row.get(STEP) and is_training(row[MODE])), None)

    @cached_property
    def curves(self) -> Curves:
        return find_curves(self.numbers())

    def series(self, column: str) -> Series | None:
        """A column's values, from evaluations if it has both modes."""
        total = find_curves(self.numbers([column]), column).total if column in self.table.kinds else None
        return next(iter([*total.evals, *total.series]), None) if total else None


def value_at(series: Series | None, step: int | None) -> float | None:
    steps, values = by_step(series) if series else (np.empty(0), np.empty(0))
    return next(map(float, values[steps == step]), None)


class CheckpointLogs:
    """Finds each checkpoint's log, and reads it once. A log that cannot be read only costs the card its facts."""

    def __init__(self, scratch: Scratch, notes: list[str]) -> None:
        self._scratch, self._notes = scratch, notes
        # The column by which `--steps best` picked each checkpoint. Its card gives that score too.
        self.picked_by: dict[Path, str] = {}
        self._logs: dict[Path, RunLog | None] = {}

    def of(self, checkpoint: Checkpoint) -> RunLog | None:
        """A Trainer's checkpoint has its own state, which holds even if the run went back past it later."""
        if checkpoint.mirror or not checkpoint.save:
            return None
        if (checkpoint.home / STATE).is_file():
            return self._read(checkpoint.home / STATE, checkpoint.run)
        return self._read(checkpoint.run_folder, checkpoint.run)

    def opening(self, checkpoint: Checkpoint) -> Opening | None:
        """How the log begins, unless the checkpoint may have been left by an earlier training in its folder."""
        log, step = self.of(checkpoint), checkpoint.step
        if not log or not (first := log.first_training_row) or step is None or step < first[STEP]:
            return None
        if TIMESTAMP in first:
            is_of_this_log = (
                saved_at(checkpoint) >= datetime.fromisoformat(first[TIMESTAMP]).timestamp() - _CLOCK_SLACK_SECONDS
            )
        else:
            # A trainer may save a step before it logs it.
            is_of_this_log = step <= pc.max(log.numbers([])[STEP]).as_py() + 1
        return opening_of(first) if is_of_this_log else None

    def record(self, checkpoint: Checkpoint, is_root: bool) -> TrainingRecord | None:
        """The curve ends at the checkpoint's step in a collection, whose later checkpoints carry it on."""
        step = checkpoint.step
        if not (log := self.of(checkpoint)):
            return None
        rows = log.numbers()
        curves = find_curves(rows.filter(pc.less_equal(rows[STEP], step)))
        safe = hyperparameters.publishable(hyperparameters.flattened(log.settings), log.near)
        main = main_series(curves) if curves.total else {}
        scores = [
            (mode, logged.column, value_at(logged, step))
            for mode, logged in sorted(main.items(), key=lambda item: item[0] != EVAL)
        ]
        if (column := self.picked_by.get(checkpoint.home)) and column not in (name for _, name, _ in scores):
            series = log.series(column)
            is_train = series and series.label == TRAIN and not column.startswith(("eval", "val"))
            scores.insert(0, (TRAIN if is_train else EVAL, column, value_at(series, step)))
        return TrainingRecord(
            trainer=settings.trainer_name(log.format, safe),
            method=settings.method(safe),
            source_model=model_name(log.source_model, log.near) or hyperparameters.base_model(safe),
            dataset=settings.dataset_name(safe),
            scores=[Score(mode, column, value) for mode, column, value in scores if value is not None],
            hyperparameters=strict_json.finite(settings.main_settings(safe)),
            versions=settings.versions(safe),
            curves=sketches(self._whole_run(checkpoint, log) if is_root else curves),
        )

    def _whole_run(self, checkpoint: Checkpoint, log: RunLog) -> Curves:
        """The curves from the run's last checkpoint, if that one descends from this one."""
        states = checkpoint.home.parent.glob(f"checkpoint-*/{STATE}") if (checkpoint.home / STATE).is_file() else ()
        last = max(states, key=lambda path: checkpoint_step(path.parent) or 0, default=None)
        later = self._read(last, checkpoint.run) if last and checkpoint.is_in_step_folder else None
        if not later or later is log:
            return log.curves
        early, whole = (state.numbers(log.numbers().column_names) for state in (log, later))
        # As text, so that NaN equals NaN.
        return later.curves if repr(whole[: len(early)].to_pydict()) == repr(early.to_pydict()) else log.curves

    def _read(self, path: Path, run: str) -> RunLog | None:
        if path not in self._logs:
            self._logs[path] = None
            try:
                self._logs[path] = self._staged(source) if (source := _source_at(path, run)) else None
            except InputError as error:
                self._notes.append(f"The logs of {run} give no score and no facts for the card. {error}")
        return self._logs[path]

    def _staged(self, source: Source) -> RunLog:
        reading = Reading(skip_bad_lines=True)
        run = source.read(reading)
        table = stage_logs(run.metrics, Rules(is_metrics=True), reading, "redact", self._scratch).table
        # ms-swift keeps its arguments in each checkpoint.
        arguments = json_object(source.path.with_name("args.json")) if source.path.name == STATE else {}
        format = "ms-swift" if "swift_version" in arguments else source.format
        return RunLog(format, run.hyperparameters | arguments, run.source_model, source.path, table)


def _source_at(path: Path, run: str) -> Source | None:
    if path.name == STATE:
        return next(iter(find_sources([path], "trl", allow_none=True)), None)
    tracked = [log for folder in path.parents[:_WANDB_HEIGHT] for log in wandb_logs_in(folder / WANDB)]
    found = find_sources([path, *tracked], allow_none=True, max_depth=_SEARCH_DEPTH)
    named = [source for source in found if source.name in (run, path.name) or source.path == path]
    return max(named, key=lambda source: newest_change(source.files), default=None)
