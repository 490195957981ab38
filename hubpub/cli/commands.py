"""Call a command's function, and print its result. `sync`, which loops and handles signals, has a module of its own."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import hubpub
from hubpub.cli import output
from hubpub.errors import InputError
from hubpub.flags import DoctorFlags, PushGenerationsFlags, ReleaseFlags, ReportFlags
from hubpub.metrics.groups import short_key
from hubpub.metrics.settings import by_importance, spelt
from hubpub.privacy.withheld import decisions_in
from hubpub.wording import count, public_columns, size, some

# Only the command that is run gets imported, as each has heavy libraries of its own.
if TYPE_CHECKING:
    from hubpub.commands.doctor.command import DoctorResult
    from hubpub.commands.doctor.findings import Finding
    from hubpub.commands.init.command import InitResult
    from hubpub.commands.push_evaluations import EvaluationsResult
    from hubpub.commands.push_generations import GenerationsResult
    from hubpub.commands.release import ReleaseResult
    from hubpub.commands.remove import RemoveResult
    from hubpub.commands.report.command import ReportResult
    from hubpub.commands.show import ShownCheckpoint, ShownEvaluation, ShownRun, ShowResult
    from hubpub.models.planner import CheckpointResult
    from hubpub.results import VerifyResult

_FOLDER_FILES_SHOWN = 3
_LEFT_OUT_SHOWN = 20
_SETTING_COLUMNS = 4
_MODE_TITLES = {"train": "Reward", "eval": "Eval reward"}
_SHOWN_OF_A_KIND = 5
_SHOWN_FILES = 8
_SHOWN_TASKS = 8
_SHOWN_SCORES = 2


def run(command: str, flags: Any, as_json: bool) -> int:
    """Run the public function of this name, and return the exit code."""
    if isinstance(flags, PushGenerationsFlags) and not (flags.paths or decisions_in(flags)):
        raise InputError("Give at least one PATH: a run folder, a folder of runs, or a log file.")
    result = getattr(hubpub, command)(**vars(flags))
    run_ids = {run.run_id for run in result.runs} if isinstance(flags, PushGenerationsFlags) else ()
    # A repair's notes are in its `changes`. A diagnosis and `show` have none.
    output.show_notes(getattr(getattr(result, "changes", result), "notes", ()), run_ids)
    if as_json:
        output.show_json(result)
    else:
        _PRINTERS[command](result, flags)
    return 0 if getattr(result, "ok", True) else 1


def _push_generations(result: "GenerationsResult", _: object) -> None:
    for run in result.runs:
        rows = f"{count(run.metrics_rows, 'metric row')}, {count(run.generations_rows, 'generation')}"
        resumed = f", resumes {run.parent_run_id}" if run.parent_run_id else ""
        step = "" if run.resume_step is None else f" at step {run.resume_step}"
        output.say(f"{run.run_id} ({run.format}): {run.status}; {rows}{resumed}{step}")
    if line := public_columns(result.columns, result.new_columns, dry_run=result.dry_run):
        output.say(line)
    output.show_changes(result)


def _push_evaluations(result: "EvaluationsResult", _: object) -> None:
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


def _push_checkpoint(result: "CheckpointResult", _: object) -> None:
    for checkpoint in result.checkpoints:
        if checkpoint.path is not None:
            remark = " (unchanged)" if checkpoint.status == "unchanged" else ""
            output.say(f"{checkpoint.source} -> {checkpoint.path or 'the root'}{remark}")
            output.say(f"  tree_sha256 {checkpoint.tree_sha256}")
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


def _remove(result: "RemoveResult", _: object) -> None:
    _show_with_branches(result, f"Removed {some(result.removed)}")


def _init(result: "InitResult", _: object) -> None:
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


def _show(result: "ShowResult", _: object) -> None:
    if result.runs:
        _show_table(["Run", "Steps", "Metric rows", "Generations"], list(map(_run_cells, result.runs)), result.runs)
    if result.runs and result.evaluations:
        output.say()
    if result.evaluations:
        output.show_table(
            [["Evaluated", "Task", "Problems", "Scores", "Id"], *map(_evaluation_cells, result.evaluations)],
            left=(0, 1, 3),
        )
    if (result.runs or result.evaluations) and result.checkpoints:
        output.say()
    if result.checkpoints:
        cells = [[row.path or "(root)", _number(row.step), row.stored_dtype or "-"] for row in result.checkpoints]
        header = ["Checkpoint", "Step", "Stored as"]
        if any(row.branch for row in result.checkpoints):
            header.append("Branch")
            cells = [[*first, row.branch or "-"] for first, row in zip(cells, result.checkpoints, strict=True)]
        _show_table(header, cells, result.checkpoints)
    rules = {
        "generations (--metrics-only)": result.metrics_only,
        "hyperparameters (--no-hyperparameters)": result.no_hyperparameters,
        "the checkpoints' hyperparameters (--no-hyperparameters)": result.checkpoints_without_hyperparameters,
    }
    for title, names in (
        ("Left out", [name for name, holds in rules.items() if holds]),
        ("Dropped columns", result.dropped_columns),
        ("Kept all the same", result.kept_columns),
        ("Removed runs", result.removed_runs),
        ("Removed evaluations", result.removed_evaluations and [some(result.removed_evaluations)]),
        ("Removed checkpoints", result.removed_checkpoints),
    ):
        if names:
            output.say(f"{title}: {', '.join(names)}")


def _evaluation_cells(one: "ShownEvaluation") -> list[str]:
    name = f"{one.name} ({one.model})" if one.name == one.evaluation_id else one.name
    task = f"{one.task} ({one.variant})" if one.variant else one.task
    scores = some((f"{metric} {value:.4g}" for metric, value in one.scores.items()), _SHOWN_SCORES)
    return [name, task, _number(one.problems), scores, one.evaluation_id]


def _run_cells(run: "ShownRun") -> list[str]:
    steps = "-" if run.last_step is None else f"{run.first_step:,}-{run.last_step:,}"
    name = (
        run.run_id + (f" (resumes {run.parent_run_id})" if run.parent_run_id else "") + (" (live)" if run.live else "")
    )
    return [name, steps, _number(run.metrics_rows), _number(run.generations_rows)]


def _number(value: int | None) -> str:
    return "-" if value is None else f"{value:,}"


def _show_table(header: list[str], cells: list[list[str]], items: Sequence["ShownRun | ShownCheckpoint"]) -> None:
    scores = list(dict.fromkeys(name for item in items for name in item.scores))
    keys = by_importance({key for item in items for key in item.settings})
    shown = keys[:_SETTING_COLUMNS]
    rows = [
        [*header, "Size", *(_MODE_TITLES.get(name, name) for name in scores), *(short_key(key, keys) for key in shown)]
    ]
    for first_cells, item in zip(cells, items, strict=True):
        values = ("-" if (value := item.scores.get(name)) is None else f"{value:.4g}" for name in scores)
        rows.append([*first_cells, size(item.bytes), *values, *(spelt(item.settings.get(key, "-")) for key in shown)])
    output.show_table(rows)
    if more := keys[_SETTING_COLUMNS:]:
        output.say(f"They also differ in {some(more)}. --json has all the values.")


def _report(result: "ReportResult", flags: ReportFlags) -> None:
    from hubpub.commands.report.benchmarks import without_scores
    from hubpub.commands.report.documents import result_rows
    from hubpub.render.benchmark_table import TEXT_COLUMNS, benchmark_caption, benchmark_cells

    if groups := without_scores(result.groups):
        output.show_table(
            [[cell if isinstance(cell, str) else cell.text for cell in row] for row in result_rows(groups)]
        )
        output.say()
    if result.benchmarks:
        output.show_table(benchmark_cells(result.benchmarks), range(TEXT_COLUMNS))
        output.say("".join(f"{sentence}\n" for sentence in benchmark_caption(result.benchmarks)))
    names = ", ".join(Path(path).name for path in result.files)
    output.say(f"{'Would write' if result.dry_run else 'Wrote'} to {flags.out}: {names}")


def _release(result: "ReleaseResult", flags: ReleaseFlags) -> None:
    if not result.ok:
        for repo in result.repos:
            for problem in repo.problems:
                output.say(f"  {problem.kind:<8}{repo.repo_id} ({repo.repo_type}), {problem.path}: {problem.detail}")
        paths = [Path(problem.path) for repo in result.repos for problem in repo.problems]
        is_report = flags.report and all(path.parent == flags.report for path in paths)
        remedy = "Run `hubpub report` again, into a new folder" if is_report else "Push them again with --replace"
        output.say(f"FAILED: nothing was changed or tagged. {remedy}.")
    else:
        for repo in result.repos:
            state = "would be tagged" if result.dry_run and repo.status == "tagged" else repo.status
            commit = f", commit {repo.commit}" if repo.commit else ""
            output.say(f"{repo.repo_id} ({repo.repo_type}): {state} {result.tag}{commit}\n  {repo.url}")
        output.say(f"\n{result.bibtex}\n\nA reviewer checks the release with:")
        output.say("\n".join(f"  {repo.verify_command}" for repo in result.repos))


def _verify(result: "VerifyResult", _: object) -> None:
    for problem in result.problems:
        output.say(f"  {problem.kind:<8}{problem.path}: {problem.detail}")
    where = f"{result.target} ({result.repo_type}{f', commit {result.commit}' if result.commit else ''})"
    verdict = "OK" if result.ok else f"FAILED, {count(len(result.problems), 'problem')}"
    output.say(f"{verdict}: {count(result.files_checked, 'file')} checked in {where}")
    if result.report_recomputed:
        output.say("  The release's report was recomputed from the rows, and agrees.")
    for claims in result.unchecked:
        output.say(f"  Not checked: {claims}")


def _doctor(result: "DoctorResult", flags: DoctorFlags) -> None:
    _show_findings(result.findings)
    changes, verdict = result.changes, "OK" if result.ok else "FAILED"
    faults = [finding for finding in result.remaining if finding.severity == "fault"]
    tally = f"{count(len(faults), 'fault')} and {count(len(result.remaining) - len(faults), 'note')}"
    for decision in result.decisions:
        output.say(f"to decide: {decision}")
    if changes is None:
        step = " --fix --dry-run shows the repair." if faults else ""
        output.say(f"{verdict}: {tally} in {result.target}.{step}")
    elif result.decisions:
        output.say(f"{verdict}: nothing was changed in {result.target}. Settle the above, then run --fix again.")
    else:
        output.show_changes(changes)
        _show_findings(faults)
        when = "once the pull request is merged" if flags.create_pr else "now"
        when = "after this repair" if changes.dry_run else when
        output.say(f"{verdict}: {tally} in {result.target}{f' {when}' if changes.changed else ''}.")


def _show_findings(findings: Sequence["Finding"]) -> None:
    kinds: dict[tuple[str, str], list[Finding]] = {}
    for finding in findings:
        kinds.setdefault((finding.severity, finding.kind), []).append(finding)
    for (severity, _), alike in kinds.items():
        for finding in alike[:_SHOWN_OF_A_KIND]:
            _show_finding(finding)
        if rest := alike[_SHOWN_OF_A_KIND:]:
            files = dict.fromkeys(path for finding in rest for path in finding.files)
            output.say(f"{severity}: {len(rest):,} more of this kind, in {some(files)}. --json lists them all.\n")


def _show_finding(finding: "Finding") -> None:
    output.say(f"{finding.severity}: {finding.detail}")
    lines = {
        "configs": some(finding.configs) if finding.configs != ("default",) else "",
        "files": some(finding.files, _SHOWN_FILES),
        "columns": some(finding.columns),
        "breaks": ", ".join(finding.breaks),
        "remedy": finding.remedy,
    }
    for label, text in lines.items():
        if text:
            output.say(f"  {label:<9}{text}")
    output.say()


_PRINTERS: dict[str, Callable[[Any, Any], None]] = {
    "push_generations": _push_generations,
    "push_evaluations": _push_evaluations,
    "push_checkpoint": _push_checkpoint,
    "remove": _remove,
    "init": _init,
    "show": _show,
    "report": _report,
    "release": _release,
    "verify": _verify,
    "doctor": _doctor,
}
