"""Read a `.jsonl` file whose objects were written with `indent`, so that each takes many lines."""

from collections.abc import Iterator
from pathlib import Path

from hubpub.formats import jsonl
from hubpub.formats.limits import MAX_LINE_BYTES
from hubpub.formats.text import first_line, open_text
from hubpub.run import Logged, Reading


def is_indented(path: Path) -> bool:
    return first_line(path).strip() == b"{"


def rows(path: Path, reading: Reading) -> Iterator[Logged]:
    for line, text in _objects(path, reading):
        try:
            yield Logged(jsonl.parse_line(text.encode(errors="surrogateescape")), path, line)
        except jsonl.BadLine as error:
            reading.bad_line(path, line, str(error))


def _objects(path: Path, reading: Reading) -> Iterator[tuple[int, str]]:
    """Each object's first line and text. Only the braces of a whole object stand at the start of a line."""
    lines: list[str] = []
    start = size = 0
    with open_text(path) as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_BYTES), ""), 1):
            if lines and line.startswith(("{", "}")):
                # A writer that adds no line end starts the next object right after this one.
                is_closed = line.startswith("}")
                yield start, "".join(lines) + "}" * is_closed
                lines, line = [], line[is_closed:]
            if not lines and line.rstrip() == "{":
                lines, start, size = [line], number, 0
            elif not lines and line.strip():
                yield number, line
            elif lines and (size := size + len(line)) <= MAX_LINE_BYTES:
                lines.append(line)
    if lines:
        reading.note_half_written(path, start, "object")
