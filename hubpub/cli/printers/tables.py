"""The results of `show`, `explore` and `report`."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from hubpub.cli import output
from hubpub.flags import ExploreFlags, ReportFlags
from hubpub.metrics.groups import short_key
from hubpub.metrics.settings import by_importance, spelt
from hubpub.wording import count, size, some, task_label

if TYPE_CHECKING:
    from hubpub.commands.explore import Explorer
    from hubpub.commands.report.command import ReportResult
    from hubpub.commands.show import ShownCheckpoint, ShownEvaluation, ShownRun, ShowResult

_SETTING_COLUMNS = 4
_MODE_TITLES = {"train": "Reward", "eval": "Eval reward"}
_SHOWN_SCORES = 2


def show(result: "ShowResult", _: object) -> None:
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
    scores = some((f"{metric} {value:.4g}" for metric, value in one.scores.items()), _SHOWN_SCORES)
    return [name, task_label(one.task, one.variant), _number(one.problems), scores, one.evaluation_id]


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


def explore(result: "Explorer", flags: ExploreFlags) -> None:
    if flags.export:
        output.say(f"Exported {count(len(result.files), 'file')} ({size(result.bytes)}): {result.url}")
        serve = shlex.join(["python", "-m", "http.server", "--bind", "127.0.0.1", "--directory", str(flags.export)])
        output.say(f"To look at it: {serve}")
    else:
        output.say(result.url)
        output.warn(f"Open that address to explore {result.target}. Ctrl-C stops it.")


def report(result: "ReportResult", flags: ReportFlags) -> None:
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
