"""The benchmark table as cells and sentences, for `text_tables.py` to write in any format."""

from collections import defaultdict
from collections.abc import Sequence

from hubpub.metrics.benchmark_table import BenchmarkRow
from hubpub.wording import some

# The columns that are aligned to the left.
TEXT_COLUMNS = 3


def benchmark_cells(rows: Sequence[BenchmarkRow]) -> list[list[str]]:
    """The header comes first. A column with no value is left out."""
    header = ["Task", "Metric", "Model", "Step", "Seeds", "Score", "Difference", "95% over problems", "Gained", "Lost"]
    columns = zip(*([*header, "Problems"], *map(_cells, rows)), strict=True)
    return list(map(list, zip(*(column for column in columns if any(column[1:])), strict=True)))


def _cells(row: BenchmarkRow) -> list[str]:
    def whole(number: int | None) -> str:
        return "" if number is None else f"{number:,}"

    score = f"{row.mean:.3f}" + ("" if row.high is None else f" ± {row.high - row.mean:.3f}")
    difference = "" if row.difference is None else f"{row.difference:+.3f}"
    interval = "" if row.difference_low is None else f"{row.difference_low:+.3f} to {row.difference_high:+.3f}"
    first = [task_label(row), row.metric, row.model, whole(row.step), whole(row.n if row.n > 1 else None)]
    return [*first, score, difference, interval, whole(row.gained), whole(row.lost), whole(row.problems)]


def task_label(row: BenchmarkRow) -> str:
    return f"{row.task} ({row.variant})" if row.variant else row.task


def benchmark_caption(rows: Sequence[BenchmarkRow]) -> list[str]:
    """Plain sentences that say what the numbers are, and why some are missing."""
    sentences = []
    if any(row.high is not None for row in rows):
        sentences.append("A score's ± is half the 95% Student's t interval over seeds.")
    if any(row.difference_low is not None for row in rows):
        sentences.append("A difference is from the baseline, with its paired 95% interval over problems.")
    if repeated := dict.fromkeys(f"{row.model} on {task_label(row)}" for row in rows if row.evaluations > 1):
        sentences.append(f"Repeated evaluations are averaged: {some(repeated)}.")
    reasons: dict[str, dict[str, None]] = defaultdict(dict)
    for row in rows:
        if row.reason:
            reasons[row.reason][task_label(row)] = None
    return sentences + [f"No paired interval for {some(tasks)}: {reason}." for reason, tasks in reasons.items()]
