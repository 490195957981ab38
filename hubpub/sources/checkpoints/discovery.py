"""Find the checkpoints under the paths that a user names, each with its run and step. No weights are read."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from hubpub.errors import InputError
from hubpub.formats.text import readable
from hubpub.naming import longer_names, name_from_folder, told_apart
from hubpub.runtime.options import PathArg
from hubpub.runtime.scratch import Scratch
from hubpub.sources import registry, run_names
from hubpub.sources.checkpoints import gcs
from hubpub.sources.checkpoints.checkpoint import Checkpoint
from hubpub.sources.checkpoints.converters import Converter
from hubpub.sources.checkpoints.model_files import module_folders
from hubpub.sources.checkpoints.save import STEP_NAME, Save
from hubpub.sources.checkpoints.weight_files import ADAPTER_CONFIG, CONFIG, holds_weights
from hubpub.sources.folders import files_under, json_object, names_in, subfolders
from hubpub.sources.walk import MAX_DEPTH, TRANSIENT, walk
from hubpub.wording import some

# An adapter beside its merged weights, copies for the inference server or for a resume, and the critic's weights.
_NOT_A_RELEASE = re.compile(r"lora_adapter|broadcasts|_?critic|recover_checkpoint")

Steps = Literal["all", "last", "best"] | frozenset[int]
# How deep the weights may be below their step folder, as in NeMo-RL's step_8/policy/weights/model/consolidated.
WEIGHTS_DEPTH = 4

_NOT_THE_POLICY = re.compile(r"_?critic.*|ref|reference|reward_model|lora_adapter|optimizer.*|global_step\d+")
_RUN_AND_STEP = re.compile(rf"(?P<run>.+?)[-_]{STEP_NAME}")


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
        folder = mirror.folder if mirror else Path(path)
        with readable(folder):
            if not mirror and folder.is_file():
                raise InputError(f"{folder}: is a file. Give the checkpoint's folder, which also holds its config.")
            if not mirror and not folder.is_dir():
                raise InputError(f"{folder}: no such folder. Check the path.")
            if (final_model and holds_weights(folder)) or _is_checkpoint(folder):
                found.append(_checkpoint_in(folder, mirror))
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
            checkpoint = _checkpoint_in(folder, mirror)
            found += [checkpoint] if checkpoint.is_raw or holds_weights(checkpoint.folder) or save.is_begun else []
        elif holds_weights(folder):
            found.append(_checkpoint_in(folder, mirror))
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
    return found + [_checkpoint_in(folder, mirror) for folder in lone]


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


def _checkpoint_in(folder: Path, mirror: gcs.Mirror | None) -> Checkpoint:
    """The checkpoint in a step folder or a model's folder. It may have no weights yet."""
    weights, converter = _weights_in(folder)
    full = Path(os.path.abspath(weights))  # noqa: PTH100 (a link's own name may be the one that gives the step)
    save = _enclosing_save(full) or registry.final_save_in(full)
    step = save.step if save else None
    if not save and (match := _RUN_AND_STEP.fullmatch(full.name)):
        name, given_id = match["run"], None
        run_folder, step = full.parent / name, int(match["step"])
    else:
        run_folder = _run_folder(full, save, mirror)
        name, given_id = name_from_folder(run_folder), _logged_id(run_folder)
    return Checkpoint(
        weights,
        given_id or name,
        step,
        run_folder.resolve(),
        names=() if given_id else tuple(longer_names(name, _as_spelt(run_folder, folder, mirror))),
        save=save,
        is_raw=converter is not None,
        converter=converter,
        mirror=mirror,
    )


def _run_folder(weights: Path, save: Save | None, mirror: gcs.Mirror | None) -> Path:
    if save and not save.is_final:
        inside_run = save.inside_run
    else:
        # A final save lies in the run's folder, or in a folder of its own beside the checkpoints.
        inside_run = weights.parent if save and run_names.holds_checkpoints(weights.parent) else weights
    folder = run_names.run_folder(inside_run, holds_saves=inside_run != weights)
    return mirror.bucket_folder if mirror and not folder.is_relative_to(mirror.bucket_folder) else folder


def _logged_id(run_folder: Path) -> str | None:
    run_id = run_names.run_id_in(run_folder)
    return run_id if run_id == str(json_object(run_folder / run_names.LINEAGE).get("run_id")) else None


def _as_spelt(run_folder: Path, given: Path, mirror: gcs.Mirror | None) -> Path:
    """The run's folder, with the folders above it that the user spelt out. A link gives way to what it points at."""
    if mirror:
        return run_folder.relative_to(mirror.bucket_folder.parent)
    folder = run_folder.resolve() if run_folder.is_symlink() else run_folder
    return folder if given.is_absolute() else Path(os.path.relpath(folder))


def raw_weights_in(folder: Path, depth: int) -> tuple[Converter, Path] | None:
    """The first converter whose weights are in a checkpoint's folder, and the folder that it reads."""
    files = [name for name in files_under(folder, depth) if not name.startswith("critic/")]
    for converter in registry.converters():
        for match in filter(None, map(converter.sign.fullmatch, files)):
            return converter, folder / (match.groupdict().get("inner") or "")
    return None


def _weights_in(folder: Path) -> tuple[Path, Converter | None]:
    """The nearest folder with the policy's safetensors weights, or else a folder of raw weights and its converter."""
    level = [folder]
    for _ in range(WEIGHTS_DEPTH + 1):
        if holders := [path for path in level if holds_weights(path)]:
            return holders[0], None
        level = [child for path in level for child in subfolders(path) if not _NOT_THE_POLICY.fullmatch(child.name)]
    raw = raw_weights_in(folder, WEIGHTS_DEPTH)
    if raw is None and folder.absolute().name == "huggingface":
        # verl's `huggingface/` may have only the config and the tokenizer. The shards are then in its parent.
        raw = raw_weights_in(folder.parent if folder.name else folder.absolute().parent, 1)
    return (raw[1], raw[0]) if raw else (folder, None)


def _enclosing_save(full: Path) -> Save | None:
    for path in (full, full.resolve()):
        for folder in [path, *path.parents][: WEIGHTS_DEPTH + 1]:
            if save := registry.save_in(folder):
                return save
    return None
