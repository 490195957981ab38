"""Compare a model's tensors with those that its architecture needs."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hubpub.formats.safetensors import Tensor
from hubpub.models.options import CheckpointOptions
from hubpub.sources.checkpoints.checkpoint import Checkpoint
from hubpub.sources.checkpoints.findings import Findings


def check(
    path: Path,
    config: Mapping[str, Any],
    tensors: Mapping[str, Tensor],
    source: Checkpoint,
    options: CheckpointOptions,
    findings: Findings,
) -> str | None:
    """What the tensors were compared with, or None if they were not."""
    return None
