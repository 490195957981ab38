"""AReaL: rollout dumps, the tables in its console log, and checkpoints named by epoch and step."""

import re
from collections.abc import Iterator
from pathlib import Path

from hubpub.formats import console
from hubpub.formats.text import first_line, unzipped_name
from hubpub.run import EVAL, MODE, STEP, TRAIN, JsonLines, Logged, Reading, Row, Run
from hubpub.sources.checkpoints.save import Save
from hubpub.sources.console_logs import console_launches
from hubpub.sources.reader import Trainer
from hubpub.sources.roles import Role, RunFiles
from hubpub.sources.run_names import above

DUMP = Role(
    "areal",
    "dump",
    is_certain=True,
    run_folder=lambda folder: above(folder, 2),
    holds_generations=True,
    step=lambda path: int(path.absolute().parent.name),
)
CONSOLE = Role("areal", "console", launches=lambda path: console_launches(path, _rows))

_MODES = {"rollout": TRAIN, "eval-rollout": EVAL}
_STEP_LINE = re.compile(rb"Train step ([0-9]{1,18})/[0-9]+ done\.")
_MARKS = re.compile(_STEP_LINE.pattern + "|│|╘".encode())
_CELL = re.compile(r"│ (\S+) +│ +(-?(?:[0-9.]+e[-+][0-9]+|nan|inf)) +(?=│)")
_SAVE = re.compile(r"epoch[0-9]+epochstep[0-9]+globalstep([0-9]{1,18})")


class ArealSave(Save):
    @property
    def inside_run(self) -> Path:
        """The policy is saved in `<trial>/default/`."""
        return self.folder.parent.parent if self.folder.parent.name == "default" else self.folder.parent


class Areal(Trainer):
    name = "areal"
    looks_for = "rollout/<version>/<task>.jsonl, or a console log with `Train step N/M done.`"
    generations_setting = "AReaL does with rollout.dump_to_file=true"

    def claim(self, path: Path, named: bool) -> Role | None:
        if re.fullmatch(r"[0-9]+\.jsonl", unzipped_name(path)) and _place(path.parent):
            # verl names its dumps alike.
            return DUMP if b'{"task_id"'.startswith(first_line(path)[:10]) else None
        return CONSOLE if console.shows(path, _STEP_LINE, named) else None

    def read(self, files: RunFiles, reading: Reading) -> Run:
        dumps = [JsonLines(path, defaults=_place(path.parent)) for path in files.of(DUMP)]
        return Run(
            generations=sorted(dumps, key=lambda log: log.defaults[STEP]),
            derived={STEP: "The generations' step is the version of the weights that ended them."} if dumps else {},
            rewrites_steps=True,
            has_file_per_mode=True,
        )

    def save_in(self, folder: Path) -> Save | None:
        match = _SAVE.fullmatch(folder.name)
        return ArealSave(folder, int(match[1])) if match else None


def _place(folder: Path) -> Row:
    mode = _MODES.get(folder.absolute().parent.name)
    return {STEP: int(folder.name), MODE: mode} if mode and re.fullmatch(r"[0-9]{1,18}", folder.name) else {}


def _rows(path: Path, reading: Reading) -> Iterator[Logged]:
    """The console counts steps from 1. Trackers, dumps and checkpoints count from 0, and so do these rows."""
    step: int | None = None
    row: Row = {}
    for number, line, _ in console.lines(path, _MARKS, reading):
        if match := _STEP_LINE.search(line.encode()):
            step, row = int(match[1]) - 1, {}
        row |= {key: float(value) for key, value in _CELL.findall(line) if value.count(".") < 2}
        if "╘" in line:
            if row and step is not None:
                yield Logged(row | {STEP: step}, path, number)
            row = {}
    if row:
        reading.note_half_written(path, number)
