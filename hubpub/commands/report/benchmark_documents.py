"""The report's files on benchmarks: the table, and the figure of scores over steps."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import astuple, fields, replace

import numpy as np

from hubpub.benchmark import Conditions, mean_scores
from hubpub.commands.report.benchmarks import Benchmarks
from hubpub.commands.report.documents import figure_documents, on_lines
from hubpub.dataset.benchmarks.comparison import ResultsByStep
from hubpub.metrics.benchmark_table import BenchmarkRow
from hubpub.metrics.sketches import Points
from hubpub.render.benchmark_table import TEXT_COLUMNS, benchmark_caption, benchmark_cells
from hubpub.render.comparison import PAPER, PAPER_WIDE
from hubpub.render.plots import Plot, line_at
from hubpub.render.templates import markdown_text
from hubpub.render.text_tables import csv_table, latex_sections, markdown_table
from hubpub.wording import task_label

# As many as fill a page.
_MOST_PANELS = 24
_MOST_STACKED = 2


def benchmark_files(rows: Sequence[BenchmarkRow], remarks: Sequence[str]) -> dict[str, str]:
    cells, paragraphs = benchmark_cells(rows), [*filter(None, [" ".join(benchmark_caption(rows))]), *remarks]
    markdown = [markdown_table(cells, TEXT_COLUMNS), *(f"{markdown_text(one)}\n" for one in paragraphs)]
    sections = defaultdict(list)
    for task, metric, *others in cells[1:]:
        sections[f"{task}: {metric}"].append(others)
    caption = " ".join(["Benchmark results.", *paragraphs]).replace("`", "")
    return {
        "benchmarks.md": "\n".join(markdown),
        "benchmarks.tex": latex_sections(cells[0][2:], sections, caption, "benchmarks"),
        "benchmarks.csv": csv_table([[field.name for field in fields(BenchmarkRow)], *map(astuple, rows)]),
    }


def benchmark_figure_files(benchmarks: Benchmarks) -> dict[str, str | bytes]:
    """No files unless a task was evaluated at several steps."""
    if not (ranked := list(_plots(benchmarks))):
        return {}
    # Every task gets a panel before any gets a second.
    chosen = sorted(range(len(ranked)), key=lambda at: ranked[at][0])[:_MOST_PANELS]
    plots = [ranked[at][1] for at in sorted(chosen)]
    sentences = ["Benchmark scores over training steps.", *on_lines(plots)]
    if any(plot.references for plot in plots):
        sentences.append("A grey level line is a baseline.")
    if len(plots) < len(ranked):
        sentences.append(f"Only {len(plots)} of {len(ranked):,} scores are drawn.")
    columns = 2 if len(plots) == 4 else 3 if len(plots) <= 9 else 4
    layout = PAPER if len(plots) <= _MOST_STACKED else replace(PAPER_WIDE, columns=columns)
    return figure_documents(plots, sentences, layout, "benchmarks_figure", "benchmarks")


def _plots(benchmarks: Benchmarks) -> Iterator[tuple[int, Plot]]:
    """A panel for each task's conditions and metric, with the metric's place among the task's."""
    comparison, levels = benchmarks.comparison, defaultdict(list)
    for row in benchmarks.baseline_rows():
        levels[row.task, row.variant, row.metric].append(row)
    curves: dict[Conditions, dict[str, dict[str, Points]]] = defaultdict(lambda: defaultdict(dict))
    for chain_id, by_step in comparison.by_step.items():
        for (conditions, metric), points in _curves(by_step).items():
            curves[conditions][metric][chain_id] = points
    for conditions, compared in comparison.compared.items():
        variant, names = comparison.variants[conditions], {group.name for group in comparison.groups}
        step = next((one.step for one in compared if one.name in names), None) or 0
        for place, (metric, by_chain) in enumerate(curves[conditions].items()):
            if all(len(steps) == 1 for steps, _ in by_chain.values()):
                continue
            lines = [
                line_at(
                    step, benchmarks.name(group.name), {one: by_chain[one] for one in group.chains if one in by_chain}
                )
                for group in comparison.groups
            ]
            bases = levels[conditions.task, variant, metric]
            # Where several groups are their own baselines, their lines start there.
            references = {row.model: row.mean for row in bases if row.step is None or len(bases) == 1}
            yield place, Plot(task_label(conditions.task, variant), lines, references, metric)


def _curves(by_step: ResultsByStep) -> dict[tuple[Conditions, str], Points]:
    """As in the table, repeated evaluations are averaged."""
    scores: dict[tuple[Conditions, str], dict[int, float]] = defaultdict(dict)
    for step in sorted(step for step in by_step if step is not None):
        for score in mean_scores(state.record.result for state in by_step[step]):
            scores[score.conditions, score.metric][step] = score.value
    return {key: (np.array(list(own), float), np.array(list(own.values()))) for key, own in scores.items()}
