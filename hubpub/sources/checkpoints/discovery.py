"""Find the checkpoints under the paths that a user names, each with its run and step. No weights are read."""

import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from hubpub.errors import InputError
from hubpub.formats.text import readable
from hubpub.naming import longer_names, name_from_folder
from hubpub.runtime.options import PathArg
from hubpub.runtime.scratch import Scratch
from hubpub.runtime.urls import check_local
from hubpub.sources import registry, run_names
from hubpub.sources.benchmarks.files import holds_only_evaluations
from hubpub.sources.checkpoints import gcs
from hubpub.sources.checkpoints.checkpoint import Checkpoint
from hubpub.sources.checkpoints.choice import by_run, check_steps, is_loose, last_of, once_each, with_distinct_runs
from hubpub.sources.checkpoints.converters import Converter
from hubpub.sources.checkpoints.lora_base import holds_lora_base
from hubpub.sources.checkpoints.milestones import Undecided
from hubpub.sources.checkpoints.model_files import module_folders
from hubpub.sources.checkpoints.output_folder import FINAL_NAME, OutputFolder, full_path, output_folder_of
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
RUN_AND_STEP = re.compile(rf"(?P<run>.+?)[-_]{STEP_NAME}")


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
    # The runs whose last weights cannot be told, each with the reason.
    undecided: tuple[tuple[Path, InputError], ...] = ()


def discover(
    paths: Iterable[PathArg],
    scratch: Scratch,
    *,
    steps: Steps = "all",
    run_id: str | None = None,
    step: int | None = None,
    at_root: bool = False,
    is_unfinished: Callable[[Checkpoint], bool] = lambda _: False,
    to_dir: PathArg | None = None,
) -> Found:
    """Find the checkpoints, including raw and unfinished ones, sorted by run and step. There may be none.

    With `at_root` and all steps, a trainer's output folder means the model saved directly in it, if there is one.
    `last` passes over the checkpoints that `is_unfinished`, and keeps those of them that are further on.
    `to_dir` is not searched, because it may be inside one of `paths` and hold earlier releases.
    """
    notes: list[str] = []
    found: list[Checkpoint] = []
    searched: list[Checkpoint] = []
    empty: list[str] = []
    single = True
    undecided: list[tuple[Path, InputError]] = []
    for path in paths:
        mirror = gcs.Mirror(str(path), scratch) if gcs.is_url(path) else None
        check_local(folder := mirror.folder if mirror else Path(path))
        with readable(folder):
            if not mirror and folder.is_file():
                raise InputError(f"{folder}: is a file. Give the checkpoint's folder, which also holds its config.")
            if not mirror and not folder.is_dir():
                raise InputError(f"{folder}: no such folder. Check the path.")
            if (at_root and steps == "all" and holds_weights(folder)) or _is_checkpoint(folder):
                found.append(checkpoint_in(folder, mirror))
            else:
                passed_over = {Path(to_dir or folder).resolve()} - {folder.resolve()}
                inner = _checkpoints_under(folder, mirror, passed_over)
                single = False
                empty += [] if inner else [str(path)]
                found += inner
                searched += inner
    chosen: list[Checkpoint] = []
    for run_folder, run in (runs := by_run(found)).items():
        try:
            of_run = _of_run(run_folder, run, notes, steps == "last", at_root, is_unfinished)
            if steps == "last" and step is None and not (at_root and len(runs) == 1):
                check_steps(of_run, run)
            chosen += of_run
        except Undecided as error:
            undecided.append((run_folder, InputError(run[0].in_users_terms(str(error)))))
    all_steps = frozenset(checkpoint.step for checkpoint in [*found, *chosen])
    if step is None:
        chosen = _with_steps(chosen, searched, notes)
    chosen = once_each(with_distinct_runs(chosen), notes)
    chosen = [checkpoint for checkpoint in chosen if not isinstance(steps, frozenset) or checkpoint.step in steps]
    if step is not None and step < 0:
        raise InputError(f"--step {step}: a step cannot be negative.")
    renamed = [replace(checkpoint, step=checkpoint.step if step is None else step) for checkpoint in chosen]
    if run_id:
        renamed = [replace(checkpoint, run=run_id, names=()) for checkpoint in renamed]
    return Found(tuple(renamed), single and len(renamed) == 1, tuple(notes), tuple(empty), all_steps, tuple(undecided))


def _of_run(
    run_folder: Path,
    run: list[Checkpoint],
    notes: list[str],
    only_last: bool,
    at_root: bool,
    is_unfinished: Callable[[Checkpoint], bool],
) -> list[Checkpoint]:
    """The run's checkpoints, or its last. A model that its script saved gets the step that there is evidence for."""
    waiting = [one for one in run if only_last and is_unfinished(one)]
    if not (run := [one for one in run if one not in waiting]):
        return waiting
    saves, models = [one for one in run if not is_loose(one)], list(filter(is_loose, run))
    around = saves or [one for one in _checkpoints_beside(models[0]) if not is_loose(one) and not is_unfinished(one)]
    output = OutputFolder(run_folder, around, models)
    if only_last:
        chosen = last_of(output, run, notes, at_root=at_root)
        furthest = max((one.step or 0 for one in chosen), default=0)
        chosen += [one for one in waiting if one.step is not None and one.step > furthest]
    else:
        taken = {save.step for save in saves}
        chosen = [*saves, *(model if model.step in taken else output.with_step(model) for model in models)]
    # A model such as `outputs/run/my-model` is named after its run once it is known as that run's.
    joins = [one for one in chosen if one.run_folder != run_folder and (one.save or (only_last and saves))]
    return [_named(one, full_path(one).parent, one.folder) if one in joins else one for one in chosen]


def _checkpoints_beside(model: Checkpoint) -> list[Checkpoint]:
    folders = filter(registry.save_in, subfolders(output_folder_of(full_path(model))))
    return [checkpoint_in(folder, model.mirror) for folder in folders]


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
            has_weights = checkpoint.is_raw or holds_weights(checkpoint.folder)
            found += [checkpoint] if has_weights or (save.is_begun and not holds_only_evaluations(folder)) else []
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
    if any(registry.save_in(child) or (FINAL_NAME.fullmatch(child.name) and holds_weights(child)) for child in inner):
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


def _with_steps(chosen: list[Checkpoint], searched: list[Checkpoint], notes: list[str]) -> list[Checkpoint]:
    """Drop the models that record no step, with a note, if a search found them among numbered checkpoints."""
    folders = {checkpoint.folder for checkpoint in searched}
    unnumbered = [one for one in chosen if one.step is None and one.folder in folders]
    if len(unnumbered) in (0, len(chosen)):
        return chosen
    notes.append(
        f"Left out, as no step is recorded there: {some(checkpoint.source for checkpoint in unnumbered)}. "
        "Push such a model by itself with --layout root, which puts it at the repo's root."
    )
    return [checkpoint for checkpoint in chosen if checkpoint not in unnumbered]


def checkpoint_in(folder: Path, mirror: gcs.Mirror | None) -> Checkpoint:
    """The checkpoint in a step folder or a model's folder. It may have no weights yet."""
    weights, converter = _weights_in(folder)
    full = Path(os.path.abspath(weights))  # noqa: PTH100 (a link's own name may be the one that gives the step)
    save = _enclosing_save(full) or registry.final_save_in(full)
    step = save.step if save else None
    checkpoint = Checkpoint(weights, "", step, full, (), save, converter is not None, converter, mirror)
    if not save and (match := RUN_AND_STEP.fullmatch(full.name)):
        run_folder = full.parent / match["run"]
        names = tuple(longer_names(match["run"], _as_spelt(run_folder, folder, mirror)))
        return replace(
            checkpoint, run=match["run"], step=int(match["step"]), run_folder=run_folder.resolve(), names=names
        )
    if save and not save.is_final:
        return _named(checkpoint, save.inside_run, folder)
    # A final save lies in the run's folder, or in a folder of its own beside the checkpoints.
    return _named(checkpoint, full.parent if save and run_names.holds_checkpoints(full.parent) else full, folder)


def _named(checkpoint: Checkpoint, inside_run: Path, given: Path) -> Checkpoint:
    """The checkpoint as one of the run that `inside_run` is part of."""
    mirror, folder = (
        checkpoint.mirror,
        run_names.run_folder(inside_run, holds_saves=inside_run != full_path(checkpoint)),
    )
    folder = mirror.bucket_folder if mirror and not folder.is_relative_to(mirror.bucket_folder) else folder
    name, given_id = name_from_folder(folder), _logged_id(folder)
    names = () if given_id else tuple(longer_names(name, _as_spelt(folder, given, mirror)))
    return replace(checkpoint, run=given_id or name, run_folder=folder.resolve(), names=names)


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
    folder = folder.resolve() if folder.is_symlink() and holds_lora_base(folder) else folder
    level, is_hugging_face = [folder], folder.absolute().name == "huggingface"
    for _ in range(WEIGHTS_DEPTH + 1):
        if holders := [path for path in level if holds_weights(path) and not holds_lora_base(path)]:
            return holders[0], None
        level = [child for path in level for child in subfolders(path) if not _NOT_THE_POLICY.fullmatch(child.name)]
    # verl's `huggingface/` may have only the config and the tokenizer. The trained weights are then in its parent.
    above = (folder.parent if folder.name else folder.absolute().parent) if is_hugging_face else folder
    raw = raw_weights_in(folder, WEIGHTS_DEPTH) or (raw_weights_in(above, 1) if is_hugging_face else None)
    if raw:
        return raw[1], raw[0]
    adapters = (above / name for name in ("lora_adapter", "actor/lora_adapter", "policy/lora_adapter"))
    return next(filter(holds_weights, adapters), above if holds_lora_base(folder) else folder), None


def _enclosing_save(full: Path) -> Save | None:
    for path in (full, full.resolve()):
        for folder in [path, *path.parents][: WEIGHTS_DEPTH + 1]:
            if save := registry.save_in(folder):
                return save
    return None
