"""Where a Trainer's last training stopped, by TensorBoard, W&B or trackio."""

from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from hubpub.errors import InputError
from hubpub.metrics.modes import has_loss_or_reward, is_closing_row
from hubpub.run import STEP, TIMESTAMP, Logged, Reading
from hubpub.sources.checkpoints.gcs import Mirror
from hubpub.sources.find import find_sources
from hubpub.sources.walk import WANDB, wandb_logs_in

# W&B writes where the script was started, which is often above the output folder.
_WANDB_HEIGHT = 3
_SEARCH_DEPTH = 3


class TrackedEnd(NamedTuple):
    step: int
    time: float
    # False if the training crashed or is still going.
    is_finished: bool


def tracked_end(folder: Path, mirror: Mirror | None) -> TrackedEnd | None:
    """None if no tracker has the last row, or if the logs cannot be read."""
    if mirror:
        mirror.fetch(paths := list(folder.rglob("*tfevents*")))
    else:
        paths = [folder, *(log for above in folder.parents[:_WANDB_HEIGHT] for log in wandb_logs_in(above / WANDB))]
    with suppress(InputError):
        for source in find_sources(paths, allow_none=True, max_depth=_SEARCH_DEPTH):
            if source.format != "trl" or not (mirror or source.path.resolve() == folder.resolve()):
                continue
            logs = [log for log in source.read(Reading(skip_bad_lines=True)).metrics if callable(log)]
            rows = (logged.row for log in logs for logged in log() if isinstance(logged, Logged))
            trained = [row for row in rows if has_loss_or_reward(row) or is_closing_row(row)]
            if trained and (time := trained[-1].get(TIMESTAMP)):
                last = trained[-1]
                return TrackedEnd(last[STEP], datetime.fromisoformat(time).timestamp(), is_closing_row(last))
    return None
