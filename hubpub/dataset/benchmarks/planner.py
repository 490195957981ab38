"""Plan one commit to a dataset repo, for any number of evaluations."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from hubpub.dataset.benchmarks.incoming import (
    IncomingEvaluation,
    IncomingResult,
    fit_flags,
    other_values,
    refuse_clashes,
)
from hubpub.dataset.benchmarks.notes import listed, notes_on_ties
from hubpub.dataset.benchmarks.options import EvaluationOptions
from hubpub.dataset.benchmarks.records import ResultRecord
from hubpub.dataset.benchmarks.state import ResultState
from hubpub.dataset.benchmarks.ties import Ties, tied_record, untie_overwritten
from hubpub.dataset.card_metadata import CardOptions
from hubpub.dataset.dataset import Dataset
from hubpub.dataset.outcomes import ADDED, SKIPPED, UNCHANGED, UPDATED
from hubpub.dataset.records import DatasetRules
from hubpub.dataset.screening import Screening
from hubpub.dataset.settle import settle_and_place
from hubpub.dataset.state import RunState, changed_by_others
from hubpub.dataset.writes import Writes
from hubpub.errors import InputError
from hubpub.privacy.screen import Screen
from hubpub.privacy.withheld import Decision
from hubpub.runtime.scratch import Scratch
from hubpub.sources.benchmarks.find import EvaluationFile
from hubpub.staging.benchmarks import screened_result
from hubpub.targets.base import Snapshot, Target
from hubpub.targets.plan import Offload, Plan
from hubpub.targets.removal import copies_notes
from hubpub.wording import some


@dataclass
class EvaluationOutcome:
    """What became of one file. It lands whole or not at all."""

    incoming: IncomingEvaluation
    # Each result with its status: added, updated, unchanged, or skipped if it was removed.
    results: list[tuple[ResultRecord, str]] = field(default_factory=list)
    error: InputError | None = None


@dataclass
class EvaluationsDecision:
    dataset: Dataset
    runs: dict[str, RunState]
    # Every result that the repo will hold.
    results: dict[str, ResultState]
    rules: DatasetRules
    screening: Screening
    outcomes: list[EvaluationOutcome] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


class EvaluationsPlanner:
    """The `Planner` for benchmark results. In `sync` (`live`), --replace brings back nothing that was removed."""

    def __init__(
        self,
        items: Sequence[tuple[EvaluationFile, EvaluationOptions]],
        target: Target,
        scratch: Scratch,
        *,
        live: bool = False,
        offload: Offload = dict,
        card_options: CardOptions | None = None,
        decisions: Collection[Decision] = (),
        config_id: str | None = None,
    ) -> None:
        self._incoming = [IncomingEvaluation(file, options, scratch) for file, options in items]
        self._target, self._scratch, self._live, self._offload = target, scratch, live, offload
        self._card_options, self._decisions, self._config_id = card_options or CardOptions(), decisions, config_id
        fit_flags(self._incoming)
        refuse_clashes(self._incoming)

    def decide(self, snapshot: Snapshot) -> EvaluationsDecision:
        dataset = Dataset.open(snapshot)
        if dataset.foreign_files:
            raise changed_by_others(map(dataset.snapshot.stored, dataset.foreign_files))
        rules, runs = dataset.index.rules.after(self._decisions, self._config_id), dataset.run_states()
        screening = Screening(rules.withheld)
        screening.apply(dataset, runs, self._scratch)
        decision = EvaluationsDecision(dataset, runs, screening.results(dataset, self._scratch), rules, screening)
        trainings = rules.removed | {run_id: state.record.training for run_id, state in runs.items()}
        pushed = [one for incoming in self._incoming for one in incoming.results]
        ties = Ties(pushed, [state.record for state in decision.results.values()], trainings)
        for incoming in self._incoming:
            decision.outcomes.append(outcome := EvaluationOutcome(incoming, error=incoming.error))
            try:
                taken = [self._take(one, incoming, ties, decision) for one in incoming.results if not outcome.error]
            except InputError as error:
                outcome.error, taken = error, []
            for state, status in filter(lambda pair: pair[0].record.result.scores, taken):
                outcome.results.append((state.record, status))
                decision.results |= {} if status == SKIPPED else {state.record.id: state}
        added = [record for outcome in decision.outcomes for record, status in outcome.results if status == ADDED]
        decision.notes += untie_overwritten(decision.results, added)
        self._settle_repeats(decision)
        return decision

    def refusal(self, decision: EvaluationsDecision) -> InputError | None:
        errors = [str(outcome.error) for outcome in decision.outcomes if outcome.error]
        return InputError("\n".join(dict.fromkeys(errors))) if errors else None

    def plan(self, decision: EvaluationsDecision) -> Plan[EvaluationsDecision]:
        dataset, screening, runs = decision.dataset, decision.screening, decision.runs
        outcomes = [pair for outcome in decision.outcomes for pair in outcome.results]
        taken = [pair for pair in outcomes if pair[1] != SKIPPED]
        decision.notes += notes_on_ties(outcomes, runs)
        if not taken and decision.rules == dataset.index.rules:
            return Plan("", decision)
        if not all(map(dataset.index.rules.withheld.has, decision.rules.withheld.dropped)):
            screening.refuse_other_copies(dataset.snapshot.files)
        settle_and_place(runs)
        writes = Writes(
            runs, decision.results, dataset, self._scratch, self._offload, self._card_options, decision.rules
        )
        deletes = writes.plan(self._target)
        records = {run_id: state.record for run_id, state in runs.items()}
        decision.notes += [
            *writes.notes,
            *screening.notes_on_change(dataset.index.rules.withheld, records),
            *screening.notes(self._target, dataset.snapshot),
        ]
        changed = dict.fromkeys(record.label for record, status in taken if status != UNCHANGED)
        message = f"Publish evaluations of {some(changed)}" if changed else "Update the card and the index"
        return Plan(message, decision, writes.writes, deletes)

    def _take(
        self, one: IncomingResult, incoming: IncomingEvaluation, ties: Ties, decision: EvaluationsDecision
    ) -> tuple[ResultState, str]:
        options, rules, old = incoming.options, decision.rules, decision.results.get(one.id)
        decision.screening.screens.append(screen := Screen(rules.withheld.dropped))
        settled = old.record if old and (self._live or not options.replace) else None
        record = tied_record(one, settled, ties, decision.runs, decision.notes)
        record = replace(record, result=screened_result(one.result, screen))
        revives = options.replace and incoming.file.is_named and not self._live
        if (record.run_id in rules.removed and not old) or (one.id in rules.removed_evaluations and not revives):
            return ResultState(record), SKIPPED
        if one.logged.hides_revision and not (old or options.run or options.model or options.replace):
            _refuse_other_revision(record, decision, incoming.file.path)
        differing = other_values(old.record.result, record.result) if old else []
        if differing and not options.replace:
            raise InputError(
                f"{incoming.file.path}: {record.label} has another {some(differing)} on {record.result.task} in the "
                "repo, from what seems the same evaluation. Give --replace to overwrite it."
            )
        state = self._with_samples(record, None if differing else old, one, incoming, decision)
        if _has_text(old) and not _has_text(state):
            decision.notes += copies_notes(self._target, decision.dataset.snapshot)
        return state, ADDED if not old else UNCHANGED if state.record == old.record else UPDATED

    def _with_samples(
        self,
        record: ResultRecord,
        old: ResultState | None,
        one: IncomingResult,
        incoming: IncomingEvaluation,
        decision: EvaluationsDecision,
    ) -> ResultState:
        """The published samples stay, unless the push has more of them, masks secrets, or has --replace."""
        options, withheld, known = incoming.options, decision.rules.withheld, old.record.samples if old else None
        replaces, masks = (asked and not self._live for asked in (options.replace, options.redact_secrets))
        with_text = (options.with_text or (_has_text(old) and not replaces)) and not withheld.metrics_only
        if options.with_text and not with_text:
            decision.notes.append("The repo's rule --metrics-only leaves out the evaluations' text too.")
        if old and known:
            has_more = with_text > known.with_text or not all(map(withheld.has, known.dropped))
            is_wanted = one.logged.samples and (has_more or masks or replaces)
            is_read = replaces if with_text < known.with_text else is_wanted
            if not is_read:
                return ResultState(replace(record, samples=known), old.published, old.staged)
        state = ResultState(replace(record, samples=None))
        if not one.logged.samples:
            return state
        table, screen = incoming.samples(one, withheld.dropped, with_text=with_text)
        decision.screening.screens.append(screen)
        return state.with_samples(table, screen, with_text=with_text)

    def _settle_repeats(self, decision: EvaluationsDecision) -> None:
        """A repeated evaluation stays beside the first. With --replace, only those of this push stay."""
        taken = [(*pair, one.incoming.options) for one in decision.outcomes for pair in one.results]
        pushed = {record.id for record, status, _ in taken if status != SKIPPED}
        alike: dict[object, list[ResultRecord]] = defaultdict(list)
        for state in decision.results.values():
            alike[state.record.subject, state.record.result.conditions].append(state.record)
        replaced: dict[str, ResultRecord] = {}
        repeated = []
        for record, status, options in taken:
            others = [one for one in alike[record.subject, record.result.conditions] if _repeats(one, record)]
            if options.replace and status != SKIPPED:
                replaced |= {one.id: one for one in others if one.id not in pushed}
            if status == ADDED and any(one.id not in replaced for one in others):
                repeated.append(record)
        decision.results = {key: state for key, state in decision.results.items() if key not in replaced}
        removed = {*decision.rules.removed_evaluations, *replaced} - pushed
        decision.rules = replace(decision.rules, removed_evaluations=tuple(sorted(removed)))
        if replaced:
            decision.notes.append(f"Replaced: {listed(replaced.values())}. The earlier results stay out from now on.")
        if repeated:
            decision.notes.append(
                f"Evaluated more than once: {listed(repeated)}. All results stay, and tables show their mean. "
                "To keep one, push its file alone with --replace."
            )


def _has_text(state: ResultState | None) -> bool:
    return bool(state and state.record.samples and state.record.samples.with_text)


def _repeats(one: ResultRecord, other: ResultRecord) -> bool:
    """A table gives a result for each metric."""
    metrics = {score.metric for score in one.result.scores}
    return one.id != other.id and any(score.metric in metrics for score in other.result.scores)


def _refuse_other_revision(record: ResultRecord, decision: EvaluationsDecision, path: Path) -> None:
    kind = record.subject, record.result.conditions
    for other in (state.record for state in decision.results.values()):
        if (other.subject, other.result.conditions) == kind and other_values(other.result, record.result):
            raise InputError(
                f"{path}: {record.label} has another score on {record.result.task} too, and the harness did not record "
                f"the revision. Push each checkpoint with --run RUN@STEP, or repeats with --model {record.model}."
            )
