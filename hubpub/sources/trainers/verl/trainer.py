"""verl: rollout and validation dumps, metrics from any of its loggers, and sharded checkpoints."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from hubpub.errors import InputError
from hubpub.formats import jsonl
from hubpub.formats.console import may_be_console, shows
from hubpub.formats.text import first_line, head, unzipped_name
from hubpub.run import MODE, STEP, JsonLines, Logged, Reading, Row, Run
from hubpub.sources import run_names
from hubpub.sources.checkpoints.save import Save
from hubpub.sources.launches import Launch
from hubpub.sources.reader import Trainer
from hubpub.sources.roles import Role, RunFiles
from hubpub.sources.trainers.verl import console, saves

_METRIC_NAMES = re.compile(rb"critic/(score|rewards)/|val-(core|aux)/|val/test_score|actor/|global_seqlen/")
_FILE_LOG_LINE = re.compile(rb'\{\s*"step":\s*[0-9]+,\s*"data":\s*\{')
_LOG_WORDS = {"metric", "metrics", "log", "logs", "logger"}
_LOG_FILLER_WORDS = {"verl", "file", "train", "training"}
_DUMP_NAME = re.compile(r"([0-9]{1,18})\.jsonl")
# A validation row already has a `reward`, so its `score` is not renamed.
_DUMP_COLUMNS = {"input": "prompt", "output": "completion", "score": "reward"}


def _is_generic(name: str) -> bool:
    """Whether a name could belong to any experiment, such as `metrics` or `verl_file_logger`."""
    words = run_names.words_in(name)
    return bool(words & _LOG_WORDS) and words <= _LOG_WORDS | _LOG_FILLER_WORDS


def _above_log_folder(folder: Path) -> Path:
    found = run_names.run_folder(folder)
    return run_names.run_folder(found.resolve().parent) if _is_generic(found.resolve().name) else found


def _dump_step(path: Path) -> int | None:
    name = _DUMP_NAME.fullmatch(unzipped_name(path))
    return int(name[1]) if name else None


DUMP = Role(
    "verl",
    "dump",
    is_certain=True,
    run_folder=partial(run_names.run_folder, holds_dumps=True),
    holds_generations=True,
    step=_dump_step,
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
        if _is_dump(path, named):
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
            generations=_dump_logs(files.of(DUMP)),
            rewrites_steps=True,
            has_file_per_mode=True,
        )

    def save_in(self, folder: Path) -> Save | None:
        save = saves.VerlSave.named_by(folder)
        return save if save and ((folder / "actor").exists() or saves.holds_shards(folder)) else None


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


def _is_dump(path: Path, is_named: bool) -> bool:
    """A dump is `<step>.jsonl`, with one completion per line."""
    is_numbered = _DUMP_NAME.fullmatch(unzipped_name(path))
    if not is_numbered and not is_named:
        return False
    line = first_line(path)
    has_keys = all(key in line for key in (b'"input":', b'"output":', b'"score":'))
    if not is_numbered:
        return line.startswith(b"{") and has_keys and b'"step":' in line
    # An empty, broken or very long first line shows nothing about the format, so trust the file's name.
    is_telling = line.startswith(b"{") and line.rstrip().endswith(b"}")
    return has_keys or not is_telling or (b'"input":' in line and run_names.dump_mode(path.parent) is not None)


def _dump_logs(paths: list[Path]) -> list[JsonLines]:
    folders: defaultdict[Path, list[Path]] = defaultdict(list)
    for path in paths:
        folders[path.parent].append(path)
    found = [log for folder, dumps in folders.items() for log in _folder_logs(folder, dumps)]
    # In step order, the rows need no sorting on disk.
    return sorted(found, key=lambda log: log.defaults.get("global_step", -1))


def _folder_logs(folder: Path, dumps: list[Path]) -> list[JsonLines]:
    named_mode = run_names.dump_mode(folder)
    # A `reward` key marks a validation dump, unless the reward function returns that key and so every file has it.
    has_reward = {path: "reward" in row for path in dumps if named_mode != "eval" and (row := _first_row(path))}
    is_shared = len(set(has_reward.values())) == 2
    logs = []
    for path in dumps:
        defaults: Row = {} if (step := _dump_step(path)) is None else {"global_step": step}
        if defaults.get("global_step") == 0 or (has_reward.get(path) and (is_shared or named_mode is None)):
            defaults["mode"] = "eval"
        else:
            defaults["mode"] = named_mode or ("train" if is_shared and path in has_reward else "unknown")
        logs.append(JsonLines(path, _DUMP_COLUMNS, defaults))
    return logs


def _first_row(path: Path) -> Row | None:
    with suppress(jsonl.BadLine):
        return jsonl.parse_line(first_line(path))
    # The first line is very long, or is no row.
    return next((logged.row for logged in jsonl.rows(path, Reading(skip_bad_lines=True))), None)
