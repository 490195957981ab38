"""The difference between a model and its baseline on the same problems, with an interval over problems."""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np

from hubpub.metrics.intervals import mean_and_margin
from hubpub.metrics.problem_scores import ProblemScores


class Paired(NamedTuple):
    low: float
    high: float
    # How many problems score higher than with the baseline, and how many lower.
    higher: int
    lower: int


def paired(trained: Sequence[Sequence[ProblemScores]], baseline: Sequence[ProblemScores]) -> Paired | None:
    """`trained` has each seed's evaluations. None unless all have the same problems, and more than one."""
    problems = sorted(baseline[0], key=repr)
    if len(problems) < 2 or any(one.keys() != baseline[0].keys() for seed in (*trained, baseline) for one in seed):
        return None

    def means(evaluations: Sequence[ProblemScores]) -> list[float]:
        return [fmean(fmean(one[problem]) for one in evaluations) for problem in problems]

    differences = np.mean(list(map(means, trained)), axis=0) - means(baseline)
    mean, margin = mean_and_margin(differences)
    assert margin is not None
    higher, lower = (int(np.sum(sign * differences > 1e-12)) for sign in (1, -1))
    return Paired(float(mean - margin), float(mean + margin), higher, lower)
