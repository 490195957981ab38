"""Split a delimited text file into records of cells."""

import csv
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from hubpub.errors import InputError
from hubpub.formats.limits import FREE_LINES_PER_ROW, MAX_EMPTY_LINES, MAX_LINE_BYTES, EmptyLines, OverLimit
from hubpub.formats.text import open_text

_UNDECODED = re.compile("[\udc80-\udcff]")


def records(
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
