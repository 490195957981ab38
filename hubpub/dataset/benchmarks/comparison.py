"""Choose what the benchmark table compares: each group's results at one step, and its baseline's."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from hubpub.benchmark import COMMIT, Conditions
from hubpub.dataset.benchmarks.state import ResultState
from hubpub.dataset.benchmarks.ties import is_a_source, is_in_source_folder
from hubpub.dataset.lineage import placement
from hubpub.dataset.records import RunRecord, digest
from hubpub.errors import InputError
from hubpub.metrics.benchmark_table import BenchmarkRow, Entrant, benchmark_rows, variants
from hubpub.metrics.groups import Group
from hubpub.metrics.modes import CLOSING_KEYS
from hubpub.metrics.steps import compared_step, reached_by_most
from hubpub.run import METRICS, TRAIN
from hubpub.runtime.ordering import natural_order
from hubpub.sources.benchmarks.evaluated_model import is_common_name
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
        # A checkpoint that is only a base would otherwise be an entrant too, and could set the compared step.
        trained = [run for line in lines.values() for run in line]
        absent = [run_id for run_id in absent if not all(is_a_source(one.record, trained) for one in of_run[run_id])]
        self._remarks: dict[str, dict[str, None]] = defaultdict(dict)
        self.by_step = {chain_id: _by_step(self._along(line, of_run)) for chain_id, line in lines.items()}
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
        firsts = [next((run for run in line if run.source_model), None) for line in lines]
        sources = {run.source_model if run else None for run in firsts}
        own = {run.run_id for line in lines for run in line}
        source = sources.pop() if len(sources) == 1 else None
        runs = list(filter(None, firsts)) if source else []
        source = None if source and is_common_name(source) else source
        named, by_path = list[ResultState](), set[str]()
        for one in self._results:
            record, is_there = one.record, is_in_source_folder(one.record, runs)
            # The Hub ignores the case of an id.
            has_name = source and record.model.lower() == source.lower()
            # A branch may hold any weights.
            if (record.step != 0 and record.run_id in own) or (
                record.revision and not COMMIT.fullmatch(record.revision)
            ):
                continue
            if has_name and is_there is False:
                self._remark(
                    "In another folder than the source model of its name, and so no baseline: {}.", record.label
                )
            elif is_there or (has_name and (record.step == 0 or not record.looks_trained)):
                named.append(one)
                by_path |= {record.label} if is_there else set()
        named = [one for one in named if one.record.label in by_path] or named
        found = [one for one in named if not one.record.revision] or named
        if len({one.record.label.lower() for one in found}) == 1:
            return found
        if not any(0 in self.by_step[chain_id] for chain_id in group.chains):
            why = f"no one evaluation is of the source model, {source}" if source else "no one source model is known"
            self._remark(f"No baseline for {{}}, as {why}.", group.name)
        return []

    def _compared(self, conditions: Conditions) -> list[Compared]:
        logged = {chain_id: _by_step(self._placed.get((conditions, chain_id), ())) for chain_id in self.by_step}
        chains = [chain_id for group in self.groups for chain_id in group.chains]
        step, trained = self._compared_step(chains, logged), list[Compared]()
        bases: dict[str, Compared] = {}
        for group in self.groups:
            base = self._baseline(self.baselines[group.name], self._fitting[group.name][conditions])
            if not (base and base.seeds) and (at_start := _seeds(group, logged, 0)):
                base = Compared(f"{group.name} (baseline)", at_start, 0)
            bases |= {base.name: base} if base else {}
            for at in self._shown_steps(group, logged, step, conditions.task):
                trained.append(Compared(group.name, _seeds(group, logged, at), at, base.name if base else None))
        given, others = self._baseline(self._given, self._fitting_given[conditions]), defaultdict(list)
        for state in self._others[conditions]:
            others[state.record.label, state.record.step].append(state)
        names = {group.name for group in self.groups}
        for (label, at), states in others.items():
            name = f"{label} (of no run)" if label in names else label
            trained.append(Compared(name, [states], at, given.name if given else None))
        bases |= {given.name: given} if given else {}
        return [one for one in (*bases.values(), *trained) if one.seeds]

    @staticmethod
    def _baseline(every: Sequence[ResultState], fitting: list[ResultState]) -> Compared | None:
        return Compared(f"{every[0].record.label} (baseline)", [fitting] if fitting else []) if every else None

    def _compared_step(self, chains: Sequence[str], logged: Mapping[str, ResultsByStep]) -> int | None:
        """As for any metric. None if no chain has a result at a step."""
        steps = {chain_id: found for chain_id in chains if (found := sorted(filter(None, logged[chain_id])))}
        if self._step is not None or not steps:
            return self._step
        held = [(own, self._end(chain_id)) for chain_id, own in steps.items()]
        limits = reached_by_most(map(self._end, chains)), reached_by_most(end for _, end in held)
        return compared_step(held, limits[0]) or compared_step(held, limits[1])

    def _end(self, chain_id: str) -> int:
        line = self._lines.get(chain_id)
        logged = line[-1].steps[1] + line[-1].placed.step_offset if line and line[-1].steps else 0
        return max([logged, *filter(None, self.by_step[chain_id])])

    def _shown_steps(
        self, group: Group, logged: Mapping[str, ResultsByStep], step: int | None, task: str
    ) -> list[int | None]:
        """The compared step. A group that got that far shows what it lacks there at its last step with it."""
        metrics = {at: _metrics(_seeds(group, logged, at)) for one in group.chains for at in logged[one] if at != 0}
        shown = [step] if step and step in metrics else []
        if step and self._step is None and reached_by_most(map(self._end, group.chains)) >= step:
            for at in sorted(filter(None, metrics), reverse=True):
                shown += [at] if metrics[at].difference(*(metrics[one] for one in shown)) else []
        for chain_id in group.chains if step and any(metrics) else ():
            if logged[chain_id].keys().isdisjoint(shown):
                self._remark(f"Left out, with no result at step {step:,}: {{}}.", f"{chain_id} on {task}")
        return [*shown, *([None] if None in metrics else [])]

    def _along(
        self, line: Sequence[RunRecord], of_run: Mapping[str | None, list[ResultState]]
    ) -> Iterator[tuple[int | None, ResultState]]:
        """A chain's results, each with the chain's step."""
        for run, until in zip(line, placement.cut_steps(line), strict=True):
            states = of_run.get(run.run_id, [])
            furthest = _furthest_save(run, [state.record.step for state in states])
            for state in states:
                step, label = state.record.step, state.record.label
                if run is not line[-1] and (step is None or (until is not None and step > until)):
                    self._remark("Left out, as a later run went on from an earlier step: {}.", label)
                elif step is not None and step > furthest:
                    self._remark("Left out, as the published run ends before that step: {}.", label)
                else:
                    yield None if step is None else step + run.placed.step_offset, state

    def _remark(self, sentence: str, name: str) -> None:
        self._remarks[sentence][name] = None


def _seeds(group: Group, logged: Mapping[str, ResultsByStep], step: int | None) -> list[list[ResultState]]:
    # Stages that branch from one parent share its steps.
    return list({states[0].record.id: states for one in group.chains if (states := logged[one].get(step))}.values())


def _metrics(seeds: list[list[ResultState]]) -> set[str]:
    return {score.metric for seed in seeds for state in seed for score in state.record.result.scores}


def _furthest_save(run: RunRecord, evaluated: Sequence[int | None]) -> float:
    """Results of later steps may be left from a longer training. If all are later, the run was only published early."""
    if not run.steps or not (metrics := run.tables.get(METRICS)) or not metrics.last_step:
        return math.inf
    logged = max(metrics.rows_by_mode.get(TRAIN, 0) - 2, 1)
    # It may save between two logged steps.
    end = run.steps[1] + max((metrics.last_step - (metrics.first_step or 0)) / logged, metrics.first_step or 1)
    has_finished = not metrics.kinds.keys().isdisjoint(CLOSING_KEYS)
    return end if has_finished or any(step and step <= end for step in evaluated) else math.inf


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
