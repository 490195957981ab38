"""`push_checkpoint`: release checkpoints with their manifests."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import cast, get_args

from hubpub.commands.checkpoint_logs import CheckpointLogs
from hubpub.errors import InputError
from hubpub.flags import PushCheckpointFlags
from hubpub.formats.text import head
from hubpub.models.incoming import Item
from hubpub.models.options import CheckpointOptions, parse_steps
from hubpub.models.planner import CheckpointResult, CheckpointsPlanner, Layout
from hubpub.runtime.options import PathArg, checked
from hubpub.runtime.scratch import scratch_space
from hubpub.sources.checkpoints.checkpoint import Checkpoint
from hubpub.sources.checkpoints.completeness import is_being_written
from hubpub.sources.checkpoints.discovery import Found, Steps, discover
from hubpub.sources.checkpoints.lora_base import holds_lora_base
from hubpub.sources.checkpoints.weight_files import holds_weights
from hubpub.targets import open_target
from hubpub.targets.base import Target, check_tag
from hubpub.targets.planner import all_or_nothing
from hubpub.targets.publish import publish
from hubpub.wording import count, some

_LAYOUTS = get_args(Layout)


@dataclass(frozen=True, kw_only=True)
class PushCheckpointOptions(CheckpointOptions, PushCheckpointFlags):
    def __post_init__(self) -> None:
        super().__post_init__()
        _ = self.wanted_steps  # Raises early if `steps` is not valid.
        if self.layout not in _LAYOUTS:
            raise InputError(f"--layout {self.layout}: unknown. Give one of {', '.join(_LAYOUTS)}.")
        if self.tag is not None and self.to_dir is not None:
            raise InputError("--tag needs --repo-id: a folder has no history.")
        if self.tag is not None:
            check_tag(self.tag, "--tag")
        if self.best_by is not None and self.steps not in ("all", "best"):
            raise InputError("--best-by picks the best checkpoint. Leave --steps out, or give --steps best.")

    @cached_property
    def wanted_steps(self) -> Steps:
        return "best" if self.best_by else parse_steps(self.steps)


@checked
def push_checkpoint(
    paths: PathArg | Iterable[PathArg],
    *,
    repo_id: str | None = None,
    to_dir: PathArg | None = None,
    steps: str | int | Iterable[int] = "all",
    best_by: str | None = None,
    run_id: str | None = None,
    step: int | None = None,
    label: str | None = None,
    layout: str = "auto",
    base_model: str | None = None,
    license: str | None = None,
    license_name: str | None = None,
    license_link: str | None = None,
    license_file: PathArg | None = None,
    dataset: str | Iterable[str] = (),
    evaluations: PathArg | Iterable[PathArg] = (),
    evaluated_as: str | Iterable[str] = (),
    baseline: str | None = None,
    hub_benchmark: str | Iterable[str] = (),
    dtype: str | None = None,
    include: str | Iterable[str] = (),
    compare_to: PathArg | None = None,
    training_view: PathArg | None = None,
    no_hyperparameters: bool = False,
    keep_hyperparameters: bool = False,
    allow_non_finite: bool = False,
    extra_tensors: str | Iterable[str] = (),
    no_layout_check: bool = False,
    branches: bool = False,
    replace: bool = False,
    tag: str | None = None,
    revision: str | None = None,
    public: bool = False,
    dry_run: bool = False,
) -> CheckpointResult:
    """Check checkpoints and publish them in one commit. The arguments are the flags of `hubpub push-checkpoint`.

    Raises `InputError` naming every fault found, with nothing published, and `TargetError` if the target fails.
    """
    options = PushCheckpointOptions(**locals())
    if not options.paths:
        raise InputError("Give at least one PATH: a checkpoint folder, or a trainer's output folder.")
    wanted = options.wanted_steps
    with scratch_space() as scratch:
        target = open_target("model", scratch, repo_id=repo_id, folder=to_dir, revision=revision, public=public)
        if not dry_run:
            target.check_writable()
        found = discover(
            options.paths, scratch, steps=wanted, run_id=run_id, step=step, at_root=layout == "root", to_dir=to_dir
        )
        logs, evaluated = CheckpointLogs(scratch), None
        if options.evaluations and found.checkpoints:
            from hubpub.models.benchmarks.evaluations import CheckpointEvaluations

            evaluated = CheckpointEvaluations(options, found.checkpoints, target, scratch)
            evaluated.check_any_match(found.checkpoints)
        if wanted == "best":
            from hubpub.commands.best_checkpoint import only_best

            found = only_best(found, logs, best_by, evaluated, over_all_runs=layout == "root")
        found = _without_open_saves(found) if wanted == "all" else found
        _check_found(found, options.paths, wanted, to_dir)
        given = {Path(path).resolve() for path in options.paths}
        items = [
            Item(
                checkpoint,
                options,
                logs,
                is_named=len(found.checkpoints) == 1 or _is_among(given, checkpoint),
                evaluations=evaluated,
            )
            for checkpoint in found.checkpoints
        ]
        planner = CheckpointsPlanner(items, target, scratch, layout=_layout(layout, found))
        planner.inspect_ahead(dry_run=dry_run)
        if tag:
            tagged = open_target("model", scratch, repo_id=repo_id, folder=None, revision=tag)
            _check_tag_is_free(tag, tagged, planner, target)
        result = planner.publish(all_or_nothing(planner), dry_run=dry_run)
        return _finish(result.with_notes([*logs.notes, *(evaluated.notes if evaluated else ())]), found, target, tag)


def _without_open_saves(found: Found) -> Found:
    ready = tuple(checkpoint for checkpoint in found.checkpoints if not is_being_written(checkpoint))
    notes = [f"Left out {one.source}: it is still being written." for one in found.checkpoints if one not in ready]
    return replace(found, checkpoints=ready, notes=(*found.notes, *notes)) if ready else found


def _is_among(paths: set[Path], checkpoint: Checkpoint) -> bool:
    return not paths.isdisjoint({checkpoint.folder.resolve(), checkpoint.home.resolve(), checkpoint.run_folder})


def _check_found(found: Found, sources: Iterable[str], steps: Steps, to_dir: PathArg | None) -> None:
    where = some(sources)
    if found.undecided:
        raise InputError("\n".join(str(error) for _, error in found.undecided))
    weightless = [*found.empty, *(save.source for save in found.checkpoints if not holds_weights(save.folder))]
    if remote := [path for path in weightless if b"tinker://" in head(Path(path, "checkpoints.jsonl"))]:
        raise InputError(
            f"{some(remote)}: its checkpoints are on Tinker's servers, at the addresses in checkpoints.jsonl. "
            "Fetch one with `tinker checkpoint download ADDRESS`, and give its folder."
        )
    lacking = (save.folder for save in found.checkpoints if not save.is_raw and not holds_weights(save.folder))
    if bases := [base for folder in lacking for base in folder.glob("**/huggingface") if holds_lora_base(base)]:
        raise InputError(
            f"{some(bases)}: holds the untrained base of a LoRA run, and neither the trained shards nor lora_adapter/ "
            "are beside it. Restore them. If you merged these weights yourself, give their folder another name."
        )
    if found.empty:
        raise InputError(
            f"{some(found.empty)}: no checkpoint found. Looked for safetensors weights there, and in folders below it "
            "such as checkpoint-N and global_step_N. Check the path."
        )
    there = some(sorted({step for step in found.steps if step is not None}), 20) or "none that is recorded"
    if isinstance(steps, frozenset) and (absent := sorted(steps.difference(found.steps))):
        raise InputError(f"{where}: no checkpoint has step {some(absent)}. The steps there are: {there}.")
    if not found.checkpoints:
        advice = f"--best-by COLUMN, --steps last, or one of the steps: {there}"
        advice = "its folder with --layout root alone to publish it anyway" if steps == "last" else advice
        raise InputError(f"{where}: {' '.join(found.notes)} Give {advice}.")
    for checkpoint in found.checkpoints if to_dir is not None else ():
        folder, target = checkpoint.folder.resolve(), Path(to_dir or "").resolve()
        if folder == target or folder == target / f"{checkpoint.run}/global_step_{checkpoint.step}":
            raise InputError(
                f"--to-dir {to_dir}: would write over the source {checkpoint.source}. Give another folder."
            )


def _layout(asked: str, found: Found) -> Layout:
    if asked == "root" and len(found.checkpoints) > 1:
        has_several_runs = len({checkpoint.run for checkpoint in found.checkpoints}) > 1
        raise InputError(
            f"--layout root takes one checkpoint, and {count(len(found.checkpoints), 'checkpoint')} were found. "
            + ("Give one run's folder, or --steps best." if has_several_runs else "Pick one with --steps.")
        )
    return "collection" if asked == "auto" and not found.single else cast(Layout, asked)


def _check_tag_is_free(tag: str, tagged: Target, planner: CheckpointsPlanner, target: Target) -> None:
    """Refuse a tag that is taken, before anything is published. Repeating the push that made the tag is allowed."""
    with tagged.snapshot() as snapshot:
        commit = snapshot.commit if snapshot.exists else None
    if not commit:
        return
    _, preview = publish(target, all_or_nothing(planner), dry_run=True)
    if preview.changed or preview.commit != commit:
        raise InputError(
            f"--tag {tag}: already names commit {commit}, and hubpub never moves a tag. "
            "Nothing was published. Choose another name."
        )


def _finish(result: CheckpointResult, found: Found, target: Target, tag: str | None) -> CheckpointResult:
    if tag and result.commit and not result.dry_run:
        try:
            target.tag(tag, result.commit)
        except InputError as error:
            raise InputError(f"The release is published as commit {result.commit}, but not tagged. {error}") from error
    return replace(result, notes=(*found.notes, *result.notes), tag=tag)
