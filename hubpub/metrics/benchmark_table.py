"""The benchmark table: each model's scores by task, against its baseline. The report and both cards show it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from hubpub.benchmark import BenchmarkScore, Conditions, ProblemScores, TaskResult, mean_over_repeats
from hubpub.metrics.intervals import mean_and_margin
from hubpub.metrics.paired import paired
from hubpub.metrics.settings import spelt
from hubpub.runtime.ordering import natural_order
from hubpub.wording import task_label


class Measured(NamedTuple):
    """A result, and how to get the scores of its problems, which is done only for a difference."""

    result: TaskResult
    by_problem: Callable[[BenchmarkScore], ProblemScores | None]


@dataclass(frozen=True)
class Entrant:
    """A group of chains at one step, or one model."""

    name: str
    # The results of each seed.
    seeds: Sequence[Sequence[Measured]]
    step: int | None = None
    # The name of the entrant that it is compared with.
    baseline: str | None = None


@dataclass(frozen=True, kw_only=True)
class BenchmarkRow:
    task: str
    # What tells these conditions from the task's others, and whether it is partial. Mostly empty.
    variant: str
    metric: str
    model: str
    step: int | None
    # Over seeds, with the 95% Student's t interval.
    mean: float
    low: float | None
    high: float | None
    n: int
    # The most evaluations of one seed that its score is the mean of.
    evaluations: int
    problems: int | None
    higher_is_better: bool | None = None
    baseline: str | None = None
    # From the baseline, with the 95% interval over problems.
    difference: float | None = None
    difference_low: float | None = None
    difference_high: float | None = None
    gained: int | None = None
    lost: int | None = None
    # Why it has no difference or no interval of it, although it has a baseline.
    reason: str | None = None

    @property
    def label(self) -> str:
        return task_label(self.task, self.variant)


# For each seed, its evaluations of one task and metric.
_Seeds = list[list[tuple[Measured, BenchmarkScore]]]


def benchmark_rows(entrants: Sequence[Entrant]) -> list[BenchmarkRow]:
    """By task and metric, and then in the entrants' order."""
    cells: dict[tuple[Conditions, str], dict[str, _Seeds]] = defaultdict(lambda: defaultdict(list))
    for entrant in entrants:
        for seed in entrant.seeds:
            own = defaultdict(list)
            for measured in seed:
                for score in (score for score in measured.result.scores if score.finite is not None):
                    own[measured.result.conditions, score.metric].append((measured, score))
            for key, evaluations in own.items():
                cells[key][entrant.name].append(evaluations)
    labels = variants(measured.result for entrant in entrants for seed in entrant.seeds for measured in seed)
    by_name = {entrant.name: entrant for entrant in entrants}
    rows = []
    for conditions, metric in sorted(cells, key=lambda key: (natural_order(key[0].task), labels[key[0]], key[1])):
        for name, seeds in (cell := cells[conditions, metric]).items():
            row = _row(by_name[name], seeds, labels[conditions])
            rows.append(_with_difference(row, seeds, cell.get(row.baseline)) if row.baseline else row)
    return rows


def variants(results: Iterable[TaskResult]) -> dict[Conditions, str]:
    """For each of a task's conditions, what tells it from the others."""
    by_task: dict[str, dict[Conditions, dict[str, Any]]] = defaultdict(dict)
    for result in results:
        facts = {"version": result.task_version, "shots": result.shots, **result.sampling}
        by_task[result.task][result.conditions] = facts
    return {conditions: _variant(conditions, alike) for alike in by_task.values() for conditions in alike}


def _variant(conditions: Conditions, alike: Mapping[Conditions, Mapping[str, Any]]) -> str:
    # Two harnesses differ in nearly everything, so their names are enough.
    parts = [conditions.harness] if any(one.harness != conditions.harness for one in alike) else []
    alike = {one: facts for one, facts in alike.items() if one.harness == conditions.harness}
    facts, keys = alike[conditions], dict.fromkeys(key for other in alike.values() for key in other)
    differing = [key for key in keys if any(other.get(key) != facts.get(key) for other in alike.values())]
    parts += [f"{key}={spelt(facts[key])}" for key in differing if facts.get(key) is not None]
    twins = (one for one, other in alike.items() if other == facts and one.is_partial == conditions.is_partial)
    if any(one.setup_id != conditions.setup_id for one in twins):
        parts.append(f"setup #{conditions.setup_id}")
    if conditions.is_partial:
        parts.append("partial" if conditions.problems is None else f"partial: {conditions.problems:,}")
    return ", ".join(parts)


def _means(seeds: _Seeds) -> list[float]:
    return [mean_over_repeats([(measured.result, score) for measured, score in evaluations]) for evaluations in seeds]


def _row(entrant: Entrant, seeds: _Seeds, variant: str) -> BenchmarkRow:
    (first, score), (mean, margin) = seeds[0][0], mean_and_margin(np.array(_means(seeds)))
    sizes = {measured.result.problems for evaluations in seeds for measured, _ in evaluations}
    # The spread of huge scores, as an untrained model's perplexity, overflows.
    low, high = (
        (float(mean - margin), float(mean + margin)) if margin is not None and np.isfinite(margin) else [None] * 2
    )
    return BenchmarkRow(
        task=first.result.task,
        variant=variant,
        metric=score.metric,
        model=entrant.name,
        step=entrant.step,
        mean=float(mean),
        low=low,
        high=high,
        n=len(seeds),
        evaluations=max(map(len, seeds)),
        problems=sizes.pop() if len(sizes) == 1 else None,
        higher_is_better=score.higher_is_better,
        baseline=entrant.baseline,
    )


def _with_difference(row: BenchmarkRow, seeds: _Seeds, baseline: _Seeds | None) -> BenchmarkRow:
    if not baseline:
        return replace(row, reason="the baseline has no result under the same conditions")
    everyone = (*seeds, [one for evaluations in baseline for one in evaluations])
    read = [[measured.by_problem(score) for measured, score in evaluations] for evaluations in everyone]
    *trained, base = known = [list(filter(None, evaluations)) for evaluations in read]
    sizes = {measured.result.problems for evaluations in everyone for measured, _ in evaluations} - {None}
    if len(sizes) > 1 or len({frozenset(one) for evaluations in known for one in evaluations}) > 1:
        return replace(row, reason="the evaluations do not have the same problems")
    row = replace(row, difference=row.mean - fmean(_means(baseline)))
    if known != read:
        return replace(row, reason="the score is not the mean of published scores of single problems")
    weights = [[measured.result.weight for measured, _ in evaluations] for evaluations in everyone]
    if not (pair := paired(trained, base, weights)):
        return replace(row, reason="there is only one problem")
    gained, lost = (pair.lower, pair.higher) if row.higher_is_better is False else (pair.higher, pair.lower)
    return replace(row, difference_low=pair.low, difference_high=pair.high, gained=gained, lost=lost)
