"""The report's files: the figure with its caption, and the tables."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence

from hubpub.commands.report.curves import CurvesByMetric
from hubpub.commands.report.results import PASS_AT, Estimate, ReportGroup
from hubpub.metrics import settings
from hubpub.metrics.names import better_direction
from hubpub.metrics.settings import Settings
from hubpub.metrics.sketches import Points
from hubpub.render.comparison import MOST_LINES, PAPER, Layout, draw_comparison
from hubpub.render.curve_math import smoothed, smoothing_window
from hubpub.render.plots import Line, Plot, caption_of, line_at
from hubpub.render.templates import markdown_text, render
from hubpub.render.text_tables import Cell, csv_table, latex_table, latex_text, markdown_table

# Shorter curves are drawn as logged.
_FEWEST_TO_SMOOTH = 100
_RESULTS_CAPTION = (
    "Mean ± half the 95% Student's t interval over n runs. All groups are compared at the same step. "
    "Bold marks a result whose interval is better than every other group's, without overlap."
)


def figure_files(
    groups: Sequence[ReportGroup], curves: CurvesByMetric, steps: Mapping[str, int]
) -> dict[str, str | bytes]:
    plots = []
    for metric, by_chain in curves.items():
        logged = [{one: _smooth(by_chain[one]) for one in group.runs if one in by_chain} for group in groups]
        lines = [line_at(steps[metric], group.name, own) for group, own in zip(groups, logged, strict=True)]
        plots.append(Plot(metric, lines))
    is_smoothed = any(len(at) >= _FEWEST_TO_SMOOTH for by_chain in curves.values() for at, _ in by_chain.values())
    sentences = [f"{', '.join(curves)} over training steps.", *on_lines(plots, is_smoothed=is_smoothed)]
    return figure_documents(plots, sentences, PAPER, "figure", "comparison")


def on_lines(plots: Sequence[Plot], *, is_smoothed: bool = False) -> Iterator[str]:
    yield caption_of(plots)
    if any(_are_at_other_steps(line) for plot in plots for line in plot.lines):
        yield "Runs are interpolated between their logged steps."
    if is_smoothed:
        yield "Long curves are smoothed over a twentieth of their length."
    if len(plots[0].lines) > MOST_LINES:
        yield f"Only the first {MOST_LINES} groups are drawn."


def figure_documents(
    plots: Sequence[Plot], sentences: Sequence[str], layout: Layout, name: str, label: str
) -> dict[str, str | bytes]:
    caption, (pdf, png) = " ".join(sentences), draw_comparison(plots, ("pdf", "png"), layout)
    environment, width = ("figure", f"{layout.width}in") if layout == PAPER else ("figure*", r"\linewidth")
    names = {"environment": environment, "name": name, "label": label}
    return {
        f"{name}.pdf": pdf,
        f"{name}.png": png,
        f"{name}.tex": render("figure.tex.jinja", caption=latex_text(caption), width=width, **names),
        f"{name}.md": f"![The groups compared]({name}.png)\n\n{markdown_text(caption)}\n",
    }


def _are_at_other_steps(line: Line) -> bool:
    end = min((steps[-1] for steps, _ in line.chains.values()), default=0)
    return len({steps[steps <= end].tobytes() for steps, _ in line.chains.values()}) > 1


def _smooth(points: Points) -> Points:
    steps, values = points
    return points if len(steps) < _FEWEST_TO_SMOOTH else (steps, smoothed(values, smoothing_window(len(steps)), []))


def result_rows(groups: Sequence[ReportGroup]) -> list[list[str | Cell]]:
    """The results for reading, with the header first. The step gets a column if all metrics have the same."""
    steps = {metric: estimate.step for group in groups for metric, estimate in group.metrics.items()}
    steps = dict(sorted(steps.items(), key=lambda item: item[0].startswith("pass@")))
    has_one_step, has_samples = len(set(steps.values())) == 1, any(group.evaluations for group in groups)
    titles = [name if has_one_step or step is None else f"{name} (step {step:,})" for name, step in steps.items()]
    winners = {metric: _winner(metric, groups) for metric in steps}
    rows: list[list[str | Cell]] = [["Group", "n", *(["Step"] if has_one_step else []), *titles]]
    rows[0] += ["Problems", "Samples", "No score"] if has_samples else []
    for group in groups:
        n = max((estimate.n for estimate in group.metrics.values()), default=0)
        step = next((estimate.step for estimate in group.metrics.values()), None)
        step_cells = ["-" if step is None else f"{step:,}"] if has_one_step else []
        cells = [Cell(_spelt(group.metrics.get(name), n), winners[name] is group) for name in steps]
        rows.append([group.name, str(n), *step_cells, *cells, *(_sample_cells(group) if has_samples else [])])
    return rows


def _sample_cells(group: ReportGroup) -> list[str]:
    def span(numbers: list[int]) -> str:
        return f"{min(numbers):,}" if min(numbers) == max(numbers) else f"{min(numbers):,} to {max(numbers):,}"

    if not group.evaluations:
        return ["-"] * 3
    samples, unscored = [one.samples for one in group.evaluations], sum(one.unscored for one in group.evaluations)
    return [span([one.problems for one in group.evaluations]), span(samples), f"{unscored:,} of {sum(samples):,}"]


def _spelt(estimate: Estimate | None, runs: int) -> str:
    if not estimate or estimate.mean is None:
        return "-"
    size = max(abs(estimate.mean), abs(estimate.high or 0))
    digits = (
        ".3e" if size >= 1e9 or 0 < size < 1e-3 else f".{max(0, 4 - max(0, math.floor(math.log10(size or 0.1)) + 1))}f"
    )
    margin = "" if estimate.high is None else f" ± {estimate.high - estimate.mean:{digits}}"
    return f"{estimate.mean:{digits}}{margin}" + (f" (n = {estimate.n})" if estimate.n != runs else "")


def _winner(metric: str, groups: Sequence[ReportGroup]) -> ReportGroup | None:
    """The group whose interval beats all others, for a metric whose better direction is known."""
    sign, estimates = better_direction(metric), [group.metrics.get(metric) for group in groups]
    spans = [
        sorted((sign * result.low, sign * result.high))
        for result in estimates
        if result and result.low is not None and result.high is not None
    ]
    if not sign or not 1 < len(spans) == len(groups):
        return None
    best = spans.index(max(spans))
    return groups[best] if all(spans[best][0] > high for at, (_, high) in enumerate(spans) if at != best) else None


def result_files(groups: Sequence[ReportGroup], remarks: Sequence[str], correct: str | None) -> dict[str, str]:
    rows, caption = result_rows(groups), [_RESULTS_CAPTION]
    if any(group.evaluations for group in groups):
        caption.append(
            f"pass@k is the unbiased estimate, with {correct} as correct. Problems and samples are those of one run, "
            "in all its evaluation sets. A sample with no score counts as wrong."
        )
    header = ["group", "metric", "mean", "low", "high", "n", "step", "left_out", "problems", "samples", "unscored"]
    exact = [_exact_row(group, metric) for group in groups for metric in group.metrics]
    return {
        "results.md": "\n".join([markdown_table(rows), *(f"{markdown_text(one)}\n" for one in (*caption, *remarks))]),
        "results.tex": latex_table(rows, " ".join([*caption, *remarks]).replace("`", ""), "results"),
        "results.csv": csv_table([header, *exact]),
    }


def _exact_row(group: ReportGroup, metric: str) -> list[object]:
    """Its counts are over all of the group's chains."""
    result, is_pass_at = group.metrics[metric], bool(group.evaluations) and metric.startswith("pass@")
    left_out = "; ".join(one.run for one in group.left_out if one.metric == (PASS_AT if is_pass_at else metric))
    counts = zip(*((one.problems, one.samples, one.unscored) for one in group.evaluations), strict=True)
    totals = list(map(sum, counts)) if is_pass_at else [None] * 3
    return [group.name, metric, result.mean, result.low, result.high, result.n, result.step, left_out, *totals]


def hyperparameter_files(groups: Sequence[ReportGroup], runs: Mapping[str, Settings]) -> dict[str, str]:
    """`runs` has each chain's `comparable` settings."""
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
