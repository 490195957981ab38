"""A checkpoint that was found and not yet read, and how folder names give its run and step."""

import dataclasses
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from hubpub.sources.checkpoints.gcs import Mirror
from hubpub.sources.folders import json_object

STATE = "trainer_state.json"
_STEP = r"(?:checkpoint|ckpt|global_steps?|step|iter)[-_]?(?P<step>[0-9]{1,18})(?:[-_][A-Za-z][A-Za-z0-9_-]*)?"
STEP_FOLDER = re.compile(_STEP)
_RUN_AND_STEP = re.compile(rf"(?P<run>.+?)[-_]{_STEP}")
# Folders that only hold a run's checkpoints, and so do not name it.
_CONTAINERS = ("checkpoints", "weights", "_actor")
_DEEPEST_IN_STEP = 3


@dataclass(frozen=True)
class Checkpoint:
    # Where the weights are, or should be.
    folder: Path
    # The trainer's folder for the step: `folder` itself, or one above it as verl's global_step_N is.
    home: Path
    run: str
    step: int | None
    # The format of weights that must be converted first; see `raw.py`.
    raw: str | None = None
    mirror: Mirror | None = None
    # The raw checkpoint that this one was prepared from.
    origin: "Checkpoint | None" = None

    @property
    def source(self) -> str:
        """The place as the user knows it. For messages, never for a published file."""
        return self.origin.source if self.origin else self.in_users_terms(str(self.folder))

    def in_users_terms(self, message: str) -> str:
        return self.mirror.in_users_terms(message) if self.mirror else message

    def prepared_in(self, folder: Path) -> Self:
        """The weights in `folder`, standing in for these under the same run and step."""
        return dataclasses.replace(self, folder=folder, home=folder, raw=None, mirror=None, origin=self)


def named(folder: Path, raw: str | None, mirror: Mirror | None) -> Checkpoint:
    full = Path(os.path.abspath(folder))  # noqa: PTH100 (a link's own name may be the one that tells)
    for path in (full, full.resolve()):
        for depth, home in enumerate([path, *path.parents][: _DEEPEST_IN_STEP + 1]):
            if match := STEP_FOLDER.fullmatch(home.name):
                own_home = folder if depth == 0 and path == full else home
                return Checkpoint(folder, own_home, _run_of(home.parent), int(match["step"]), raw, mirror)
    step = json_object(folder / STATE).get("global_step")
    if type(step) is int and step >= 0:
        # A final save lies in the run's folder, or in a folder of its own beside the checkpoints.
        beside = any(STEP_FOLDER.fullmatch(path.name) for path in full.parent.glob("checkpoint-*"))
        return Checkpoint(folder, folder, _run_of(full.parent if beside else full), step, raw, mirror)
    if match := _RUN_AND_STEP.fullmatch(full.name):
        return Checkpoint(folder, folder, match["run"], int(match["step"]), raw, mirror)
    return Checkpoint(folder, folder, _run_of(full), None, raw, mirror)


def _run_of(folder: Path) -> str:
    while folder.name in _CONTAINERS and folder.parent.name:
        folder = folder.parent
    logged = json_object(folder / "lineage.json").get("run_id")
    return logged if isinstance(logged, str) and logged else folder.name
