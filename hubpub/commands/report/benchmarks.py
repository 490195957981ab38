"""The benchmark results that a report is about: its table's rows, and each group's scores."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from hubpub.commands.report.options import ReportOptions
from hubpub.commands.report.results import Estimate, ReportGroup
from hubpub.dataset.benchmarks.comparison import BenchmarkComparison
from hubpub.dataset.chains import Chain
from hubpub.dataset.dataset import Dataset
from hubpub.metrics.benchmark_table import BenchmarkRow
from hubpub.metrics.groups import Group
from hubpub.wording import some

_BASELINE = " (baseline)"


@dataclass(frozen=True, kw_only=True)
class BenchmarkEstimate(Estimate):
    """A group's score on a benchmark, which the table of the trainers' metrics does not show."""


def only_evaluated(dataset: Dataset) -> list[str]:
    """The runs that have nothing but evaluations, and the models that are of no run."""
    runs = dataset.index.runs
    return sorted({one.run_id or one.label for one in dataset.index.evaluations.values() if one.run_id not in runs})


def without_scores(groups: Sequence[ReportGroup]) -> list[ReportGroup]:
    """Undo `Benchmarks.with_scores`. It gives no groups if none has another result."""
    logged = [{name: one for name, one in group.metrics.items() if type(one) is Estimate} for group in groups]
    pairs = zip(groups, logged, strict=True) if any(logged) else ()
    return [replace(group, metrics=metrics) for group, metrics in pairs if metrics or not group.metrics]


class Benchmarks:
    """`unwanted` are of `only_evaluated`, and may still be baselines. `names` has what `--rename` calls those."""

    def __init__(
        self,
        dataset: Dataset,
        groups: Sequence[Group],
        chains: Mapping[str, Chain],
        options: ReportOptions,
        unwanted: Collection[str],
        names: Mapping[str, str],
    ) -> None:
        states = list(dataset.result_states().values())
        compare = partial(
            BenchmarkComparison,
            groups=groups,
            lines={chain_id: [state.record for state in chain.states] for chain_id, chain in chains.items()},
            runs={*dataset.index.runs, *unwanted},
            step=options.step,
            baseline=options.baseline or None,
        )
        self.comparison = compare(states)
        baselines = {one.record.label for found in self.comparison.baselines.values() for one in found}
        if hidden := set(unwanted) - baselines - {options.baseline}:
            self.comparison = compare(one for one in states if one.record.run_id or one.record.label not in hidden)
        self._names = {old + end: new + end for old, new in names.items() for end in ("", _BASELINE)}
        self.rows = [
            replace(row, model=self.name(row.model), baseline=row.baseline and self.name(row.baseline))
            for row in self.comparison.rows()
        ]

    def name(self, name: str) -> str:
        return self._names.get(name, name)

    @property
    def remarks(self) -> list[str]:
        compared = (one for entrants in self.comparison.compared.values() for one in entrants)
        records = (state.record for one in compared for seed in one.seeds for state in seed)
        unusable = dict.fromkeys(
            f"{record.label} on {record.result.task} {score.metric}"
            for record in records
            for score in record.result.scores
            if score.finite is None
        )
        remarks = [f"Left out, as the score is no finite number: {some(unusable)}."] if unusable else []
        return [*self.comparison.remarks, *remarks]

    @property
    def advice(self) -> list[str]:
        could_compare = len({row.model for row in self.rows}) > 1 and not self.baseline_rows()
        return ["For differences on the benchmarks, name a model with --baseline."] if could_compare else []

    def with_scores(self, groups: Sequence[ReportGroup]) -> list[ReportGroup]:
        """The groups with their benchmark scores, and then the runs that have nothing else."""
        scored = {group.name: replace(group, metrics=dict(group.metrics)) for group in groups}
        for group in self.comparison.groups:
            name = self.name(group.name)
            scored.setdefault(name, ReportGroup(name=name, runs=tuple(group.chains), settings={}))
        logged = {metric for group in groups for metric in group.metrics}
        for row in (row for row in self.rows if row.model in scored):
            name = f"{row.label}/{row.metric}"
            estimate = BenchmarkEstimate(mean=row.mean, low=row.low, high=row.high, n=row.n, step=row.step)
            scored[row.model].metrics.setdefault(f"{name} (benchmark)" if name in logged else name, estimate)
        return list(scored.values())

    def baseline_rows(self) -> list[BenchmarkRow]:
        return [row for row in self.rows if row.model.endswith(_BASELINE)]
