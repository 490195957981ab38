"""The report's files: the figure with its caption, the tables and the examples."""

import math
from collections.abc import Iterable, Mapping, Sequence

from hubpub.commands.report.results import CurvesByMetric, Estimate, ReportGroup
from hubpub.metrics import settings
from hubpub.metrics.names import better_direction
from hubpub.metrics.settings import Settings
from hubpub.metrics.sketches import Points
from hubpub.render.comparison import MOST_LINES, Line, Plot, band_caption, draw_comparison
from hubpub.render.curve_math import smoothed, smoothing_window
from hubpub.render.templates import markdown_text, render
from hubpub.render.text_tables import Cell, csv_table, latex_table, latex_text, markdown_table

# Shorter curves are drawn as logged.
_FEWEST_TO_SMOOTH = 100
_RESULTS_CAPTION = (
    "Mean ± half the 95% Student's t interval over n runs, at the last step that all runs of a group logged. "
    "Bold marks a result whose interval is better than every other group's, without overlap."
)


def figure_files(groups: Sequence[ReportGroup], curves: CurvesByMetric) -> dict[str, str | bytes]:
    plots, is_smoothed, is_ragged = [], False, False
    for metric, by_chain in curves.items():
        logged = [[by_chain[chain_id] for chain_id in group.runs if chain_id in by_chain] for group in groups]
        is_smoothed |= any(len(steps) >= _FEWEST_TO_SMOOTH for chains in logged for steps, _ in chains)
        is_ragged |= any(len({steps.tobytes() for steps, _ in chains}) > 1 for chains in logged)
        lines = [Line(group.name, list(map(_smooth, chains))) for group, chains in zip(groups, logged, strict=True)]
        plots.append(Plot(metric, lines))
    sentences = {
        f"{', '.join(curves)} over training steps.": True,
        band_caption([len(line.chains) for plot in plots for line in plot.lines if line.chains]): True,
        "Runs are interpolated between their logged steps. Thin lines are single runs, at steps that not all runs of "
        "their group reach.": is_ragged,
        "Long curves are smoothed over a twentieth of their length.": is_smoothed,
        f"Only the first {MOST_LINES} groups are drawn.": len(groups) > MOST_LINES,
    }
    caption = " ".join(sentence for sentence, applies in sentences.items() if applies)
    pdf, png = draw_comparison(plots, ("pdf", "png"), for_paper=True)
    latex = render("figure.tex.jinja", caption=latex_text(caption))
    return {
        "figure.pdf": pdf,
        "figure.png": png,
        "figure.tex": latex,
        "figure.md": f"![The groups compared](figure.png)\n\n{markdown_text(caption)}\n",
    }


def _smooth(points: Points) -> Points:
    steps, values = points
    return points if len(steps) < _FEWEST_TO_SMOOTH else (steps, smoothed(values, smoothing_window(len(steps)), []))


def result_rows(groups: Sequence[ReportGroup]) -> list[list[str | Cell]]:
    """The results for reading, with the header first. Steps get a column if each group has just one."""
    metrics = list(dict.fromkeys(metric for group in groups for metric in group.metrics))
    steps = [{estimate.step for estimate in group.metrics.values()} for group in groups]
    has_one_step = all(len(group_steps) < 2 for group_steps in steps)
    winners = {metric: _winner(metric, groups) for metric in metrics}
    rows: list[list[str | Cell]] = [["Group", "n", *(["Step"] if has_one_step else []), *metrics]]
    for group, group_steps in zip(groups, steps, strict=True):
        n, step = len(group.runs), next(iter(group_steps), None)
        step_cells = ["-" if step is None else f"{step:,}"] if has_one_step else []
        cells = [Cell(_spelt(group.metrics.get(name), n, not has_one_step), winners[name] is group) for name in metrics]
        rows.append([group.name, str(n), *step_cells, *cells])
    return rows


def _spelt(estimate: Estimate | None, runs: int, with_step: bool) -> str:
    if not estimate or estimate.mean is None:
        return "-"
    size = max(abs(estimate.mean), abs(estimate.high or 0))
    digits = (
        ".3e" if size >= 1e9 or 0 < size < 1e-3 else f".{max(0, 4 - max(0, math.floor(math.log10(size or 0.1)) + 1))}f"
    )
    margin = "" if estimate.high is None else f" ± {estimate.high - estimate.mean:{digits}}"
    remarks = [f"step {estimate.step:,}"] if with_step and estimate.step is not None else []
    remarks += [f"n = {estimate.n}"] if estimate.n != runs else []
    return f"{estimate.mean:{digits}}{margin}" + (f" ({', '.join(remarks)})" if remarks else "")


def _winner(metric: str, groups: Sequence[ReportGroup]) -> ReportGroup | None:
    """The group whose interval beats all others at one step, for a metric whose better direction is known."""
    sign, estimates = better_direction(metric), [group.metrics.get(metric) for group in groups]
    spans = [
        sorted((sign * result.low, sign * result.high))
        for result in estimates
        if result and result.low is not None and result.high is not None
    ]
    if not sign or not 1 < len(spans) == len(groups) or len({result and result.step for result in estimates}) > 1:
        return None
    best = spans.index(max(spans))
    return groups[best] if all(spans[best][0] > high for at, (_, high) in enumerate(spans) if at != best) else None


def result_files(groups: Sequence[ReportGroup]) -> dict[str, str]:
    rows = result_rows(groups)
    exact = [
        [group.name, metric, result.mean, result.low, result.high, result.n, result.step]
        for group in groups
        for metric, result in group.metrics.items()
    ]
    return {
        "results.md": f"{markdown_table(rows)}\n{_RESULTS_CAPTION}\n",
        "results.tex": latex_table(rows, _RESULTS_CAPTION, "results"),
        "results.csv": csv_table([["group", "metric", "mean", "low", "high", "n", "step"], *exact]),
    }


def hyperparameter_files(groups: Sequence[ReportGroup], by_chain: Mapping[str, Settings]) -> dict[str, str]:
    runs = dict(zip(by_chain, settings.aligned(by_chain.values()), strict=True))
    keys = {key for run in runs.values() for key in run}
    varied = settings.varied(list(runs.values()))
    main = [
        key for key in (*keys & {"source_model"}, *settings.main_settings(dict.fromkeys(keys))) if key not in varied
    ]

    def cell(key: str, chain_ids: Iterable[str]) -> str:
        return "; ".join(dict.fromkeys(settings.spelt(runs[run][key]) for run in chain_ids if key in runs[run])) or "-"

    rows = [
        ["Hyperparameter", *(group.name for group in groups)],
        *(
            [key, *(cell(key, group.runs) for group in groups)]
            for key in (*varied, *main, *sorted(keys - {*varied, *main}))
        ),
    ]
    # A page has room neither for all settings, nor for a column for each group.
    by_group = [["Group", *varied], *([group.name, *(cell(key, group.runs) for key in varied)] for group in groups)]
    shared = [["Hyperparameter", "Value"], *([key, cell(key, runs)] for key in main)]
    tables = [latex_table(by_group, "The hyperparameters that differ.", "varied-hyperparameters")] if varied else []
    tables += [latex_table(shared, "The main hyperparameters that do not differ.", "hyperparameters")] if main else []
    return {
        "hyperparameters.md": markdown_table(rows),
        "hyperparameters.tex": "\n".join(tables) or "% The runs recorded none of the usual hyperparameters.\n",
        "hyperparameters.csv": csv_table(rows),
    }
