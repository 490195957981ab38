"""A log of JSON objects from a script of the user's own, whose step may have another name."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path

from hubpub.formats import indented_json, jsonl
from hubpub.formats.text import head
from hubpub.metrics.step_columns import step_column_in
from hubpub.run import STEP, JsonLines, Log, Logged, Reading, Row

_SAMPLED_ROWS = 200


def json_log(path: Path, reading: Reading) -> Log:
    is_indented = indented_json.is_indented(path)
    if is_indented:
        sample = [logged.row for logged in islice(indented_json.rows(path, reading), _SAMPLED_ROWS)]
    else:
        sample = first_rows(path)
    # The first row that has a step decides, so that the choice stays the same as the log grows.
    column = None if reading.step_column else next(filter(None, (step_column_in([row]) for row in sample)), None)
    if rename := step_rename(column):
        reading.note(f"{path}: `{column}` is taken to be the step. --step-column names another.")
        rename = {"step": STEP, **rename}
    return partial(_indented_rows, path, rename, reading) if is_indented else JsonLines(path, rename)


def _indented_rows(path: Path, rename: Mapping[str, str], reading: Reading) -> Iterator[Logged]:
    return (with_step(logged, rename) for logged in indented_json.rows(path, reading))


def with_step(logged: Logged, names: Iterable[str]) -> Logged:
    """Make the first of these keys the row's step, unless it has one."""
    if (name := next((name for name in names if name in logged.row), None)) and logged.row.get(STEP) is None:
        logged.row[STEP] = logged.row.pop(name)
    return logged


def first_rows(path: Path) -> list[Row]:
    """The whole rows among the file's first bytes."""
    rows = []
    for line in head(path).split(b"\n")[:_SAMPLED_ROWS]:
        with suppress(jsonl.BadLine):
            rows.append(jsonl.parse_line(line))
    return rows


def step_rename(column: str | None) -> dict[str, str]:
    return {} if column is None or column in (STEP, "step") else {column: STEP}
