"""The `hubpub show` command: its flags and its tables."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument

import hubpub
from hubpub.cli import options, output
from hubpub.wording import size, some

if TYPE_CHECKING:
    from hubpub.commands.show import ShownCheckpoint, ShownRun

_SETTING_COLUMNS = 4
_MODE_TITLES = {"train": "Reward", "eval": "Eval reward"}


def command(
    folder: Annotated[Path | None, Argument(metavar="[DIR]", help="A folder made with --to-dir.")] = None,
    repo_id: options.RepoId = None,
    repo_type: options.RepoType = None,
    revision: options.Revision = None,
    as_json: options.Json = False,
) -> None:
    """List a repo's runs or checkpoints, without downloading them.

    \b
    Examples:
      hubpub show --repo-id lab/grpo-runs
      hubpub show release/ --json
    """
    result = hubpub.show(**options.for_function(locals()))
    if as_json:
        output.show_json(result)
        return
    if result.runs:
        _show_table(["Run", "Steps", "Metric rows", "Generations"], list(map(_run_cells, result.runs)), result.runs)
    if result.runs and result.checkpoints:
        output.say()
    if result.checkpoints:
        cells = [[one.path or "(root)", _number(one.step), one.stored_dtype or "-"] for one in result.checkpoints]
        _show_table(["Checkpoint", "Step", "Stored as"], cells, result.checkpoints)
    for title, names in (
        ("Dropped columns", result.dropped_columns),
        ("Kept all the same", result.kept_columns),
        ("Removed runs", result.removed_runs),
        ("Removed checkpoints", result.removed_checkpoints),
    ):
        if names:
            output.say(f"{title}: {some(names, 20)}")


def _run_cells(run: "ShownRun") -> list[str]:
    steps = "-" if run.last_step is None else f"{run.first_step:,}-{run.last_step:,}"
    name = (
        run.run_id + (f" (resumes {run.parent_run_id})" if run.parent_run_id else "") + (" (live)" if run.live else "")
    )
    return [name, steps, _number(run.metrics_rows), _number(run.generations_rows)]


def _number(value: int | None) -> str:
    return "-" if value is None else f"{value:,}"


def _show_table(header: list[str], cells: list[list[str]], items: "Sequence[ShownRun | ShownCheckpoint]") -> None:
    from hubpub.metrics.groups import short_key
    from hubpub.metrics.settings import by_importance, spelt

    scores = list(dict.fromkeys(name for item in items for name in item.scores))
    keys = by_importance({key for item in items for key in item.settings})
    shown = keys[:_SETTING_COLUMNS]
    rows = [
        [*header, "Size", *(_MODE_TITLES.get(name, name) for name in scores), *(short_key(key, keys) for key in shown)]
    ]
    for own, item in zip(cells, items, strict=True):
        values = ("-" if (value := item.scores.get(name)) is None else f"{value:.4g}" for name in scores)
        rows.append([*own, size(item.bytes), *values, *(spelt(item.settings.get(key, "-")) for key in shown)])
    output.show_table(rows)
    if more := keys[_SETTING_COLUMNS:]:
        output.say(f"They also differ in {some(more)}. --json has all the values.")
