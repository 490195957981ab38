"""Detect checkpoint rotation. A trainer deletes one file at a time, so a half-deleted checkpoint may look complete."""

import os
import time
from contextlib import suppress
from pathlib import Path

from hubpub.sources.checkpoints.checkpoint import Checkpoint

_SLOWEST_DELETION_SECONDS = 600
_PAUSE_SECONDS = 1
_CLOCK_SLACK_SECONDS = 0.1


def lost_files_lately(checkpoint: Checkpoint) -> bool:
    return time.time() - _last_deletion(checkpoint) < _SLOWEST_DELETION_SECONDS


def is_losing_files(checkpoint: Checkpoint) -> bool:
    """Whether files are being deleted right now. After a very recent deletion, wait briefly to see if more follow."""
    deleted = _last_deletion(checkpoint)
    if (left := deleted + _PAUSE_SECONDS - time.time()) <= 0:
        return False
    time.sleep(min(left, _PAUSE_SECONDS))
    return _last_deletion(checkpoint) != deleted


def _last_deletion(checkpoint: Checkpoint) -> float:
    """When a file was last deleted from the checkpoint, or 0 if there is no sign of a deletion.

    Deleting a file updates its folder's mtime, so the sign is a folder that is newer than every file.
    """
    if checkpoint.mirror or not checkpoint.is_in_step_folder:
        return 0.0
    folders_changed = files_changed = 0.0
    for folder, _, names in os.walk(checkpoint.home):
        with suppress(OSError):
            folders_changed = max(folders_changed, Path(folder).stat().st_mtime)
            files_changed = max([files_changed, *(Path(folder, name).lstat().st_ctime for name in names)])
    return folders_changed if folders_changed > files_changed + _CLOCK_SLACK_SECONDS else 0.0
