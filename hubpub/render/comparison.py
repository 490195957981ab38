"""The figure that compares groups of chains: each group's mean over steps, in a band."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hubpub.metrics.intervals import mean_and_margin
from hubpub.metrics.sketches import Points
from hubpub.render.fonts import shortened, width, wrapped
from hubpub.render.plotting import house_style, saved

# Okabe and Ito's colours, which stay distinct for the colour-blind. No two lines differ by colour alone.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_DASHES = ("-", (0, (4, 1.5)), (0, (1, 1.2)), (0, (5, 1.2, 1, 1.2)))
_MARKERS = "os^Dv"
MOST_LINES = 28
_MOST_GRID_STEPS = 2000
_MOST_MARKERS = 12
_LARGEST_DRAWN = 1e150


@dataclass(frozen=True)
class Line:
    """One group in one panel. It has no chains where the group lacks the metric."""

    label: str
    chains: Sequence[Points]
    # Steps to single out, such as those of released checkpoints.
    marks: Sequence[int] = ()


@dataclass(frozen=True)
class Plot:
    name: str
    lines: Sequence[Line]


@dataclass(frozen=True)
class _Size:
    """In inches, but for the font's points."""

    width: float
    panel_height: float
    font: float
    dpi: int


_COLUMN, _PAGE = _Size(3.3, 1.55, 7.5, 300), _Size(9.0, 3.1, 10.5, 150)


def band_caption(sizes: Sequence[int]) -> str:
    """What the lines and bands are, for groups of these sizes."""
    if max(sizes) == 1:
        return "Each line is one run, so there is no band."
    counts = f"{max(sizes)}" if min(sizes) == max(sizes) else f"{min(sizes)} to {max(sizes)}"
    return f"Each line is the mean of {counts} runs, and its band is the 95% Student's t interval over them."


def draw_comparison(
    plots: Sequence[Plot], formats: Sequence[str] = ("png",), *, for_paper: bool = False
) -> list[bytes]:
    """The figure in each format. For a paper it is a column wide with stacked panels, and otherwise a page wide."""
    size = _COLUMN if for_paper else _PAGE
    # Publishers refuse the default Type 3 fonts.
    with house_style({"font.size": size.font, "pdf.fonttype": 42, "axes.linewidth": 0.6}):
        from matplotlib.figure import Figure
        from matplotlib.lines import Line2D

        rows, columns = (len(plots), 1) if for_paper else (1, len(plots))
        labels, legend_columns = _legend(plots[0].lines, size)
        legend_height = -(-len(labels) // legend_columns) * size.font * 1.45 / 72 + 0.1
        height = rows * size.panel_height + legend_height + 0.2
        figure = Figure(figsize=(size.width, height), dpi=size.dpi, layout="constrained")
        panels = figure.subplots(rows, columns, sharex=True, squeeze=False).ravel()
        for axes, plot in zip(panels, plots, strict=True):
            _draw_panel(axes, plot, size)
            axes.set_xlabel("Step" if axes is panels[-1] or not for_paper else "")
        keys = [Line2D([], [], **_style(index, size)) for index in range(len(labels))]
        spacing = {"labelspacing": 0.35, "columnspacing": 1.2, "handlelength": 3}
        figure.legend(keys, labels, loc="outside upper center", ncols=legend_columns, **spacing)
        return [saved(figure, format) for format in formats]


def _legend(lines: Sequence[Line], size: _Size) -> tuple[list[str], int]:
    key_width = 5.2 * size.font / 72
    labels = [wrapped(line.label, size.font, size.width - key_width - 0.1) for line in lines[:MOST_LINES]]
    widest = max(width(part, size.font) for label in labels for part in label.split("\n")) + key_width
    return labels, max(1, min(len(labels), int(size.width / widest)))


def _style(index: int, size: _Size) -> dict[str, Any]:
    return {
        "color": _COLOURS[index % len(_COLOURS)],
        "linestyle": _DASHES[index % len(_DASHES)],
        "marker": _MARKERS[index % len(_MARKERS)],
        "markersize": size.font / 2.8,
        "linewidth": size.font / 6.5,
    }


def _draw_panel(axes: Any, plot: Plot, size: _Size) -> None:
    from matplotlib.ticker import EngFormatter, MaxNLocator

    for index, line in enumerate(plot.lines[:MOST_LINES]):
        chains = [(steps, values.clip(-_LARGEST_DRAWN, _LARGEST_DRAWN)) for steps, values in line.chains if len(steps)]
        if chains:
            _draw_group(axes, chains, line.marks, _style(index, size), 0.18 if len(plot.lines) < 5 else 0.07)
    if size is _COLUMN:
        axes.set_ylabel(shortened(plot.name, size.font, size.panel_height - 0.1))
    else:
        axes.set_title(shortened(plot.name, size.font, size.width / 2 - 0.8), size=size.font, loc="left")
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1, steps=[1, 2, 4, 5, 10]))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.yaxis.set_major_locator(MaxNLocator(7, steps=[1, 2, 5, 10]))


def _draw_group(axes: Any, chains: Sequence[Points], marks: Sequence[int], style: dict[str, Any], alpha: float) -> None:
    """The mean covers only the steps that all chains span, since it would jump wherever one of them ends."""
    first, last = max(steps[0] for steps, _ in chains), min(steps[-1] for steps, _ in chains)
    faint = {"color": style["color"], "linewidth": style["linewidth"] / 2.5, "alpha": 0.6}
    for steps, values in chains:
        for outside in (steps <= first, steps >= last) if first <= last else (steps == steps,):
            axes.plot(steps[outside], values[outside], marker="." if len(steps) == 1 else "", **faint)
    grid = np.unique(np.concatenate([steps for steps, _ in chains]))
    if not len(grid := grid[(first <= grid) & (grid <= last)]):
        return
    grid = grid if len(grid) <= _MOST_GRID_STEPS else np.linspace(first, last, _MOST_GRID_STEPS)
    mean, margin = mean_and_margin(np.array([np.interp(grid, *chain) for chain in chains]))
    axes.plot(grid, mean, markevery=-(-len(grid) // _MOST_MARKERS) if len(grid) > 20 else 1, zorder=3, **style)
    if margin is not None and len(grid) == 1:
        axes.errorbar(grid, mean, margin, color=style["color"], linewidth=faint["linewidth"], capsize=2)
    elif margin is not None:
        axes.fill_between(grid, mean - margin, mean + margin, color=style["color"], alpha=alpha, linewidth=0)
    if shown := [step for step in marks if first <= step <= last]:
        ring = {"markersize": 3 * style["markersize"], "markerfacecolor": "none", "markeredgewidth": 1.5}
        axes.plot(shown, np.interp(shown, grid, mean), "o", color=style["color"], zorder=4, **ring)


def comparison_png(plots: Sequence[Plot]) -> bytes:
    return draw_comparison(plots)[0]
