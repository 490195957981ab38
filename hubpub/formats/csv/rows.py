"""Read a CSV file as typed rows, in two passes: the first infers each column's type, and the second yields rows."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from hubpub.errors import InputError
from hubpub.formats.csv.cells import CellKinds, is_number
from hubpub.formats.csv.records import records as read_records
from hubpub.run import Logged, Reading, Rows

# Columns with these names stay text even if every cell is a number.
_ALWAYS_TEXT = re.compile(
    r"(prompt|completion|response|generation|input|output|question)(_text)?|.*run_id|chain_id", re.I
)
_DELIMITERS = ",;\t|"
_HEADER_WITHIN_ROWS = 50
# Picks the step column from a header, if it has one.
StepFinder = Callable[[list[str]], str | None]
_NumberedCells = tuple[int, list[str]]


@dataclass(frozen=True)
class _CsvLayout:
    path: Path
    delimiter: str
    header_line: int
    header: list[str]
    step_index: int | None
    # Each delimiter is followed by a space, as in a file typed by hand.
    is_spaced: bool


def reader(path: Path, reading: Reading, step_column: StepFinder) -> Rows:
    layout = _layout(path, step_column)
    columns = [CellKinds() for _ in layout.header]
    last_line = 0
    for last_line, cells in _body(layout, reading):
        for column, cell in zip(columns, cells, strict=False):
            column.add(cell, last_line)
    if not last_line and layout.step_index is None:
        raise _no_table(path)
    names = _names(layout)
    converters = _converters(layout, dict(zip(names, columns, strict=True)), reading)

    def rows() -> Iterator[Logged]:
        for line, cells in _body(layout, reading):
            if line > last_line:
                return  # The file has grown since the first pass, so the new cells' types are unknown.
            pairs = zip(names, converters, cells, strict=False)
            yield Logged({name: convert(cell) for name, convert, cell in pairs if cell}, path, line)

    return rows


def _layout(path: Path, step_column: StepFinder) -> _CsvLayout:
    """Detect the delimiter and the header row.

    The header is the first row that names a step column, or else the first row that is as wide as the table.
    """
    found = []
    for delimiter in _DELIMITERS:
        records = [record[:2] for record in islice(read_records(path, delimiter, strict=False), _HEADER_WITHIN_ROWS)]
        if not records:
            raise InputError(f"{path} is empty. Push it once it has rows.")
        width = Counter(len(cells) for _, cells in records).most_common(1)[0][0]
        widest = max(_filled(cells) for _, cells in records)
        for line, cells in records:
            header = [cell.strip() for cell in cells]
            step = step_column(header)
            if _filled(cells) > 1 and (not any(map(is_number, cells)) or (step and _filled(cells) == widest)):
                rank = (step is not None, len(cells) >= width, _filled(cells) >= widest - 1, width, -line)
                is_spaced = all(cell.startswith(" ") for cell in cells[1:])
                step_index = header.index(step) if step else None
                found.append((rank, _CsvLayout(path, delimiter, line, header, step_index, is_spaced)))
    if not found:
        raise _no_table(path)
    return max(found, key=lambda candidate: candidate[0])[1]


def _no_table(path: Path) -> InputError:
    return InputError(
        f"{path} is no log or table that hubpub knows: it is not JSON or Parquet, and has neither a CSV header with "
        "rows nor verl's `step:N - key:value` lines. Add a header row, or name the format with --format."
    )


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _names(layout: _CsvLayout) -> list[str]:
    names = [name or f"column_{number}" for number, name in enumerate(layout.header, 1)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{layout.path}, line {layout.header_line}: two columns are called {repeated[0]}. Rename one.")
    return names


def _body(layout: _CsvLayout, reading: Reading) -> Iterator[_NumberedCells]:
    path, width, step_index = layout.path, len(layout.header), layout.step_index
    for line, cells, is_ended in read_records(path, layout.delimiter, strict=True, is_spaced=layout.is_spaced):
        if line <= layout.header_line or [cell.strip() for cell in cells] == layout.header:
            continue
        step = cells[step_index].strip() if step_index is not None and step_index < len(cells) else ""
        if _filled(cells) == 1 and cells[0].startswith(("#", "```")):
            continue
        if not is_ended and len(cells) < width:
            reading.note(f"{path}, line {line}: the last line is half-written, and is left for the next push.")
        elif _filled(cells[width:]):
            cause = f"it has {len(cells)} cells and the header has {width}, as when a decimal comma is not quoted"
            reading.bad_line(path, line, cause)
        elif step and not is_number(step):
            reading.bad_line(
                path, line, f"its {layout.header[step_index or 0]} is not a number, as in a row of units or totals"
            )
        else:
            yield line, cells


def _converters(layout: _CsvLayout, columns: dict[str, CellKinds], reading: Reading) -> list[Callable[[str], Any]]:
    typed = {name: column for name, column in columns.items() if not _ALWAYS_TEXT.fullmatch(name)}
    file_marks = {mark for column in typed.values() if column.is_numeric for mark in column.marks}
    converters: dict[str, Callable[[str], Any]] = {}
    for name, column in typed.items():
        mark = _decimal_mark(layout, name, column, file_marks) if column.is_numeric else "."
        converters[name] = column.converter(mark)
        if column.is_numeric and "missing" in column.seen:
            reading.note(f"{layout.path}: cells such as {column.seen['missing'][1]} among numbers are read as null.")
        elif column.marks and "text" in column.seen:
            line = column.seen["text"][0]
            reading.note(f"{layout.path}, line {line}: `{name}` is not a number here, so the column is read as text.")
    return [converters.get(name, str) for name in columns]


def _decimal_mark(layout: _CsvLayout, name: str, column: CellKinds, file_marks: set[str]) -> str:
    """The column's decimal mark. If its own numbers do not show the mark, the file's other columns decide."""
    marks = column.marks or file_marks
    if len(marks) == 1:
        return next(iter(marks))
    if not column.marks and "either" not in column.seen:
        return "."
    line, cell = max(column.seen[kind] for kind in column.marks or ["either"])
    if not column.marks and "." in cell and (layout.delimiter != ";" or "." in marks):
        return "."
    cause = "mixes decimal points and commas" if column.marks else "may have a decimal mark or a thousands separator"
    raise InputError(
        f"{layout.path}, line {line}: {cell} in `{name}` is ambiguous, as the column {cause}. "
        "Save the table with commas between cells, decimal points and no thousands separators."
    )
