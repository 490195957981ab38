"""Read a CSV file as typed rows, as scripts and spreadsheets save it."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, islice, repeat
from pathlib import Path

from hubpub.errors import InputError
from hubpub.formats.csv.block_reader import BlockReader
from hubpub.formats.csv.blocks import Unusual
from hubpub.formats.csv.cells import is_number, step_digits
from hubpub.formats.csv.columns import CsvColumn, converters
from hubpub.formats.limits import FREE_LINES_PER_ROW, MAX_EMPTY_LINES, MAX_KEYS, MAX_LINE_BYTES, EmptyLines, OverLimit
from hubpub.formats.table_files import KeyFinder
from hubpub.formats.text import UnfinishedGzip, open_text
from hubpub.run import Columns, Logged, ReadAgain, Reading, Rows

_DELIMITERS = ",;\t|"
_HEADER_WITHIN_ROWS = 50
_HEADER_WITHIN_CHARACTERS = 2**23
_NumberedCells = tuple[int, list[str]]
_UNDECODED = re.compile("[\udc80-\udcff]")


@dataclass(frozen=True)
class _CsvLayout:
    path: Path
    delimiter: str
    header_line: int
    header: list[str]
    step_index: int | None
    # Each delimiter is followed by a space, as in a file typed by hand.
    is_spaced: bool


def reader(path: Path, reading: Reading, step_column: KeyFinder) -> Rows:
    """A column's type depends on all of its cells, but the first ones nearly always show it, which saves a pass."""
    if not (layout := _layout(path, step_column)):
        raise _no_table(path)
    exact: Rows | None = None

    def rows() -> Iterator[Logged | Columns]:
        nonlocal exact
        if exact:
            yield from exact()
            return
        try:
            yield from _block_reader(layout, reading).in_one_pass()
        except (Unusual, UnfinishedGzip):
            exact = _two_pass_reader(layout, reading)
            raise ReadAgain from None

    return rows


def text_rows(path: Path, reading: Reading, key_column: KeyFinder) -> Iterator[Logged]:
    """Each cell as it is written, for a caller that knows the columns' types. Nothing if there is no header."""
    if layout := _layout(path, key_column):
        names = _names(layout)
        for line, cells in _body(replace(layout, step_index=None), reading):
            yield Logged(dict(zip(names, chain(cells, repeat("")), strict=False)), path, line)


def _two_pass_reader(layout: _CsvLayout, reading: Reading) -> Rows:
    with suppress(Unusual, UnfinishedGzip):
        return _block_reader(layout, reading).after_first_pass()
    return _record_reader(layout, reading)


def _columns(layout: _CsvLayout, reading: Reading) -> list[CsvColumn]:
    names = enumerate(_names(layout))
    return [CsvColumn(name, at == layout.step_index, name == reading.reward_column) for at, name in names]


def _block_reader(layout: _CsvLayout, reading: Reading) -> BlockReader:
    columns = _columns(layout, reading)
    if layout.header_line != 1 or layout.is_spaced or layout.step_index is None:
        raise Unusual
    return BlockReader(layout.path, layout.delimiter, columns, reading)


def _record_reader(layout: _CsvLayout, reading: Reading) -> Rows:
    path, columns = layout.path, _columns(layout, reading)
    names = [column.name for column in columns]
    last_line = 0
    for last_line, cells in _body(layout, reading):
        for column, cell in zip(columns, cells, strict=False):
            column.add(cell, last_line)
    if not last_line and layout.step_index is None:
        raise _no_table(path)
    readers = converters(columns, path, layout.delimiter, reading)

    def rows() -> Iterator[Logged]:
        for line, cells in _body(layout, reading):
            if line > last_line:
                return  # The file has grown since the first pass, so the new cells' types are unknown.
            pairs = zip(names, readers, cells, strict=False)
            yield Logged({name: convert(cell) for name, convert, cell in pairs if cell}, path, line)

    return rows


def _layout(path: Path, step_column: KeyFinder) -> _CsvLayout | None:
    """Detect the delimiter and the header row.

    The header is the first row that names a step column, or else the first row that is as wide as the table.
    """
    found = []
    for delimiter in _DELIMITERS:
        records = list(_first_records(path, delimiter))
        if not records:
            raise InputError(f"{path} is empty. Push it once it has rows.", path)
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
    return max(found, key=lambda candidate: candidate[0])[1] if found else None


def _first_records(path: Path, delimiter: str) -> Iterator[_NumberedCells]:
    size = 0
    for line, cells, _ in islice(_records(path, delimiter, strict=False), _HEADER_WITHIN_ROWS):
        # One cell past the limit is enough to refuse a header.
        yield line, cells[: MAX_KEYS + 1]
        size += len(cells) + sum(map(len, cells))
        if size > _HEADER_WITHIN_CHARACTERS:
            return


def _no_table(path: Path) -> InputError:
    return InputError(
        f"{path} is no log or table that hubpub knows: it is not JSON or Parquet, and has neither a CSV header with "
        "rows nor verl's `step:N - key:value` lines. Add a header row, or name the format with --format.",
        path,
    )


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _names(layout: _CsvLayout) -> list[str]:
    if len(layout.header) > MAX_KEYS:
        raise OverLimit(
            f"{layout.path}, line {layout.header_line}: the header has more than {MAX_KEYS:,} columns, the limit for "
            "a table. Export fewer columns."
        )
    names = [name or f"column_{number}" for number, name in enumerate(layout.header, 1)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{layout.path}, line {layout.header_line}: two columns are called {repeated[0]}. Rename one.")
    return names


def _body(layout: _CsvLayout, reading: Reading) -> Iterator[_NumberedCells]:
    path, width, step_index = layout.path, len(layout.header), layout.step_index

    def is_no_row(cells: list[str]) -> bool:
        is_comment = cells[0].startswith(("#", "```")) and _filled(cells) == 1
        return is_comment or [cell.strip() for cell in cells] == layout.header

    records = _records(path, layout.delimiter, strict=True, is_spaced=layout.is_spaced, is_no_row=is_no_row)
    for line, cells, is_ended in records:
        if line <= layout.header_line:
            continue
        step = ""
        if step_index is not None and step_index < len(cells):
            step = cells[step_index] = step_digits(cells[step_index].strip(), layout.delimiter)
        if not is_ended and len(cells) < width:
            reading.note_half_written(path, line)
        elif _filled(cells[width:]):
            cause = f"it has {len(cells)} cells and the header has {width}, as when a decimal comma is not quoted"
            reading.bad_line(path, line, cause)
        elif step and not is_number(step):
            reading.bad_line(
                path, line, f"its {layout.header[step_index or 0]} is not a number, as in a row of units or totals"
            )
        else:
            yield line, cells


def _records(
    path: Path,
    delimiter: str,
    *,
    strict: bool,
    is_spaced: bool = False,
    is_no_row: Callable[[list[str]], bool] = lambda _: False,
) -> Iterator[tuple[int, list[str], bool]]:
    """Yield each record as (number of its first line, cells, whether it ends with a newline). Skip empty records."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
    start, size, line = 1, 0, ""

    def lines() -> Iterator[str]:
        nonlocal size, line
        with open_text(path) as file:
            for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_BYTES + 1), ""), 1):
                size += len(line)
                if size > MAX_LINE_BYTES or number - start > MAX_EMPTY_LINES:
                    raise OverLimit(
                        f"{path}, line {start}: the row is longer than {MAX_LINE_BYTES >> 20} MiB or "
                        f"{MAX_EMPTY_LINES:,} lines, which is the limit. Shorten it, or close its quotes."
                    )
                if not line.isascii() and _UNDECODED.search(line):
                    raise InputError(f"{path}, line {number}: it is not UTF-8 text. Save the table as CSV UTF-8.", path)
                yield line

    parser = csv.reader(lines(), delimiter=delimiter, strict=strict, skipinitialspace=is_spaced)
    empty, since_row = EmptyLines(path), 0
    try:
        for cells in parser:
            since_row += 1
            if any(map(str.strip, cells)) and not is_no_row(cells):
                since_row = 0
                yield start, cells, line.endswith(("\n", "\r"))
            elif since_row > FREE_LINES_PER_ROW:
                empty.add(1, size)
            start, size = parser.line_num + 1, 0
    except csv.Error as error:
        raise InputError(f"{path}, line {start}: its quotes do not pair up ({error}). Mend the line.", path) from None
