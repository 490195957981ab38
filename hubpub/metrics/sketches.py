"""A reward curve in a few dozen points, small enough to keep in an index or a manifest and to draw a card from."""

import numpy as np
from numpy.typing import NDArray

from hubpub.metrics.curves import Curves, Panel, Series
from hubpub.metrics.names import assign_roles
from hubpub.run import EVAL, TRAIN, Sketch

MOST_POINTS = 80
Points = tuple[NDArray[np.float64], NDArray[np.float64]]


def points_of(sketch: Sketch) -> Points:
    pairs = np.array([pair.split(":") for pair in sketch.text.split()], np.float64).reshape(-1, 2)
    return pairs[:, 0], pairs[:, 1]


def _sketch(series: Series, lacks_reward: bool) -> Sketch:
    steps, values = by_step(series)
    if len(steps) > MOST_POINTS:
        # The ends stay as logged, so that the curve spans the whole run.
        inner = np.array_split(np.arange(1, len(steps) - 1), MOST_POINTS - 2)
        steps, values = (np.r_[one[0], [one[part].mean() for part in inner], one[-1]] for one in (steps, values))
    pairs = zip(steps, values, strict=True)
    return Sketch(series.column, " ".join(f"{step:.0f}:{value:.5g}" for step, value in pairs), lacks_reward)


def main_series(curves: Curves) -> dict[str, Series]:
    """By mode, the total reward, or else the accuracy or the loss."""
    return {mode: series for panel in reversed(curves.main) for mode, series in by_mode(panel, curves).items()}


def by_mode(panel: Panel, curves: Curves) -> dict[str, Series]:
    """The train curve, and that of the first evaluation set."""
    found = {TRAIN: panel.train, EVAL: next(iter(panel.evals), None)} if curves.has_steps else {}
    return {mode: series for mode, series in found.items() if series and np.isfinite(series.values).any()}


def sketches(curves: Curves) -> dict[str, Sketch]:
    return {mode: _sketch(series, not curves.total) for mode, series in main_series(curves).items()}


def quantity_of(sketch: Sketch) -> str:
    role = assign_roles([sketch.column]).get(sketch.column)
    return "reward" if not sketch.lacks_reward else role.name if role else "loss"


def by_step(series: Series) -> Points:
    """One finite value for each step. A step that was logged several times, as for each minibatch, gives its mean."""
    finite = np.isfinite(series.values)
    steps, positions = np.unique(series.steps[finite], return_inverse=True)
    shares = series.values[finite] / np.bincount(positions)[positions]
    return steps.astype(np.float64), np.bincount(positions, shares).astype(np.float64)
