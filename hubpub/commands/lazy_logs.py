"""The logs beside checkpoints, for both commands that publish them. Arrow is imported only if there are any."""

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from msgspec import structs

from hubpub.models.manifests.release import TrainingRecord
from hubpub.naming import Opening
from hubpub.privacy import secret_scan
from hubpub.runtime.scratch import Scratch
from hubpub.sources.checkpoints.checkpoint import Checkpoint
from hubpub.sources.checkpoints.discovery import Found

if TYPE_CHECKING:
    from hubpub.commands.checkpoint_logs import CheckpointLogs


class LazyLogs:
    def __init__(self, scratch: Scratch) -> None:
        self.notes: list[str] = []
        self._scratch = scratch

    @cached_property
    def _logs(self) -> "CheckpointLogs":
        from hubpub.commands.checkpoint_logs import CheckpointLogs

        return CheckpointLogs(self._scratch, self.notes)

    def opening(self, checkpoint: Checkpoint) -> Opening | None:
        return self._logs.opening(checkpoint) if checkpoint.save and not checkpoint.mirror else None

    def record(self, checkpoint: Checkpoint, is_root: bool) -> TrainingRecord | None:
        if checkpoint.step is None:
            return None
        record = self._logs.record(checkpoint, is_root) if checkpoint.save and not checkpoint.mirror else None
        if not record and not is_root:
            # A collection's folder names give the run and the step.
            return None
        run = checkpoint.run if checkpoint.run.isprintable() and not secret_scan.holds_secret(checkpoint.run) else None
        return structs.replace(record or TrainingRecord(), run=run, step=checkpoint.step)

    def only_best(self, found: Found, best_by: str | None, *, over_all_runs: bool = False) -> Found:
        from hubpub.commands.best_checkpoint import best_of

        best, notes = best_of(found.checkpoints, self._logs, best_by, over_all_runs=over_all_runs)
        return replace(found, checkpoints=tuple(best), notes=(*found.notes, *notes))
