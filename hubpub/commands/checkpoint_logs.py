"""Find the logs beside checkpoints, for both commands that publish them. Arrow is imported only if there are any."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import structs

from hubpub.errors import InputError
from hubpub.models.manifests.release import TrainingRecord
from hubpub.models.manifests.scores import Choice
from hubpub.naming import Opening
from hubpub.privacy import secret_scan
from hubpub.runtime.scratch import Scratch
from hubpub.sources.checkpoints.checkpoint import Checkpoint
from hubpub.sources.checkpoints.model_files import STATE
from hubpub.sources.checkpoints.run_settings import trained_from
from hubpub.sources.checkpoints.scored_save import ScoredSave
from hubpub.sources.run_names import checkpoint_step

if TYPE_CHECKING:
    from hubpub.commands.run_log import RunLog


@dataclass(frozen=True, kw_only=True)
class ChosenCheckpoint(Checkpoint):
    """A checkpoint that `--steps best` picked by a score."""

    choice: Choice


class CheckpointLogs:
    """Finds each checkpoint's log, and reads it once. A log that cannot be read only costs the card its facts."""

    def __init__(self, scratch: Scratch) -> None:
        self.notes: list[str] = []
        self._scratch = scratch
        self._logs: dict[Path, RunLog | None] = {}

    def of(self, checkpoint: Checkpoint) -> "RunLog | None":
        """A Trainer's checkpoint has its own state, which holds even if the run went back past it later."""
        if checkpoint.mirror or not checkpoint.save:
            return None
        state = checkpoint.home / STATE
        if state.is_file():
            return self._read(state, checkpoint.run)
        elsewhere = checkpoint.save.log_folder() if isinstance(checkpoint.save, ScoredSave) else None
        return self._read(elsewhere or checkpoint.run_folder, checkpoint.run)

    def source_model(self, checkpoint: Checkpoint) -> str | None:
        """By the logs of the whole run, if they are of its training. A Trainer's state names no model."""
        log = self._read(checkpoint.run_folder, checkpoint.run) if self.of(checkpoint) else None
        opening = log and log.opening(checkpoint)
        return log.source_model if log and opening and opening == self.opening(checkpoint) else None

    def choice(self, checkpoint: Checkpoint) -> Choice | None:
        return checkpoint.choice if isinstance(checkpoint, ChosenCheckpoint) else None

    def opening(self, checkpoint: Checkpoint) -> Opening | None:
        return log.opening(checkpoint) if (log := self.of(checkpoint)) else None

    def record(self, checkpoint: Checkpoint, is_root: bool) -> TrainingRecord | None:
        """The curve ends at the checkpoint's step in a collection, whose later checkpoints carry it on."""
        if checkpoint.step is None:
            return None
        record, choice = TrainingRecord(), self.choice(checkpoint)
        if log := self.of(checkpoint):
            curves = self._whole_run(checkpoint, log).curves if is_root else None
            log = replace(log, source_model=trained_from(checkpoint) or log.source_model)
            record = log.record(checkpoint.step, choice.column if choice and not choice.is_benchmark else None, curves)
        elif not is_root and not choice:
            # A collection's folder names give the run and the step.
            return None
        run = checkpoint.run if checkpoint.run.isprintable() and not secret_scan.holds_secret(checkpoint.run) else None
        return structs.replace(record, run=run, step=checkpoint.step, chosen_by=choice)

    def _whole_run(self, checkpoint: Checkpoint, log: "RunLog") -> "RunLog":
        """The log of the run's last checkpoint, if that one descends from this one."""
        states = checkpoint.home.parent.glob(f"checkpoint-*/{STATE}") if (checkpoint.home / STATE).is_file() else ()
        last = max(states, key=lambda path: checkpoint_step(path.parent) or 0, default=None)
        later = self._read(last, checkpoint.run) if last and checkpoint.is_in_step_folder else None
        return later if later and later is not log and log.is_start_of(later) else log

    def _read(self, path: Path, run: str) -> "RunLog | None":
        from hubpub.commands.run_log import read_log

        if path not in self._logs:
            self._logs[path] = None
            try:
                self._logs[path] = read_log(path, run, self._scratch)
            except InputError as error:
                self.notes.append(f"The logs of {run} give no score and no facts for the card. {error}")
        return self._logs[path]
