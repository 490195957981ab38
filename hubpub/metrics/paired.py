"""The difference between a model and its baseline on the same problems, with an interval over problems."""

import math
from collections.abc import Sequence
from itertools import zip_longest
from statistics import fmean
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hubpub.benchmark import ProblemScores
from hubpub.metrics.intervals import t_quantile

# Relative to the largest score. Means of the same scores in another order differ by less.
_ROUNDING = 1e-12


class Paired(NamedTuple):
    low: float
    high: float
    # How many problems score higher than with the baseline, and how many lower.
    higher: int
    lower: int


def paired(
    trained: Sequence[Sequence[ProblemScores]], baseline: Sequence[ProblemScores], weights: Sequence[Sequence[int]] = ()
) -> Paired | None:
    """`trained` has each seed's evaluations, and `weights` their weights and then the baseline's.

    None unless all have the same problems, and more than one.
    """
    problems, every = sorted(baseline[0], key=repr), [one for seed in (*trained, baseline) for one in seed]
    if len(problems) < 2 or any(one.keys() != baseline[0].keys() for one in every):
        return None

    *seeds, base = (
        [fmean([fmean(one[problem]) for one in evaluations], weight) for problem in problems]
        for evaluations, weight in zip_longest((*trained, baseline), weights)
    )
    differences = np.mean(seeds, axis=0) - base
    answers = ([score for one in every for score in one[problem]] for problem in problems)
    return paired_interval(differences, np.array([(min(scores), max(scores)) for scores in answers], dtype=float))


def paired_interval(differences: NDArray[np.float64], extremes: NDArray[np.float64]) -> Paired:
    """Student's t interval, widened where it covers too little. `extremes` has each problem's lowest and highest score.

    `scripts/paired-coverage` measures it.
    """
    is_fraction = extremes.min() >= 0 and extremes.max() <= 1
    # In this unit no power overflows.
    unit = 1.0 if is_fraction else float(abs(extremes).max())
    differences, extremes, count = differences / unit, extremes / unit, len(differences)
    mean, t, rounding = differences.mean(), t_quantile(count - 1), _ROUNDING * abs(extremes).max()
    squares, cubes = (np.sum((differences - mean) ** power) for power in (2, 3))
    margin = t * math.sqrt(squares / count / (count - 1))
    # Cornish and Fisher's term for skew. It moves only the end that it widens.
    skew = cubes / squares * (2 * t * t + 1) / (6 * count) if squares else 0
    # The rule of three: where all of n problems tie, 3 in n might yet differ by as much as a score can.
    reach = 1 if is_fraction else np.ptp(extremes, axis=1).max() or np.ptp(extremes) or 1
    tied = (np.sum(abs(differences - np.sort(differences)[count // 2]) <= rounding) - 1) / (count - 1)
    least = 3 * reach * tied / count
    ends = np.array([mean - max(margin - skew, margin, least), mean + max(margin + skew, margin, least)])
    if is_fraction or len(np.unique(extremes)) == 2:
        ends = ends.clip(-reach, reach)
    low, high = (float(end) * unit for end in ends)
    return Paired(low, high, int(np.sum(differences > rounding)), int(np.sum(differences < -rounding)))
