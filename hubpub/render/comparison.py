"""The figure that compares groups of chains. Sizes are in inches, and the legend adds to the height."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hubpub.metrics.intervals import mean_and_margin
from hubpub.metrics.sketches import Points
from hubpub.render.fonts import shortened, width, wrapped
from hubpub.render.plots import FEWEST_FOR_BAND, Line, Plot
from hubpub.render.plotting import house_style, saved

# Okabe and Ito's colours, which stay distinct for the colour-blind. No two lines differ by colour alone.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_DASHES = ("-", (0, (4, 1.5)), (0, (1, 1.2)), (0, (5, 1.2, 1, 1.2)))
_GREYS = ("#666666", "#999999", "#333333")
_MARKERS = "os^Dv"
MOST_LINES = 28
_MOST_GRID_STEPS = 2000
_MOST_MARKERS = 12
_LARGEST_DRAWN = 1e150
_EDGE = 0.06


@dataclass(frozen=True)
class Layout:
    width: float
    panel_height: float
    # In points. The margins follow from it.
    font: float
    dpi: int
    # Of panels. None puts all in one row.
    columns: int | None

    @property
    def em(self) -> float:
        return self.font / 72

    @property
    def style(self) -> dict[str, Any]:
        # Publishers refuse the default Type 3 fonts. The limits keep the values short enough for their margin.
        ticks = {"axes.formatter.limits": (-2, 4), "axes.formatter.useoffset": False}
        return {"font.size": self.font, "pdf.fonttype": 42, "axes.linewidth": 0.6, **ticks}


PAPER, CARD = Layout(3.3, 1.45, 7.5, 300, columns=1), Layout(9.0, 2.6, 10.5, 150, columns=None)
PAPER_WIDE = Layout(6.75, 1.0, 7.5, 300, columns=3)


def draw_comparison(plots: Sequence[Plot], formats: Sequence[str] = ("png",), layout: Layout = CARD) -> list[bytes]:
    """The figure in each format."""
    with house_style(layout.style):
        figure = build_comparison(plots, layout)
        return [saved(figure, format) for format in formats]


def build_comparison(plots: Sequence[Plot], layout: Layout) -> Any:
    """The panels, each under its title, above the legend."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(layout.width, 1), dpi=layout.dpi)
    columns = layout.columns or len(plots)
    rows = -(-len(plots) // columns)
    labels = dict.fromkeys(label for plot in plots for label in plot.references)
    references = {label: _reference_style(index, layout) for index, label in enumerate(labels)}
    left, right, above, below = (layout.em * size for size in (4.6, 1.4, 2.4, 4.1))
    above += 1.2 * layout.em * any(plot.subtitle for plot in plots)
    foot = _add_legend(figure, plots[0].lines, references, layout) + below
    height = foot + rows * (layout.panel_height + above)
    figure.set_figheight(height)
    wide = (layout.width - right) / columns - left
    for index, plot in enumerate(plots):
        row, column = divmod(index, columns)
        x, y = left + column * (wide + left), height - (row + 1) * (layout.panel_height + above)
        box = (x / layout.width, y / height, wide / layout.width, layout.panel_height / height)
        axes = figure.add_axes(box, sharex=figure.axes[0] if index else None)
        for label, level in plot.references.items():
            axes.axhline(np.clip(level, -_LARGEST_DRAWN, _LARGEST_DRAWN), **references[label])
        _draw_panel(axes, plot, layout)
        title = "\n".join(shortened(part, layout.font, wide) for part in (plot.name, plot.subtitle) if part)
        axes.set_title(title, size=layout.font, loc="left", y=1, pad=layout.font / 2)
        # A multiplier such as 1e-6 goes above the values, clear of the title.
        axes.yaxis.offsetText.set(x=-layout.em / 2 / wide, ha="right", va="bottom")
        is_lowest = index + columns >= len(plots)
        axes.set_xlabel("Step" if is_lowest else "")
        axes.tick_params(labelbottom=is_lowest)
    return figure


def _add_legend(figure: Any, lines: Sequence[Line], references: Mapping[str, dict[str, Any]], layout: Layout) -> float:
    """Put it at the foot of the figure, and return the height that it takes."""
    from matplotlib.lines import Line2D

    key_width, room = 5.2 * layout.em, layout.width - 2 * _EDGE
    labels = [wrapped(line.label, layout.font, room - key_width) for line in lines[:MOST_LINES]]
    if max(Counter(labels).values()) > 1:
        # What told them apart was cut, so each gets the number of its row in the table.
        numbered = (f"{number}. {line.label}" for number, line in enumerate(lines[:MOST_LINES], 1))
        labels = [wrapped(label, layout.font, room - key_width) for label in numbered]
    styles = [*(_style(index, layout) for index in range(len(labels))), *references.values()]
    keys = [Line2D([], [], **style) for style in styles]
    labels += [wrapped(label, layout.font, room - key_width) for label in references]
    widest = max(width(part, layout.font) for label in labels for part in label.split("\n")) + key_width
    spacing = {"labelspacing": 0.35, "columnspacing": 1.2, "handlelength": 3, "borderaxespad": 0}
    columns = max(1, min(len(labels), int(room / widest)))
    legend = figure.legend(keys, labels, loc="lower center", ncols=columns, **spacing)
    legend.set_bbox_to_anchor((layout.width / 2, _EDGE), figure.dpi_scale_trans)
    return float(legend.get_window_extent().height / figure.dpi + _EDGE)


def _style(index: int, layout: Layout) -> dict[str, Any]:
    return {
        "color": _COLOURS[index % len(_COLOURS)],
        "linestyle": _DASHES[index % len(_DASHES)],
        "marker": _MARKERS[index % len(_MARKERS)],
        "markersize": layout.font / 2.8,
        "linewidth": layout.font / 6,
    }


def _reference_style(index: int, layout: Layout) -> dict[str, Any]:
    grey, dashes = _GREYS[index % len(_GREYS)], _DASHES[(index + 1) % len(_DASHES)]
    return {"color": grey, "linestyle": dashes, "linewidth": layout.font / 8}


def _draw_panel(axes: Any, plot: Plot, layout: Layout) -> None:
    from matplotlib.ticker import EngFormatter, MaxNLocator

    for index, line in enumerate(plot.lines[:MOST_LINES]):
        if line.chains:
            _draw_group(axes, line, _style(index, layout), is_crowded=len(plot.lines) > 4)
    low, high = axes.dataLim.intervaly
    if high - low < abs(high) * 1e-2:
        # Magnified, such values would need more digits than the margin has room for.
        axes.set_ylim(low - abs(high) / 200, high + abs(high) / 200)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1, steps=[1, 2, 4, 5, 10]))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))


def _drawable(curve: Points) -> Points:
    return curve[0], curve[1].clip(-_LARGEST_DRAWN, _LARGEST_DRAWN)


def _draw_group(axes: Any, line: Line, style: dict[str, Any], *, is_crowded: bool) -> None:
    """The mean covers only the steps that all its chains span, since it would jump wherever one of them ends."""
    chains, has_band = list(map(_drawable, line.chains.values())), len(line.chains) >= FEWEST_FOR_BAND
    first, last = max(steps[0] for steps, _ in chains), min(steps[-1] for steps, _ in chains)
    thin = {"color": style["color"], "linewidth": style["linewidth"] / 3, "alpha": 0.3 if is_crowded else 0.55}
    for steps, values in map(_drawable, line.short.values()):
        axes.plot(steps, values, **thin)
        axes.plot(steps[-1], values[-1], "x", color=style["color"], markersize=1.4 * style["markersize"])
    for steps, values in chains if len(chains) > 1 else ():
        # Beside a band, a chain is drawn only where the mean does not reach.
        for shown in (steps <= first, steps >= last) if has_band and first <= last else (slice(None),):
            axes.plot(steps[shown], values[shown], marker="." if len(steps) == 1 else "", **thin)
    grid = np.unique(np.concatenate([steps for steps, _ in chains]))
    if not len(grid := grid[(first <= grid) & (grid <= last)]):
        return
    grid = grid if len(grid) <= _MOST_GRID_STEPS else np.linspace(first, last, _MOST_GRID_STEPS)
    mean, margin = mean_and_margin(np.array([np.interp(grid, *chain) for chain in chains]))
    axes.plot(grid, mean, markevery=-(-len(grid) // _MOST_MARKERS), zorder=3, **style)
    if has_band and margin is not None and len(grid) == 1:
        axes.errorbar(grid, mean, margin, color=style["color"], linewidth=thin["linewidth"], capsize=2)
    elif has_band and margin is not None:
        alpha = 0.07 if is_crowded else 0.18
        axes.fill_between(grid, mean - margin, mean + margin, color=style["color"], alpha=alpha, linewidth=0)
    if marked := [step for step in line.marks if first <= step <= last]:
        ring = {"markersize": 3 * style["markersize"], "markerfacecolor": "none", "markeredgewidth": 1.5}
        axes.plot(marked, np.interp(marked, grid, mean), "o", color=style["color"], zorder=4, **ring)


def comparison_png(plots: Sequence[Plot]) -> bytes:
    return draw_comparison(plots)[0]
