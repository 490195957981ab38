"""verl's console output: `step:N - key:value - ...` lines among everything else that a job prints."""

import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from hubpub.formats.limits import EmptyLines
from hubpub.formats.text import UnfinishedGzip, head, utf8_pieces
from hubpub.privacy.hub_ids import model_name
from hubpub.run import Logged, Reading, Row

# How much of a file is searched for a step line. A file that the user named is searched further.
_SEARCHED_BYTES = 16 * 2**20
_SEARCHED_BYTES_IF_NAMED = 2**30
# Limits the memory for one line, because progress bars redraw themselves without ever writing a newline.
_LONGEST_LINE_BYTES = 4 * 2**20
_STEP_LINE = re.compile(rb"step:[0-9]+(?: - [^\n]{0,500}?)? - [A-Za-z][\w.-]*/[^\n]{1,200}?:[-0-9ni]")
_CLOSING_LINE = b"Final validation metrics"
_SECTION = re.compile(r"[A-Za-z][\w.-]*/")
_COLOUR = re.compile(r"(?:\x1b|\\x1b|#033|\^\[)\[[0-9;?]*[A-Za-z]")
_STEP = re.compile(r"(?<![\w/])step:([0-9]{1,18})(?= - )")
_PAIR = re.compile(
    r" - (?P<key>(?:[^ ]| (?!- )){1,300}?):(?P<call>(?:np\.\w+|tensor|array)\()?"
    r"(?P<value>[-+]?(?:(?:[0-9]{1,400}(?:\.[0-9]*)?|\.[0-9]+)(?:e[-+]?[0-9]+)?|nan|inf)|(?:np\.)?(?:True|False)_?)"
    r"(?(call)[^()]*\))(?=$|[\sA-Z(\[])"
)
_MODEL = re.compile(
    rb"actor_rollout_ref\.model\.path=['\"]?([^\s'\",]+)|'actor_rollout_ref':.*?'model': \{.*?'path': '([^'\n]+)'",
    re.DOTALL,
)
_EXPERIMENT = re.compile(rb"""(?:trainer\.experiment_name=|'experiment_name': )['"]?([^\s'",$]+)""")


def is_console_log(path: Path, *, search_all: bool) -> bool:
    searched, tail = 0, b""
    try:
        for piece in utf8_pieces(path):
            if _STEP_LINE.search(tail + piece):
                return True
            searched, tail = searched + len(piece), piece[-500:]
            if searched > (_SEARCHED_BYTES_IF_NAMED if search_all else _SEARCHED_BYTES):
                break
    except UnfinishedGzip:
        pass
    return False


def source_model(path: Path) -> str | None:
    """The base model's name, from the command line or the config that verl prints at start-up."""
    start = head(path, 2**18)
    match = _MODEL.search(start) if start.count(b"'model': {") < 100 else None
    return model_name((match[1] or match[2]).decode(errors="replace")) if match else None


def experiment(path: Path) -> str | None:
    """The experiment name, from the command line or the config that verl prints at start-up."""
    match = _EXPERIMENT.search(head(path, 2**18))
    return match[1].decode(errors="replace") if match else None


def final_step(path: Path) -> int | None:
    """The last step, if verl's closing line follows it."""
    with suppress(UnfinishedGzip):
        before, closing, after = b"".join(deque(utf8_pieces(path), 2)).rpartition(_CLOSING_LINE)
        if closing and not _STEP_LINE.search(after):
            return next(map(int, reversed(_STEP.findall(before.decode(errors="replace")))), None)
    return None


def rows(path: Path, reading: Reading) -> Iterator[Logged]:
    last_keys: set[str] = set()
    for number, line, is_ended in _lines(path, reading):
        for row, rest in _parse(_COLOUR.sub("", line.decode(errors="replace"))):
            last_key = next(reversed(row))
            if not is_ended and (rest or (last_keys and last_key not in last_keys)):
                reading.note(f"{path}, line {number}: the last line is half-written, and is left for the next push.")
                continue
            if rest.startswith(" - "):
                reading.note(f"{path}, line {number}: the step line breaks off, and only its whole values are kept.")
            last_keys.add(last_key)
            yield Logged(row, path, number)


def _lines(path: Path, reading: Reading) -> Iterator[tuple[int, bytes, bool]]:
    """The lines that may hold a step, each with its number and whether it has a line end."""
    number, rest = 0, b""
    empty = EmptyLines(path)
    try:
        for piece in utf8_pieces(path):
            if piece.isspace():
                empty.add(piece.count(b"\n"), len(piece))
            text, line_end, rest = (rest[-_LONGEST_LINE_BYTES:] + piece).rpartition(b"\n")
            lines = text.split(b"\n") if b"step:" in text else []
            yield from ((at, line, True) for at, line in enumerate(lines, number + 1) if b"step:" in line)
            number += text.count(b"\n") + len(line_end)
    except UnfinishedGzip:
        reading.note(f"{path}: the gzip data ends early, as in a live run. The rest is left for the next push.")
    yield number + 1, rest, rest.endswith(b"\r")


def _parse(line: str) -> Iterator[tuple[Row, str]]:
    """Yield each step's row and the text after it. Other processes sometimes print into the same line."""
    position = 0
    while start := _STEP.search(line, position):
        row: Row = {}
        position = start.end()
        while pair := _PAIR.match(line, position):
            row[pair["key"]] = _number(pair["value"])
            position = pair.end()
        # A real step line has a key such as `actor/lr`. A printed completion that happens to say `step:3 - ` does not.
        if any(map(_SECTION.match, row)):
            yield {"global_step": int(start[1])} | {_column(key): row[key] for key in row}, line[position:].rstrip()


def _column(key: str) -> str:
    return f"data/{key}" if key in ("global_step", "mode") else key


def _number(text: str) -> bool | int | float:
    if "True" in text or "False" in text:
        return "True" in text
    return int(text) if text.lstrip("+-").isdecimal() else float(text)
