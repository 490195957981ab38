"""ms-swift: `logging.jsonl`, `completions.jsonl`, and the parent from `args.json`."""

import re
from functools import partial
from pathlib import Path

from hubpub.formats import jsonl
from hubpub.run import Lineage, Logged, Reading, Row, Run
from hubpub.sources.claims import Kind, RunFiles, first_line, head, unzipped_name
from hubpub.sources.run_names import checkpoint_step, run_folder
from hubpub.sources.side_files import model_name, read_object
from hubpub.sources.trainers.swift import completions
from hubpub.sources.trainers.trl import reward_terms, trainer_state

FORMAT = "ms-swift"
LOOKS_FOR = "logging.jsonl or completions.jsonl"
KINDS = (Kind.SWIFT_LOG, Kind.SWIFT_COMPLETIONS)
_LOG, _COMPLETIONS, _ARGUMENTS = "logging.jsonl", "completions.jsonl", "args.json"
# The step is text such as "10/438", but a number in old versions.
_STEP_KEYS = ("global_step/max_steps", "global_step", "iteration", "step")


def recognise(path: Path, is_named: bool) -> Kind | None:
    name = unzipped_name(path)
    if not is_named and name not in (_LOG, _COMPLETIONS):
        return None
    line = first_line(path)
    if re.match(rb'\{.*"(gen_)?step":\s*\[', line) and re.search(rb'"(prompt|messages|completion)":\s*\[', line):
        return Kind.SWIFT_COMPLETIONS
    if line.startswith(b"{") and b'"global_step/max_steps"' in line:
        return Kind.SWIFT_LOG
    # Other programs use these names too.
    is_swift = name == _LOG and re.search(rb'"(global_step[^"]*|iteration)":', head(path))
    if is_swift or b'"swift_version"' in head(path.with_name(_ARGUMENTS)):
        return {_LOG: Kind.SWIFT_LOG, _COMPLETIONS: Kind.SWIFT_COMPLETIONS}.get(name)
    is_beside_log = name == _COMPLETIONS and b'"global_step/max_steps"' in head(path.with_name(_LOG))
    return Kind.SWIFT_COMPLETIONS if is_beside_log else None


def assume(path: Path) -> Kind:
    return Kind.SWIFT_COMPLETIONS if b'"completion"' in head(path) else Kind.SWIFT_LOG


def inputs(files: RunFiles) -> list[Path]:
    arguments = [path for path in [files.folder / _ARGUMENTS] if path.is_file()]
    return _logs(files) + files.of(Kind.SWIFT_COMPLETIONS) + arguments


def read(files: RunFiles, reading: Reading) -> Run:
    arguments = read_object(files.folder / _ARGUMENTS)
    rows, summary = _read_logs(_logs(files), reading)
    completion_files = files.of(Kind.SWIFT_COMPLETIONS)
    metrics = [logged.row for logged in rows]
    is_derived = any(not completions.logs_total(path) for path in completion_files)
    return Run(
        metrics=[lambda: rows] if files.of(Kind.SWIFT_LOG) else [],
        generations=[partial(completions.rows, path, metrics, arguments, reading) for path in completion_files],
        lineage=_lineage(arguments, metrics, files, reading),
        source_model=model_name(arguments.get("model") or arguments.get("model_id_or_path")),
        summary=summary,
        derived={"reward": reward_terms.rule([arguments] if arguments else [])} if is_derived else {},
        rewrites_steps=True,
    )


def _logs(files: RunFiles) -> list[Path]:
    """Completions that were named alone still get their modes from the log beside them."""
    beside = files.folder / _LOG
    return files.of(Kind.SWIFT_LOG) or ([beside] if beside.is_file() and recognise(beside, False) else [])


def _read_logs(paths: list[Path], reading: Reading) -> tuple[list[Logged], Row]:
    rows: list[Logged] = []
    summary: Row = {}
    for row, path, line in (logged for log in paths for logged in jsonl.rows(log, reading)):
        key = next((key for key in _STEP_KEYS if key in row), None)
        is_measurement = key is not None or any(type(value) is float for value in row.values())
        if "log_history" in row or "last_model_checkpoint" in row or not is_measurement:
            summary |= {key: _without_path(value) for key, value in row.items() if key != "log_history"}
            continue
        logged_step = row[key] if key else rows[-1].row["global_step"] if rows else 0
        if not (step := re.fullmatch(r"([0-9]{1,18})(/-?[0-9]+)?", str(logged_step))):
            reading.bad_line(path, line, f'its `{key}` is no step such as "10/438"')
            continue
        if key == "global_step" and step[2]:
            row["global_step/max_steps"] = logged_step
        rows.append(Logged({"mode": trainer_state.mode_of(row), **row, "global_step": int(step[1])}, path, line))
    return rows, summary


def _without_path(value: object) -> object:
    is_path = isinstance(value, str) and re.match(r"[/~]|[A-Za-z]:[\\/]|\S*[\\/]checkpoint-\d+$", value)
    return re.split(r"[\\/]", str(value).rstrip("/\\"))[-1] if is_path else value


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
