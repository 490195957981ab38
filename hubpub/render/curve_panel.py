"""One panel of the reward figure: its curves and resume lines."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hubpub.metrics.curves import Panel, Series
from hubpub.render.curve_math import Floats, smoothed, smoothing_window

Style = dict[str, Any]
MUTED = "#555555"
# The Okabe-Ito palette, which colour-blind readers can tell apart. Markers distinguish the curves in greyscale.
TRAIN_STYLE: Style = {"color": "#0072b2", "linewidth": 1.6}
RAW_STYLE: Style = {"color": "#9cc8e2", "linewidth": 0.8, "zorder": 1.7}
RESUME_STYLE: Style = {"color": "#777777", "linewidth": 0.8, "linestyle": (0, (4, 3))}
_EVAL_COLOURS = ("#d55e00", "#009e73", "#cc79a7", "#e69f00", "#000000", "#7b3294", "#8c564b", "#999933")
EVAL_STYLES = [{"color": color, "marker": marker} for color, marker in zip(_EVAL_COLOURS, "os^DvPX*", strict=True)]
_MOST_MARKERS = 40
_MOST_RESUME_LINES_AN_INCH = 6
# matplotlib overflows near the limits of a float, so a larger value is a gap, like an infinity.
_LARGEST_DRAWN = 1e300


def draw_panel(axes: Any, panel: Panel, eval_styles: Mapping[str, Style], resume_steps: Sequence[int]) -> None:
    """An evaluation whose label has no style is not drawn."""
    if panel.train:
        _draw_train(axes, panel.train, resume_steps)
    for series in panel.evals:
        if series.label in eval_styles:
            _draw_line(axes, series, _with_gaps(series.values), series.label, eval_styles[series.label])
    low, high = axes.dataLim.intervaly
    if low > high:
        note = "no finite values" if axes.lines else "its evaluation sets are not shown"
        axes.text(0.5, 0.5, note, size=8, color=MUTED, ha="center", va="center", transform=axes.transAxes)
        axes.set_yticks([])
    elif high - low < abs(high) * 1e-4:
        # Values that agree to four digits are drawn as a flat line, not as magnified rounding noise.
        axes.set_ylim(low - abs(high) / 10, high + abs(high) / 10)
    if resume_steps:
        # Crowded lines would turn the panel grey, so they become marks along its top.
        is_crowded = len(resume_steps) > _MOST_RESUME_LINES_AN_INCH * axes.bbox.width / axes.figure.dpi
        style = RESUME_STYLE | ({"linewidth": 0.5, "color": "#999999"} if len(resume_steps) > 5 else {})
        axes.vlines(
            resume_steps, 0.96 if is_crowded else 0, 1, transform=axes.get_xaxis_transform(), zorder=1.8, **style
        )


def _with_gaps(values: Floats) -> Floats:
    return np.where(np.abs(values) <= _LARGEST_DRAWN, values, np.nan)


def _draw_train(axes: Any, series: Series, resume_steps: Sequence[int]) -> None:
    values = _with_gaps(series.values)
    window = smoothing_window(len(values))
    if window == 1:
        _draw_line(axes, series, values, "train", TRAIN_STYLE | {"marker": "o"})
        return
    _draw_line(axes, series, values, "train", RAW_STYLE)
    # A resumed run may score differently. Averaging across the resume would show that change before it happened.
    breaks = np.searchsorted(series.steps, resume_steps, side="right").tolist()
    _draw_line(axes, series, smoothed(values, window, breaks), "train, smoothed", TRAIN_STYLE)


def _draw_line(axes: Any, series: Series, values: Floats, label: str, style: Style) -> None:
    # A line alone would not show a point between two gaps.
    finite = np.pad(np.isfinite(values), 1)
    marked = finite[1:-1] & ~finite[:-2] & ~finite[2:]
    if "marker" in style:
        marked[:: -(-len(values) // _MOST_MARKERS)] = True
    elif marked.any():
        style = style | {"marker": "o", "markersize": 2.2}
    axes.plot(series.steps, values, label=label, markevery=marked, **style)
