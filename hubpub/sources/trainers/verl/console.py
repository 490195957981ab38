"""verl's console output: `step:N - key:value - ...` lines among everything else that a job prints."""

import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from hubpub.formats import console
from hubpub.formats.text import UnfinishedGzip, head, utf8_pieces
from hubpub.privacy.hub_ids import model_name
from hubpub.run import Logged, Reading, Row
from hubpub.sources.console_logs import dict_at

_STEP_LINE = re.compile(rb"step:[0-9]+(?: - [^\n]{0,500}?)? - [A-Za-z][\w.-]*/[^\n]{1,200}?:[-0-9ni]")
_CLOSING_LINE = b"Final validation metrics"
_SECTION = re.compile(r"[A-Za-z][\w.-]*/")
_MARK = re.compile(b"step:")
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


def is_console_log(path: Path, named: bool) -> bool:
    return console.shows(path, _STEP_LINE, named)


def settings(path: Path) -> Row:
    """The config that verl prints at start-up. Ray puts the process's name before each of its lines."""
    text = console.start_up(path)
    if not (start := re.search(r"(?m)^(.{0,200}?)\{'actor_rollout_ref':", text)):
        return {}
    own = (line.removeprefix(start[1]) for line in text[start.start() :].split("\n") if line.startswith(start[1]))
    return dict_at("\n".join(own), 0)[0] or {}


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
    for number, line, is_ended in console.lines(path, _MARK, reading):
        for row, rest in _parse(line):
            last_key = next(reversed(row))
            if not is_ended and (rest or (last_keys and last_key not in last_keys)):
                reading.note_half_written(path, number)
                continue
            if rest.startswith(" - "):
                reading.note(f"{path}, line {number}: the step line breaks off, and only its whole values are kept.")
            last_keys.add(last_key)
            yield Logged(row, path, number)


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
