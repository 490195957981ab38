"""The results of the commands that write: the pushes, `remove` and `init`."""

import shlex
from collections import Counter, defaultdict
from typing import TYPE_CHECKING

from hubpub.cli import output
from hubpub.wording import count, public_columns, some

if TYPE_CHECKING:
    from hubpub.commands.init.command import InitResult
    from hubpub.commands.push_evaluations import EvaluationsResult
    from hubpub.commands.push_generations import GenerationsResult
    from hubpub.commands.remove import RemoveResult
    from hubpub.models.planner import CheckpointResult

_FOLDER_FILES_SHOWN = 3
_LEFT_OUT_SHOWN = 20
_SHOWN_TASKS = 8


def push_generations(result: "GenerationsResult", _: object) -> None:
    for run in result.runs:
        rows = f"{count(run.metrics_rows, 'metric row')}, {count(run.generations_rows, 'generation')}"
        resumed = f", resumes {run.parent_run_id}" if run.parent_run_id else ""
        step = "" if run.resume_step is None else f" at step {run.resume_step}"
        output.say(f"{run.run_id} ({run.format}): {run.status}; {rows}{resumed}{step}")
    if line := public_columns(result.columns, result.new_columns, dry_run=result.dry_run):
        output.say(line)
    output.show_changes(result)


def push_evaluations(result: "EvaluationsResult", _: object) -> None:
    by_model = defaultdict(list)
    for one in result.evaluations:
        facts = [
            one.revision,
            one.run_id and f"run {one.run_id}",
            one.global_step is not None and f"step {one.global_step}",
        ]
        by_model[f"{one.model} ({', '.join(map(str, filter(None, [one.harness, *facts])))})"].append(one)
    for title, evaluations in by_model.items():
        output.say(title)
        for one in evaluations[:_SHOWN_TASKS]:
            scores = some(f"{metric} {value:.4g}" for metric, value in one.scores.items())
            size = "" if one.problems is None else f" on {count(one.problems, 'problem')}"
            output.say(f"  {one.task}{' (partial)' * one.partial}: {one.status}; {scores}{size}")
        if more := len(evaluations[_SHOWN_TASKS:]):
            output.say(f"  and {count(more, 'more task')}")
    output.show_changes(result)


def push_checkpoint(result: "CheckpointResult", _: object) -> None:
    for checkpoint in result.checkpoints:
        if checkpoint.path is not None:
            remark = " (unchanged)" if checkpoint.status == "unchanged" else ""
            output.say(f"{checkpoint.source} -> {checkpoint.path or 'the root'}{remark}")
            if checkpoint.branch:
                output.say(f"  branch {checkpoint.branch}")
    if left_out := _by_folder([name for checkpoint in result.checkpoints for name in checkpoint.left_out]):
        output.say(f"Left out (add files with --include): {some(left_out, _LEFT_OUT_SHOWN)}")
    _show_with_branches(result, "Published")
    if result.tag:
        output.say(f"{'Would tag' if result.dry_run else 'Tagged'} {result.tag}")


def _show_with_branches(result: "CheckpointResult | RemoveResult", done: str) -> None:
    for branch in result.branches:
        output.say(f"  {branch.status:<8}the branch {branch.name}")
    if result.branches and not (result.added or result.updated or result.deleted):
        output.say(f"{'Dry run, nothing written' if result.dry_run else done} (only branches): {output.link(result)}")
    else:
        output.show_changes(result, done)


def _by_folder(names: list[str]) -> list[str]:
    """The names for display: top-level files first, and a folder with many files shortened to `folder/*`."""
    top_of = {name: name.partition("/")[0] for name in names}
    tops = Counter(top_of.values())
    shown = {name if tops[top] <= _FOLDER_FILES_SHOWN else f"{top}/*" for name, top in top_of.items()}
    return sorted(shown, key=lambda name: ("/" in name, name))


def remove(result: "RemoveResult", _: object) -> None:
    _show_with_branches(result, f"Removed {some(result.removed)}")


def init(result: "InitResult", _: object) -> None:
    evaluations = f", {count(result.evaluations, 'evaluation')}" if result.evaluations else ""
    output.say(f"Found {count(result.runs, 'run')}{evaluations} and {count(result.checkpoints, 'checkpoint')}.")
    for file in result.files:
        if file.status == "unchanged":
            output.say(f"Unchanged: {file.path}")
        else:
            output.say(f"Would write {file.path}:\n\n{file.content}" if result.dry_run else f"Wrote {file.path}")
    if not result.dry_run:
        output.say(f"Try it:\n  hubpub sync {shlex.quote(result.config)} --dry-run")
    if result.install:
        output.say("\n  ".join(["Install the job:", *result.install]))
