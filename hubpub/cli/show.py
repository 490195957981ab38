"""What `hubpub show` prints."""

from collections.abc import Sequence

from hubpub.cli import output
from hubpub.commands.show import ShownCheckpoint, ShownRun, show
from hubpub.flags import ShowFlags
from hubpub.metrics.groups import short_key
from hubpub.metrics.settings import by_importance, spelt
from hubpub.wording import size, some

_SETTING_COLUMNS = 4
_MODE_TITLES = {"train": "Reward", "eval": "Eval reward"}


def run(flags: ShowFlags, as_json: bool) -> None:
    result = show(**vars(flags))
    if as_json:
        output.show_json(result)
        return
    if result.runs:
        _show_table(["Run", "Steps", "Metric rows", "Generations"], list(map(_run_cells, result.runs)), result.runs)
    if result.runs and result.checkpoints:
        output.say()
    if result.checkpoints:
        cells = [[row.path or "(root)", _number(row.step), row.stored_dtype or "-"] for row in result.checkpoints]
        _show_table(["Checkpoint", "Step", "Stored as"], cells, result.checkpoints)
    for title, names in (
        ("Dropped columns", result.dropped_columns),
        ("Kept all the same", result.kept_columns),
        ("Removed runs", result.removed_runs),
        ("Removed checkpoints", result.removed_checkpoints),
    ):
        if names:
            output.say(f"{title}: {some(names, 20)}")


def _run_cells(run: ShownRun) -> list[str]:
    steps = "-" if run.last_step is None else f"{run.first_step:,}-{run.last_step:,}"
    name = (
        run.run_id + (f" (resumes {run.parent_run_id})" if run.parent_run_id else "") + (" (live)" if run.live else "")
    )
    return [name, steps, _number(run.metrics_rows), _number(run.generations_rows)]


def _number(value: int | None) -> str:
    return "-" if value is None else f"{value:,}"


def _show_table(header: list[str], cells: list[list[str]], items: Sequence[ShownRun | ShownCheckpoint]) -> None:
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
