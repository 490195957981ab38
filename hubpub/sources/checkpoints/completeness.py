"""Tell whether a checkpoint is complete: written to its end, and not being deleted."""

import os
import time
from contextlib import suppress
from pathlib import Path

from hubpub.errors import InputError
from hubpub.formats.safetensors import CutShort, read_header
from hubpub.sources.checkpoints.checkpoint import Checkpoint
from hubpub.sources.checkpoints.findings import Findings
from hubpub.sources.checkpoints.fingerprint import source_files
from hubpub.sources.checkpoints.model_files import STATE
from hubpub.sources.checkpoints.weight_files import ADAPTER_CONFIG, CONFIG, locate
from hubpub.sources.folders import json_object, newest_change

# An incomplete save that has not changed for this long is treated as broken, not as slow.
_ABANDONED_SECONDS = 3600
_SLOWEST_DELETION_SECONDS = 600
_PAUSE_SECONDS = 1
_CLOCK_SLACK_SECONDS = 0.1
_METADATA = ".metadata"


def why_unfinished(checkpoint: Checkpoint) -> str | None:
    """The reason to wait for this checkpoint, or None if it is complete.

    A permanently broken checkpoint also gives None, so that it is inspected and its faults are reported.
    """
    if not checkpoint.folder.is_dir():
        return "it was deleted"
    reason = (
        checkpoint.save.why_unfinished(None if checkpoint.mirror else checkpoint.folder) if checkpoint.save else None
    )
    return reason or _missing_part(checkpoint)


def is_being_written(checkpoint: Checkpoint) -> bool:
    """Whether it surely is: only a torch.distributed save cannot be taken for a damaged copy of a whole one."""
    return checkpoint.is_raw and _missing_part(checkpoint) is not None


def _missing_part(checkpoint: Checkpoint) -> str | None:
    """What the checkpoint still lacks, judged by its files, because mergers and exporters write no end marker."""
    folder = checkpoint.folder
    if checkpoint.mirror or time.time() - newest_change([folder, *source_files(checkpoint)]) > _ABANDONED_SECONDS:
        return None
    if checkpoint.is_raw:
        is_open = checkpoint.raw_layout == "torch_distributed" and not (folder / _METADATA).exists()
        return f"its {_METADATA}, which torch writes last, is not there yet" if is_open else None
    findings = Findings()
    weights = locate(folder, findings)
    if findings.faults:
        return "its weights are not all there yet"
    for name in weights.names:
        try:
            read_header(folder / name)
        except CutShort:
            return f"{name} is shorter than its header says"
        except InputError:
            return None
    config = CONFIG if weights.model else ADAPTER_CONFIG
    has_end_marker = (checkpoint.home / STATE).exists()
    return None if has_end_marker or json_object(folder / config) else f"its {config} is not complete yet"


def lost_files_lately(checkpoint: Checkpoint) -> bool:
    """A trainer rotates its checkpoints out one file at a time, so a half-deleted one may look complete."""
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
