"""verl: rollout and validation dumps, metrics from any of its loggers, and sharded checkpoints."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from hubpub.errors import InputError
from hubpub.formats import jsonl
from hubpub.formats.console import may_be_console, shows
from hubpub.formats.text import first_line, head, unzipped_name
from hubpub.run import MODE, STEP, Logged, Reading, Row, Run
from hubpub.sources import run_names
from hubpub.sources.checkpoints.save import Save
from hubpub.sources.launches import Launch
from hubpub.sources.reader import Trainer
from hubpub.sources.roles import Role, RunFiles
from hubpub.sources.trainers.verl import console, dumps, saves

_METRIC_NAMES = re.compile(rb"critic/(score|rewards)/|val-(core|aux)/|val/test_score|actor/|global_seqlen/")
_FILE_LOG_LINE = re.compile(rb'\{\s*"step":\s*[0-9]+,\s*"data":\s*\{')
_LOG_WORDS = {"metric", "metrics", "log", "logs", "logger"}
_LOG_FILLER_WORDS = {"verl", "file", "train", "training"}


def _is_generic(name: str) -> bool:
    """Whether a name could belong to any experiment, such as `metrics` or `verl_file_logger`."""
    words = run_names.words_in(name)
    return bool(words & _LOG_WORDS) and words <= _LOG_WORDS | _LOG_FILLER_WORDS


def _above_log_folder(folder: Path) -> Path:
    found = run_names.run_folder(folder)
    return run_names.run_folder(found.resolve().parent) if _is_generic(found.resolve().name) else found


DUMP = Role(
    "verl",
    "dump",
    is_certain=True,
    run_folder=partial(run_names.run_folder, holds_dumps=True),
    holds_generations=True,
    step=dumps.step_of,
)
CONSOLE = Role("verl", "console", is_certain=True, launches=console.launches)
# The file logger names its file after the experiment, unless it is given a path.
FILE_LOG = Role("verl", "file log", is_certain=True, names_run=True)
GENERIC_FILE_LOG = replace(FILE_LOG, names_run=False, run_folder=_above_log_folder)


class Verl(Trainer):
    name = "verl"
    looks_for = "dumps such as rollout_data/N.jsonl, the file logger's .jsonl, a console .log or TensorBoard events"
    metric_names = _METRIC_NAMES
    converters = saves.CONVERTERS
    is_scattered = takes_events = True
    generations_setting = "verl does with trainer.rollout_data_dir and trainer.validation_data_dir"
    folder_settings = ("trainer.rollout_data_dir", "trainer.validation_data_dir", "trainer.default_local_dir")

    def wrote(self, launch: Launch) -> bool:
        return "actor_rollout_ref" in launch.config

    def claim(self, path: Path, named: bool) -> Role | None:
        name = unzipped_name(path)
        if dumps.is_dump(path, named):
            return DUMP
        if named or name.endswith(".jsonl"):
            line = first_line(path)
            # A plain log may also have `step` and `data` keys, so a file with such a name must show verl's metrics.
            has_plain_name = name in ("metrics.jsonl", "generations.jsonl")
            if _FILE_LOG_LINE.match(line) and (not has_plain_name or _METRIC_NAMES.search(line)):
                return _file_log_role(path)
        if shows(path, console.STEP_LINE, named):
            return CONSOLE
        if named and may_be_console(path, named) and b"'actor_rollout_ref':" in head(path):
            raise InputError(
                f"{path} is verl's console log of a job that has logged no step yet. Push it once it has.", path
            )
        return None

    def assume(self, path: Path, named: bool) -> Role | None:
        if not named:
            return None
        line = first_line(path)
        return CONSOLE if not line.startswith(b'{"') else _file_log_role(path) if b'"data"' in line else DUMP

    def read(self, files: RunFiles, reading: Reading) -> Run:
        file_logs = files.of(FILE_LOG, GENERIC_FILE_LOG)
        return Run(
            metrics=[partial(_file_log_rows, file_logs, reading)] if file_logs else [],
            generations=dumps.logs(files.of(DUMP)),
            rewrites_steps=True,
            has_file_per_mode=True,
        )

    def save_in(self, folder: Path) -> Save | None:
        return saves.step_save(folder)


def _file_log_role(path: Path) -> Role:
    return GENERIC_FILE_LOG if _is_generic(run_names.stem(path)) else FILE_LOG


def _file_log_rows(paths: list[Path], reading: Reading) -> Iterator[Logged]:
    for row, path, line in (logged for log in paths for logged in jsonl.rows(log, reading)):
        step, data = row.pop("step", None), row.pop("data", None)
        if type(step) is not int or type(data) is not dict:
            reading.bad_line(path, line, "it lacks the whole `step` and the `data` object of verl's file logger")
            continue
        flat: Row = {STEP: step, **row}
        flat |= {f"data/{key}" if key in flat or key == MODE else key: value for key, value in data.items()}
        yield Logged(flat | {MODE: console.mode_of(flat)}, path, line)
