"""Whether a trainer has finished saving a checkpoint, by its own signs."""

import re
import time
from contextlib import suppress
from pathlib import Path

from hubpub.errors import InputError
from hubpub.formats.safetensors import CutShort, read_header
from hubpub.sources.checkpoints.checkpoint import STATE, STEP_FOLDER, Checkpoint
from hubpub.sources.checkpoints.findings import Findings
from hubpub.sources.checkpoints.fingerprint import source_files
from hubpub.sources.checkpoints.weight_files import ADAPTER_CONFIG, CONFIG, LOADABLE, locate
from hubpub.sources.folders import json_object

# verl and slime, SkyRL, and DeepSpeed each write the number of the newest finished step beside the step folders.
_MARKERS = ("latest_checkpointed_iteration.txt", "latest_ckpt_global_step.txt", "latest")
# A save that has been quiet for this long is broken, and no longer just slow.
_ABANDONED_SECONDS = 3600
_REWRITE_SECONDS = 600
_CLOCK_SLACK_SECONDS = 2


def why_unfinished(checkpoint: Checkpoint) -> str | None:
    """None for a complete checkpoint, and for one that is broken for good, so that inspecting it tells why."""
    if not checkpoint.folder.is_dir():
        return "it was deleted"
    match = STEP_FOLDER.fullmatch(checkpoint.home.name)
    if match and re.fullmatch(r"checkpoint-\d+", checkpoint.home.name):
        reason = _trainer_sign(checkpoint, int(match["step"]))
    else:
        reason = _marker_sign(checkpoint.home, int(match["step"])) if match else None
    return reason or (None if checkpoint.raw else _missing_part(checkpoint))


def has_end_sign(checkpoint: Checkpoint) -> bool:
    """Whether the trainer says when a save is done, so that the weights themselves need not tell."""
    return (checkpoint.home / STATE).exists() or any((checkpoint.home.parent / name).is_file() for name in _MARKERS)


def _trainer_sign(checkpoint: Checkpoint, step: int) -> str | None:
    state = checkpoint.home / STATE
    if json_object(state).get("global_step") != step:
        return f"its {STATE}, which the trainer writes last, is not yet there for step {step}"
    if checkpoint.mirror:
        return None
    # A resume in place writes the config and then the weights, while the state of the earlier save is still there.
    files = source_files(checkpoint)
    config = _newest([path for path in files if path.name in (CONFIG, ADAPTER_CONFIG)])
    weights = _newest([path for path in files if LOADABLE.fullmatch(path.name) and path.suffix != ".json"])
    if min(config, weights) > _newest([state]) + _CLOCK_SLACK_SECONDS and time.time() - weights < _REWRITE_SECONDS:
        return f"it is being saved again: the weights are newer than its {STATE}"
    return None


def _marker_sign(home: Path, step: int) -> str | None:
    for marker in filter(Path.is_file, (home.parent / name for name in _MARKERS)):
        with suppress(OSError):
            finished = re.search(rb"(\d{1,18})\s*$", marker.read_bytes())
            if finished and int(finished[1]) >= step:
                return None
        return f"{marker.name} does not yet reach step {step}"
    if any(home.glob("*/*_world_size_*_rank_*.pt")) or any(home.glob("actor/**/dist_ckpt")):
        return f"the trainer has not yet written {_MARKERS[0]}"
    return None


def _missing_part(checkpoint: Checkpoint) -> str | None:
    """Mergers and exporters leave no end marker, so the files themselves must tell."""
    folder = checkpoint.folder
    if checkpoint.mirror or time.time() - _newest([folder, *source_files(checkpoint)]) > _ABANDONED_SECONDS:
        return None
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


def _newest(paths: list[Path]) -> float:
    newest = 0.0
    for path in paths:
        with suppress(OSError):
            newest = max(newest, path.stat().st_mtime)
    return newest
