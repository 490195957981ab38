"""Identify a checkpoint's weights, step and run from its folder."""

import os
import re
from pathlib import Path

from hubpub.naming import longer_names
from hubpub.sources import registry, run_names
from hubpub.sources.checkpoints.checkpoint import Checkpoint
from hubpub.sources.checkpoints.converters import Converter, find_raw
from hubpub.sources.checkpoints.gcs import Mirror
from hubpub.sources.checkpoints.save import STEP_NAME, Save
from hubpub.sources.checkpoints.weight_files import holds_weights
from hubpub.sources.folders import json_object, subfolders

# How deep the weights may be below their step folder, as in NeMo-RL's step_8/policy/weights/model/consolidated.
WEIGHTS_DEPTH = 4

_NOT_THE_POLICY = re.compile(r"_?critic.*|ref|reference|reward_model|lora_adapter|optimizer.*|global_step\d+")
_RUN_AND_STEP = re.compile(rf"(?P<run>.+?)[-_]{STEP_NAME}")


def checkpoint_in(folder: Path, mirror: Mirror | None) -> Checkpoint:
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
        name, given_id = run_folder.resolve().name, _logged_id(run_folder)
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


def _run_folder(weights: Path, save: Save | None, mirror: Mirror | None) -> Path:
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


def _as_spelt(run_folder: Path, given: Path, mirror: Mirror | None) -> Path:
    """The run's folder, with the folders above it that the user spelt out. A link gives way to what it points at."""
    if mirror:
        return run_folder.relative_to(mirror.bucket_folder.parent)
    folder = run_folder.resolve() if run_folder.is_symlink() else run_folder
    return folder if given.is_absolute() else Path(os.path.relpath(folder))


def raw_weights_in(folder: Path, depth: int) -> tuple[Converter, Path] | None:
    return find_raw(folder, depth, registry.converters())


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
