"""Find tables that are stored twice, such as `train.jsonl` beside `train.parquet`."""

import ast
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import date, time
from decimal import Decimal
from typing import Any

import numpy as np

from hubpub.commands.doctor.files.column_types import values_in
from hubpub.commands.doctor.files.listing import CSV, PARQUET, format_of
from hubpub.commands.doctor.files.rows import text_rows
from hubpub.commands.doctor.findings import NeedsDecision
from hubpub.commands.doctor.repo import ExaminedRepo, Unreadable
from hubpub.formats.csv import cells as csv_cells
from hubpub.run import Row
from hubpub.tables.matching import same

# The name under which pandas reads the row numbers that its `to_csv` writes.
_ROW_NUMBERS = "Unnamed: 0"


def covers(full: Iterable[Row], part: Iterable[Row], equal: Callable[[Any, Any], bool] = same) -> bool:
    """Whether `full` starts with the rows of `part`. A row of `full` may have extra values."""
    rows = iter(full)
    for row in part:
        other = next(rows, None)
        if other is None or not all(value is None or equal(value, other.get(name)) for name, value in row.items()):
            return False
    return True


def disagreement(paths: Iterable[str]) -> NeedsDecision:
    return NeedsDecision(
        f"{' and '.join(paths)} are named as one table, and hold different rows. "
        "Choose the right one, and rename or remove the other."
    )


def is_copy(repo: ExaminedRepo, path: str, original: str, options: Mapping[str, Any]) -> bool:
    try:
        return has_rows_of(repo, original, path, options)
    except Unreadable:
        return False


def has_rows_of(repo: ExaminedRepo, full: str, part: str, options: Mapping[str, Any]) -> bool:
    """Whether the file `full` has every value of the file `part`, in any two formats."""
    equal: Callable[[Any, Any], bool] = same
    if format_of(part) == CSV:
        equal = _spells
    elif format_of(full) == CSV:
        equal = _is_spelled
    return covers(_rows(repo, full, options), _rows(repo, part, options), equal)


def _rows(repo: ExaminedRepo, path: str, options: Mapping[str, Any]) -> Iterator[Row]:
    if format_of(path) == PARQUET:
        for batch in repo.batches(path):
            yield from (
                dict(zip(batch.schema.names, cells, strict=True))
                for cells in zip(*map(values_in, batch.columns), strict=True)
            )
        return
    for number, row in enumerate(text_rows(repo, path, options)):
        yield row | {_ROW_NUMBERS: None} if row.get(_ROW_NUMBERS) == str(number) else row


def _is_spelled(value: Any, cell: str | None) -> bool:
    return bool(cell) and _spells(str(cell), value)


def _spells(cell: str, value: Any) -> bool:
    """Whether a CSV cell is a way to write the value. An empty cell adds nothing, as a null does not."""
    if not cell or isinstance(value, str):
        return not cell or cell == value
    number = csv_cells.typed(cell)
    if same(number, value) or cell == str(value):
        return True
    with suppress(ValueError, ArithmeticError, SyntaxError, TypeError, RecursionError), np.errstate(over="ignore"):
        if isinstance(value, float) and isinstance(number, float):
            # A float32 is written with only the digits that it needs.
            return float(str(np.float32(value))) == number and float(np.float32(value)) == value
        if isinstance(value, date | time):
            return type(value).fromisoformat(cell) == value
        if isinstance(value, Decimal):
            return Decimal(cell) == value
        if isinstance(value, list | dict):
            with suppress(ValueError):
                return same(json.loads(cell), value)
            return same(ast.literal_eval(cell), value)
    return False
