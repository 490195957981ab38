"""Read the generations in a tracker's tables, each sample once. Many trainers log all earlier rows again each time."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby

from hubpub.formats.media import sizes_in
from hubpub.metrics.columns import has_text_column
from hubpub.metrics.row_modes import mode_of_label
from hubpub.run import MODE, STEP, JsonLines, Log, Logged, Reading, Run, StepLog, StepRows, step_rows
from hubpub.sources.launches import LaunchLog, LoggedTable, first_table_rows, start_alike
from hubpub.wording import some

# verl and EasyR1 have one row for each step, with columns such as `input_1`, `output_1`, `score_1`, `input_2`.
_NUMBERED = re.compile(r"(input|output|label|score)_([0-9]+)")
_OUR_NAMES = {"input": "prompt", "output": "completion", "score": "reward", "label": "ground_truth"}


def added_to(run: Run, logs: list[LaunchLog], name: str, copies: Collection[str], reading: Reading) -> Run:
    """Add the tables that hold generations of a mode for which the trainer's own files have none."""
    keys = [key for key in dict.fromkeys(table.key for log in logs for table in log.tables) if key not in copies]
    file_modes = set(map(_mode_of, run.generations))
    taken, left_out = [], []
    for key in keys:
        if (holds_text := _holds_generations(logs, key)) is None:
            continue
        if not holds_text or None in file_modes:
            left_out.append(key)
        elif not file_modes or _mode_in(key) not in {None, *file_modes}:
            taken.append(key)
    if left_out:
        reading.note(f"{name}: these tables of its tracker are not published: {some(left_out, 3)}.")
    more = [StepLog(partial(_steps, logs, key)) for key in taken]
    return replace(run, generations=[*run.generations, *more])


def _mode_of(log: Log) -> str | None:
    return log.defaults.get(MODE) if isinstance(log, JsonLines) else log.mode if isinstance(log, StepLog) else None


def _mode_in(key: str) -> str | None:
    """The mode in a key such as `val/generations` or `trajectories/eval`."""
    return next(filter(None, map(mode_of_label, key.split("/"))), None)


def _holds_generations(logs: Sequence[LaunchLog], key: str) -> bool | None:
    """None if the tables have no rows."""
    rows = first_table_rows(logs, key)
    return has_text_column([sample.row for logged in rows for sample in _samples(logged)]) if rows else None


def _steps(logs: Sequence[LaunchLog], key: str) -> Iterator[StepRows]:
    labels = {"logged_table": key} | ({MODE: mode} if (mode := _mode_in(key)) else {})
    for log in logs:
        for table, rows, step_key in _new_rows([table for table in log.tables if table.key == key]):
            samples = (_placed(sample, step_key, table.step, labels) for logged in rows for sample in _samples(logged))
            for step, group in groupby(samples, lambda sample: sample.row[STEP]):
                at_step = list(group)
                values = [sample.row for sample in at_step]
                yield step_rows(step, [(ascii(values) + sizes_in(values)).encode()], at_step.copy)


def _new_rows(tables: list[LoggedTable]) -> Iterator[tuple[LoggedTable, list[Logged], str | None]]:
    """Each table's rows that no earlier one had, and the column that has their training step."""
    if len(tables) > 2:
        first, last = tables[0].read(), tables[-1].read()
        # Reading each file of a growing table would take quadratic time.
        if len(first) < len(last) and _extends(last, first) and (key := _step_key(first, tables[0].step)):
            yield tables[-1], last, key
            return
    previous: list[Logged] = []
    previous_step = None
    for table in tables:
        rows = table.read()
        # A later table may hold the same answers by chance.
        repeats = len(rows) > len(previous) or (table.step == previous_step and len(rows) == len(previous))
        new = rows[len(previous) :] if repeats and _extends(rows, previous) else rows
        yield table, new, _step_key(new, table.step)
        previous, previous_step = rows or previous, table.step


def _extends(rows: list[Logged], earlier: list[Logged]) -> bool:
    return start_alike((logged.row for logged in rows), (logged.row for logged in earlier))


def _step_key(rows: list[Logged], logged_at: int) -> str | None:
    """A column called `step` may also count the turns of an episode. A table may be logged just before its step."""
    if rows and all(_whole(logged.row.get(STEP)) is not None for logged in rows):
        return STEP
    return "step" if {_whole(logged.row.get("step")) for logged in rows} in ({logged_at}, {logged_at + 1}) else None


def _whole(cell: object) -> int | None:
    return int(str(cell)) if re.fullmatch(r"[0-9]{1,18}", str(cell)) else None


def _samples(logged: Logged) -> Iterator[Logged]:
    numbered = {key: match for key in logged.row if (match := _NUMBERED.fullmatch(key))}
    if "input_1" not in numbered or "output_1" not in numbered:
        yield logged
        return
    shared = {key: value for key, value in logged.row.items() if key not in numbered}
    samples: dict[str, dict[str, object]] = {}
    for key, match in numbered.items():
        samples.setdefault(match[2], {})[_OUR_NAMES[match[1]]] = logged.row[key]
    yield from (logged._replace(row=shared | sample) for sample in samples.values())


def _placed(logged: Logged, step_key: str | None, logged_at: int, labels: dict[str, str]) -> Logged:
    row = labels | logged.row
    if (step := _whole(row.get(step_key)) if step_key else None) is not None:
        del row[str(step_key)]
    if STEP in row:
        row[f"logged_{STEP}"] = row.pop(STEP)
    return logged._replace(row=row | {STEP: logged_at if step is None else step})
