"""One panel of the reward figure: its axes, curves and resume lines."""

from dataclasses import dataclass

import numpy as np
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox

from hubpub.metrics.curves import Panel, Series
from hubpub.render.curve_math import (
    Floats,
    isolated,
    smoothed,
    smoothing_window,
    step_scale,
    value_scale,
    with_gaps,
)
from hubpub.render.fonts import width
from hubpub.render.frame import Frame, Style

MUTED = "#555555"
# The Okabe-Ito palette, which colour-blind readers can tell apart. Markers distinguish the curves in greyscale.
TRAIN_STYLE: Style = {"color": "#0072b2", "linewidth": 1.6}
RAW_STYLE: Style = {"color": "#9cc8e2", "linewidth": 0.8, "zorder": 1.7}
RESUME_STYLE: Style = {"color": "#777777", "linewidth": 0.8, "linestyle": (0, (4, 3))}
EVAL_STYLES: list[Style] = [
    {"color": color, "marker": marker, "linewidth": 1.1, "markersize": 3.8}
    for color, marker in zip(
        ("#d55e00", "#009e73", "#cc79a7", "#e69f00", "#000000", "#7b3294", "#8c564b", "#999933"),
        "os^DvPX*",
        strict=True,
    )
]
_MOST_MARKERS = 40
_MOST_RESUME_LINES_AN_INCH = 6
_RESUME_MARK_BOTTOM = 0.96
_VALUE_LABEL_INCHES = 0.52


@dataclass(frozen=True)
class Shared:
    """What all the panels of a figure have in common."""

    first_step: int
    last_step: int
    step_name: str
    resume_steps: list[int]
    eval_styles: dict[str, Style]  # Keyed by label. An evaluation without a style is not drawn.


def draw_panel(figure: Figure, box: Bbox, panel: Panel, shared: Shared, *, large: bool) -> Frame:
    inches = box.width / figure.dpi
    steps = step_scale(shared.first_step, shared.last_step, min(10, round(2.5 + 1.3 * inches)))
    evals = [series for series in panel.evals if series.label in shared.eval_styles]
    drawn = [panel.train, *evals] if panel.train else evals
    values = value_scale(np.concatenate([np.empty(0), *(series.values for series in drawn)]), 7 if large else 4)
    frame, size = Frame(figure, box, steps, values), 8.5 if large else 7.5
    widest = max([_VALUE_LABEL_INCHES, *(width(text, size) for text in values.labels)])
    frame.draw_axes(size, size * _VALUE_LABEL_INCHES / widest)
    if panel.train:
        _draw_train(frame, panel.train, values.unit, shared.resume_steps)
    for series in evals:
        style = shared.eval_styles[series.label] | ({} if large else {"markersize": 2.8, "linewidth": 0.9})
        _draw_line(frame, series, with_gaps(series.values) / values.unit, series.label, style)
    _draw_resumes(frame, shared.resume_steps, inches)
    if not values.ticks:
        frame.note("no finite values" if drawn else "its evaluation sets are not shown", 8, MUTED)
    return frame


def _draw_resumes(frame: Frame, steps: list[int], inches: float) -> None:
    if steps:
        # Crowded lines would turn the panel grey, so they become marks along its top.
        bottom = _RESUME_MARK_BOTTOM if len(steps) > _MOST_RESUME_LINES_AN_INCH * inches else 0
        x, y = np.repeat(np.array(steps, float), 3), np.tile([bottom, 1, np.nan], len(steps))
        style: Style = RESUME_STYLE | ({"linewidth": 0.5, "color": "#999999"} if len(steps) > 5 else {})
        frame.mark(x, y, label="resume", zorder=1.8, **style)


def _draw_train(frame: Frame, series: Series, unit: float, resume_steps: list[int]) -> None:
    values = with_gaps(series.values) / unit
    window = smoothing_window(len(values))
    if window == 1:
        _draw_line(frame, series, values, "train", TRAIN_STYLE | {"marker": "o", "markersize": 3.5})
        return
    _draw_line(frame, series, values, "train", RAW_STYLE)
    # A resumed run may score differently. Averaging across the resume would show that change before it happened.
    breaks = np.searchsorted(series.steps, resume_steps, side="right").tolist()
    _draw_line(frame, series, smoothed(values, window, breaks), "train, smoothed", TRAIN_STYLE)


def _draw_line(frame: Frame, series: Series, values: Floats, label: str, style: Style) -> None:
    marked = isolated(values)
    if "marker" in style:
        marked[:: -(-len(values) // _MOST_MARKERS)] = True
    elif marked.any():
        style = style | {"marker": "o", "markersize": 2.2}
    frame.plot(series.steps, values, label=label, markevery=marked, **style)
