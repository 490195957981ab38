"""Compare the groups at one step: each one's results, and the chains that are left out of them."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import dropwhile, islice
from typing import Any

import numpy as np

from hubpub.commands.report.curves import CurvesByMetric
from hubpub.commands.report.options import Correct, ReportOptions
from hubpub.commands.report.pass_at import NO_SCORES, PassRates, Samples, pass_rates, problems_before
from hubpub.dataset.chains import STEPLESS, Chain, GenerationsAt
from hubpub.errors import InputError
from hubpub.formats import strict_json
from hubpub.metrics.generation_rows import Unclear
from hubpub.metrics.groups import Group
from hubpub.metrics.intervals import mean_and_margin
from hubpub.metrics.steps import compared_step, reached_by_most
from hubpub.run import GENERATIONS
from hubpub.runtime.parallel import ordered_map
from hubpub.wording import some

PASS_AT = "pass@k"
# Finding all of a large run's evaluations would take a request for each row group.
_RECENT_EVALUATIONS = 12


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """A metric's mean over a group's chains, with its 95% Student's t interval."""

    # None if it is too large for a float.
    mean: float | None
    # None for one chain.
    low: float | None
    high: float | None
    n: int
    step: int | None

    @classmethod
    def of(cls, values: Sequence[float], step: int) -> "Estimate":
        mean, margin = mean_and_margin(np.array(values))
        low, high = (None, None) if margin is None else strict_json.finite([float(mean - margin), float(mean + margin)])
        at = None if step == STEPLESS else step
        return cls(mean=strict_json.finite(float(mean)), low=low, high=high, n=len(values), step=at)


@dataclass(frozen=True, kw_only=True)
class LeftOut:
    run: str
    metric: str
    reason: str


@dataclass(frozen=True, kw_only=True)
class ReportGroup:
    name: str
    runs: tuple[str, ...]
    settings: dict[str, Any]
    metrics: dict[str, Estimate] = field(default_factory=dict)
    # One for each chain that has pass@k.
    evaluations: list[Samples] = field(default_factory=list)
    left_out: list[LeftOut] = field(default_factory=list)


class Comparison:
    """`groups` have their results, and `steps` is each metric's compared step."""

    def __init__(
        self, grouped: Sequence[Group], chains: Mapping[str, Chain], curves: CurvesByMetric, options: ReportOptions
    ) -> None:
        self.groups = [ReportGroup(name=one.name, runs=tuple(one.chains), settings=one.settings) for one in grouped]
        self.steps: dict[str, int] = {}
        self._chains, self._curves, self._options = chains, curves, options
        for metric, by_chain in curves.items():
            values = {
                one: dict(zip(map(int, steps), ys.tolist(), strict=True)) for one, (steps, ys) in by_chain.items()
            }
            self._compare(metric, values, self._limit(list(values)), lambda _group, _chain, value: [value], [metric])
        evaluated = [one for one, chain in chains.items() if next(chain.evaluations(), None)] if options.correct else []
        limit = self._limit(evaluated or list(chains)) if chains else 0
        self.evaluations = _recent_evaluations(list(chains.values()), limit)
        if options.correct:
            self._add_pass_at(options.correct, evaluated, limit)

    def _limit(self, holders: Sequence[str]) -> int:
        """The step that most chains reached. Those with no metric in common, as SFT beside RL, do not count."""
        if self._options.step is not None:
            return self._options.step
        peers = set(holders).union(*(one for one in self._curves.values() if not one.keys().isdisjoint(holders)))
        return reached_by_most(self._chains[chain_id].end for chain_id in peers)

    def _add_pass_at(self, text: str, evaluated: Sequence[str], limit: int) -> None:
        options = self._options
        correct = Correct.parse(text, {name for chain in self._chains.values() for name in chain.columns(GENERATIONS)})

        @cache
        def measured(chain_id: str) -> PassRates:
            return pass_rates(chain_id, self.evaluations[chain_id][self.steps[PASS_AT]], options, correct)

        def rates(group: ReportGroup, chain_id: str, _: object) -> list[float]:
            found, step = measured(chain_id), self.steps[PASS_AT]
            # Nothing was logged after these rows, so the run may have crashed while it wrote them.
            if not found.is_confirmed and self._chains[chain_id].end == step:
                usual = [problems_before(step, self._chains[chain_id], options)]
                for other in (other for other in group.runs if step in self.evaluations[other]):
                    with suppress(Unclear):
                        usual.append(measured(other).samples.problems)
                if found.samples.problems < max(usual):
                    raise Unclear(
                        f"its evaluation breaks off after {found.samples.problems:,} of {max(usual):,} problems"
                    )
            group.evaluations.append(found.samples)
            return found.rates

        recent = {chain_id: self.evaluations[chain_id] for chain_id in evaluated}
        self._compare(PASS_AT, recent, limit, rates, [f"pass@{k}" for k in options.pass_at])
        reasons = {one.reason for group in self.groups for one in group.left_out if one.metric == PASS_AT}
        if NO_SCORES in reasons and not any(group.evaluations for group in self.groups):
            raise InputError(f"--correct {text}: it holds no number in the evaluations. Name a column of 0 and 1.")

    def _compare(
        self,
        metric: str,
        by_chain: Mapping[str, Mapping[int, Any]],
        limit: int,
        measure: Callable[[ReportGroup, str, Any], list[float]],
        names: Sequence[str],
    ) -> None:
        """`by_chain` has what each chain logged at each step, and `measure` makes of that a value for each name."""
        is_fixed = self._options.step is not None
        logged = ((sorted(steps), self._chains[chain_id].end) for chain_id, steps in by_chain.items())
        found = None if is_fixed else compared_step(logged, limit)
        step = self.steps[metric] = limit if found is None else found
        for group in self.groups:
            # A group that never logs a metric just has no number.
            if metric != PASS_AT and by_chain.keys().isdisjoint(group.runs):
                continue
            values: dict[str, list[float]] = {}
            for chain in map(self._chains.__getitem__, group.runs):
                try:
                    value = _value_at(step, chain, by_chain.get(chain.id), metric)
                    if (run_id := chain.run_at(step)) in values:
                        raise Unclear(f"it shares that step with another chain, as both began as {run_id}")
                    values[run_id] = measure(group, chain.id, value)
                except Unclear as doubt:
                    group.left_out.append(LeftOut(run=chain.id, metric=metric, reason=str(doubt)))
            for name, column in zip(names, zip(*values.values(), strict=True), strict=False):
                group.metrics[name] = Estimate.of(column, step)

    def remarks(self, most: int | None = None) -> Iterator[str]:
        """A sentence for each kind of reason for which chains are left out. It names `most` of them."""
        reasons: dict[str, dict[str, list[LeftOut]]] = defaultdict(lambda: defaultdict(list))
        for one in (one for group in self.groups for one in group.left_out):
            reasons[re.sub(r"-?\d[\d.,e-]*", "", one.reason)][one.run].append(one)
        for by_chain in reasons.values():
            (first, *others), reason = by_chain, next(iter(by_chain.values()))[0].reason
            metrics = some(dict.fromkeys(one.metric for found in by_chain.values() for one in found))
            also = f" Likewise {some(others, most or len(others))}." if others else ""
            yield f"{first} is left out of {metrics}, as {reason}.{also}"


def _recent_evaluations(chains: Sequence[Chain], limit: int) -> dict[str, dict[int, list[GenerationsAt]]]:
    """Each chain's last one up to `limit`. Earlier ones are searched for only if those are not all at one step."""

    def last(most: int, chain: Chain) -> tuple[str, dict[int, list[GenerationsAt]]]:
        return chain.id, dict(islice(dropwhile(lambda found: found[0] > limit, chain.evaluations()), most))

    found = dict(ordered_map(partial(last, 1), chains))
    if len({step for steps in found.values() for step in steps}) > 1:
        return dict(ordered_map(partial(last, _RECENT_EVALUATIONS), chains))
    return found


def _value_at(step: int, chain: Chain, logged: Mapping[int, Any] | None, metric: str) -> Any:
    if logged and step in logged:
        return logged[step]
    if STEPLESS < chain.end < step:
        raise Unclear(f"it ended at step {chain.end:,}, before step {step:,}")
    if logged is None:
        raise Unclear("it has no evaluation generations" if metric == PASS_AT else "it did not log that")
    earlier = [one for one in logged if STEPLESS < one < step]
    raise Unclear(f"it has no value at step {step:,}" + (f", but at {max(earlier):,}" if earlier else ""))
