"""ms-swift: `logging.jsonl`, `completions.jsonl`, and the parent from `args.json`."""

import re
from functools import partial
from pathlib import Path

from hubpub.formats import jsonl
from hubpub.formats.text import first_line, head, unzipped_name
from hubpub.privacy import local_paths
from hubpub.privacy.hub_ids import model_name
from hubpub.run import Lineage, Logged, Reading, Row, Run, StepLog
from hubpub.sources.leftovers import Leftovers
from hubpub.sources.reader import Trainer
from hubpub.sources.restarts import split_at_restarts
from hubpub.sources.roles import Role, RunFiles
from hubpub.sources.run_names import checkpoint_step, run_folder
from hubpub.sources.side_files import read_object
from hubpub.sources.trainers.swift import completions
from hubpub.sources.trainers.trl import reward_terms, trainer_state

LOG, COMPLETIONS = Role("ms-swift", "log"), Role("ms-swift", "completions", holds_generations=True)

_LOG_FILE, _COMPLETIONS_FILE, _ARGUMENTS_FILE = "logging.jsonl", "completions.jsonl", "args.json"
# The step is text such as "10/438", but a number in old versions.
_STEP_KEYS = ("global_step/max_steps", "global_step", "iteration", "step")


class Swift(Trainer):
    """Reads ms-swift runs. It needs no `save_in`, because ms-swift saves the transformers Trainer's checkpoints."""

    name = "ms-swift"
    looks_for = "logging.jsonl or completions.jsonl"
    copied_tables = ("completions",)
    generations_setting = "ms-swift does with --log_completions true"

    def claim(self, path: Path, named: bool) -> Role | None:
        return _role_of(path, named)

    def assume(self, path: Path, named: bool) -> Role | None:
        return (COMPLETIONS if b'"completion"' in head(path) else LOG) if named else None

    def inputs(self, files: RunFiles) -> list[Path]:
        arguments = [path for path in [files.folder / _ARGUMENTS_FILE] if path.is_file()]
        return _logs(files) + files.of(COMPLETIONS) + arguments

    def read(self, files: RunFiles, reading: Reading) -> Run:
        arguments = read_object(files.folder / _ARGUMENTS_FILE)
        rows, summary = _read_logs(_logs(files), reading)
        metrics = [logged.row for logged in rows]
        first_lines = {
            path: completions.first_line_of_last_training(path, metrics, arguments, reading)
            for path in files.of(COMPLETIONS)
        }
        completion_files = [path for path, line in first_lines.items() if line]
        is_derived = any(not completions.logs_total(path) for path in completion_files)
        return Run(
            metrics=[lambda: rows] if files.of(LOG) else [],
            generations=[
                StepLog(partial(completions.steps, path, first_lines[path], metrics, arguments, reading))
                for path in completion_files
            ],
            lineage=_lineage(arguments, metrics, files, reading),
            source_model=model_name(arguments.get("model") or arguments.get("model_id_or_path")),
            summary=summary,
            hyperparameters=arguments,
            derived={"reward": reward_terms.rule([arguments] if arguments else [], reading)} if is_derived else {},
            rewrites_steps=True,
        )


def _role_of(path: Path, named: bool) -> Role | None:
    name = unzipped_name(path)
    if not named and name not in (_LOG_FILE, _COMPLETIONS_FILE):
        return None
    line = first_line(path)
    if re.match(rb'\{.*"(gen_)?step":\s*\[', line) and re.search(rb'"(prompt|messages|completion)":\s*\[', line):
        return COMPLETIONS
    if line.startswith(b"{") and b'"global_step/max_steps"' in line:
        return LOG
    # Other programs use these file names too, so require another sign of ms-swift.
    is_swift = name == _LOG_FILE and re.search(rb'"(global_step[^"]*|iteration)":', head(path))
    if is_swift or b'"swift_version"' in head(path.with_name(_ARGUMENTS_FILE)):
        return {_LOG_FILE: LOG, _COMPLETIONS_FILE: COMPLETIONS}.get(name)
    is_beside_log = name == _COMPLETIONS_FILE and b'"global_step/max_steps"' in head(path.with_name(_LOG_FILE))
    return COMPLETIONS if is_beside_log else None


def _logs(files: RunFiles) -> list[Path]:
    """The metrics logs. If the user named only completions, use the log beside them, which gives their modes."""
    beside = files.folder / _LOG_FILE
    return files.of(LOG) or ([beside] if beside.is_file() and _role_of(beside, False) else [])


def _read_logs(paths: list[Path], reading: Reading) -> tuple[list[Logged], Row]:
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
        logged_step = row[key] if key else rows[-1].row["global_step"] if rows else 0
        if not (step := re.fullmatch(r"([0-9]{1,18})(/-?[0-9]+)?", str(logged_step))):
            reading.bad_line(path, line, f'its `{key}` is no step such as "10/438"')
            continue
        if key == "global_step" and step[2]:
            row["global_step/max_steps"] = logged_step
        rows.append(Logged({"mode": trainer_state.mode_of(row), **row, "global_step": int(step[1])}, path, line))
    *earlier, last = split_at_restarts(rows, is_appended=True)
    start = len(rows) - len(last)
    Leftovers.of(reading).add(rows[:start])
    cells = (cell for position, row in summaries if position > start or not earlier for cell in row.items())
    return last, {key: _without_path(value) for key, value in cells if key != "log_history"}


def _without_path(value: object) -> object:
    """Shorten a path to its last part. The final log row names checkpoints by paths that may be relative."""
    is_path = isinstance(value, str) and (
        local_paths.is_rooted(value) or re.fullmatch(r"\S*[\\/]checkpoint-\d+", value)
    )
    return local_paths.last_part(str(value)) if is_path else value


def _lineage(arguments: Row, metrics: list[Row], files: RunFiles, reading: Reading) -> Lineage:
    resumed_from = arguments.get("resume_from_checkpoint")
    if not isinstance(resumed_from, str) or not resumed_from:
        return Lineage()
    checkpoint = Path(resumed_from.replace("\\", "/"))
    step = checkpoint_step(checkpoint)
    if checkpoint.parent.name in ("", ".."):
        reading.note(f"{files.name} was resumed from {checkpoint.name} of a run that it does not name. Give --parent.")
        return Lineage()
    parent = run_folder(checkpoint).name
    if parent == files.name:
        return Lineage()
    trained = [row["global_step"] for row in metrics if row["mode"] == "train"]
    if arguments.get("resume_only_model") and trained and trained[0] <= (step or 1):
        reading.note(f"{files.name} took only the weights of {parent} and counts its steps afresh, so it is a root.")
        return Lineage()
    return Lineage(parent_run_id=parent, resume_step=step)
