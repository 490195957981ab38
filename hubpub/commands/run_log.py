"""The log of a checkpoint's run, which gives its score, its training's opening and what its card says."""

import time
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from itertools import compress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hubpub.commands.reward_functions import reward_functions
from hubpub.dataset import measures
from hubpub.dataset.lineage.repeated_steps import current_rows
from hubpub.formats import strict_json
from hubpub.metrics import settings
from hubpub.metrics.curves import Curves, Series, find_curves, wanted_columns
from hubpub.metrics.modes import is_training
from hubpub.metrics.sketches import MOST_POINTS, by_step, main_series, sketches
from hubpub.models.manifests.release import REWARD_WEIGHT, Score, TrainingRecord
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
        rows = measures.numbers(self.table, wanted_columns(self.table.kinds) if names is None else list(names))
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

    def is_start_of(self, later: "RunLog") -> bool:
        early, whole = (log.numbers(self.numbers().column_names) for log in (self, later))
        # As text, so that NaN equals NaN.
        return repr(whole[: len(early)].to_pydict()) == repr(early.to_pydict())

    def opening(self, checkpoint: Checkpoint) -> Opening | None:
        """How the log begins, unless the checkpoint may have been left by an earlier training in its folder."""
        first, step = self.first_training_row, checkpoint.step
        if not first or step is None or step < first[STEP]:
            return None
        if TIMESTAMP in first:
            is_of_this_log = saved_at(checkpoint) >= _began(first)
        else:
            # A trainer may save a step before it logs it.
            is_of_this_log = step <= pc.max(self.numbers([])[STEP]).as_py() + 1
        return opening_of(first) if is_of_this_log else None

    def did_again(self, checkpoint: Checkpoint) -> bool:
        """Whether the log began after the checkpoint was saved, and not past its step."""
        first = self.first_training_row
        if not first or TIMESTAMP not in first or (checkpoint.step or 0) < first[STEP]:
            return False
        # A log that begins in the future was written by another clock.
        return saved_at(checkpoint) < _began(first) < time.time()

    def _reward_rows(self, step: int) -> list[Row]:
        """A Trainer's state is read as it is, since it also names the reward functions that gave no score."""
        if self.near.name == STATE:
            history = json_object(self.near).get("log_history")
            return [row for row in history if isinstance(row, dict)] if isinstance(history, list) else []
        if not any(name.startswith("rewards/") for name in self.table.kinds):
            return []
        return [row for row in compress(self.table.logged_rows(), self._current) if row.get(STEP, step) <= step]

    def record(self, step: int, picked_by: str | None, shown_curves: Curves | None) -> TrainingRecord:
        """The record at `step`, with the score in the column `picked_by` too. By default its curves end there."""
        rows = self.numbers()
        curves = find_curves(rows.filter(pc.less_equal(rows[STEP], step)))
        safe = hyperparameters.publishable(hyperparameters.flattened(self.settings), self.near)
        main = main_series(curves) if curves.total else {}
        scores = [
            (mode, logged.column, value_at(logged, step))
            for mode, logged in sorted(main.items(), key=lambda item: item[0] != EVAL)
        ]
        if (column := picked_by) and column not in (name for _, name, _ in scores):
            series = self.series(column)
            is_train = series and series.label == TRAIN and not column.startswith(("eval", "val"))
            scores.insert(0, (TRAIN if is_train else EVAL, column, value_at(series, step)))
        weights = reward_functions(self._reward_rows(step), self.settings, self.near.parent, step)
        named = {REWARD_WEIGHT + name: weight for name, weight in weights.items() if weight is not None}
        return TrainingRecord(
            trainer=settings.trainer_name(self.format, safe),
            method=settings.method(safe),
            source_model=model_name(self.source_model, self.near) or hyperparameters.base_model(safe),
            dataset=settings.dataset_name(safe),
            scores=[Score(mode, column, value) for mode, column, value in scores if value is not None],
            reward_functions=list(weights),
            hyperparameters=strict_json.finite(settings.main_settings(safe) | named),
            versions=settings.versions(safe),
            curves=sketches(shown_curves or curves),
            samples=_samples(main_series(shown_curves or curves).get(TRAIN)),
        )


def _began(first_row: Row) -> float:
    return datetime.fromisoformat(first_row[TIMESTAMP]).timestamp() - _CLOCK_SLACK_SECONDS


def _samples(series: Series | None) -> str:
    """Every 2nd, 4th or 8th point, and so on, so that curves of any two lengths have samples in common."""
    steps, values = by_step(series) if series else (np.empty(0), np.empty(0))
    stride = 1 << (max(len(steps) - 1, 0) // MOST_POINTS).bit_length()
    pairs = zip(steps[::stride], values[::stride], strict=True)
    return " ".join(f"{step:.0f}:{value:.5g}" for step, value in pairs) if stride > 1 else ""


def value_at(series: Series | None, step: int | None) -> float | None:
    steps, values = by_step(series) if series else (np.empty(0), np.empty(0))
    return next(map(float, values[steps == step]), None)


def read_log(path: Path, run: str, scratch: Scratch) -> RunLog | None:
    """`path` is a Trainer's state, or the run's folder."""
    if not (source := _source_at(path, run)):
        return None
    reading = Reading(skip_bad_lines=True)
    logs = source.read(reading)
    table = stage_logs(logs.metrics, Rules(is_metrics=True), reading, "redact", scratch).table
    # ms-swift keeps its arguments in each checkpoint.
    arguments = json_object(source.path.with_name("args.json")) if source.path.name == STATE else {}
    format = "ms-swift" if "swift_version" in arguments else source.format
    return RunLog(format, logs.hyperparameters | arguments, logs.source_model, source.path, table)


def _source_at(path: Path, run: str) -> Source | None:
    if path.name == STATE:
        return next(iter(find_sources([path], "trl", allow_none=True)), None)
    tracked = [log for folder in path.parents[:_WANDB_HEIGHT] for log in wandb_logs_in(folder / WANDB)]
    found = find_sources([path, *tracked], allow_none=True, max_depth=_SEARCH_DEPTH)
    named = [source for source in found if source.name in (run, path.name) or source.path == path]
    return max(named, key=lambda source: newest_change(source.files), default=None)
