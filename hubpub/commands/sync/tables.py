"""A config's tables, whose keys are the options of the push commands."""

import os
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from hubpub.commands.push_checkpoint import PushCheckpointOptions
from hubpub.commands.push_evaluations import PushEvaluationsOptions
from hubpub.commands.push_generations import PushGenerationsOptions
from hubpub.commands.sync.patterns import Pattern
from hubpub.errors import InputError
from hubpub.runtime.scratch import Scratch
from hubpub.runtime.urls import check_local
from hubpub.sources.checkpoints import gcs
from hubpub.targets import open_target
from hubpub.targets.base import RepoType, Target

GENERATIONS, EVALUATIONS, CHECKPOINTS = "generations", "evaluations", "checkpoints"


@dataclass(frozen=True, kw_only=True)
class SyncCheckpointOptions(PushCheckpointOptions):
    prepare: tuple[str, ...] | None = None


# These are flags of `hubpub sync`, for the whole pass.
PASS_FLAGS = ("every", "dry_run", "json")
# In the order of a pass. Evaluations follow the runs that they are tied to, and checkpoints are slow.
_OPTIONS = {
    GENERATIONS: PushGenerationsOptions,
    EVALUATIONS: PushEvaluationsOptions,
    CHECKPOINTS: SyncCheckpointOptions,
}
# Each table's keys, with their types.
KEYS = {
    kind: {option.name: option.type for option in fields(options_class) if option.name not in PASS_FLAGS}
    for kind, options_class in _OPTIONS.items()
}


@dataclass(frozen=True)
class Destination:
    kind: str
    repo_id: str | None
    folder: Path | None
    revision: str | None

    @property
    def name(self) -> str:
        return self.repo_id or str(self.folder)

    @property
    def repo_type(self) -> RepoType:
        return "model" if self.kind == CHECKPOINTS else "dataset"

    @property
    def identity(self) -> tuple[object, ...]:
        if self.folder:
            return (os.path.realpath(self.folder),)
        return self.repo_type, self.name.lower(), self.revision or "main"

    def open(self, scratch: Scratch, public: bool = False) -> Target:
        return open_target(
            self.repo_type, scratch, repo_id=self.repo_id, folder=self.folder, revision=self.revision, public=public
        )


@dataclass(frozen=True)
class ConfigTable:
    # The file and line, for messages.
    place: str
    patterns: list[Pattern]
    destination: Destination
    # None if the table has no `public` key.
    public: bool | None


@dataclass(frozen=True)
class RunsTable(ConfigTable):
    options: PushGenerationsOptions


@dataclass(frozen=True)
class EvaluationsTable(ConfigTable):
    options: PushEvaluationsOptions


DatasetTable = RunsTable | EvaluationsTable


@dataclass(frozen=True)
class CheckpointsTable(ConfigTable):
    options: SyncCheckpointOptions
    config_folder: Path


def make_table(kind: str, values: dict[str, Any], place: str, folder: Path) -> ConfigTable:
    """Validate and build a table. `values` are already converted to option types; `folder` is the config's folder."""
    values = {key: _expanded(value, folder) if isinstance(value, Path) else value for key, value in values.items()}
    patterns = [Pattern(text, folder) for text in values.get("paths", ())]
    destination = Destination(kind, *map(values.get, ("repo_id", "to_dir", "revision")))
    _check_ends(patterns, destination)
    if kind == GENERATIONS:
        return RunsTable(place, patterns, destination, values.get("public"), PushGenerationsOptions(**values))
    if kind == EVALUATIONS:
        return EvaluationsTable(place, patterns, destination, values.get("public"), PushEvaluationsOptions(**values))
    if values.get("layout", "auto") not in ("auto", "collection"):
        raise InputError("a [[checkpoints]] table always uses the collection layout. Remove `layout`.")
    if values.get("hub_benchmark"):
        raise InputError(
            "--hub-benchmark is for a checkpoint at a repo's root, which push-checkpoint makes. Remove it."
        )
    values["evaluations"] = tuple(str(_expanded(path, folder)) for path in values.get("evaluations", ()))
    if "prepare" in values:
        _check_prepare(values["prepare"], patterns)
    values["include"] = tuple(_included(pattern, folder) for pattern in values.get("include", ()))
    return CheckpointsTable(place, patterns, destination, values.get("public"), SyncCheckpointOptions(**values), folder)


def _expanded(path: str | Path, config_folder: Path) -> Path:
    return config_folder / os.path.expanduser(path)  # noqa: PTH111 (never raises)


def _check_ends(patterns: list[Pattern], destination: Destination) -> None:
    if not patterns:
        raise InputError('the table has no `paths`. Add some, as in paths = ["outputs/*"].')
    if (destination.repo_id is None) == (destination.folder is None):
        raise InputError('give the table exactly one target: repo_id = "NS/NAME", or to_dir = "FOLDER".')
    # Opening validates the repo id and revision, and touches neither the target nor the scratch space.
    destination.open(Scratch(Path(os.devnull)))
    for pattern in patterns:
        if gcs.is_url(pattern.text) and (pattern.has_wildcard or destination.kind != CHECKPOINTS):
            raise InputError(f"{pattern.text}: a gs:// path is for [[checkpoints]], and takes no wildcard.")
        if not gcs.is_url(pattern.text):
            check_local(pattern.text)
        if destination.folder and pattern.starts_in(destination.folder):
            raise InputError(f"{pattern.text} lies in the table's own `to_dir`. Publish to a folder of its own.")


def _check_prepare(command: tuple[str, ...], patterns: list[Pattern]) -> None:
    for name, meaning in (("{source}", "the checkpoint to read"), ("{target}", "the folder to write")):
        if not any(name in argument for argument in command):
            raise InputError(f"`prepare` has no {name}. Put it where the command takes {meaning}.")
    if any(gcs.is_url(pattern.text) for pattern in patterns):
        raise InputError("`prepare` needs local checkpoints. Move the gs:// paths to a table of their own.")


def _included(pattern: str, folder: Path) -> str:
    """Resolve an `include` entry: a file relative to the config if it exists, or else a glob inside each checkpoint."""
    path = _expanded(pattern, folder)
    return str(path) if os.path.isfile(path) else pattern  # noqa: PTH113 (never raises)
