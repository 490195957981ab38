"""ms-swift's `completions.jsonl`, in which one line is a batch of parallel lists."""

import io
import re
from collections.abc import Iterator
from functools import partial
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

from hubpub.formats import jsonl
from hubpub.formats.jsonl import Block
from hubpub.formats.text import first_line
from hubpub.run import STEP, Columns, Logged, Reading, Row, StepRows
from hubpub.sources.leftovers import Leftovers
from hubpub.sources.trainers.trl import completion_modes as modes
from hubpub.sources.trainers.trl.reward_terms import RewardTerms
from hubpub.sources.trainers.trl.trainer_log import is_training_row

_STEP_PATTERNS = [re.compile(rb'"%b":[\s\["]*([0-9]{1,18})' % key) for key in (b"step", b"gen_step")]


def logs_total(path: Path) -> bool:
    """Whether the file has the early ms-swift format, with `messages` and a total `reward`.

    Those versions wrote a line at each generation, and not at each log call.
    """
    line = first_line(path)
    return b'"messages":' in line and b'"prompt":' not in line


def first_line_of_last_training(path: Path, metrics: list[Row], arguments: Row, reading: Reading) -> int:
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


def steps(path: Path, start_line: int, metrics: list[Row], arguments: Row, reading: Reading) -> Iterator[StepRows]:
    by_step = modes.rows_by_step(metrics)
    terms = RewardTerms.named_in(metrics, reading)
    is_old, latest_step = logs_total(path), max(by_step, default=0)

    def read(lines: list[Block]) -> Iterator[Columns]:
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
    for number, numbered in groupby(current, itemgetter(0)):
        lines = [line for _, line in numbered]
        at_step = [] if number is None else by_step.get(number, [])
        facts = terms.facts(number, at_step, arguments, is_old and (number or 0) < latest_step)
        step = StepRows(number, [*(line.data for line in lines), facts], partial(read, lines))
        yield terms.watched(step, has_metrics=bool(at_step))


def _lines(path: Path, reading: Reading) -> Iterator[tuple[int | None, Block]]:
    """Each line with its step, found without parsing. A line that shows none stays with the line before."""
    step = None
    for block in jsonl.blocks(path, reading):
        for number, line in enumerate(io.BytesIO(block.data), block.first_line):
            match = next(filter(None, (pattern.search(line) for pattern in _STEP_PATTERNS)), None)
            step = int(match[1]) if match else step
            yield step, Block(path, number, 1, line)


def _batches(lines: list[Block], reading: Reading) -> Iterator[Columns]:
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
