"""Compute a report from a dataset. `report`, `release` and `verify` all do it here."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

from hubpub.commands.report import documents, selection
from hubpub.commands.report.benchmark_documents import benchmark_figure_files, benchmark_files
from hubpub.commands.report.benchmarks import Benchmarks, only_evaluated
from hubpub.commands.report.curves import read_curves
from hubpub.commands.report.options import ReportOptions
from hubpub.commands.report.results import PASS_AT, Comparison, ReportGroup
from hubpub.dataset.chains import Chain
from hubpub.dataset.dataset import Dataset, readable_tables
from hubpub.dataset.examples import extremes
from hubpub.dataset.records import Example
from hubpub.errors import InputError
from hubpub.metrics.benchmark_table import BenchmarkRow
from hubpub.metrics.groups import Group, comparable, group_chains
from hubpub.metrics.steps import compared_step
from hubpub.render.templates import render
from hubpub.wording import SHOWN_NAMES

_MOST_NOTES = 4


@dataclass(frozen=True)
class Report:
    options: ReportOptions
    groups: Sequence[ReportGroup]
    benchmarks: Sequence[BenchmarkRow]
    notes: Sequence[str]
    # By name. The tables are what a release stands for.
    tables: Mapping[str, str]
    others: Mapping[str, str | bytes]

    @cached_property
    def files(self) -> dict[str, bytes]:
        contents = {**self.others, **self.tables}.items()
        return {name: one.encode(errors="backslashreplace") if isinstance(one, str) else one for name, one in contents}


def compute_report(dataset: Dataset, options: ReportOptions, name: str, *, only_tables: bool = False) -> Report:
    """`name` is the dataset's, for messages."""
    with readable_tables(name):
        return _computed(dataset, options, name, only_tables)


def _computed(dataset: Dataset, options: ReportOptions, name: str, only_tables: bool) -> Report:
    evaluated = only_evaluated(dataset)
    selected, wanted, on_selection = selection.select_chains(dataset, options, name, evaluated)
    chains = {one.id: one for one in selected}
    settings = {one.id: one.settings for one in selected}
    grouped = group_chains(settings, options.group_by) if chains or options.group_by != ("run_id",) else []
    doubts = [] if options.group_by else list(selection.on_grouping(grouped, chains))
    # What has only evaluations can be renamed too.
    singles = [Group(one, [one], {}) for one in evaluated if all(group.name != one for group in grouped)]
    named = selection.renamed([*grouped, *singles], options.rename, chains)
    grouped, names = named[: len(grouped)], {one.chains[0]: one.name for one in named[len(grouped) :]}
    curves, on_curves = read_curves(selected, options.metric)
    benchmarks = Benchmarks(dataset, grouped, chains, options, set(evaluated) - set(wanted), names)
    # A baseline alone is no result at the step that was asked for.
    has_scores = any(options.step is None or (row.step or 0) == options.step for row in benchmarks.rows)
    if not has_scores:
        _check_step(options.step, selected, benchmarks)
    comparison = Comparison(grouped, chains, curves, options)
    groups, has_results = comparison.groups, any(group.metrics for group in comparison.groups)
    if not has_results and (not has_scores or options.metric or options.pass_at):
        why = " ".join([*comparison.remarks(SHOWN_NAMES), *on_curves, *benchmarks.remarks])
        advice = "Name a column with --metric, or give --pass-at."
        raise InputError(
            f"{name} gives no result. {why}" if why else f"{name} has no reward, accuracy or loss by step. {advice}"
        )
    remarks = [*comparison.remarks(), *on_selection, *on_curves]
    tables = documents.result_files(groups, remarks, options.correct) if has_results else {}
    tables |= benchmark_files(benchmarks.rows, [*benchmarks.remarks, *on_selection]) if benchmarks.rows else {}
    tables |= documents.hyperparameter_files(groups, comparable(settings, options.group_by)) if groups else {}
    others: dict[str, str | bytes] = {}
    if not only_tables:
        others |= documents.figure_files(groups, curves, comparison.steps) if curves else {}
        others |= benchmark_figure_files(benchmarks)
        examples = {group.name: _examples(group, chains, comparison) for group in groups}
        others |= {"examples.md": render("examples.md.jinja", groups=examples)} if groups else {}
    notes = list(comparison.remarks(SHOWN_NAMES))
    if has_results and len(notes) > _MOST_NOTES:
        notes[_MOST_NOTES - 1 :] = ["results.md names the other runs that are left out."]
    compared, furthest = max(comparison.steps.values(), default=0), max((one.end for one in selected), default=0)
    if options.step is None and furthest > 1.5 * compared > 0:
        notes.append(f"The results are at step {compared:,}, and a run got to {furthest:,}. --step compares elsewhere.")
    notes += [*benchmarks.remarks, *benchmarks.advice, *on_selection, *on_curves, *doubts]
    return Report(options, benchmarks.with_scores(groups), benchmarks.rows, notes, tables, others)


def _check_step(step: int | None, chains: Sequence[Chain], benchmarks: Benchmarks) -> None:
    evaluated = (at for by_step in benchmarks.comparison.by_step.values() for at in by_step if at)
    if step is not None and step > (furthest := max([*(one.end for one in chains), *evaluated], default=0)):
        raise InputError(f"--step {step}: no run got further than step {max(furthest, 0):,}.")


def _examples(group: ReportGroup, chains: Mapping[str, Chain], comparison: Comparison) -> list[Example]:
    """The best and the worst generations of a group's compared evaluation, or else of its first chain's last step."""
    recent = [comparison.evaluations[chain_id] for chain_id in group.runs]
    last = max((step for steps in recent for step in steps), default=0)
    step = comparison.steps.get(PASS_AT, compared_step(((sorted(steps), last) for steps in recent), last))
    places = [place for steps in recent for at, found in steps.items() if at == step for place in found]
    first = chains[group.runs[0]]
    if not places:
        _, places = next(chain(first.evaluations(), first.generations(only_eval=False)), (0, []))
    examples = [one for place in places for one in place.examples()]
    return [examples[position] for position in extremes([example.reward for example in examples])]
