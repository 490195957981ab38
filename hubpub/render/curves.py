"""The reward figure. Sizes are fixed, in inches, because automatic layout draws everything twice."""

import io
import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from hubpub.metrics.curves import Curves, Panel
from hubpub.render.curve_math import smoothing_window
from hubpub.render.curve_panel import EVAL_STYLES, MUTED, RAW_STYLE, RESUME_STYLE, TRAIN_STYLE, Style, draw_panel
from hubpub.render.fonts import shortened, width, wrapped
from hubpub.render.plotting import house_style
from hubpub.wording import count

# The step of each resume, and the id of the run that began there.
Resumes = Sequence[tuple[int, str]]
MOST_TERMS = 36
WIDTH, LEFT, RIGHT = 9.0, 0.85, 0.25
INNER = WIDTH - LEFT - RIGHT
TITLE_HEIGHT, LEGEND_ROW, KEY_WIDTH = 0.5, 0.19, 0.58
MAIN_ABOVE, MAIN_HEIGHT, MAIN_BELOW = 0.2, 2.8, 0.55
TERM_ROW, TERM_ABOVE, TERM_HEIGHT, TERM_GAP = 1.7, 0.32, 1.1, 0.62
SETTINGS = {
    "font.size": 7.5,
    "lines.linewidth": 1.1,
    "lines.markersize": 3.5,
    "axes.edgecolor": MUTED,
    "axes.titley": 1,
    "axes.ymargin": 0.07,
    "axes.formatter.limits": (-3, 5),
    "axes.formatter.useoffset": False,
    "xtick.major.size": 2.5,
    "ytick.major.size": 0,
}


def draw_curves(curves: Curves, title: str, resumes: Resumes) -> bytes:
    """The figure as PNG bytes, identical for the same input."""
    with house_style(SETTINGS):
        from PIL import Image

        figure = build_figure(curves, title, resumes)
        renderer = _renderer(round(figure.bbox.width), round(figure.bbox.height), figure.dpi)
        renderer.clear()
        figure.draw(renderer)
        image = Image.fromarray(np.asarray(renderer.buffer_rgba())).convert("RGB")
    png = io.BytesIO()
    image.save(png, "PNG", compress_level=1, dpi=(figure.dpi,) * 2)
    return png.getvalue()


@lru_cache(maxsize=1)
def _renderer(width: int, height: int, dpi: float) -> Any:
    """Figures share a renderer, because matplotlib measures each text again for a new one."""
    from matplotlib.backends.backend_agg import RendererAgg

    return RendererAgg(width, height, dpi)


def build_figure(curves: Curves, title: str, resumes: Resumes) -> Any:
    """The total reward, or else the accuracy or the loss, above a grid of the other curves."""
    from matplotlib.figure import Figure

    main, terms = next(iter(curves.main), None), [*curves.main[1:], *curves.terms[:MOST_TERMS]]
    panels = [main, *terms] if main else terms
    figure = Figure(figsize=(WIDTH, 1.6), dpi=150)
    figure.text(LEFT, -0.33, shortened(title, 12, INNER), size=12, transform=_from_top(figure))
    if not panels:
        advice = "No reward, accuracy or loss was logged by step.\nName the reward with --reward-column."
        figure.text(LEFT, -1.15, advice, size=9.5, color=MUTED, linespacing=1.8, transform=_from_top(figure))
        return figure
    eval_labels = list(dict.fromkeys(series.label for panel in panels for series in panel.evals))
    eval_styles = dict(zip(eval_labels, EVAL_STYLES, strict=False))
    resume_steps = sorted({step for step, _ in resumes})
    ends = [int(series.steps[end]) for panel in panels for series in panel.series for end in (0, -1)] + resume_steps
    step_name = "Step" if curves.has_steps else "Row"
    note = _left_out(len(curves.terms), len(eval_labels))

    main_top = TITLE_HEIGHT + _draw_legend(figure, panels, eval_styles, bool(resumes)) + MAIN_ABOVE
    terms_top = main_top + MAIN_HEIGHT + MAIN_BELOW if main else main_top - MAIN_ABOVE
    columns = {0: 1, 1: 1, 2: 2, 3: 3, 4: 2, 5: 3, 6: 3, 9: 3}.get(len(terms), 4)
    bottom = terms_top + math.ceil(len(terms) / columns) * TERM_ROW + (0.25 if terms else 0)
    figure.set_figheight(bottom + 0.25 if note else bottom)
    figure.text(LEFT, -bottom - 0.1, note, size=8, color=MUTED, transform=_from_top(figure))
    if main:
        axes = _add_axes(figure, (LEFT, main_top, INNER, MAIN_HEIGHT), min(ends), max(ends))
        axes.tick_params(labelsize=8.5)
        name = {"reward": "Total reward", "loss": "Loss", "accuracy": "Accuracy"}.get(main.name, main.name)
        axes.set_ylabel(shortened(name, 9.5, MAIN_HEIGHT), size=9.5)
        axes.set_xlabel(step_name, size=9.5)
        _name_resumes(axes, resumes)
    term_width = (INNER + TERM_GAP) / columns - TERM_GAP
    for index, term in enumerate(terms):
        row, column = divmod(index, columns)
        left, top = LEFT + column * (term_width + TERM_GAP), terms_top + row * TERM_ROW + TERM_ABOVE
        axes = _add_axes(figure, (left, top, term_width, TERM_HEIGHT), min(ends), max(ends))
        axes.set_title(wrapped(term.name, 8, term_width + RIGHT - 0.05), size=8, loc="left")
        axes.set_xlabel(step_name if index + columns >= len(terms) else "", size=8)
    for axes, panel in zip(figure.axes, panels, strict=True):
        draw_panel(axes, panel, eval_styles, resume_steps)
    return figure


def _from_top(figure: Any) -> Any:
    """Inches from the top left corner, which hold when the figure's height changes."""
    from matplotlib.transforms import ScaledTranslation

    return figure.dpi_scale_trans + ScaledTranslation(0, 1, figure.transFigure)


def _add_axes(figure: Any, inches: tuple[float, float, float, float], first_step: int, last_step: int) -> Any:
    from matplotlib.ticker import EngFormatter

    (left, top, wide, high), height = inches, figure.get_figheight()
    axes = figure.add_axes((left / WIDTH, 1 - (top + high) / height, wide / WIDTH, high / height))
    if 0 < first_step <= last_step / 10:
        first_step = 0
    margin = max((last_step - first_step) * 0.02 or 0.5, abs(last_step) * 1e-12)
    axes.set_xlim(first_step - margin, last_step + margin)
    axes.xaxis.set_major_formatter(EngFormatter(sep="") if last_step - first_step >= 10_000 else "{x:,.0f}")
    label_width = width(axes.xaxis.get_major_formatter()(last_step), 8) + 0.05
    most_ticks = max(1, min(11, round(3 + 1.3 * wide), int(wide / label_width)))
    axes.locator_params("x", nbins=most_ticks, steps=[1, 2, 5, 10], integer=True, min_n_ticks=1)
    axes.locator_params("y", nbins=int(3 + 1.5 * high), steps=[1, 2, 5, 10])
    # matplotlib would measure every tick again to place these.
    axes.xaxis.set_label_coords(0.5, -0.28 / high)
    axes.yaxis.set_label_coords(-0.6 / wide, 0.5)
    # A multiplier such as 1e-6 goes above the values, clear of the title.
    axes.yaxis.offsetText.set(x=-0.07 / wide, ha="right", va="bottom")
    return axes


def _left_out(terms: int, eval_sets: int) -> str:
    limits = ((MOST_TERMS, terms, "reward term"), (len(EVAL_STYLES), eval_sets, "evaluation set"))
    cuts = [f"the first {most} of {count(found, noun)}" for most, found, noun in limits if found > most]
    return f"Showing {' and '.join(cuts)}. The tables hold them all." if cuts else ""


def _draw_legend(figure: Any, panels: list[Panel], eval_styles: Mapping[str, Style], has_resumes: bool) -> float:
    """Returns the legend's height."""
    from matplotlib.lines import Line2D

    windows = {smoothing_window(len(panel.train.values)) for panel in panels if panel.train}
    entries = []
    if smoothing := windows - {1}:
        detail = f"{max(smoothing):,}-point moving average" if len(smoothing) == 1 else "moving average"
        entries += [("train", RAW_STYLE), (f"train, {detail}", TRAIN_STYLE)]
    elif windows:
        entries.append(("train", TRAIN_STYLE))
    entries += [(shortened(name, 8.5, 3.2), style) for name, style in eval_styles.items()]
    if has_resumes:
        entries.append(("resume", RESUME_STYLE))
    widths = [KEY_WIDTH + width(name, 8.5) for name, _ in entries]
    columns = len(entries) if sum(widths) <= INNER else int(INNER / max(widths))
    keys = [Line2D([], [], label=name, **style) for name, style in entries]
    legend = figure.legend(handles=keys, ncols=columns, fontsize=8.5, loc="upper left", borderaxespad=0)
    legend.set_bbox_to_anchor((LEFT, -TITLE_HEIGHT), _from_top(figure))
    return LEGEND_ROW * math.ceil(len(entries) / columns)


def _name_resumes(axes: Any, resumes: Resumes) -> None:
    """Write each resumed run's name beside its resume line, if there is room before the next line."""
    runs: dict[int, list[str]] = {}
    for step, run_id in sorted(resumes):
        runs.setdefault(step, []).append(run_id)
    low, high = axes.get_xlim()
    places = [LEFT + INNER * (step - low) / (high - low) for step in runs]
    taken = LEFT
    for x, limit, (step, run_ids) in zip(places, [*places[1:], WIDTH], runs.items(), strict=False):
        name = shortened(", ".join(run_ids), 7.5, INNER / 2)
        room, align = limit - x - 0.08, "left"
        if limit == WIDTH and width(name, 7.5) > room and x - taken > room:
            room, align = x - taken, "right"
        if room >= min(width(name, 7.5), 0.7):
            axes.text(
                step, 1.02, shortened(name, 7.5, room), color=MUTED, ha=align, transform=axes.get_xaxis_transform()
            )
        taken = x + min(width(name, 7.5), room) + 0.1
