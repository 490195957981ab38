"""ms-swift: `logging.jsonl`, `completions.jsonl`, and the parent from `args.json`."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from hubpub.formats import events, jsonl
from hubpub.formats.text import first_line, head, unzipped_name
from hubpub.naming import name_from_folder
from hubpub.privacy import local_paths
from hubpub.privacy.hub_ids import logged_model
from hubpub.run import EVAL, MODE, STEP, Lineage, Logged, Reading, Row, Run, StepLog, StepRows, each_row
from hubpub.sources.leftovers import Leftovers
from hubpub.sources.reader import Trainer
from hubpub.sources.restarts import split_at_restarts
from hubpub.sources.roles import Role, RunFiles
from hubpub.sources.run_names import checkpoint_step, run_folder
from hubpub.sources.side_files import read_object
from hubpub.sources.trackers.tensorboard import EVENTS
from hubpub.sources.trainers.swift import completions, megatron
from hubpub.sources.trainers.trl import reward_terms, tracked, trainer_state
from hubpub.sources.trainers.trl.trainer import CONSOLE, STATE, Trl

LOG, COMPLETIONS = Role("ms-swift", "log"), Role("ms-swift", "completions", holds_generations=True)
ARGUMENTS = Role("ms-swift", "arguments")

_LOG_FILE, _COMPLETIONS_FILE = "logging.jsonl", "completions.jsonl"
# Before version 3, every kind of training wrote the second.
_ARGUMENT_FILES = ("args.json", "sft_args.json")
# The step is text such as "10/438", but a number in old versions.
_STEP_KEYS = ("global_step/max_steps", "global_step", "iteration", "step")
# Version 3 and earlier record no `swift_version`.
_OWN_ARGUMENT = re.compile(rb'"(swift_version|use_swift_lora|sft_type|rlhf_type|tuner_backend)":')
# A script may have any one of these.
_COMMON_ARGUMENTS = (b'"model_type":', b'"template":', b'"train_type":')
# Where the Trainer keeps its own copies of the metrics.
_TRAINERS_LOGS = (trainer_state.NAME, f"checkpoint-*/{trainer_state.NAME}", "runs/*tfevents*", "runs/*/*tfevents*")


class Swift(Trainer):
    """Reads ms-swift runs. It needs no `save_in`, because ms-swift saves the transformers Trainer's checkpoints."""

    name = "ms-swift"
    looks_for = "logging.jsonl or completions.jsonl"
    logs_in_checkpoints = _ARGUMENT_FILES
    copied_tables = ("completions",)
    generations_setting = "ms-swift does with --log_completions true"

    def claim(self, path: Path, named: bool) -> Role | None:
        if path.name in _ARGUMENT_FILES:
            # An exported model has this file too.
            is_trained = _is_own(path) and any(any(path.parent.glob(log)) for log in _TRAINERS_LOGS)
            return ARGUMENTS if is_trained else None
        return _role_of(path, named)

    def assume(self, path: Path, named: bool) -> Role | None:
        if path.name == trainer_state.NAME:
            return STATE
        return (COMPLETIONS if b'"completion"' in head(path) else LOG) if named else None

    def separate_runs(self, files: RunFiles, splits: bool) -> list[RunFiles]:
        """The console only repeats the other logs, rounded, so it must not be merged with them as a logger."""
        return [replace(files, launches=[launch for launch in files.launches if not launch.is_console])]

    def inputs(self, files: RunFiles) -> list[Path]:
        own = _logs(files) + files.of(COMPLETIONS) + _argument_files(files)
        if not _has_rows(_logs(files)):
            return own + Trl().inputs(files) + _consoles(files)
        # The Trainer's events only repeat the log.
        return own + [path for path in files.of(EVENTS) if events.mentions(path, tracked.EVENT_TAGS)]

    def read(self, files: RunFiles, reading: Reading) -> Run:
        arguments = next(map(read_object, _argument_files(files)), {})
        logs = _logs(files)
        rows, summary = _read_logs(logs, arguments, reading)
        run = Run(metrics=[lambda: rows] if files.of(LOG) else [])
        if not rows and not _has_rows(logs) and files.of(STATE, EVENTS, CONSOLE):
            printed = [launch for path in _consoles(files) if CONSOLE.launches for launch in CONSOLE.launches(path)]
            run = Trl().read(replace(files, launches=printed), reading)
            rows = [logged for log in run.metrics if callable(log) for logged in each_row(log())]
        metrics = [logged.row for logged in rows]
        readers = {path: _reader_of(path) for path in files.of(COMPLETIONS)}
        starts = {path: completions.first_line_of_last_training(path, metrics, arguments, reading) for path in readers}
        readers = {path: read for path, read in readers.items() if starts[path]}
        rule = reward_terms.rule([arguments] if arguments else [], reading)
        rule += " The KL penalty of kl_in_reward is not included." * completions.has_kl_penalty(arguments)
        return replace(
            run,
            generations=[
                StepLog(partial(read, path, starts[path], metrics, arguments, reading))
                for path, read in readers.items()
            ],
            lineage=_lineage(arguments, files, reading),
            source_model=logged_model(arguments.get("model") or arguments.get("model_id_or_path")) or run.source_model,
            summary=summary,
            hyperparameters=arguments or run.hyperparameters,
            derived={"reward": rule} if {completions.steps, megatron.steps} & {*readers.values()} else {},
            rewrites_steps=True,
        )


def _reader_of(path: Path) -> Callable[[Path, int, list[Row], Row, Reading], Iterator[StepRows]]:
    if megatron.wrote_on_ray(path):
        return megatron.ray_steps
    if megatron.wrote(path):
        return megatron.steps
    return completions.early_steps if completions.logs_total(path) else completions.steps


def _argument_files(files: RunFiles) -> list[Path]:
    """The run's own, or else the copy in its last checkpoint."""
    own = [files.folder / name for name in _ARGUMENT_FILES if (files.folder / name).is_file()]
    return own[:1] or files.of(ARGUMENTS)[-1:]


def _consoles(files: RunFiles) -> list[Path]:
    """The last resort, as their values are rounded."""
    return [] if files.of(STATE, EVENTS) else files.of(CONSOLE)


def _has_rows(logs: list[Path]) -> bool:
    """A job on Alibaba's PAI logs only its closing summary."""
    return any(line and b'"last_model_checkpoint"' not in line for line in map(first_line, logs))


def _is_own(arguments: Path) -> bool:
    text = head(arguments)
    return bool(_OWN_ARGUMENT.search(text)) or all(key in text for key in _COMMON_ARGUMENTS)


def _role_of(path: Path, named: bool) -> Role | None:
    name = unzipped_name(path)
    if not named and name not in (_LOG_FILE, _COMPLETIONS_FILE):
        return None
    line = first_line(path)
    if re.match(rb'\{.*"(gen_)?step":\s*\[', line) and re.search(rb'"(prompt|messages|completion)":\s*\[', line):
        return COMPLETIONS
    if line.startswith(b"{") and re.search(rb'"global_step/max_steps"|"iteration": "[0-9]+/', line):
        return LOG
    # Other programs use these file names too, so require another sign of ms-swift.
    is_swift = name == _LOG_FILE and re.search(rb'"(global_step[^"]*|iteration)":', head(path))
    if is_swift or any(_is_own(path.with_name(file)) for file in _ARGUMENT_FILES):
        return {_LOG_FILE: LOG, _COMPLETIONS_FILE: COMPLETIONS}.get(name)
    is_beside_log = name == _COMPLETIONS_FILE and _role_of(path.with_name(_LOG_FILE), False) == LOG
    return COMPLETIONS if is_beside_log else None


def _logs(files: RunFiles) -> list[Path]:
    """The metrics logs. If the user named only completions, use the log beside them, which gives their modes."""
    beside = files.folder / _LOG_FILE
    return files.of(LOG) or ([beside] if beside.is_file() and _role_of(beside, False) else [])


def _read_logs(paths: list[Path], arguments: Row, reading: Reading) -> tuple[list[Logged], Row]:
    """The last training's rows and summary. Without `add_version`, each launch appends to the same log."""
    rows: list[Logged] = []
    # Each with the number of rows before it.
    summaries: list[tuple[int, Row]] = []
    for row, path, line in (logged for log in paths for logged in jsonl.rows(log, reading)):
        key = next((key for key in _STEP_KEYS if key in row), None)
        is_measurement = key is not None or any(type(value) is float for value in row.values())
        if "log_history" in row or "last_model_checkpoint" in row or not is_measurement:
            summaries.append((len(rows), row))
            continue
        mode, logged_step = trainer_state.mode_of(row), row[key] if key else rows[-1].row[STEP] if rows else 0
        if not key and rows and mode == EVAL:
            logged_step = megatron.step_of_evaluation([logged.row for logged in rows[-2:]], arguments)
        if not (step := re.fullmatch(r"([0-9]{1,18})(/-?[0-9]+)?", str(logged_step))):
            reading.bad_line(path, line, f'its `{key}` is no step such as "10/438"')
            continue
        if key == "global_step" and step[2]:
            row["global_step/max_steps"] = logged_step
        rows.append(Logged({MODE: mode, **row, STEP: int(step[1])}, path, line))
    start = sum(map(len, split_at_restarts(rows, is_appended=True)[:-1]))
    Leftovers.of(reading).add(rows[:start])
    cells = (cell for position, row in summaries if position > start or not start for cell in row.items())
    return rows[start:], {key: _without_path(value) for key, value in cells if key != "log_history"}


def _without_path(value: object) -> object:
    """Shorten a path to its last part. The final log row names checkpoints by paths that may be relative."""
    is_path = isinstance(value, str) and (
        local_paths.is_rooted(value) or re.fullmatch(r"\S*[\\/]checkpoint-\d+", value)
    )
    return local_paths.last_part(str(value)) if is_path else value


def _lineage(arguments: Row, files: RunFiles, reading: Reading) -> Lineage:
    resumed_from = arguments.get("resume_from_checkpoint") or megatron.resumed_from(arguments)
    if not isinstance(resumed_from, str) or not resumed_from:
        return Lineage()
    checkpoint = Path(resumed_from.replace("\\", "/"))
    step = checkpoint_step(checkpoint)
    if checkpoint.parent.name in ("", ".."):
        reading.note(f"{files.name} was resumed from {checkpoint.name} of a run that it does not name. Give --parent.")
        return Lineage()
    parent = name_from_folder(run_folder(checkpoint))
    if parent == files.name:
        return Lineage()
    return Lineage(parent_run_id=parent, resume_step=step)
