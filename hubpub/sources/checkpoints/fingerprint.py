"""Fingerprints that recognise a published checkpoint without reading all of its weights."""

import hashlib
import re
from collections.abc import Iterator
from pathlib import Path

from hubpub.formats.text import readable
from hubpub.runtime import cache
from hubpub.sources.checkpoints.checkpoint import Checkpoint
from hubpub.sources.checkpoints.model_files import REWARD_STATE, STATE, is_needed
from hubpub.sources.folders import files_under, names_in

_WEIGHTS = re.compile(
    r"(?!critic/)(.*\.(safetensors|distcp)|(.*/)?(model_world_size_\w+\.pt|\w*model(_states\.pt|(-\d+-of-\d+)?\.bin)))"
)
_SAMPLES = 16
_SAMPLE_BYTES = 4096


def source_files(checkpoint: Checkpoint) -> list[Path]:
    """The files that determine what is published. Logs that a live trainer keeps writing beside them are left out."""
    names = files_under(checkpoint.folder, 3 if checkpoint.is_raw else 0)
    own = [
        name for name in names if _WEIGHTS.fullmatch(name) or is_needed(name) or name.endswith(("config.json", ".py"))
    ]
    above = (checkpoint.home / name for name in (STATE, REWARD_STATE) if name not in own)
    return [*(checkpoint.folder / name for name in own), *filter(Path.is_file, above)]


def stamp(checkpoint: Checkpoint) -> str:
    """A value that changes whenever a source file is touched. It is valid only on this machine."""
    return cache.stamp(source_files(checkpoint))


def fingerprint(checkpoint: Checkpoint) -> str:
    """A hash that is the same for every copy of a checkpoint, and changes if a trainer saves the step again.

    It covers `trainer_state.json`, which holds the losses and timings that led to the weights. Without that file, it
    covers samples of each weights file instead.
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


def weights_sample(checkpoint: Checkpoint) -> str | None:
    """A hash of samples of the weights, which shows if they were overwritten. None if `fingerprint` covers them."""
    source = checkpoint.origin or checkpoint
    files = source_files(source)
    if source.mirror or not any(path.name == STATE for path in files):
        return None
    digest = hashlib.sha256()
    for path in (path for path in files if _WEIGHTS.fullmatch(path.name)):
        with readable(path):
            digest.update(b"".join(_samples(path, path.stat().st_size)))
    return digest.hexdigest()[:16]


def weights_changed_last(checkpoint: Checkpoint) -> bool:
    """Whether the weights changed after all other files. Trainers write other files last, so this suggests an edit."""
    files = {
        *source_files(checkpoint),
        *filter(Path.is_file, (checkpoint.home / name for name in names_in(checkpoint.home))),
    }
    with readable(checkpoint.folder):
        # The status change time, which no program can set back.
        changed = {path: path.stat().st_ctime_ns for path in files}
        folder = checkpoint.folder.stat()
    weights = [changed.pop(path) for path in files if _WEIGHTS.fullmatch(path.name)]
    # `cp -a` and `rsync -a` copy files in any order, and finish by setting the folder's times.
    copied = folder.st_ctime_ns if folder.st_ctime_ns != folder.st_mtime_ns else 0
    return max(weights, default=0) > max([copied, *changed.values()])


def _samples(path: Path, size: int) -> Iterator[bytes]:
    with path.open("rb", buffering=0) as file:
        for number in range(1, _SAMPLES + 1):
            file.seek(max(size * number // _SAMPLES - _SAMPLE_BYTES, 0))
            yield file.read(_SAMPLE_BYTES)
