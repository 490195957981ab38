"""Choose among the checkpoints that were found: one for each step, and each run's last."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from hubpub.naming import told_apart
from hubpub.sources import run_names
from hubpub.sources.checkpoints.checkpoint import Checkpoint
from hubpub.sources.checkpoints.milestones import Undecided
from hubpub.sources.checkpoints.output_folder import (
    OutputFolder,
    full_path,
    is_in_usual_place,
    output_folder_of,
)
from hubpub.sources.checkpoints.weight_files import holds_weights
from hubpub.wording import some


def with_distinct_runs(found: Sequence[Checkpoint]) -> list[Checkpoint]:
    """Lengthen the ids that several runs would have, as for `grpo/seed1` and `rloo/seed1`. No id gets shorter."""
    choices: dict[tuple[str, Path], Sequence[str]] = {}
    for checkpoint in found:
        longer = [name for name in checkpoint.names if len(name) > len(checkpoint.run)]
        choices.setdefault((checkpoint.run, checkpoint.run_folder), [checkpoint.run, *longer])
    ids = dict(zip(choices, told_apart(list(choices.values())), strict=True))
    return [replace(checkpoint, run=ids[checkpoint.run, checkpoint.run_folder]) for checkpoint in found]


def once_each(found: Sequence[Checkpoint], notes: list[str]) -> list[Checkpoint]:
    """Keep one checkpoint per run and step, and sort them."""
    kept: dict[object, Checkpoint] = {}
    twins: list[tuple[Checkpoint, Checkpoint]] = []
    for checkpoint in sorted(found, key=_preference):
        key = (
            (checkpoint.run_folder, checkpoint.run, checkpoint.step)
            if checkpoint.step is not None
            else checkpoint.home.resolve()
        )
        first = kept.setdefault(key, checkpoint)
        if first.folder.resolve() != checkpoint.folder.resolve() and not checkpoint.is_raw:
            twins.append((checkpoint, first))
    if twins:
        (twin, first), *others = twins
        likewise = f" Likewise {some(other.source for other, _ in others)}." if others else ""
        notes.append(f"Left out {twin.source}: step {twin.step} is taken from {first.source}.{likewise}")
    return sorted(
        kept.values(), key=lambda checkpoint: (checkpoint.run, -1 if checkpoint.step is None else checkpoint.step)
    )


def _preference(checkpoint: Checkpoint) -> tuple[bool, bool, bool, int]:
    """Among a step's copies: safetensors weights, then a step folder, then a usual place, then the shortest name."""
    is_apart = not checkpoint.is_in_step_folder
    is_unusual = is_apart and not is_in_usual_place(checkpoint)
    return not holds_weights(checkpoint.folder), is_apart, is_unusual, len(checkpoint.home.name)


def is_loose(checkpoint: Checkpoint) -> bool:
    """Whether a script saved the model by itself, so that only the folder around it can confirm its step."""
    return checkpoint.step is None or bool(
        checkpoint.save and checkpoint.save.is_final and is_in_usual_place(checkpoint)
    )


def by_run(found: Sequence[Checkpoint]) -> dict[Path, list[Checkpoint]]:
    """By the run's folder. A model in any subfolder of an output folder counts with that folder's checkpoints."""
    runs: dict[Path, list[Checkpoint]] = {}
    for checkpoint in found:
        folder = checkpoint.run_folder
        if checkpoint.step is None and not is_in_usual_place(checkpoint):
            folder = run_names.run_folder(output_folder_of(full_path(checkpoint)), holds_saves=True).resolve()
        elif checkpoint.step is None and run_names.holds_checkpoints(above := output_folder_of(full_path(checkpoint))):
            folder = run_names.run_folder(above, holds_saves=True).resolve()
        runs.setdefault(folder, []).append(checkpoint)
    return runs


def last_of(output: OutputFolder, run: Sequence[Checkpoint], notes: list[str], *, at_root: bool) -> list[Checkpoint]:
    """The run's final model, or else its newest training's last checkpoint. There may be several copies of the step.

    Raises `Undecided` if the files do not show which that is.
    """
    saves, models = [one for one in run if not is_loose(one)], list(filter(is_loose, run))
    final = output.final_model
    if not saves and not final and not output.last_save and all(not is_in_usual_place(one) for one in models):
        return models
    if others := [model.source for model in models if model is not final]:
        notes.append(f"Left out, as it is not the newest training's final model: {some(others)}.")
    if not final:
        return _last_checkpoint(output, saves, notes) if saves else []
    final = output.with_step(final)
    # In a collection, a checkpoint of the same training and step may be published already.
    return [*([] if at_root else [save for save in saves if _is_same_save(save, final, output.last_save)]), final]


def check_steps(last: Sequence[Checkpoint], run: Sequence[Checkpoint]) -> None:
    """Refuse a final model without a step. With no checkpoint beside it, it may be any model, and is only left out."""
    if any(one.step is not None for one in run) and (lacking := [one.source for one in last if one.step is None]):
        raise Undecided(
            f"{some(lacking)}: is the final model, but nothing records its step, which a collection needs. "
            "Give it with --step N, or put the model at the repo's root with --layout root."
        )


def _is_same_save(save: Checkpoint, final: Checkpoint, last_save: Checkpoint | None) -> bool:
    return save.step == final.step and (
        save.home == final.home or (last_save is not None and last_save.step == save.step)
    )


def _last_checkpoint(output: OutputFolder, saves: list[Checkpoint], notes: list[str]) -> list[Checkpoint]:
    if not (last := output.last_save):
        raise Undecided(f"{saves[0].source}: a later training saved no model here. Name a step with --steps N.")
    if (highest := max(save.step or 0 for save in saves)) != last.step:
        notes.append(f"The last step of {last.run} is {last.step}, which was saved after step {highest}.")
    return [save for save in saves if save.step == last.step]
