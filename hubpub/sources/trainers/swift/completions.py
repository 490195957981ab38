"""ms-swift's `completions.jsonl`, in which one line is a batch of parallel lists."""

from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

from hubpub.formats import jsonl
from hubpub.formats.text import first_line
from hubpub.run import Logged, Reading, Row
from hubpub.sources.trainers.trl import completion_modes as modes
from hubpub.sources.trainers.trl.reward_terms import RewardTerms
from hubpub.sources.trainers.trl.trainer_log import is_training_row

_Completions = list[Row]


def logs_total(path: Path) -> bool:
    """Whether the file has the early ms-swift format, with `messages` and a total `reward`.

    Those versions wrote a line at each generation, and not at each log call.
    """
    line = first_line(path)
    return b'"messages":' in line and b'"prompt":' not in line


def rows(path: Path, metrics: list[Row], arguments: Row, reading: Reading) -> Iterator[Logged]:
    by_step = modes.rows_by_step(metrics)
    terms = RewardTerms.named_in(metrics, reading)
    is_old = logs_total(path)
    for step, group in groupby(_batches(path, reading), lambda numbered: numbered[1][0].get("step")):
        lines, batches = map(list, zip(*group, strict=True))
        at_step = by_step.get(step, []) if type(step) is int else []
        if is_old:
            batches = [[{"prompt": row.pop("messages", None), **row} for row in batch] for batch in batches]
            is_train = type(step) is int and step < max(by_step, default=0) and not modes.evals_in(at_step)
            labels = [["train" if is_train else "unknown"] * len(batch) for batch in batches]
        else:
            batches = [_with_rewards(batch, terms, arguments, bool(at_step)) for batch in batches]
            labels = _modes(batches, at_step, arguments)
        for line, batch, batch_labels in zip(lines, batches, labels, strict=True):
            for row, mode in zip(batch, batch_labels, strict=True):
                yield Logged({**row, "mode": mode}, path, line)


def _batches(path: Path, reading: Reading) -> Iterator[tuple[int, _Completions]]:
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
        batch = [_row(columns, index, size) for index in range(size)]
        if batch:
            yield line, batch


def _row(columns: Row, index: int, size: int) -> Row:
    row = {
        name: values[index] if type(values) is list and len(values) == size else values
        for name, values in columns.items()
        if values != []
    }
    step = row.get("step", row.get("gen_step"))
    return row | {"step": int(step) if type(step) is str and step.isdecimal() and len(step) < 19 else step}


def _with_rewards(batch: _Completions, terms: RewardTerms, arguments: Row, has_metrics: bool) -> _Completions:
    if "reward" not in batch[0] or "reward" in terms.known:
        return terms.apply(batch, arguments, has_metrics=has_metrics)
    totals = [row.pop("reward", None) for row in batch]
    named = terms.apply(batch, arguments, has_metrics=has_metrics)
    return [row | {"reward": total} for row, total in zip(named, totals, strict=True)]


def _modes(batches: list[_Completions], metrics: list[Row], arguments: Row) -> list[list[str]]:
    """The mode of each completion at one step, found by pairing the batches with the step's metrics rows.

    Each log call writes a row of metrics and then a line of completions, so the two are in the same order.
    """
    evals = modes.evals_in(metrics)
    if not evals:
        # A batch without a metrics row may be from an eval that ended after the metrics were read.
        is_told = [
            bool(metrics) and (index < len(metrics) or batch == batches[0]) for index, batch in enumerate(batches)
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


def _modes_by_means(batch: _Completions, metrics: list[Row]) -> list[str]:
    fitting = {row["mode"] for row in metrics if modes.has_means(batch, row)}
    return [fitting.pop() if len(fitting) == 1 and modes.rewards_vary(batch) else "unknown"] * len(batch)
