"""Whether a trainer has finished saving a checkpoint, by its own signs."""

import time

from hubpub.errors import InputError
from hubpub.formats.safetensors import CutShort, read_header
from hubpub.sources.checkpoints.checkpoint import Checkpoint
from hubpub.sources.checkpoints.findings import Findings
from hubpub.sources.checkpoints.fingerprint import source_files
from hubpub.sources.checkpoints.model_files import STATE
from hubpub.sources.checkpoints.weight_files import ADAPTER_CONFIG, CONFIG, locate
from hubpub.sources.folders import json_object, newest_change

# A save that has been quiet for this long is broken, and no longer just slow.
_ABANDONED_SECONDS = 3600


def why_unfinished(checkpoint: Checkpoint) -> str | None:
    """None for a complete checkpoint, and for one that is broken for good, so that inspecting it tells why."""
    if not checkpoint.folder.is_dir():
        return "it was deleted"
    reason = (
        checkpoint.save.why_unfinished(None if checkpoint.mirror else checkpoint.folder) if checkpoint.save else None
    )
    return reason or (None if checkpoint.is_raw else _missing_part(checkpoint))


def _missing_part(checkpoint: Checkpoint) -> str | None:
    """Mergers and exporters leave no end marker, so the files themselves must tell."""
    folder = checkpoint.folder
    if checkpoint.mirror or time.time() - newest_change([folder, *source_files(checkpoint)]) > _ABANDONED_SECONDS:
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
