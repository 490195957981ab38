"""verl's console output: `step:N - key:value - ...` lines among everything else that a job prints."""

import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from hubpub.formats import console
from hubpub.formats.text import UnfinishedGzip, utf8_pieces
from hubpub.metrics.row_modes import metrics_mode
from hubpub.privacy.hub_ids import model_name
from hubpub.run import MODE, TRAIN, Logged, Reading, Row
from hubpub.sources.console_logs import console_launches, dict_at
from hubpub.sources.launches import Launch, LaunchLog

STEP_LINE = re.compile(rb"step:[0-9]+(?: - [^\n]{0,500}?)? - [A-Za-z][\w.-]*/[^\n]{1,200}?:[-0-9ni]")
_CLOSING_LINE = b"Final validation metrics"
_SECTION = re.compile(r"[A-Za-z][\w.-]*/")
_COLUMNS = {"global_step": "data/global_step", "mode": "data/mode"}
_MARK = re.compile(b"step:")
_STEP = re.compile(r"(?<![\w/])step:([0-9]{1,18})(?= - )")
_PAIR = re.compile(
    r" - (?P<key>(?:[^ ]| (?!- )){1,300}?):(?P<call>(?:np\.\w+|tensor|array)\()?"
    r"(?P<value>[-+]?(?:(?:[0-9]{1,400}(?:\.[0-9]*)?|\.[0-9]+)(?:e[-+]?[0-9]+)?|nan|inf)|(?:np\.)?(?:True|False)_?)"
    r"(?(call)[^()]*\))(?=$|[\sA-Z(\[])"
)
_MODEL = re.compile(
    r"actor_rollout_ref\.model\.path=['\"]?([^\s'\",]+)|'actor_rollout_ref':.*?'model': \{.*?'path': '([^'\n]+)'",
    re.DOTALL,
)
_EXPERIMENT = re.compile(r"""(?:trainer\.experiment_name=|'experiment_name': )['"]?([^\s'",$]+)""")


def launches(path: Path) -> list[Launch]:
    (launch,) = console_launches(path, _rows, _settings, _source_model)

    def read(reading: Reading) -> LaunchLog:
        return replace(launch.read(reading), has_exited=_has_closed(path))

    experiment = _EXPERIMENT.search(console.start_up(path))
    return [replace(launch, read=read, name=experiment[1] if experiment else "")]


def _settings(start_up: str) -> Row:
    """The config that verl prints at start-up. Ray puts the process's name before each of its lines."""
    before, opening, rest = start_up.partition("{'actor_rollout_ref':")
    prefix = before.rpartition("\n")[2]
    lines = (line.removeprefix(prefix) for line in (prefix + opening + rest).split("\n") if line.startswith(prefix))
    return (opening and dict_at("\n".join(lines), 0)[0]) or {}


def _source_model(start_up: str) -> str | None:
    """The base model's name, from the command line or the config."""
    match = _MODEL.search(start_up) if start_up.count("'model': {") < 100 else None
    return model_name(match[1] or match[2]) if match else None


def _has_closed(path: Path) -> bool:
    """Whether verl's closing line follows the last step."""
    with suppress(UnfinishedGzip):
        _, closing, after = b"".join(deque(utf8_pieces(path), 2)).rpartition(_CLOSING_LINE)
        return bool(closing) and not STEP_LINE.search(after)
    return False


def mode_of(row: Row) -> str:
    """Nearly every row has the score, which saves looking at each key."""
    return TRAIN if "critic/score/mean" in row else metrics_mode(row)


def _rows(path: Path, reading: Reading) -> Iterator[Logged]:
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
            yield Logged(row | {MODE: mode_of(row)}, path, number)


def _parse(line: str) -> Iterator[tuple[Row, str]]:
    """Yield each step's row and the text after it. Other processes sometimes print into the same line."""
    position = 0
    while start := _STEP.search(line, position):
        row: Row = {}
        position = start.end()
        while pair := _PAIR.match(line, position):
            row[_COLUMNS.get(pair["key"], pair["key"])] = _number(pair["value"])
            position = pair.end()
        # A real step line has a key such as `actor/lr`. A printed completion that happens to say `step:3 - ` does not.
        if any(_SECTION.match(key) for key in row if key not in _COLUMNS.values()):
            yield {"global_step": int(start[1])} | row, line[position:].rstrip()


def _number(text: str) -> bool | int | float:
    if "True" in text or "False" in text:
        return "True" in text
    return int(text) if text.lstrip("+-").isdecimal() else float(text)
