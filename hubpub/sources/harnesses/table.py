"""A plain table with a row for each score: task, metric and value, and any other column of the `evaluations` config."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import Any

from hubpub.benchmark import BenchmarkScore, LoggedResult, TaskResult
from hubpub.errors import InputError
from hubpub.formats import cell_values as cells
from hubpub.formats import parquet, table_files
from hubpub.formats.limits import OverLimit
from hubpub.formats.text import head, unzipped_name
from hubpub.naming import digest
from hubpub.run import STEP, Logged, Reading, Row, each_row
from hubpub.sources.benchmarks.harness import Harness
from hubpub.wording import count, some

MAX_ROWS = 20_000
_NEEDED = ("task", "metric", "value")
_OPTIONAL: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("model", "revision", "run_id", "harness", "evaluation_id"), cells.name),
    **dict.fromkeys(("task_version", "harness_version"), cells.version),
    **dict.fromkeys((STEP, "problems", "shots", "repeats"), cells.count),
    **dict.fromkeys(("partial", "higher_is_better"), cells.truth),
    "seed": cells.integer,
    "sampling": cells.settings,
    "evaluated_at": cells.moment,
}
_COLUMNS = {*_NEEDED, "stderr", *_OPTIONAL}
# Rows are different results only if one of these differs. The others may be filled in later.
_REPEATS = ("metric", "seed", "evaluated_at", "evaluation_id", "sampling")
_IDENTITY = ("task", "model", "revision", "run_id", STEP, "harness", "task_version", "shots", "partial", *_REPEATS)
_AVERAGE = re.compile(
    r"\W*((macro|micro|weighted|overall|total|all)[-_ ]?)?(average|avg|mean)\.?"
    r"([-_ ](score|all)|[-_ ](of|over|across)[-_ ].*| ?\(.*\))?\W*|\W*(overall|total|all( tasks)?)\W*",
    re.I,
)
# A CSV's first line, or a JSON table's first row.
_FIRST_ROW = re.compile(rb"\[?\s*\{[^{}]*|.*")


class ScoreTable(Harness):
    name = "table"
    looks_for = "a CSV, TSV, JSONL, JSON or Parquet table with the columns task, metric and value"

    def claim(self, path: Path, named: bool) -> bool:
        if named or not unzipped_name(path).lower().endswith(table_files.SUFFIXES):
            return named
        if path.suffix.lower() == ".parquet":
            return not _lacking(parquet.column_names(path))
        start = head(path).lower()
        if not all(name.encode() in start for name in _NEEDED):
            return False
        try:
            return any(not _lacking(first.row) for first in islice(_rows(path, Reading(skip_bad_lines=True)), 1))
        except InputError:
            # A damaged table is reported when it is read.
            return _starts_with_header(path)

    def read(self, path: Path, reading: Reading) -> Iterator[LoggedResult]:
        rows = _scored(_checked_rows(path, reading), reading)
        numbers = (cell for row in rows for key, cell in row.row.items() if _column(key) in ("value", "stderr"))
        number: Callable[[Any], Any] = partial(cells.number, mark=cells.decimal_mark(numbers))
        converters = _OPTIONAL | {"task": cells.name, "metric": cells.name, "value": number, "stderr": number}
        seen: dict[str, Logged] = {}
        for row in rows:
            facts = _facts(row, converters)
            key = digest(list(map(facts.get, _IDENTITY)), facts.get("partial") and facts.get("problems"))
            if (first := seen.setdefault(key, row)) is row:
                yield _result(facts)
            else:
                _check_is_copy(row, first)
                reading.note(f"{path}: rows that repeat another in every cell count once.")


@cache
def _column(name: str) -> str:
    plain = re.sub(r"[-\s]+", "_", name.strip().lower())
    return STEP if plain == "step" else plain


def _lacking(names: Iterable[str]) -> list[str]:
    columns = set(map(_column, names))
    return [name for name in _NEEDED if name not in columns]


def _starts_with_header(path: Path) -> bool:
    return not _lacking(re.findall(r"\w+", _FIRST_ROW.findall(head(path))[0].decode(errors="replace")))


def _task_column(names: list[str]) -> str | None:
    return next((name for name in names if _column(name) == "task"), None)


def _rows(path: Path, reading: Reading) -> Iterator[Logged]:
    if found := table_files.typed_rows(path, reading, _task_column):
        return each_row(found[1]())
    # Imported here because it loads Arrow.
    from hubpub.formats.csv.rows import text_rows

    return text_rows(path, reading, _task_column)


def _checked_rows(path: Path, reading: Reading) -> list[Logged]:
    rows = list(islice(_rows(path, reading), MAX_ROWS + 1))
    names = dict.fromkeys(name for row in rows for name in row.row)
    if not rows and (_starts_with_header(path) or head(path).strip() == b"[]"):
        reading.note(f"{path} has no rows yet.")
    elif lacking := _lacking(names):
        found = f"It has: {some(names, 12)}." if names else "It has no header with rows."
        raise InputError(
            f"{path} is no harness's result, and as a table it lacks the columns: {some(lacking)}. {found} "
            "Give it a row for each score, under task, metric and value.",
            path,
        )
    if len(rows) > MAX_ROWS:
        raise OverLimit(f"{path}: it has more than {MAX_ROWS:,} rows, the limit. Give one for each task and metric.")
    filled = dict.fromkeys(name for row in rows for name, cell in row.row.items() if not cells.is_blank(cell))
    if others := [name for name in filled if _column(name) not in _COLUMNS]:
        reading.note(f"{path}: these columns are not published: {some(others, 20)}.")
    return rows


def _scored(rows: list[Logged], reading: Reading) -> list[Logged]:
    kept, averages, unscored = [], [], []
    for row in rows:
        task, value = (_cell(row, column) for column in ("task", "value"))
        if _AVERAGE.fullmatch(str(task).strip()[:100]):
            averages.append(str(task).strip())
        elif cells.is_missing(value):
            unscored.append(row.line)
        else:
            kept.append(row)
    if averages:
        reading.note(f"{rows[0].file}: averages are not tasks, and are left out: {some(dict.fromkeys(averages))}.")
    if unscored:
        which = f"{count(len(unscored), 'row')} with no value, at line {some(unscored)}"
        reading.note(f"{rows[0].file}: left out {which}.")
    return kept


def _cell(row: Logged, column: str) -> Any:
    return next((cell for name, cell in row.row.items() if _column(name) == column and not cells.is_blank(cell)), None)


def _facts(row: Logged, converters: dict[str, Callable[[Any], Any]]) -> Row:
    """The row's values by column. What a row leaves unstated is absent, whichever way it says so."""
    facts: Row = {}
    for name, cell in row.row.items():
        column = _column(name)
        if column not in converters or (cells.is_blank if column in _NEEDED else cells.is_unstated)(cell):
            continue
        try:
            value = converters[column](cell)
            if facts.setdefault(column, value) is not value and facts[column] != value:
                raise ValueError(f"differs from the row's other `{column}`. Remove one of the columns")
        except ValueError as error:
            raise InputError(f"{row.file}, line {row.line}: its `{name}` {error}.", row.file) from None
    if lacking := _lacking(facts):
        raise InputError(f"{row.file}, line {row.line}: it has a value and no {lacking[0]}. Fill it in.", row.file)
    defaults = {"revision": "main", "partial": False, "sampling": {}, "harness": ScoreTable.name}
    return {column: value for column, value in facts.items() if value != defaults.get(column)}


def _check_is_copy(row: Logged, first: Logged) -> None:
    if differing := [name for name in first.row | row.row if repr(first.row.get(name)) != repr(row.row.get(name))]:
        raise InputError(
            f"{row.file}, lines {first.line} and {row.line}: both are of one model, task and metric, and differ only "
            f"in: {some(differing)}. Tell them apart by `model`, `step`, `task` or `metric`, or repeats by `seed`.",
            row.file,
        )


def _result(facts: Row) -> LoggedResult:
    score = BenchmarkScore(facts["metric"], facts["value"], facts.get("stderr"), facts.get("higher_is_better"))
    stated: Row = {"harness": ScoreTable.name} | {
        name: facts[name] for name in TaskResult.__struct_fields__ if name in facts
    }
    return LoggedResult(
        result=TaskResult(**stated, scores=[score], is_partial="partial" in facts),
        model=facts.get("model"),
        revision=facts.get("revision"),
        origin=digest(list(map(facts.get, _REPEATS)), "partial" in facts and facts.get("problems", True)),
        run_id=facts.get("run_id"),
        step=facts.get(STEP),
    )
