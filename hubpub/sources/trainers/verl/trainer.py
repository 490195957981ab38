"""verl: rollout and validation dumps, with metrics from the file logger, the console or TensorBoard."""

import re
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import combinations, islice
from pathlib import Path

from hubpub.errors import InputError
from hubpub.formats import jsonl
from hubpub.metrics.merging import merge
from hubpub.run import Logged, Reading, Row, Run
from hubpub.sources.claims import Kind, RunFiles, first_line, head, unzipped_name
from hubpub.sources.trackers import tensorboard
from hubpub.sources.trainers.verl import console, dumps
from hubpub.wording import some

FORMAT = "verl"
LOOKS_FOR = "dumps such as rollout_data/N.jsonl, the file logger's .jsonl, a console .log or TensorBoard events"
KINDS = (Kind.VERL_DUMP, Kind.VERL_FILE_LOG, Kind.VERL_CONSOLE, Kind.EVENTS)
EVENT_TAGS = re.compile(rb"critic/(score|rewards)/|val-(core|aux)/|val/test_score|actor/|global_seqlen/")
_CONSOLE_NAME = re.compile(r".*\.(log|out|txt|err|stdout|o[0-9]+)(\.[0-9]+)?|log|stdout", re.IGNORECASE)
_FILE_LOG_LINE = re.compile(rb'\{\s*"step":\s*[0-9]+,\s*"data":\s*\{')
_VALIDATION_KEYS = ("val-", "val/")
_TRAINING_KEYS = ("critic/", "actor/", "train/", "response_length/")
# Until 2025 the console gave three decimals.
_CONSOLE_ROUNDING = 5.001e-4


def recognise(path: Path, is_named: bool) -> Kind | None:
    name = unzipped_name(path)
    if dumps.is_dump(path, is_named):
        return Kind.VERL_DUMP
    if is_named or name.endswith(".jsonl"):
        line = first_line(path)
        # A plain log may happen to have these two keys.
        if _FILE_LOG_LINE.match(line) and (
            name not in ("metrics.jsonl", "generations.jsonl") or EVENT_TAGS.search(line)
        ):
            return Kind.VERL_FILE_LOG
    is_table = name.lower().endswith((".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet"))
    may_be_console = _CONSOLE_NAME.fullmatch(name) or (is_named and not is_table)
    if may_be_console and console.is_console_log(path, search_all=is_named):
        return Kind.VERL_CONSOLE
    if is_named and may_be_console and b"'actor_rollout_ref':" in head(path):
        raise InputError(f"{path} is verl's console log of a job that has logged no step yet. Push it once it has.")
    return None


def assume(path: Path) -> Kind:
    start = head(path)
    if not start.startswith(b'{"'):
        return Kind.VERL_CONSOLE
    return Kind.VERL_FILE_LOG if b'"data"' in start.partition(b"\n")[0] else Kind.VERL_DUMP


def inputs(files: RunFiles) -> list[Path]:
    return files.of(*KINDS)


def read(files: RunFiles, reading: Reading) -> Run:
    has_metrics = files.of(Kind.VERL_FILE_LOG, Kind.VERL_CONSOLE, Kind.EVENTS)
    return Run(
        metrics=[partial(_metrics, files, reading)] if has_metrics else [],
        generations=dumps.logs(files.of(Kind.VERL_DUMP)),
        source_model=next(filter(None, map(console.source_model, files.of(Kind.VERL_CONSOLE))), None),
        rewrites_steps=True,
        has_file_per_mode=True,
    )


def _metrics(files: RunFiles, reading: Reading) -> Iterable[Logged]:
    """Each logger may lack rows that another has: the file logger, for one, starts afresh at every launch."""
    consoles = files.of(Kind.VERL_CONSOLE)
    loggers = {
        Kind.VERL_FILE_LOG: _file_log_rows(files.of(Kind.VERL_FILE_LOG), reading),
        Kind.VERL_CONSOLE: _console_rows(consoles, reading),
        Kind.EVENTS: tensorboard.rows(files.of(Kind.EVENTS), reading),
    }
    is_rounded = any(_is_rounded(path) for path in consoles)
    if is_rounded:
        loggers[Kind.VERL_CONSOLE] = loggers.pop(Kind.VERL_CONSOLE)
    most_exact, *others = (map(_with_mode, rows) for kind, rows in loggers.items() if files.of(kind))
    rows: Iterable[Logged] = most_exact
    for other in others:
        rows = merge(list(rows), list(other), _CONSOLE_ROUNDING if is_rounded else 0.0)
    return rows


def _with_mode(logged: Logged) -> Logged:
    """Validation scores share the row of their training step, and have one to themselves only before training."""
    row = logged.row
    is_eval = any(key.startswith(_VALIDATION_KEYS) for key in row) and not any(
        key.startswith(_TRAINING_KEYS) for key in row
    )
    row["mode"] = "eval" if is_eval else "train"
    return logged


def _file_log_rows(paths: list[Path], reading: Reading) -> Iterator[Logged]:
    for row, path, line in (logged for log in paths for logged in jsonl.rows(log, reading)):
        step, data = row.pop("step", None), row.pop("data", None)
        if type(step) is not int or type(data) is not dict:
            reading.bad_line(path, line, "it lacks the whole `step` and the `data` object of verl's file logger")
            continue
        flat: Row = {"global_step": step, **row}
        flat |= {f"data/{key}" if key in flat or key == "mode" else key: value for key, value in data.items()}
        yield Logged(flat, path, line)


def _console_rows(paths: list[Path], reading: Reading) -> Iterator[Logged]:
    """Several logs are the launches of one run, or copies of each other, as `tee` and a scheduler leave them."""
    if len(paths) > 1:
        paths = sorted(paths, key=_first_step)
        _check_one_experiment([path for path in paths if _first_step(path) == 1])
        reading.note(
            f"{some(path.name for path in paths)} are read, in this order, as launches of one run. "
            "If they are separate runs, push each file with a --run-id of its own."
        )
    earlier: set[int] = set()
    for path in paths:
        here: set[int] = set()
        for logged in console.rows(path, reading):
            fingerprint = hash(repr(logged.row)) if len(paths) > 1 else 0
            here.add(fingerprint)
            if fingerprint not in earlier:
                yield logged
        earlier |= here


def _check_one_experiment(fresh_starts: list[Path]) -> None:
    """A job that died early starts over too, under the same experiment name. Its log has another number or date."""
    names = [console.experiment(path) for path in fresh_starts]
    if not all(names):
        names = [re.sub(r"[\W\d_]+", "", Path(unzipped_name(path)).stem) for path in fresh_starts]
    starts = [_first_training_row(path) for path in fresh_starts]
    logs = combinations(zip(fresh_starts, names, starts, strict=True), 2)
    for (one, name, start), (other, other_name, other_start) in logs:
        if name != other_name and start and other_start and start != other_start:
            raise InputError(
                f"{one} and {other.name} both train from step 1, and look like separate experiments. "
                "Push each file by itself, with a --run-id of its own."
            )


def _first_training_row(path: Path) -> str | None:
    rows = (logged.row for logged in console.rows(path, Reading()))
    return next((repr(row) for row in rows if row["global_step"]), None)


def _first_step(path: Path) -> int:
    # A launch begins at step 0 only if it validates first.
    return next((max(1, logged.row["global_step"]) for logged in console.rows(path, Reading())), 0)


def _is_rounded(path: Path) -> bool:
    values = (value for logged in islice(console.rows(path, Reading()), 3) for value in logged.row.values())
    return all(round(value, 3) == value for value in values if value == value)
