"""Know a source again without reading its weights."""

import hashlib
import re
from collections.abc import Iterator
from pathlib import Path

from hubpub.formats.text import readable
from hubpub.runtime import cache
from hubpub.sources.checkpoints.checkpoint import Checkpoint
from hubpub.sources.checkpoints.model_files import REWARD_STATE, STATE, is_needed
from hubpub.sources.folders import files_under

_WEIGHTS = re.compile(
    r"(?!critic/)(.*\.(safetensors|distcp)|(.*/)?(model_world_size_\w+\.pt|\w*model(_states\.pt|(-\d+-of-\d+)?\.bin)))"
)
_SAMPLES = 16
_SAMPLE_BYTES = 4096


def source_files(checkpoint: Checkpoint) -> list[Path]:
    """The files that decide what is published, and none that a live trainer goes on writing beside them."""
    names = files_under(checkpoint.folder, 3 if checkpoint.is_raw else 0)
    own = [
        name for name in names if _WEIGHTS.fullmatch(name) or is_needed(name) or name.endswith(("config.json", ".py"))
    ]
    above = (checkpoint.home / name for name in (STATE, REWARD_STATE) if name not in own)
    return [*(checkpoint.folder / name for name in own), *filter(Path.is_file, above)]


def stamp(checkpoint: Checkpoint) -> str:
    """Changes whenever a source file is touched. It holds on this machine only."""
    return cache.stamp(source_files(checkpoint))


def fingerprint(checkpoint: Checkpoint) -> str:
    """The same for every copy of a source, and different after a trainer saves the step again.

    A Trainer's state holds the losses and timings that led to the weights, so it stands for them.
    Without one, a few samples of each weights file do.
    """
    source = checkpoint.origin or checkpoint
    files = source_files(source)
    has_state = any(path.name == STATE for path in files)
    digest = hashlib.sha256()
    for path in files:
        with readable(path):
            size = path.stat().st_size
            digest.update(ascii((path.name, size)).encode())
            if source.mirror:
                digest.update(source.mirror.crc32c(path).encode())
            elif path.name.endswith(("config.json", "state.json", ".jinja")):
                digest.update(path.read_bytes())
            elif not has_state and _WEIGHTS.fullmatch(path.name):
                digest.update(b"".join(_samples(path, size)))
    return digest.hexdigest()[:32]


def _samples(path: Path, size: int) -> Iterator[bytes]:
    with path.open("rb", buffering=0) as file:
        for number in range(1, _SAMPLES + 1):
            file.seek(max(size * number // _SAMPLES - _SAMPLE_BYTES, 0))
            yield file.read(_SAMPLE_BYTES)
