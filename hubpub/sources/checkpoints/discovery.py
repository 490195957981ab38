"""Find the checkpoints under the paths that a user names. No weights are read."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from hubpub.errors import InputError
from hubpub.formats.text import readable
from hubpub.models.options import Steps
from hubpub.runtime.arguments import PathArg
from hubpub.runtime.scratch import Scratch
from hubpub.sources.checkpoints import gcs
from hubpub.sources.checkpoints.checkpoint import STATE, STEP_FOLDER, Checkpoint, named
from hubpub.sources.checkpoints.converters import find_raw
from hubpub.sources.checkpoints.weight_files import ADAPTER_CONFIG, CONFIG, holds_weights
from hubpub.sources.folders import json_object, names_in, subfolders
from hubpub.wording import some

_DEEPEST_RUN = 5
_DEEPEST_WEIGHTS = 3
_NOT_THE_POLICY = re.compile(r"_?critic.*|ref|reference|reward_model|lora_adapter|optimizer.*|global_step\d+")
# Trainers rename these when they are done with them; a broadcast is a copy for the inference server.
_TRANSIENT = re.compile(r"(tmp|old)[-_](step|checkpoint)[-_]\d+|best_global_step\d+|broadcasts|wandb|_critic")


@dataclass(frozen=True)
class Found:
    checkpoints: tuple[Checkpoint, ...]
    # One checkpoint was named itself, and not through a trainer's output folder.
    single: bool
    notes: tuple[str, ...]
    # The paths that hold no checkpoint.
    empty: tuple[str, ...]
    # Every step that was found, picked or not.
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
    """The checkpoints, raw and unfinished ones too, by run and step. There may be none.

    With `final_model`, a trainer's output folder stands for the model saved at its top, if it has one.
    `to_dir` is not searched: it may lie inside a path, and hold what earlier pushes released.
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
                found.append(_checkpoint_in(folder, mirror))
            else:
                passed_over = {Path(to_dir or folder).resolve()} - {folder.resolve()}
                inner = list(_walk(folder, mirror, _DEEPEST_RUN, passed_over))
                single = False
                empty += [] if inner else [str(path)]
                found += _with_steps(inner, step, notes)
    chosen = _pick_steps(_once_each(found, notes), steps)
    if step is not None and step < 0:
        raise InputError(f"--step {step}: a step cannot be negative.")
    renamed = [replace(one, run=run_id or one.run, step=one.step if step is None else step) for one in chosen]
    return Found(
        tuple(renamed), single and len(renamed) == 1, tuple(notes), tuple(empty), frozenset(one.step for one in found)
    )


def is_worth_searching(folder: Path) -> bool:
    """For a folder that a glob matched: False for what a search of its parent would pass over."""
    if not folder.is_dir() or _TRANSIENT.fullmatch(folder.name):
        return False
    return not STEP_FOLDER.fullmatch(folder.name) or any(_walk(folder, None, 0, set()))


def _pick_steps(checkpoints: list[Checkpoint], steps: Steps) -> list[Checkpoint]:
    """`last` and `best` are each run's own. A run that names no best checkpoint gives none."""
    if steps == "all":
        return checkpoints
    if isinstance(steps, frozenset):
        return [one for one in checkpoints if one.step in steps]
    runs: dict[str, list[Checkpoint]] = {}
    for one in checkpoints:
        runs.setdefault(one.run, []).append(one)
    wanted = {name: run[-1].step if steps == "last" else _best_step(run) for name, run in runs.items()}
    return [one for one in checkpoints if one.step == wanted[one.run] and (steps == "last" or one.step is not None)]


def _best_step(run: list[Checkpoint]) -> int | None:
    for one in reversed(run):
        state = json_object(one.home / STATE)
        link = one.home.parent / "best"
        names = (link.resolve().name, re.split(r"[/\\]", str(state.get("best_model_checkpoint")).rstrip("/"))[-1])
        for match in filter(None, map(STEP_FOLDER.fullmatch, names)):
            return int(match["step"])
        if type(best := state.get("best_global_step")) is int:
            return best
    return None


def _existing_folder(path: Path) -> Path:
    with readable(path):
        if path.is_file():
            raise InputError(f"{path}: is a file. Give the checkpoint's folder, which also holds its config.")
        if not path.is_dir():
            raise InputError(f"{path}: no such folder. Check the path.")
    return path


def _is_step_folder(folder: Path) -> bool:
    """By its own name, or by that of the folder that it links to."""
    return any(STEP_FOLDER.fullmatch(name) for name in (folder.resolve().name, folder.name))


def _is_checkpoint(folder: Path) -> bool:
    """A single checkpoint, as opposed to a folder of them."""
    if _is_step_folder(folder):
        return True
    inner = subfolders(folder)
    if any(STEP_FOLDER.fullmatch(child.name) for child in inner):
        return False
    if holds_weights(folder) or find_raw(folder, 0) or any(child.name in ("actor", "dist_ckpt") for child in inner):
        return True
    has_config = not {CONFIG, ADAPTER_CONFIG}.isdisjoint(names_in(folder))
    in_step = STEP_FOLDER.fullmatch(folder.absolute().parent.name)
    return bool(in_step or (has_config and not any(_walk_inside(folder, None, 2, set()))))


def _walk(folder: Path, mirror: gcs.Mirror | None, depth: int, seen: set[Path]) -> Iterator[Checkpoint]:
    if folder.resolve() in seen:
        return
    seen.add(folder.resolve())
    if _is_step_folder(folder):
        # verl keeps global_step_N/data.pt after it deletes the weights, and some trainers name log folders by step.
        checkpoint = _checkpoint_in(folder, mirror)
        if checkpoint.raw or holds_weights(checkpoint.folder) or _is_begun(folder):
            yield checkpoint
        return
    inner = list(_walk_inside(folder, mirror, depth, seen))
    yield from inner
    if holds_weights(folder) or (not inner and find_raw(folder, 0)):
        yield _checkpoint_in(folder, mirror)


def _walk_inside(folder: Path, mirror: gcs.Mirror | None, depth: int, seen: set[Path]) -> Iterator[Checkpoint]:
    # Links come last, so that a checkpoint is known by its own name and not as `best`.
    for child in sorted(subfolders(folder), key=Path.is_symlink) if depth else ():
        if not _TRANSIENT.fullmatch(child.name) and child.name != "lora_adapter":
            yield from _walk(child, mirror, depth - 1, seen)


def _is_begun(folder: Path) -> bool:
    return folder.name.startswith("checkpoint") or not {"actor", CONFIG}.isdisjoint(names_in(folder))


def _checkpoint_in(folder: Path, mirror: gcs.Mirror | None) -> Checkpoint:
    level = [folder]
    for _ in range(_DEEPEST_WEIGHTS + 1):
        if holders := [path for path in level if holds_weights(path)]:
            return named(holders[0], None, mirror)
        level = [child for path in level for child in subfolders(path) if not _NOT_THE_POLICY.fullmatch(child.name)]
    kind, inner = find_raw(folder, _DEEPEST_WEIGHTS) or (None, folder)
    if kind is None and folder.name == "huggingface":
        kind, inner = find_raw(folder.parent, 1) or (None, folder)
    return named(inner, kind, mirror)


def _with_steps(found: list[Checkpoint], step: int | None, notes: list[str]) -> list[Checkpoint]:
    """A final save that records no step has no place among numbered checkpoints."""
    unnumbered = [one for one in found if one.step is None]
    if step is not None or len(unnumbered) in (0, len(found)):
        return found
    notes.append(
        f"Left out, as no step is recorded there: {some(one.source for one in unnumbered)}. "
        "Push such a model by itself with --layout root, which puts it at the repo's root."
    )
    return [one for one in found if one.step is not None]


def _once_each(found: list[Checkpoint], notes: list[str]) -> list[Checkpoint]:
    """Links count once, and of one run's folders for one step, the trainer's own publishable one counts."""
    kept: dict[object, Checkpoint] = {}
    for one in sorted(found, key=_preference):
        home = one.home.resolve()
        key = (_run_folder(home, one.run), one.run, one.step) if one.step is not None else home
        first = kept.setdefault(key, one)
        if first.folder.resolve() != one.folder.resolve() and not one.raw:
            notes.append(f"Left out {one.source}: step {one.step} is taken from {first.source}.")
    return sorted(kept.values(), key=lambda one: (one.run, -1 if one.step is None else one.step))


def _preference(one: Checkpoint) -> tuple[bool, bool, int]:
    return not holds_weights(one.folder), not STEP_FOLDER.fullmatch(one.home.name), len(one.home.name)


def _run_folder(home: Path, run: str) -> Path:
    return next((path for path in (home, *home.parents) if path.name == run), home.parent)
