"""Benchmarks whose true difference is known, to measure the paired interval's coverage."""

from functools import cache
from typing import NamedTuple

import numpy as np

from hubpub.metrics.intervals import mean_and_margin
from hubpub.metrics.paired import paired_interval


def _logistic(centre, spread, gain, scatter):
    def chances(rng, size):
        ease = rng.normal(centre, spread, size)
        return 1 / (1 + np.exp(-ease)), 1 / (1 + np.exp(-ease - rng.normal(gain, scatter, size)))

    return chances


def _learnt(share, solvable):
    def chances(rng, size):
        base = rng.beta(1, 3, size) * (rng.random(size) < solvable)
        return base, np.where(rng.random(size) < share, 0.8, base)

    return chances


def _normal(rng, size):
    return (base := rng.normal(0, 10, size)), base + rng.normal(1, 1, size)


def _log_normal(rng, size):
    return (base := rng.lognormal(0, 1, size)), base * rng.lognormal(0.2, 0.5, size)


def _right(rng, means):
    return 1.0 * (rng.random(means.shape) < means)


def _fifths(rng, means):
    return rng.binomial(5, means) / 5


# How to draw each problem's expected score for the baseline and the trained model, and an answer's score from that.
TASKS = {
    "0/1, half solved": (_logistic(0, 1, 0.5, 0.5), _right),
    "0/1, no true difference": (_logistic(0, 1.5, 0, 0), _right),
    "0/1, very mixed difficulty": (_logistic(-1, 4, 1, 1), _right),
    "0/1, 1% solved, then 5%": (_logistic(-6, 2, 1.5, 1), _right),
    "0/1, none solved, then 3% learnt": (_learnt(0.03, 0), _right),
    "0/1, all noisy, and 5% learnt": (_learnt(0.05, 1), _right),
    "Fractions": (_logistic(-1, 2, 0.5, 0.5), _fifths),
    "Normal rewards": (_normal, lambda rng, means: rng.normal(means, 2)),
    "Log-normal rewards": (_log_normal, lambda rng, means: rng.gamma(2, means / 2)),
}


class Simulated(NamedTuple):
    coverage: float
    t_coverage: float
    # The mean width, over that of the t interval.
    width: float


@cache
def _truth(task):
    base, trained = TASKS[task][0](np.random.default_rng(0), 10**6)
    return (trained - base).mean()


def simulate(task, problems, repeats, seeds, trials):
    rng, (expected, answer), intervals = np.random.default_rng([problems, repeats, seeds]), TASKS[task], []
    for _ in range(trials):
        means = zip(expected(rng, problems), (repeats, repeats * seeds), strict=True)
        base, trained = (answer(rng, np.tile(one, (answers, 1))) for one, answers in means)
        differences, scores = trained.mean(axis=0) - base.mean(axis=0), np.vstack([base, trained])
        ours = paired_interval(differences, np.column_stack([scores.min(axis=0), scores.max(axis=0)]))
        mean, margin = mean_and_margin(differences)
        intervals.append([(ours.low, mean - margin), (ours.high, mean + margin)])
    low, high = np.array(intervals).transpose(1, 2, 0)
    widths = (high - low).mean(axis=1)
    return Simulated(*((low <= _truth(task)) & (_truth(task) <= high)).mean(axis=1), widths[0] / widths[1])
