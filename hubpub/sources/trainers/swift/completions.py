"""ms-swift's `completions.jsonl`, in which one line is a batch of parallel lists."""

from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

from hubpub.formats import jsonl
from hubpub.formats.text import first_line
from hubpub.run import Columns, Reading, Row
from hubpub.sources.trainers.trl import completion_modes as modes
from hubpub.sources.trainers.trl.reward_terms import RewardTerms
from hubpub.sources.trainers.trl.trainer_log import is_training_row


def logs_total(path: Path) -> bool:
    """Whether the file has the early ms-swift format, with `messages` and a total `reward`.

    Those versions wrote a line at each generation, and not at each log call.
    """
    line = first_line(path)
    return b'"messages":' in line and b'"prompt":' not in line


def rows(path: Path, metrics: list[Row], arguments: Row, reading: Reading) -> Iterator[Columns]:
    by_step = modes.rows_by_step(metrics)
    terms = RewardTerms.named_in(metrics, reading)
    is_old = logs_total(path)
    for step, group in groupby(_batches(path, reading), lambda batch: batch.cells["step"][0]):
        batches = list(group)
        at_step = by_step.get(step, []) if type(step) is int else []
        if is_old:
            batches = list(map(_with_prompts, batches))
            is_train = type(step) is int and step < max(by_step, default=0) and not modes.evals_in(at_step)
            labels = [["train" if is_train else "unknown"] * len(batch) for batch in batches]
        else:
            batches = [_with_rewards(batch, terms, arguments, bool(at_step)) for batch in batches]
            labels = _modes(batches, at_step, arguments)
        for batch, batch_labels in zip(batches, labels, strict=True):
            yield batch | {"mode": batch_labels}


def _batches(path: Path, reading: Reading) -> Iterator[Columns]:
    for columns, _, line in jsonl.rows(path, reading):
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


def _with_rewards(batch: Columns, terms: RewardTerms, arguments: Row, has_metrics: bool) -> Columns:
    if "reward" not in batch.cells or "reward" in terms.known:
        return terms.apply(batch, arguments, has_metrics=has_metrics)
    return terms.apply(batch.without({"reward"}), arguments, has_metrics=has_metrics) | {
        "reward": batch.cells["reward"]
    }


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
