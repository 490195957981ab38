"""The reward figure's layout. Sizes are fixed, in inches, because automatic layout draws everything twice."""

import math
from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from hubpub.render import curve_panel
from hubpub.render.curve_math import Scale, smoothing_window, step_scale
from hubpub.render.curve_panel import MUTED, Style, draw_panel, draw_resumes
from hubpub.render.fonts import font, label, width
from hubpub.rewards import Curves, Panel
from hubpub.wording import count

MOST_TERMS = 36
DPI = 150
WIDTH, LEFT, RIGHT = 9.0, 0.85, 0.25
INNER = WIDTH - LEFT - RIGHT
TITLE_HEIGHT, LEGEND_ROW, RESUME_ROW = 0.5, 0.2, 0.18
MAIN_HEIGHT, MAIN_BELOW = 2.8, 0.55
TERM_ABOVE, TERM_HEIGHT, TERM_BELOW, TERM_GAP = 0.3, 1.1, 0.28, 0.62
_KEY_WIDTH = 0.34


class _Page:
    """A figure addressed in inches from its top left corner."""

    def __init__(self, height: float) -> None:
        self.height = round(height * DPI) / DPI
        self.figure = Figure(figsize=(WIDTH, self.height), dpi=DPI)

    def text(self, x: float, y: float, text: str, size: float, **style: Any) -> None:
        self.figure.text(x / WIDTH, 1 - y / self.height, text, fontproperties=font(size), **style)

    def axes(self, x: float, y: float, wide: float, high: float, name: str) -> Axes:
        box = (x / WIDTH, 1 - (y + high) / self.height, wide / WIDTH, high / self.height)
        return self.figure.add_axes(box, label=name)

    def key(self, x: float, y: float, style: Style) -> None:
        xs = [(x + offset) / WIDTH for offset in (0, 0.13, 0.26)]
        self.figure.add_artist(Line2D(xs, [1 - y / self.height] * 3, markevery=[1], **style))


def build_figure(curves: Curves, title: str, resumes: Sequence[tuple[int, str]]) -> Figure:
    """The total reward (or else the loss) above a grid of terms. Each Axes is labelled with its panel's name."""
    main, terms = curves.total or curves.loss, curves.terms[:MOST_TERMS]
    panels = [main, *terms] if main else terms
    if not panels:
        return _empty_figure(title)
    eval_labels = list(dict.fromkeys(series.label for panel in panels for series in panel.evals))
    eval_styles = dict(zip(eval_labels, curve_panel.EVAL_STYLES, strict=False))
    resume_steps = sorted({step for step, _ in resumes})
    ends = [int(series.steps[end]) for panel in panels for series in panel.series for end in (0, -1)] + resume_steps
    legend = _flow(_legend_entries(panels, eval_styles, resumes))
    note = _left_out(len(curves.terms), len(eval_labels))
    columns = _column_count(len(terms))

    main_top = TITLE_HEIGHT + LEGEND_ROW * (legend[-1][1] + 1) + (RESUME_ROW if resumes and main else 0) + 0.05
    terms_top = main_top + (MAIN_HEIGHT + MAIN_BELOW if main else 0)
    terms_height = math.ceil(len(terms) / columns) * (TERM_ABOVE + TERM_HEIGHT + TERM_BELOW)
    page = _Page(terms_top + terms_height + (0.25 if terms else 0) + (0.25 if note else 0))
    _draw_heading(page, title, legend)

    x_name = "Step" if curves.has_steps else "Row"
    if main:
        steps = step_scale(min(ends), max(ends), 10)
        axes = page.axes(LEFT, main_top, INNER, MAIN_HEIGHT, main.name)
        draw_panel(axes, main, steps, eval_styles, large=True)
        y_name = {"reward": "Total reward", "loss": "Loss"}.get(main.name, main.name)
        y_name = label(y_name, 9.5, MAIN_HEIGHT)
        page.text(0.18, main_top + MAIN_HEIGHT / 2, y_name, 9.5, rotation=90, ha="center", va="center")
        page.text(LEFT + INNER / 2, main_top + MAIN_HEIGHT + 0.4, x_name, 9.5, ha="center")
        _name_resumes(page, resumes, steps, main_top - 0.06)
    steps = step_scale(min(ends), max(ends), {1: 10, 2: 7, 3: 5, 4: 4}[columns])
    _draw_terms(page, terms, terms_top, steps, eval_styles, x_name)
    for axes in page.figure.axes:
        draw_resumes(axes, resume_steps)
    if note:
        page.text(LEFT, page.height - 0.14, note, 8, color=MUTED)
    return page.figure


def _empty_figure(title: str) -> Figure:
    page = _Page(1.6)
    _draw_heading(page, title, [])
    page.text(LEFT, 0.9, "No reward or loss was logged.", 10, color=MUTED)
    page.text(LEFT, 1.15, "If the reward has another name, give it with --reward-column.", 8.5, color=MUTED)
    return page.figure


def _column_count(terms: int) -> int:
    return {0: 1, 1: 1, 2: 2, 3: 3, 4: 2, 5: 3, 6: 3, 9: 3}.get(terms, 4)


def _left_out(terms: int, eval_sets: int) -> str:
    limits = ((MOST_TERMS, terms, "reward term"), (len(curve_panel.EVAL_STYLES), eval_sets, "evaluation set"))
    cuts = [f"the first {most} of {count(found, noun)}" for most, found, noun in limits if found > most]
    return f"Showing {' and '.join(cuts)}. The tables hold them all." if cuts else ""


def _legend_entries(
    panels: list[Panel], eval_styles: dict[str, Style], resumes: Sequence[tuple[int, str]]
) -> list[tuple[str, Style]]:
    windows = {smoothing_window(len(panel.train.values)) for panel in panels if panel.train}
    entries = []
    if smoothing := windows - {1}:
        detail = f"{max(smoothing):,}-point moving average" if len(smoothing) == 1 else "moving average"
        entries += [("train", curve_panel.RAW_STYLE), (f"train, {detail}", curve_panel.TRAIN_STYLE)]
    elif windows:
        entries.append(("train", curve_panel.TRAIN_STYLE))
    entries += [(label(name, 8.5, 3.2), style) for name, style in eval_styles.items()]
    if resumes:
        entries.append(("resume", curve_panel.RESUME_STYLE))
    return entries


def _flow(entries: list[tuple[str, Style]]) -> list[tuple[float, int, str, Style]]:
    """Give each legend entry its distance from the left and its row."""
    placed, x, row = [], 0.0, 0
    for name, style in entries:
        needed = _KEY_WIDTH + width(name, 8.5)
        if x + needed > INNER:
            x, row = 0.0, row + 1
        placed.append((x, row, name, style))
        x += needed + 0.25
    return placed


def _draw_heading(page: _Page, title: str, legend: list[tuple[float, int, str, Style]]) -> None:
    page.text(LEFT, 0.33, label(title, 12, INNER), 12)
    for x, row, name, style in legend:
        y = TITLE_HEIGHT + LEGEND_ROW * row + 0.06
        page.key(LEFT + x, y, style)
        page.text(LEFT + x + _KEY_WIDTH, y + 0.04, name, 8.5)


def _name_resumes(page: _Page, resumes: Sequence[tuple[int, str]], steps: Scale, y: float) -> None:
    """Write each run's name from its line onwards, where there is room before the next."""
    runs: dict[int, list[str]] = {}
    for step, run_id in sorted(resumes):
        runs.setdefault(step, []).append(run_id)
    places = [LEFT + INNER * (step - steps.low) / (steps.high - steps.low) for step in runs]
    taken = LEFT
    for x, limit, run_ids in zip(places, [*places[1:], WIDTH], runs.values(), strict=False):
        name = ", ".join(run_ids)
        room, align = limit - x - 0.08, "left"
        if limit == WIDTH and width(name, 7.5) > room and x - taken > room:
            room, align = x - taken, "right"
        if room >= min(width(name, 7.5), 0.7):
            name = label(name, 7.5, room)
            page.text(x, y, name, 7.5, color=MUTED, ha=align)
        taken = x + min(width(name, 7.5), room) + 0.1


def _draw_terms(
    page: _Page, terms: list[Panel], top: float, steps: Scale, eval_styles: dict[str, Style], x_name: str
) -> None:
    columns = _column_count(len(terms))
    wide = (INNER - TERM_GAP * (columns - 1)) / columns
    for index, term in enumerate(terms):
        row, column = divmod(index, columns)
        x = LEFT + column * (wide + TERM_GAP)
        y = top + row * (TERM_ABOVE + TERM_HEIGHT + TERM_BELOW) + TERM_ABOVE
        draw_panel(page.axes(x, y, wide, TERM_HEIGHT, term.name), term, steps, eval_styles, large=False)
        page.text(x, y - 0.08, label(term.name, 8.5, wide + RIGHT - 0.05), 8.5)
        if index + columns >= len(terms):
            page.text(x + wide / 2, y + TERM_HEIGHT + 0.35, x_name, 8, ha="center")
