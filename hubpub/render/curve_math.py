"""The arithmetic behind a plot: smoothing, gaps, ranges and ticks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
FEWEST_TO_SMOOTH = 8


@dataclass(frozen=True)
class Scale:
    """An axis. Data is divided by `unit` before it is drawn, since matplotlib overflows near the limits of a float."""

    low: float
    high: float
    ticks: list[float]
    labels: list[str]
    unit: float = 1.0


def with_gaps(values: Floats) -> Floats:
    return np.where(np.isfinite(values), values, np.nan)


def isolated(values: Floats) -> NDArray[np.bool_]:
    """A mask of the points with no finite neighbour, which a line alone would not show."""
    finite = np.pad(np.isfinite(values), 1)
    return finite[1:-1] & ~finite[:-2] & ~finite[2:]


def smoothing_window(points: int) -> int:
    """The moving average's window: an odd number, about a twentieth of `points`. 1 means no smoothing."""
    return 1 if points < FEWEST_TO_SMOOTH else max(5 if points >= 30 else 3, min(points // 20, 1000) | 1)


def smoothed(values: Floats, window: int, breaks: Sequence[int]) -> Floats:
    """A centred moving average, which does not lag.

    Gaps stay gaps, and the average restarts at each index in `breaks`.
    """
    return np.concatenate([_moving_average(part, window) for part in np.split(values, breaks) if len(part)])


def _moving_average(values: Floats, window: int) -> Floats:
    finite, kernel = np.isfinite(values), np.ones(window)
    centred = slice(window // 2, window // 2 + len(values))
    sums = np.convolve(np.where(finite, values, 0.0), kernel)[centred]
    counts = np.convolve(finite, kernel)[centred]
    return np.where(finite, sums / np.maximum(counts, 1), np.nan)


def step_scale(first: int, last: int, most_ticks: int) -> Scale:
    if 0 < first <= last / 10:
        first = 0
    margin = max((last - first) * 0.02 or 1, abs(last) * 1e-12)
    while True:
        spacing = max(1, round(_spacing(max(last - first, 1) / most_ticks)))
        ticks = list(range(-(-first // spacing) * spacing, last + 1, spacing)) or [first]
        in_thousands = spacing % 1000 == 0 and last >= 10_000
        labels = [_short_count(tick) if in_thousands else f"{tick:,}" for tick in ticks]
        if most_ticks == 1 or len(labels) * max(map(len, labels)) <= 6 * most_ticks:
            return Scale(first - margin, last + margin, [float(tick) for tick in ticks], labels)
        most_ticks -= 1


def value_scale(values: Floats, most_ticks: int) -> Scale:
    finite = values[np.isfinite(values)]
    if not len(finite):
        return Scale(0, 1, [], [])
    largest = float(np.abs(finite).max())
    if largest < 1e-300:
        return Scale(-1, 1, [-1, 0, 1], ["−1", "0", "1"])
    exponent = 0 if 1e-3 <= largest < 1e5 else math.floor(math.log10(largest))
    unit = 10.0**exponent
    low, high = float(finite.min()) / unit, float(finite.max()) / unit
    size = max(abs(low), abs(high))
    # Values that agree to four digits are drawn as a flat line, not as magnified rounding noise.
    margin = (high - low) * 0.07 if high - low > size * 1e-4 else size * 0.1
    low, high = low - margin, high + margin
    spacing = _spacing((high - low) / most_ticks)
    ticks = [index * spacing for index in range(math.ceil(low / spacing), math.floor(high / spacing) + 1)]
    if len(ticks) < 2:
        return value_scale(values, most_ticks + 1)
    decimals = max(0, -math.floor(math.log10(spacing) + 1e-9))
    suffix = f"e{exponent}" if exponent else ""
    labels = [f"{tick:,.{decimals}f}{suffix}".replace("-", "−") if tick else "0" for tick in ticks]
    return Scale(low, high, ticks, labels, unit)


def _spacing(at_least: float) -> float:
    power = 10.0 ** math.floor(math.log10(at_least))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= at_least * (1 - 1e-9))


def _short_count(number: int) -> str:
    for suffix, scale in (("B", 10**9), ("M", 10**6), ("k", 10**3)):
        if abs(number) >= scale:
            return f"{number / scale:,.12g}{suffix}"
    return str(number)
