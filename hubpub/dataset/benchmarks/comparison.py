"""Choose what the benchmark table compares: each group's results at one step, and its baseline's."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from hubpub.benchmark import Conditions
from hubpub.dataset.benchmarks.state import ResultState
from hubpub.dataset.lineage import placement
from hubpub.dataset.records import RunRecord, digest
from hubpub.errors import InputError
from hubpub.metrics.benchmark_table import BenchmarkRow, Entrant, benchmark_rows, variants
from hubpub.metrics.groups import Group
from hubpub.metrics.steps import compared_step, reached_by_most
from hubpub.runtime.ordering import natural_order
from hubpub.version import __version__
from hubpub.wording import nearest, some

# A chain's results by its own steps. None is for those of no known step.
ResultsByStep = dict[int | None, list[ResultState]]


class Compared(NamedTuple):
    """An `Entrant`, before any sample is read."""

    name: str
    seeds: list[list[ResultState]]
    step: int | None = None
    baseline: str | None = None

    @property
    def entrant(self) -> Entrant:
        return Entrant(self.name, [[state.measured for state in seed] for seed in self.seeds], self.step, self.baseline)


class BenchmarkComparison:
    """`lines` has the runs of each chain in `groups`. The results of the repo's other `runs` are left out.

    A run that is not in the repo is a group by itself, and so is each model that is of no run.
    """

    def __init__(
        self,
        results: Iterable[ResultState],
        groups: Sequence[Group],
        lines: Mapping[str, Sequence[RunRecord]],
        runs: Collection[str],
        *,
        step: int | None = None,
        baseline: str | None = None,
    ) -> None:
        self._results, self._lines, self._step = sorted(results, key=lambda one: one.record.order), lines, step
        of_run: dict[str | None, list[ResultState]] = defaultdict(list)
        for state in self._results:
            of_run[state.record.run_id].append(state)
        absent = [run_id for run_id in of_run if run_id and run_id not in runs and run_id not in lines]
        self.by_step = {chain_id: _along(line, of_run) for chain_id, line in lines.items()}
        self.by_step |= {run_id: _by_step((one.record.step, one) for one in of_run[run_id]) for run_id in absent}
        self._placed: dict[tuple[Conditions, str], list[tuple[int | None, ResultState]]] = defaultdict(list)
        for chain_id, by_step in self.by_step.items():
            for at, states in by_step.items():
                for state in states:
                    self._placed[state.record.result.conditions, chain_id].append((at, state))
        # Under a group's name, a run would count as one more of its seeds.
        taken = {group.name for group in groups}
        everyone = [*groups, *(Group(f"{one} (run)" if one in taken else one, [one], {}) for one in absent)]
        self.groups = [group for group in everyone if any(self.by_step[chain_id] for chain_id in group.chains)]
        self._remarks: dict[str, dict[str, None]] = defaultdict(dict)
        self._given = self._named_baseline(baseline) if baseline else []
        # By the group's name. Where it lacks a task, the group's own results at step 0 stand in.
        self.baselines = {group.name: self._given or self._source_models(group) for group in self.groups}
        shown = {one.record.id for states in (self._given, *self.baselines.values()) for one in states}
        self._others = _by_conditions(one for one in of_run[None] if one.record.id not in shown)
        self._fitting = {name: _by_conditions(states) for name, states in self.baselines.items()}
        self._fitting_given = _by_conditions(self._given)
        self.variants = variants(one.record.result for one in self._results)
        ordered = sorted(self.variants, key=lambda one: (natural_order(one.task), self.variants[one]))
        self.compared = {conditions: found for conditions in ordered if (found := self._compared(conditions))}

    @property
    def remarks(self) -> list[str]:
        return [sentence.replace("{}", some(names), 1) for sentence, names in self._remarks.items()]

    def rows(self, known: Mapping[str, list[BenchmarkRow]] | None = None) -> list[BenchmarkRow]:
        rows = []
        for conditions in self.compared:
            own = (row for _, section in self._sections(conditions, known or {}) for row in section)
            rows += sorted(own, key=lambda row: row.metric)
        return rows

    def sections(self, known: Mapping[str, list[BenchmarkRow]]) -> dict[str, list[BenchmarkRow]]:
        """Each entrant's rows for a task, by a digest of their inputs. `known` saves reading samples."""
        return dict(pair for conditions in self.compared for pair in self._sections(conditions, known))

    def _sections(
        self, conditions: Conditions, known: Mapping[str, list[BenchmarkRow]]
    ) -> Iterator[tuple[str, list[BenchmarkRow]]]:
        by_name = {one.name: one for one in self.compared[conditions]}
        for one in self.compared[conditions]:
            pair = [one, *filter(None, [by_name.get(one.baseline or "")])]
            records = [[[state.record for state in seed] for seed in side.seeds] for side in pair]
            key = digest([__version__, bool(one.baseline), records])
            rows = known[key] if key in known else benchmark_rows([side.entrant for side in pair])
            named = partial(
                replace, model=one.name, step=one.step, baseline=one.baseline, variant=self.variants[conditions]
            )
            yield key, [named(row) for row in rows if key in known or row.model == one.name]

    def _named_baseline(self, name: str) -> list[ResultState]:
        labels = {one.record.label for one in self._results}
        if not (found := [one for one in self._results if name == one.record.label]):
            raise InputError(f"--baseline {name}: no evaluation is of that model. {nearest(name, labels)}")
        if len({one.record.subject for one in found}) > 1:
            raise InputError(f"--baseline {name}: several models have that name. Push one again with --model ID.")
        return found

    def _source_models(self, group: Group) -> list[ResultState]:
        lines = [self._lines.get(chain_id, ()) for chain_id in group.chains]
        sources = {next(filter(None, (run.source_model for run in line)), None) for line in lines}
        own = {run.run_id for line in lines for run in line}
        source = sources.pop() if len(sources) == 1 else None
        # The Hub ignores the case of an id.
        named = [one for one in self._results if source and one.record.model.lower() == source.lower()]
        named = [one for one in named if not (one.record.step and (one.record.run_id in own or one.record.revision))]
        found = [one for one in named if not one.record.revision] or named
        if len({one.record.label.lower() for one in found}) == 1:
            return found
        if not any(0 in self.by_step[chain_id] for chain_id in group.chains):
            why = f"no one evaluation is of the source model, {source}" if source else "no one source model is known"
            self._remark(f"No baseline for {{}}, as {why}.", group.name)
        return []

    def _compared(self, conditions: Conditions) -> list[Compared]:
        logged = {chain_id: _by_step(self._placed.get((conditions, chain_id), ())) for chain_id in self.by_step}
        step, trained = self._compared_step(logged), []
        bases: dict[str, Compared] = {}
        for group in self.groups:
            base = self._baseline(self.baselines[group.name], self._fitting[group.name][conditions])
            if not (base and base.seeds) and (at_start := self._seeds(group, logged, 0, conditions, remarks=False)):
                base = Compared(f"{group.name} (baseline)", at_start, 0)
            bases |= {base.name: base} if base else {}
            if step != 0 and (seeds := self._seeds(group, logged, step, conditions, remarks=True)):
                trained.append(Compared(group.name, seeds, step, base.name if base else None))
        given, others = self._baseline(self._given, self._fitting_given[conditions]), defaultdict(list)
        for state in self._others[conditions]:
            others[state.record.label, state.record.step].append(state)
        names = {one.name for one in trained}
        for (label, at), states in others.items():
            name = f"{label} ({at})" if label in names else label
            names.add(name)
            trained.append(Compared(name, [states], at, given.name if given else None))
        bases |= {given.name: given} if given else {}
        return [one for one in (*bases.values(), *trained) if one.seeds]

    @staticmethod
    def _baseline(every: Sequence[ResultState], fitting: list[ResultState]) -> Compared | None:
        return Compared(f"{every[0].record.label} (baseline)", [fitting] if fitting else []) if every else None

    def _compared_step(self, logged: Mapping[str, ResultsByStep]) -> int | None:
        """As for any metric. A chain's evaluations show that it got that far, even if its rows are not published."""
        steps = {chain_id: found for chain_id, by_step in logged.items() if (found := sorted(filter(None, by_step)))}
        if self._step is not None or not steps:
            return self._step
        ends = {chain_id: max(own[-1], _end(self._lines.get(chain_id, ()))) for chain_id, own in steps.items()}
        return compared_step(((steps[one], ends[one]) for one in steps), reached_by_most(ends.values()))

    def _seeds(
        self,
        group: Group,
        logged: Mapping[str, ResultsByStep],
        step: int | None,
        conditions: Conditions,
        *,
        remarks: bool,
    ) -> list[list[ResultState]]:
        seeds: dict[str, list[ResultState]] = {}
        is_evaluated = any(logged[chain_id].keys() - {0} for chain_id in group.chains)
        for chain_id in group.chains:
            states, name = logged[chain_id].get(step, []), f"{chain_id} on {conditions.task}"
            if len(models := {one.record.label for one in states}) > 1:
                self._remark(f"Left out, as that step has several models ({some(sorted(models))}): {{}}.", name)
            elif states:
                # Stages that branch from one parent share its steps.
                seeds[states[0].record.id] = states
            elif remarks and is_evaluated and step is not None:
                self._remark(f"Left out, with no result at step {step:,}: {{}}.", name)
        return list(seeds.values())

    def _remark(self, sentence: str, name: str) -> None:
        self._remarks[sentence][name] = None


def _along(line: Sequence[RunRecord], of_run: Mapping[str | None, list[ResultState]]) -> ResultsByStep:
    """Without the checkpoints of steps that a later run did again."""

    def placed() -> Iterator[tuple[int | None, ResultState]]:
        for run, until in zip(line, placement.cut_steps(line), strict=True):
            for state in of_run.get(run.run_id, ()):
                if (step := state.record.step) is None:
                    yield from [(None, state)] if run is line[-1] else []
                elif until is None or step <= until:
                    yield step + run.placed.step_offset, state

    return _by_step(placed())


def _by_step(placed: Iterable[tuple[int | None, ResultState]]) -> ResultsByStep:
    by_step: ResultsByStep = defaultdict(list)
    for step, state in placed:
        by_step[step].append(state)
    return dict(by_step)


def _by_conditions(states: Iterable[ResultState]) -> defaultdict[Conditions, list[ResultState]]:
    found = defaultdict(list)
    for state in states:
        found[state.record.result.conditions].append(state)
    return found


def _end(line: Sequence[RunRecord]) -> int:
    return line[-1].steps[1] + line[-1].placed.step_offset if line and line[-1].steps else 0
