"""The cells of a delimited text file."""

import codecs
import csv
import re
from collections.abc import Iterator
from pathlib import Path

from hubpub.errors import InputError
from hubpub.formats.jsonl import MAX_LINE_BYTES
from hubpub.formats.text import utf8_pieces

_LINE = re.compile(r"[^\r\n]+(?:\r\n|\r|\n)?|\r\n|\r|\n")


def records(
    path: Path, delimiter: str, *, strict: bool, is_spaced: bool = False
) -> Iterator[tuple[int, list[str], bool]]:
    """The rows that are not empty, each with its first line and whether it has a line end."""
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
    decoder = codecs.getincrementaldecoder("utf-8")()
    count, rest = 0, ""
    try:
        for piece in utf8_pieces(path):
            # The last line may go on in the next piece, if only with the LF of its CRLF.
            *lines, rest = _LINE.findall(rest + decoder.decode(piece)) or [""]
            if len(rest) > MAX_LINE_BYTES:
                raise InputError(f"{path}, line {count + 1}: it is longer than {MAX_LINE_BYTES >> 20} MiB. Mend it.")
            count += len(lines)
            yield from lines
        decoder.decode(b"", final=True)
    except UnicodeDecodeError as error:
        line = count + 1 + rest.count("\n") + error.object[: error.start].count(b"\n")
        raise InputError(f"{path}, line {line}: it is not UTF-8 text. Save the table as CSV UTF-8.") from None
    yield rest
