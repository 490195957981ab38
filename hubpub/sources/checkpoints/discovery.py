"""Find the checkpoints under the paths that a user names. No weights are read."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from hubpub.errors import InputError
from hubpub.formats.text import readable
from hubpub.naming import told_apart
from hubpub.runtime.options import PathArg
from hubpub.runtime.scratch import Scratch
from hubpub.sources import registry
from hubpub.sources.checkpoints import gcs
from hubpub.sources.checkpoints.checkpoint import Checkpoint
from hubpub.sources.checkpoints.identify import checkpoint_in, raw_weights_in
from hubpub.sources.checkpoints.model_files import module_folders
from hubpub.sources.checkpoints.save import Save
from hubpub.sources.checkpoints.weight_files import ADAPTER_CONFIG, CONFIG, holds_weights
from hubpub.sources.folders import names_in, subfolders
from hubpub.sources.walk import MAX_DEPTH, TRANSIENT, walk
from hubpub.wording import some

# An adapter beside its merged weights, copies for the inference server or for a resume, and the critic's weights.
_NOT_A_RELEASE = re.compile(r"lora_adapter|broadcasts|_?critic|recover_checkpoint")

Steps = Literal["all", "last", "best"] | frozenset[int]


@dataclass(frozen=True)
class Found:
    checkpoints: tuple[Checkpoint, ...]
    # True if the user named exactly one checkpoint directly, and not through a trainer's output folder.
    single: bool
    notes: tuple[str, ...]
    # The paths that hold no checkpoint.
    empty: tuple[str, ...]
    # Every step that was found, including the steps that --steps did not select.
    steps: frozenset[int | None]


def discover(
    paths: Iterable[PathArg],
    scratch: Scratch,
    *,
    steps: Steps = "all",
    run_id: str | None = None,
    step: int | None = None,
    final_model: bool = False,
    to_dir: PathArg | None = None,
) -> Found:
    """Find the checkpoints, including raw and unfinished ones, sorted by run and step. There may be none.

    With `final_model`, a trainer's output folder means the model saved directly in it, if there is one.
    `to_dir` is not searched, because it may be inside one of `paths` and hold earlier releases.
    """
    notes: list[str] = []
    found: list[Checkpoint] = []
    empty: list[str] = []
    single = True
    for path in paths:
        mirror = gcs.Mirror(str(path), scratch) if gcs.is_url(path) else None
        folder = mirror.folder if mirror else _existing_folder(Path(path))
        with readable(folder):
            if (final_model and holds_weights(folder)) or _is_checkpoint(folder):
                found.append(checkpoint_in(folder, mirror))
            else:
                passed_over = {Path(to_dir or folder).resolve()} - {folder.resolve()}
                inner = _checkpoints_under(folder, mirror, passed_over)
                single = False
                empty += [] if inner else [str(path)]
                found += _with_steps(inner, step, notes)
    chosen = _pick_steps(_once_each(with_distinct_runs(found), notes), steps)
    if step is not None and step < 0:
        raise InputError(f"--step {step}: a step cannot be negative.")
    renamed = [replace(checkpoint, step=checkpoint.step if step is None else step) for checkpoint in chosen]
    if run_id:
        renamed = [replace(checkpoint, run=run_id, names=()) for checkpoint in renamed]
    return Found(
        tuple(renamed),
        single and len(renamed) == 1,
        tuple(notes),
        tuple(empty),
        frozenset(checkpoint.step for checkpoint in found),
    )


def is_worth_searching(folder: Path) -> bool:
    """Whether to search a folder that a glob matched. False if a search of its parent would skip the folder."""
    if not folder.is_dir() or TRANSIENT.fullmatch(folder.name) or _NOT_A_RELEASE.fullmatch(folder.name):
        return False
    return not registry.save_in(folder) or bool(_checkpoints_under(folder, None, set(), max_depth=0))


def _checkpoints_under(
    root: Path, mirror: gcs.Mirror | None, passed_over: set[Path], max_depth: int = MAX_DEPTH
) -> list[Checkpoint]:
    found: list[Checkpoint] = []
    raw_folders = []
    for folder, _, _, inner, _ in walk(root, max_depth):
        if save := _save_in(folder):
            inner.clear()
            checkpoint = checkpoint_in(folder, mirror)
            found += [checkpoint] if checkpoint.is_raw or holds_weights(checkpoint.folder) or save.is_begun else []
        elif holds_weights(folder):
            found.append(checkpoint_in(folder, mirror))
            modules = module_folders(folder) if inner else []
            inner[:] = [child for child in inner if child.name not in modules]
        elif raw_weights_in(folder, 0):
            raw_folders.append(folder)
        # A folder that this user may not enter holds nothing to publish.
        inner[:] = [
            child
            for child in inner
            if not _NOT_A_RELEASE.fullmatch(child.name)
            and os.access(child, os.R_OK | os.X_OK)
            and child.resolve() not in passed_over
        ]
    # A raw final save counts only in a run that has no other checkpoint.
    lone = [
        folder for folder in raw_folders if not any(checkpoint.folder.is_relative_to(folder) for checkpoint in found)
    ]
    return found + [checkpoint_in(folder, mirror) for folder in lone]


def _save_in(folder: Path) -> Save | None:
    """The save, if the folder or the target of its symlink is a step folder."""
    return registry.save_in(folder) or registry.save_in(folder.resolve())


def _is_checkpoint(folder: Path) -> bool:
    """Whether the folder is a single checkpoint, and not a folder of them."""
    if _save_in(folder):
        return True
    inner = subfolders(folder)
    if any(map(registry.save_in, inner)):
        return False
    if (
        holds_weights(folder)
        or raw_weights_in(folder, 0)
        or any(child.name in ("actor", "dist_ckpt") for child in inner)
    ):
        return True
    has_config = not {CONFIG, ADAPTER_CONFIG}.isdisjoint(names_in(folder))
    is_in_step_folder = registry.save_in(folder.absolute().parent) is not None
    return is_in_step_folder or (has_config and not _checkpoints_under(folder, None, set(), max_depth=2))


def _pick_steps(checkpoints: list[Checkpoint], steps: Steps) -> list[Checkpoint]:
    """Apply --steps. `last` is chosen per run. `best` needs the logs, so it is left to the caller."""
    if isinstance(steps, frozenset):
        return [checkpoint for checkpoint in checkpoints if checkpoint.step in steps]
    last = {checkpoint.run: checkpoint.step for checkpoint in checkpoints}
    return [checkpoint for checkpoint in checkpoints if steps != "last" or checkpoint.step == last[checkpoint.run]]


def _existing_folder(path: Path) -> Path:
    with readable(path):
        if path.is_file():
            raise InputError(f"{path}: is a file. Give the checkpoint's folder, which also holds its config.")
        if not path.is_dir():
            raise InputError(f"{path}: no such folder. Check the path.")
    return path


def _with_steps(found: list[Checkpoint], step: int | None, notes: list[str]) -> list[Checkpoint]:
    """Drop the models that record no step, with a note, if they were found among numbered checkpoints."""
    unnumbered = [checkpoint for checkpoint in found if checkpoint.step is None]
    if step is not None or len(unnumbered) in (0, len(found)):
        return found
    notes.append(
        f"Left out, as no step is recorded there: {some(checkpoint.source for checkpoint in unnumbered)}. "
        "Push such a model by itself with --layout root, which puts it at the repo's root."
    )
    return [checkpoint for checkpoint in found if checkpoint.step is not None]


def with_distinct_runs(found: Sequence[Checkpoint]) -> list[Checkpoint]:
    """Lengthen the ids that several runs would have, as for `grpo/seed1` and `rloo/seed1`. No id gets shorter."""
    choices: dict[tuple[str, Path], Sequence[str]] = {}
    for checkpoint in found:
        longer = [name for name in checkpoint.names if len(name) > len(checkpoint.run)]
        choices.setdefault((checkpoint.run, checkpoint.run_folder), [checkpoint.run, *longer])
    ids = dict(zip(choices, told_apart(list(choices.values())), strict=True))
    return [replace(checkpoint, run=ids[checkpoint.run, checkpoint.run_folder]) for checkpoint in found]


def _once_each(found: list[Checkpoint], notes: list[str]) -> list[Checkpoint]:
    """Keep one checkpoint per run and step, and sort them.

    Among duplicates, prefer safetensors weights, then a step folder, then the shortest folder name.
    """
    kept: dict[object, Checkpoint] = {}
    for checkpoint in sorted(found, key=_preference):
        key = (
            (checkpoint.run_folder, checkpoint.run, checkpoint.step)
            if checkpoint.step is not None
            else checkpoint.home.resolve()
        )
        first = kept.setdefault(key, checkpoint)
        if first.folder.resolve() != checkpoint.folder.resolve() and not checkpoint.is_raw:
            notes.append(f"Left out {checkpoint.source}: step {checkpoint.step} is taken from {first.source}.")
    return sorted(
        kept.values(), key=lambda checkpoint: (checkpoint.run, -1 if checkpoint.step is None else checkpoint.step)
    )


def _preference(checkpoint: Checkpoint) -> tuple[bool, bool, int]:
    return not holds_weights(checkpoint.folder), not checkpoint.is_in_step_folder, len(checkpoint.home.name)
