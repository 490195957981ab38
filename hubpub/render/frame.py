"""A panel's axes, made of plain lines and texts.

matplotlib's `Axes` gives the same pixels, but its ticks are slow to build and draw: five artists each, mostly hidden.
"""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.markers import TICKDOWN
from matplotlib.transforms import Bbox, BboxTransformFrom, BboxTransformTo, Transform, blended_transform_factory
from numpy.typing import ArrayLike

from hubpub.render.curve_math import Scale
from hubpub.render.labels import Label

Style = dict[str, Any]
_TICK_POINTS, _GAP_POINTS = 2.5, 3.5
_GRID: Style = {"color": "#e8e8e8", "linewidth": 0.6, "zorder": 1.5}
_TICKS: Style = {"color": "black", "linestyle": "none", "marker": TICKDOWN, "markeredgewidth": 0.8, "zorder": 1.5}
_EDGE: Style = {"color": "#555555", "linewidth": 0.7, "zorder": 2.5}


class Frame:
    """The part of `figure` inside `box`, in pixels, with steps along the bottom and values up the left."""

    def __init__(self, figure: Figure, box: Bbox, steps: Scale, values: Scale) -> None:
        self.steps, self.values = steps, values
        self.lines: list[Line2D] = []
        self.labels: list[Label] = []
        self._figure, self._box = figure, box
        self._by_fraction = BboxTransformTo(box)
        limits = Bbox.from_extents(steps.low, values.low, steps.high, values.high)
        self._by_data = BboxTransformFrom(limits) + self._by_fraction
        self._by_step = blended_transform_factory(self._by_data, self._by_fraction)
        self._by_value = blended_transform_factory(self._by_fraction, self._by_data)

    def draw_axes(self, step_size: float, value_size: float) -> None:
        """Draw the edges, ticks and grid, with labels of the given font sizes."""
        steps, values, point = self.steps, self.values, self._figure.dpi / 72
        self._line(steps.ticks, np.zeros(len(steps.ticks)), self._by_step, markersize=_TICK_POINTS, **_TICKS)
        across = np.tile([0, 1, np.nan], len(values.ticks))
        self._line(across, np.repeat(values.ticks, 3), self._by_value, clip_box=self._box, **_GRID)
        self._line([0, 0], [values.low, values.high], self._by_value, **_EDGE)
        self._line([steps.low, steps.high], [0, 0], self._by_step, **_EDGE)
        below, beside = self._box.y0 - (_TICK_POINTS + _GAP_POINTS) * point, self._box.x0 - _GAP_POINTS * point
        for step, text in zip(steps.ticks, steps.labels, strict=True):
            x = self._by_data.transform((step, 0))[0]
            self.labels.append(Label(x, below, text, step_size, ha="center", va="top"))
        for value, text in zip(values.ticks, values.labels, strict=True):
            y = self._by_data.transform((0, value))[1]
            self.labels.append(Label(beside, y, text, value_size, ha="right", va="center_baseline"))

    def plot(self, steps: ArrayLike, values: ArrayLike, **style: Any) -> None:
        self.lines.append(self._line(steps, values, self._by_data, clip_box=self._box, **style))

    def mark(self, steps: ArrayLike, heights: ArrayLike, **style: Any) -> None:
        """Like `plot`, with heights from 0 at the bottom to 1 at the top."""
        self.lines.append(self._line(steps, heights, self._by_step, clip_box=self._box, **style))

    def note(self, text: str, size: float, color: str) -> None:
        x, y = self._by_fraction.transform((0.5, 0.5))
        self.labels.append(Label(x, y, text, size, color, ha="center", va="center"))

    def _line(self, x: ArrayLike, y: ArrayLike, transform: Transform, **style: Any) -> Line2D:
        line = Line2D(x, y, transform=transform, **style)
        self._figure.add_artist(line)
        return line
