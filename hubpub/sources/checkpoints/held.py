"""Keep a Trainer's checkpoints from `save_total_limit` until they are published, by hard links.

The links are hidden while the trainer has the checkpoint. When it has deleted that, they move to a folder where every
search finds them as a step of the same run. So no step is ever found twice, and no upload reads a file whose other name
the trainer can still delete, which would change its status.
"""

import os
import re
import shutil
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from hubpub.errors import InputError
from hubpub.sources.checkpoints.model_files import STATE
from hubpub.sources.checkpoints.weight_files import holds_weights
from hubpub.sources.folders import files_under

# The Trainer's own `push_to_hub` leaves out names that begin with an underscore.
_LINKS = "_hubpub"
# `run_names` takes a folder of this name for a part of the run above it.
_KEPT = "ckpts"
# Says that the folder is ours, and names the target that it waits for.
_MARK = ".hubpub-held"
_TRAINING_STATE = re.compile(r"optimizer[\w-]*(/.+|\.bin|\.safetensors)|global_step\d+/.+|.+\.(pt|pth|pkl)")


class Hold:
    """The hold on one `checkpoint-N`. No method raises, since training must go on."""

    def __init__(self, original: Path) -> None:
        self.original = original
        self._links = original.parent / _LINKS / f".{original.name}"
        self.kept = original.parent / _KEPT / original.name
        # Stays true when the pass that publishes it has deleted it.
        self.was_kept = self.is_kept

    @property
    def is_kept(self) -> bool:
        return (self.kept / _MARK).exists()

    @property
    def is_deleted(self) -> bool:
        return not (self.original / STATE).exists()

    def is_at(self, weights: Path) -> bool:
        return any(weights.resolve().is_relative_to(folder.resolve()) for folder in (self.original, self.kept))

    def link(self, target_url: str, included: Collection[str]) -> bool:
        """Link the files that are not linked yet, and return whether there were any."""
        try:
            names = [name for name in self._needed(included) if not (self._links / name).exists()]
            # The state comes last, as in a save: weights whose status changed after it count as overwritten.
            for name in sorted(names, key=lambda name: name == STATE):
                (self._links / name).parent.mkdir(parents=True, exist_ok=True)
                os.link(self.original / name, self._links / name)
            (self._links / _MARK).write_bytes(os.fsencode(target_url))
        except (OSError, InputError):
            # A copy would stall the training.
            _remove(self._links)
            return False
        return bool(names)

    def keep(self) -> bool:
        """Put the links where a push finds them, and return whether there were any."""
        if (self._links / STATE).exists():
            with suppress(OSError):
                self.kept.parent.mkdir(exist_ok=True)
                self._links.rename(self.kept)
        self.unlink()
        self.was_kept = self.is_kept
        return self.was_kept

    def unlink(self) -> None:
        _remove(self._links)

    def release(self) -> None:
        self.unlink()
        if self.is_kept:
            _remove(self.kept)

    def _needed(self, included: Collection[str]) -> list[str]:
        # With FSDP, the Trainer saves the weights a second time for a resume.
        second_copy = ("pytorch_model_fsdp",) if holds_weights(self.original) else ()
        return [
            name
            for name in files_under(self.original)
            if name in included or not (_TRAINING_STATE.fullmatch(name) or name.startswith(second_copy))
        ]


def left_in(output: Path) -> list[Hold]:
    """The holds that an earlier process left, because it was killed or its last pass failed."""
    folders = [*output.glob(f"{_LINKS}/.checkpoint-*"), *(mark.parent for mark in output.glob(f"{_KEPT}/*/{_MARK}"))]
    return [Hold(output / name) for name in sorted({folder.name.removeprefix(".") for folder in folders})]


def release_if_held_for(target_url: str, folder: Path) -> None:
    """Delete a checkpoint that is now published, if it was kept only for that."""
    with suppress(OSError):
        if folder.parent.name == _KEPT and (folder / _MARK).read_bytes() == os.fsencode(target_url):
            _remove(folder)


def _remove(folder: Path) -> None:
    # Again the state comes last, since unlinking changes the status of the trainer's files too.
    for path in sorted(folder.rglob("*"), key=lambda path: path.name in (STATE, _MARK)):
        with suppress(OSError):
            path.unlink()
    shutil.rmtree(folder, ignore_errors=True)
    with suppress(OSError):
        folder.parent.rmdir()
