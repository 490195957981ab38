"""A trainer's folder for one saved step. `Save` has the rules that most trainers share; a trainer may subclass it."""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from hubpub.sources.checkpoints.weight_files import CONFIG

STEP_NAME = r"(?:checkpoint|ckpt|global_steps?|step|iter)[-_]?(?P<step>[0-9]{1,18})(?:[-_][A-Za-z][A-Za-z0-9_-]*)?"
STEP_FOLDER = re.compile(STEP_NAME)
# Files beside the step folders that hold the newest finished step: from verl and slime, SkyRL, and DeepSpeed.
MARKERS = ("latest_checkpointed_iteration.txt", "latest_ckpt_global_step.txt", "latest")


@dataclass(frozen=True)
class Save:
    """One saved step. The methods read the disk on every call, since the trainer may still be writing."""

    folder: Path
    step: int
    # A model that a script saved by itself. `folder` is then the one whose state gives its step.
    is_final: bool = False

    @classmethod
    def named_by(cls, folder: Path) -> Self | None:
        """The save, if the folder has a common name for one, such as `checkpoint-8` or `global_step_8`."""
        match = STEP_FOLDER.fullmatch(folder.name)
        return cls(folder, int(match["step"])) if match else None

    @property
    def is_begun(self) -> bool:
        """Whether the folder is a checkpoint even before it has weights. Some trainers name log folders by step too."""
        return self.folder.name.startswith("checkpoint") or (self.folder / CONFIG).exists()

    @property
    def has_end_sign(self) -> bool:
        """Whether the trainer writes a marker when a save is done, so that the weights need not be checked for that."""
        return self.marker is not None

    @property
    def marker(self) -> Path | None:
        return next(filter(Path.is_file, (self.folder.parent / name for name in MARKERS)), None)

    @property
    def marked_step(self) -> int:
        """The step that the trainer saved last, by its marker, or else -1."""
        with suppress(OSError):
            if (marker := self.marker) and (finished := re.search(rb"(\d{1,18})\s*$", marker.read_bytes())):
                return int(finished[1])
        return -1

    @property
    def is_by_trainer(self) -> bool:
        """Whether the folder was surely written during training, and is no export from some later time."""
        return self.has_end_sign

    @property
    def inside_run(self) -> Path:
        """The folder from which the search for the run's folder goes up."""
        return self.folder.parent

    @property
    def policy_folder(self) -> Path:
        """Where the trainer writes the policy's weights."""
        return self.folder

    def why_unfinished(self, local_weights: Path | None) -> str | None:
        """Why the save looks unfinished, or None. `local_weights` is the weights' folder, or None for a GCS source."""
        if self.is_final or not (marker := self.marker) or self.step <= self.marked_step:
            return None
        return f"{marker.name} does not yet reach step {self.step}"

    def recorded_best_step(self) -> int | None:
        """The step that the trainer's own files call its best."""
        return None

    def linked_best_step(self) -> int | None:
        """The step of a `best` link beside the step folders."""
        best = Save.named_by((self.folder.parent / "best").resolve())
        return best.step if best else None
