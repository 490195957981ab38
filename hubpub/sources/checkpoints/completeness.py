"""Tell whether a checkpoint is complete, from the trainer's end markers or from the files themselves."""

import time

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


def why_unfinished(checkpoint: Checkpoint) -> str | None:
    """The reason to wait for this checkpoint, or None if it is complete.

    A permanently broken checkpoint also gives None, so that it is inspected and its faults are reported.
    """
    if not checkpoint.folder.is_dir():
        return "it was deleted"
    reason = (
        checkpoint.save.why_unfinished(None if checkpoint.mirror else checkpoint.folder) if checkpoint.save else None
    )
    return reason or (None if checkpoint.is_raw else _missing_part(checkpoint))


def _missing_part(checkpoint: Checkpoint) -> str | None:
    """What the checkpoint still lacks, judged by its files, because mergers and exporters write no end marker."""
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
