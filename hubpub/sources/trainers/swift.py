"""ms-swift: `logging.jsonl`, `completions.jsonl`, and the parent from `args.json`."""

import io
import re
from collections.abc import Iterator
from functools import partial
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

from hubpub.formats import jsonl
from hubpub.formats.text import first_line, head, unzipped_name
from hubpub.naming import name_from_folder
from hubpub.privacy import local_paths
from hubpub.privacy.hub_ids import model_name
from hubpub.run import STEP, Columns, Lineage, Logged, Reading, Row, Run, StepLog, StepRows
from hubpub.sources.leftovers import Leftovers
from hubpub.sources.reader import Trainer
from hubpub.sources.restarts import split_at_restarts
from hubpub.sources.roles import Role, RunFiles
from hubpub.sources.run_names import checkpoint_step, run_folder
from hubpub.sources.side_files import read_object
from hubpub.sources.trainers.trl import completion_modes as modes
from hubpub.sources.trainers.trl import reward_terms, trainer_state
from hubpub.sources.trainers.trl.trainer_log import is_training_row

LOG, COMPLETIONS = Role("ms-swift", "log"), Role("ms-swift", "completions", holds_generations=True)

_LOG_FILE, _COMPLETIONS_FILE, _ARGUMENTS_FILE = "logging.jsonl", "completions.jsonl", "args.json"
# The step is text such as "10/438", but a number in old versions.
_STEP_KEYS = ("global_step/max_steps", "global_step", "iteration", "step")
_STEP_PATTERNS = [re.compile(rb'"%b":[\s\["]*([0-9]{1,18})' % key) for key in (b"step", b"gen_step")]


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
            path: _first_line_of_last_training(path, metrics, arguments, reading) for path in files.of(COMPLETIONS)
        }
        completion_files = [path for path, line in first_lines.items() if line]
        is_derived = any(not _logs_total(path) for path in completion_files)
        return Run(
            metrics=[lambda: rows] if files.of(LOG) else [],
            generations=[
                StepLog(partial(_steps, path, first_lines[path], metrics, arguments, reading))
                for path in completion_files
            ],
            lineage=_lineage(arguments, files, reading),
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
    resumed_from = arguments.get("resume_from_checkpoint")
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


def _logs_total(path: Path) -> bool:
    """Whether the file has the early ms-swift format, with `messages` and a total `reward`.

    Those versions wrote a line at each generation, and not at each log call.
    """
    line = first_line(path)
    return b'"messages":' in line and b'"prompt":' not in line


def _first_line_of_last_training(path: Path, metrics: list[Row], arguments: Row, reading: Reading) -> int:
    """0 if the last training has logged no completions."""
    leftovers = Leftovers.of(reading)
    if leftovers.reached < 0 or not (trained := [row[STEP] for row in metrics if is_training_row(row)]):
        return 1
    lines = [Logged({STEP: step or 0}, path, line.first_line) for step, line in _lines(path, reading)]
    returns = (at for at in range(1, len(lines)) if lines[at].row[STEP] < min(lines[at - 1].row[STEP], trained[0] + 1))
    start = max(returns, default=0)
    if arguments.get("log_completions") is False or (lines and lines[-1].row[STEP] > max(trained) + trained[0]):
        start = len(lines)
    leftovers.add(lines[:start])
    return lines[start].line if lines[start:] else 0


def _steps(path: Path, start_line: int, metrics: list[Row], arguments: Row, reading: Reading) -> Iterator[StepRows]:
    """The completions. Each line of their file is a batch of parallel lists."""
    by_step = modes.rows_by_step(metrics)
    terms = reward_terms.RewardTerms(metrics, reading)
    is_old, latest_step = _logs_total(path), max(by_step, default=0)

    def read(lines: list[jsonl.Block]) -> Iterator[Columns]:
        for step, group in groupby(_batches(lines, reading), lambda batch: batch.cells["step"][0]):
            batches = list(group)
            at_step = by_step.get(step, []) if type(step) is int else []
            if is_old:
                batches = list(map(_with_prompts, batches))
                is_train = type(step) is int and step < latest_step and not modes.evals_in(at_step)
                labels = [["train" if is_train else "unknown"] * len(batch) for batch in batches]
            else:
                batches = [terms.apply_unless_logged(batch, step, arguments, bool(at_step)) for batch in batches]
                labels = _modes(batches, at_step, arguments)
            for batch, batch_labels in zip(batches, labels, strict=True):
                yield batch | {"mode": batch_labels}

    current = ((step, line) for step, line in _lines(path, reading) if line.first_line >= start_line)
    first_step = None
    for number, numbered in groupby(current, itemgetter(0)):
        # A new training appends its first completions before the log row that shows it.
        if by_step and number is not None and first_step is not None and number <= min(first_step, 1):
            reading.note(f"{path}: its last lines start another training, and wait for that one's first metrics.")
            return
        first_step = number if first_step is None else first_step
        lines = [line for _, line in numbered]
        at_step = [] if number is None else by_step.get(number, [])
        facts = terms.facts(number, at_step, arguments, is_old and (number or 0) < latest_step)
        step = StepRows(number, [*(line.data for line in lines), facts], partial(read, lines))
        yield terms.watched(step, has_metrics=bool(at_step))


def _lines(path: Path, reading: Reading) -> Iterator[tuple[int | None, jsonl.Block]]:
    """Each line with its step, found without parsing. A line that shows none stays with the line before."""
    step = None
    for block in jsonl.blocks(path, reading):
        for number, line in enumerate(io.BytesIO(block.data), block.first_line):
            match = next(filter(None, (pattern.search(line) for pattern in _STEP_PATTERNS)), None)
            step = int(match[1]) if match else step
            yield step, jsonl.Block(path, number, 1, line)


def _batches(lines: list[jsonl.Block], reading: Reading) -> Iterator[Columns]:
    for columns, path, line in (logged for block in lines for logged in jsonl.block_rows(block, reading.bad_line)):
        lists = {name: values for name, values in columns.items() if type(values) is list}
        sizes = {len(lists[name]) for name in ("prompt", "messages", "completion") if name in lists}
        if len(sizes) != 1:
            reading.bad_line(path, line, "it is no batch, with a list of prompts and as many completions")
            continue
        size = sizes.pop()
        for name in (name for name, values in lists.items() if values and len(values) != size):
            reading.note(
                f"{path}: `{name}` does not always have a value for each completion. Such lists are kept whole."
            )
        if size:
            cells = {name: _column(values, size) for name, values in columns.items() if values != []}
            steps = cells.get("step", cells.get("gen_step", [None] * size))
            yield Columns(cells | {"step": list(map(_step, steps))}, [(path, line)] * size)


def _column(values: Any, size: int) -> list[Any]:
    return values if type(values) is list and len(values) == size else [values] * size


def _step(logged: Any) -> Any:
    return int(logged) if type(logged) is str and logged.isdecimal() and len(logged) < 19 else logged


def _with_prompts(batch: Columns) -> Columns:
    return Columns({"prompt": batch.values("messages")}, batch.places) | batch.without({"messages"}).cells


def _modes(batches: list[Columns], metrics: list[Row], arguments: Row) -> list[list[str]]:
    """The mode of each completion at one step, found by pairing the batches with the step's metrics rows.

    Each log call writes a row of metrics and then a line of completions, so the two are in the same order.
    """
    evals = modes.evals_in(metrics)
    if not evals:
        # A batch without a metrics row may be from an eval that ended after the metrics were read.
        is_told = [
            bool(metrics) and (index < len(metrics) or batch.cells == batches[0].cells)
            for index, batch in enumerate(batches)
        ]
        return [["train" if told else "unknown"] * len(batch) for told, batch in zip(is_told, batches, strict=True)]
    # The end-of-training summary row may have no batch. It comes last, so the earlier rows still pair up.
    calls = [row for row in metrics if "train_runtime" not in row or is_training_row(row)]
    if len(batches) not in (len(calls), len(metrics)):
        return [_modes_by_means(batch, metrics) for batch in batches]
    labels = []
    for count, batch in enumerate(batches, 1):
        earlier = modes.evals_in(metrics[:count])
        labels.append(modes.modes_after_eval(batch, earlier, arguments) if earlier else ["train"] * len(batch))
    return labels


def _modes_by_means(batch: Columns, metrics: list[Row]) -> list[str]:
    fitting = {row["mode"] for row in metrics if modes.has_means(batch, row)}
    return [fitting.pop() if len(fitting) == 1 and modes.rewards_vary(batch) else "unknown"] * len(batch)
