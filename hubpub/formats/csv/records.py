"""Split a delimited text file into records of cells."""

import csv
import re
from collections.abc import Iterator
from pathlib import Path

from hubpub.errors import InputError
from hubpub.formats.jsonl import MAX_LINE_BYTES
from hubpub.formats.text import open_text

_UNDECODED = re.compile("[\udc80-\udcff]")


def records(
    path: Path, delimiter: str, *, strict: bool, is_spaced: bool = False
) -> Iterator[tuple[int, list[str], bool]]:
    """Yield each non-empty record as (number of its first line, cells, whether it ends with a newline)."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
    last_line = ""

    def lines() -> Iterator[str]:
        nonlocal last_line
        for line in _lines(path):
            last_line = line
            yield line

    parser = csv.reader(lines(), delimiter=delimiter, strict=strict, skipinitialspace=is_spaced)
    start = 1
    try:
        for cells in parser:
            if any(map(str.strip, cells)):
                yield start, cells, last_line.endswith(("\n", "\r"))
            start = parser.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {start}: its quotes do not pair up ({error}). Mend the line.") from None


def _lines(path: Path) -> Iterator[str]:
    with open_text(path) as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_BYTES + 1), ""), 1):
            if len(line) > MAX_LINE_BYTES:
                raise InputError(f"{path}, line {number}: it is longer than {MAX_LINE_BYTES >> 20} MiB. Mend it.")
            if not line.isascii() and _UNDECODED.search(line):
                raise InputError(f"{path}, line {number}: it is not UTF-8 text. Save the table as CSV UTF-8.")
            yield line
