"""Smoothing for curves."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
FEWEST_TO_SMOOTH = 8


def smoothing_window(points: int) -> int:
    """The moving average's window: an odd number, about a twentieth of `points`. 1 means no smoothing."""
    return 1 if points < FEWEST_TO_SMOOTH else max(5 if points >= 30 else 3, min(points // 20, 1000) | 1)


def smoothed(values: Floats, window: int, breaks: Sequence[int]) -> Floats:
    """A centred moving average, which does not lag. Gaps stay gaps, and it restarts at each index in `breaks`."""
    return np.concatenate([_moving_average(part, window) for part in np.split(values, breaks) if len(part)])


def _moving_average(values: Floats, window: int) -> Floats:
    finite, kernel = np.isfinite(values), np.ones(window)
    centred = slice(window // 2, window // 2 + len(values))
    sums = np.convolve(np.where(finite, values, 0.0), kernel)[centred]
    counts = np.convolve(finite, kernel)[centred]
    return np.where(finite, sums / np.maximum(counts, 1), np.nan)
