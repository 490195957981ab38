"""Fingerprints that recognise a published checkpoint and its training, without reading all of its weights."""

import hashlib
import re
from collections.abc import Iterator
from pathlib import Path

from hubpub.errors import InputError
from hubpub.formats.text import readable
from hubpub.metrics.modes import has_loss_or_reward
from hubpub.naming import Opening, opening_of
from hubpub.run import STEP
from hubpub.runtime import cache
from hubpub.sources.checkpoints.checkpoint import Checkpoint
from hubpub.sources.checkpoints.model_files import REWARD_STATE, STATE, is_needed
from hubpub.sources.folders import files_under, json_object, names_in, newest_change

_WEIGHTS = re.compile(
    r"(?!critic/)(.*\.(safetensors|distcp)|(.*/)?(model_world_size_\w+\.pt|\w*model(_states\.pt|(-\d+-of-\d+)?\.bin)))"
)
_SAMPLES = 16
_SAMPLE_BYTES = 4096


def source_files(checkpoint: Checkpoint) -> list[Path]:
    """The files that determine what is published. Logs that a live trainer keeps writing beside them are left out."""
    names = list(files_under(checkpoint.folder, 3 if checkpoint.is_raw else 0))
    weights = _weights_among(names, checkpoint)
    inside = [name for name in names if name in weights or is_needed(name) or name.endswith(("config.json", ".py"))]
    above = (checkpoint.home / name for name in (STATE, REWARD_STATE) if name not in inside)
    return [*(checkpoint.folder / name for name in inside), *filter(Path.is_file, above)]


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
    weights = weight_files(source)
    has_state = any(path.name == STATE for path in files)
    digest = hashlib.sha256()
    for path in files:
        with readable(path):
            size = path.stat().st_size
            digest.update(ascii((path.name, size)).encode())
            if source.mirror:
                digest.update(source.mirror.crc32c(path).encode())
            elif path.name.endswith(("config.json", "state.json", ".jinja")):
                with path.open("rb") as file:
                    hashlib.file_digest(file, lambda: digest)
            elif not has_state and path in weights:
                digest.update(b"".join(_samples(path, size)))
    return digest.hexdigest()[:32]


def weights_sample(checkpoint: Checkpoint) -> str | None:
    """A hash of samples of the weights, which shows if they were overwritten. None if `fingerprint` covers them."""
    source = checkpoint.origin or checkpoint
    files = source_files(source)
    if source.mirror or not any(path.name == STATE for path in files):
        return None
    digest = hashlib.sha256()
    for path in weight_files(source):
        with readable(path):
            digest.update(b"".join(_samples(path, path.stat().st_size)))
    return digest.hexdigest()[:16]


def samples_agree(checkpoint: Checkpoint, other: Checkpoint) -> bool | None:
    """Whether samples of their weights are equal. None unless they are stored alike, so that the bytes can tell."""
    if checkpoint.mirror or other.mirror:
        return None
    with readable(other.folder):
        ours, theirs = (
            {(path.name, path.stat().st_size): path for path in weight_files(one)} for one in (checkpoint, other)
        )
        if not ours or ours.keys() != theirs.keys():
            return None
        return all(list(_samples(path, key[1])) == list(_samples(theirs[key], key[1])) for key, path in ours.items())


def state_opening(checkpoint: Checkpoint) -> Opening | None:
    """How the training began, by the checkpoint's own `trainer_state.json`."""
    history = json_object(checkpoint.home / STATE).get("log_history")
    for row in history if isinstance(history, list) else ():
        if isinstance(row, dict) and has_loss_or_reward(row):
            return opening_of({STEP if key == "step" else key: value for key, value in row.items()})
    return None


def saved_at(checkpoint: Checkpoint) -> float:
    """When the weights were written, or 0 if they are gone."""
    try:
        return newest_change(weight_files(checkpoint))
    except InputError:
        return 0.0


def weights_changed_last(checkpoint: Checkpoint) -> bool:
    """Whether the weights changed after the file that ends a save, which suggests that they were overwritten.

    That file is the Trainer's state. For other trainers, it is whichever other file of the step is the newest.
    """
    weights, state = weight_files(checkpoint), checkpoint.home / STATE
    beside = [*source_files(checkpoint), *(checkpoint.home / name for name in names_in(checkpoint.home))]
    others = [state] if state.is_file() else [path for path in beside if path not in weights and path.is_file()]
    with readable(checkpoint.folder):
        # The status change time, which no program can set back.
        changed, ended = (max((path.stat().st_ctime_ns for path in paths), default=0) for paths in (weights, others))
        folder = checkpoint.folder.stat()
    # `cp -a` and `rsync -a` copy files in any order, and finish by setting the folder's times.
    copied = folder.st_ctime_ns if folder.st_ctime_ns != folder.st_mtime_ns else 0
    return changed > max(copied, ended)


def weight_files(checkpoint: Checkpoint) -> list[Path]:
    names = list(files_under(checkpoint.folder, 3 if checkpoint.is_raw else 0))
    return [checkpoint.folder / name for name in _weights_among(names, checkpoint)]


def _weights_among(names: list[str], checkpoint: Checkpoint) -> list[str]:
    """The files with a common name for weights, or else those that the checkpoint's converter recognises."""
    common = list(filter(_WEIGHTS.fullmatch, names))
    return common or (list(filter(checkpoint.converter.sign.fullmatch, names)) if checkpoint.converter else [])


def _samples(path: Path, size: int) -> Iterator[bytes]:
    with path.open("rb", buffering=0) as file:
        for number in range(1, _SAMPLES + 1):
            file.seek(max(size * number // _SAMPLES - _SAMPLE_BYTES, 0))
            yield file.read(_SAMPLE_BYTES)
