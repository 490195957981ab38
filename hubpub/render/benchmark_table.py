"""The benchmark table as cells and sentences, for `text_tables.py` to write in any format."""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby

from hubpub.metrics.benchmark_table import BenchmarkRow
from hubpub.wording import some

# The columns that are aligned to the left.
TEXT_COLUMNS = 3
_HEADER = (
    *("Task", "Metric", "Model", "Step", "Seeds", "Score", "Baseline"),
    *("Difference", "95% over problems", "Gained", "Lost", "Problems"),
)
_MOST_DECIMALS = 6


def benchmark_cells(rows: Sequence[BenchmarkRow]) -> list[list[str]]:
    """The header comes first. A column of numbers that has none is left out."""
    blocks = [list(block) for _, block in groupby(rows, lambda row: (row.label, row.metric))]
    # A group may be called "3 seeds", and only one of them be evaluated.
    with_seeds = any(row.n > 1 or " seeds" in row.model for row in rows)
    with_baseline = any(len({row.baseline for row in block} - {None}) > 1 for block in blocks)
    body = []
    for block in blocks:
        decimals = _decimals(block)
        body += [_cells(row, decimals, with_seeds=with_seeds, with_baseline=with_baseline) for row in block]
    shown = [at for at in range(len(_HEADER)) if at < TEXT_COLUMNS or any(cells[at] for cells in body)]
    return [[cells[at] for at in shown] for cells in (_HEADER, *body)]


def _decimals(block: Sequence[BenchmarkRow]) -> int:
    """As papers have it: 0.452, 4.52, 45.2 and 4,520. More where a score or a difference would look like zero."""
    largest = max(abs(row.mean) for row in block)
    usual = 3 if largest <= 1 else 2 if largest < 10 else 1 if largest < 1000 else 0
    # A score keeps two digits, and a difference one, unless it is only rounding.
    sizes = [abs(row.mean) / 10 for row in block]
    sizes += [size for row in block if (size := abs(row.difference or 0)) > 1e-9 * largest]
    return max([usual, *(-math.floor(math.log10(size) + 1e-9) for size in sizes if 0 < size < 1)])


def _cells(row: BenchmarkRow, decimals: int, *, with_seeds: bool, with_baseline: bool) -> list[str]:
    def whole(number: int | None) -> str:
        return "" if number is None else f"{number:,}"

    def spelt(number: float | None, sign: str = "") -> str:
        if number is None:
            return ""
        is_extreme = decimals > _MOST_DECIMALS or abs(number) >= 1e9
        return format(number, f"{sign}.2e" if is_extreme else f"{sign},.{decimals}f")

    score = spelt(row.mean) + ("" if row.high is None else f" ± {spelt(row.high - row.mean)}")
    ends = [spelt(end, "+") for end in (row.difference_low, row.difference_high) if end is not None]
    return [
        *(row.label, row.metric, row.model, whole(row.step), whole(row.n if with_seeds else None), score),
        (row.baseline or "") if with_baseline else "",
        *(spelt(row.difference, "+z"), " to ".join(ends), whole(row.gained), whole(row.lost), whole(row.problems)),
    ]


def benchmark_caption(rows: Sequence[BenchmarkRow]) -> list[str]:
    """Plain sentences that say what the numbers are, and why some are missing."""
    sentences = []
    if any(row.high is not None for row in rows):
        sentences.append("A score's ± is half the 95% Student's t interval over seeds.")
    if any(row.difference is not None for row in rows):
        sentences.append("A difference is the score minus the baseline's.")
    if any(row.difference_low is not None for row in rows):
        sentences.append(
            "Its paired 95% interval is over problems, and does not cover the variation between seeds. "
            "Gained and lost count the problems that score better and worse than with the baseline. "
            "For both, a problem counts once, with its mean over all repeats and seeds."
        )
    if falling := dict.fromkeys(row.metric for row in rows if row.higher_is_better is False):
        sentences.append(f"Lower is better for {some(falling)}.")
    if repeated := dict.fromkeys(f"{row.model} on {row.label}" for row in rows if row.evaluations > 1):
        sentences.append(f"Repeated evaluations are averaged: {some(repeated)}.")
    reasons: dict[str, dict[str, None]] = defaultdict(dict)
    for row in rows:
        if row.reason:
            missing = "difference" if row.difference is None else "paired interval"
            reasons[f"No {missing} where {row.reason}"][f"{row.label} {row.metric}"] = None
    return sentences + [f"{reason}: {some(tasks)}." for reason, tasks in reasons.items()]
