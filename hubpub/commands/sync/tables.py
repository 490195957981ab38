"""A config's tables, as the options of the commands that they stand for."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hubpub.commands.push_checkpoint import check_tag
from hubpub.commands.sync.keys import GENERATIONS
from hubpub.commands.sync.patterns import Pattern
from hubpub.dataset.options import RunOptions
from hubpub.errors import InputError
from hubpub.models.options import CheckpointOptions, make_options, parse_steps
from hubpub.runtime.scratch import Scratch
from hubpub.sources.checkpoints import gcs
from hubpub.sources.checkpoints.discovery import Steps
from hubpub.sources.registry import reader_named
from hubpub.targets import open_target
from hubpub.targets.base import RepoType, Target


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
        return "dataset" if self.kind == GENERATIONS else "model"

    @property
    def identity(self) -> tuple[object, ...]:
        if self.folder:
            return (os.path.realpath(self.folder),)
        return self.kind, self.name.lower(), self.revision or "main"

    def open(self, scratch: Scratch, public: bool = False) -> Target:
        return open_target(
            self.repo_type, scratch, repo_id=self.repo_id, folder=self.folder, revision=self.revision, public=public
        )


@dataclass(frozen=True, kw_only=True)
class ConfigTable:
    # The file and line, for messages.
    place: str
    patterns: list[Pattern]
    destination: Destination
    public: bool | None


@dataclass(frozen=True, kw_only=True)
class RunsTable(ConfigTable):
    format: str | None
    options: RunOptions


@dataclass(frozen=True, kw_only=True)
class CheckpointsTable(ConfigTable):
    steps: Steps
    run_id: str | None
    step: int | None
    tag: str | None
    prepare: list[str] | None
    config_folder: Path
    options: CheckpointOptions


def expanded(path: str, folder: Path) -> Path:
    return folder / os.path.expanduser(path)  # noqa: PTH111 (never raises)


def make_table(kind: str, values: dict[str, Any], place: str, folder: Path) -> ConfigTable:
    """From values whose types are checked. Each is taken out of `values`, and those left are the push's options."""
    patterns = [Pattern(text, folder) for text in values.pop("paths", [])]
    destination = Destination(kind, *(values.pop(key, None) for key in ("repo_id", "to_dir", "revision")))
    _check_ends(patterns, destination)
    shared = {"place": place, "patterns": patterns, "destination": destination, "public": values.pop("public", None)}
    if kind != GENERATIONS:
        return _checkpoints_table(values, shared, folder)
    if format := values.pop("format", None):
        reader_named(format)
    return RunsTable(**shared, format=format, options=RunOptions(**values))


def _check_ends(patterns: list[Pattern], destination: Destination) -> None:
    if not patterns:
        raise InputError('the table has no `paths`. Add some, as in paths = ["outputs/*"].')
    if (destination.repo_id is None) == (destination.folder is None):
        raise InputError('give the table exactly one target: repo_id = "NS/NAME", or to_dir = "FOLDER".')
    # Opening checks the names, and touches neither the target nor the scratch space.
    destination.open(Scratch(Path(os.devnull)))
    for pattern in patterns:
        if gcs.is_url(pattern.text) and (pattern.has_wildcard or destination.kind == GENERATIONS):
            raise InputError(f"{pattern.text}: a gs:// path is for [[checkpoints]], and takes no wildcard.")
        if destination.folder and pattern.starts_in(destination.folder):
            raise InputError(f"{pattern.text} lies in the table's own `to_dir`. Publish to a folder of its own.")


def _checkpoints_table(values: dict[str, Any], shared: dict[str, Any], folder: Path) -> CheckpointsTable:
    own = {key: values.pop(key, None) for key in ("run_id", "step", "tag", "prepare")}
    steps = parse_steps(values.pop("steps", "all"))
    if values.pop("layout", "auto") not in ("auto", "collection"):
        raise InputError("a [[checkpoints]] table always uses the collection layout. Remove `layout`.")
    check_tag(own["tag"], shared["destination"].folder)
    if own["prepare"] is not None:
        _check_prepare(own["prepare"], shared["patterns"])
    values["include"] = [_included(pattern, folder) for pattern in values.get("include", [])]
    return CheckpointsTable(**shared, **own, steps=steps, config_folder=folder, options=make_options(**values))


def _check_prepare(command: list[str], patterns: list[Pattern]) -> None:
    for name, meaning in (("{source}", "the checkpoint to read"), ("{target}", "the folder to write")):
        if not any(name in argument for argument in command):
            raise InputError(f"`prepare` has no {name}. Put it where the command takes {meaning}.")
    if any(gcs.is_url(pattern.text) for pattern in patterns):
        raise InputError("`prepare` needs local checkpoints. Move the gs:// paths to a table of their own.")


def _included(pattern: str, folder: Path) -> str:
    """A file beside the config, or else a glob inside each checkpoint."""
    path = expanded(pattern, folder)
    return str(path) if os.path.isfile(path) else pattern  # noqa: PTH113 (never raises)
