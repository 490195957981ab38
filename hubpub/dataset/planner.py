"""Plan one commit to a dataset repo, for any number of runs."""

from collections.abc import Collection, Container, Sequence
from dataclasses import dataclass, field, replace

from msgspec import structs

from hubpub.dataset import layout
from hubpub.dataset.benchmarks.ties import follow_runs
from hubpub.dataset.card_metadata import CardOptions
from hubpub.dataset.dataset import Dataset, is_intact
from hubpub.dataset.identity import training_of_removed
from hubpub.dataset.incoming import IncomingRun
from hubpub.dataset.leftovers import without_leftovers
from hubpub.dataset.lineage.inherited_rows import link_families
from hubpub.dataset.lineage.removed_ancestors import leave_out_copies
from hubpub.dataset.options import RunOptions
from hubpub.dataset.outcomes import EMPTY, FAILED, SKIPPED, UNCHANGED, UPDATED, Outcome, conclude, with_run_name
from hubpub.dataset.published_chunks import PublishedChunks
from hubpub.dataset.records import DatasetRules, Index, digest
from hubpub.dataset.revision import revised
from hubpub.dataset.run_ids import DifferentRun, RunIds, Superseded
from hubpub.dataset.screening import Screening
from hubpub.dataset.settle import settle_and_place
from hubpub.dataset.state import RunState, changed_by_others
from hubpub.dataset.writes import Writes
from hubpub.errors import InputError
from hubpub.privacy.withheld import Decision, Withheld
from hubpub.run import GENERATIONS, Source
from hubpub.runtime.scratch import Scratch
from hubpub.targets.base import Snapshot, Target
from hubpub.targets.plan import Offload, Plan
from hubpub.targets.planner import Replace
from hubpub.targets.removal import REMOVED, Removed, copies_notes
from hubpub.wording import some


@dataclass
class RunsDecision:
    """The outcome of each source, decided against one snapshot of the repo."""

    dataset: Dataset
    # Every run that the repo will hold.
    runs: dict[str, RunState]
    rules: DatasetRules
    screening: Screening
    # The columns that the generations will have.
    generation_columns: list[str] = field(default_factory=list)
    outcomes: list[Outcome] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def new_columns(self) -> list[str]:
        return [name for name in self.generation_columns if name not in self.dataset.index.schemas.get(GENERATIONS, ())]

    def remember(self) -> None:
        """Cache the outcomes, so that the next push can skip unchanged sources. Call only after the commit landed."""
        for outcome in self.outcomes:
            if outcome.run_id and not (outcome.incoming.memory or outcome.incoming.error):
                removed = self.dataset.index.rules.removed.get(outcome.run_id)
                outcome.incoming.remember(
                    outcome.run_id, outcome.record.content_id if outcome.record else digest(removed)
                )


class RunsPlanner:
    """The `Planner` for dataset repos. With `live`, a run that is still being written is skipped instead of failing."""

    def __init__(
        self,
        items: Sequence[tuple[Source, RunOptions]],
        target: Target,
        scratch: Scratch,
        *,
        live: bool = False,
        offload: Offload = dict,
        card_options: CardOptions | None = None,
        named: Container[Source] = (),
        decisions: Collection[Decision] = (),
        config_id: str | None = None,
        adopts: bool = False,
    ) -> None:
        """`named` are the sources that the user gave one by one, which --replace brings back if they were removed.

        `decisions` change the repo's rules, whether or not there is a source. They are flags, or else those of the
        config with `config_id`. With `adopts`, the sources are the repo's own files, whose generations always stay.
        """
        self._items, self._named, self._adopts = items, named, adopts
        self._decisions, self._config_id = decisions, config_id
        self._incoming: dict[Withheld, list[IncomingRun]] = {}
        self._target, self._scratch, self._live, self._offload = target, scratch, live, offload
        self._card_options = card_options or CardOptions()

    def stage(self) -> None:
        """Read the sources before `publish` locks the target. It is held only to see what is published already."""
        with self._target.preview() as snapshot:
            dataset = Dataset.open(snapshot)
            waiting, growing = self._to_stage(dataset, runs := dataset.run_states())
        for incoming in waiting:
            incoming.stage(growing, PublishedChunks(dataset, runs, self._scratch))

    def decide(self, snapshot: Snapshot) -> RunsDecision:
        dataset = Dataset.open(snapshot)
        index, runs, rules = dataset.index, dataset.run_states(), self._rules(dataset)
        # After `stage`, none is left but those whose run or rule another writer has changed since.
        waiting, growing = self._to_stage(dataset, runs)
        for incoming in waiting:
            incoming.stage(growing, PublishedChunks(dataset, runs, self._scratch))
        decision = RunsDecision(dataset, runs, rules, Screening(rules.withheld))
        decision.screening.apply(dataset, runs, self._scratch)
        sources, altered = self._incoming[rules.withheld], list(filter(dataset.is_altered, runs))
        ready = [incoming for incoming in sources if not incoming.error and not self._why_not_yet(incoming)]
        ids = RunIds(sources, ready, dict(runs), altered, index.rules.removed, self._scratch)
        for incoming in sources:
            decision.outcomes.append(outcome := self._outcome(incoming, ids, decision))
            if len(sources) > 1:
                outcome.notes = [with_run_name(note, outcome) for note in outcome.notes]
        _follow_renamed_parents(decision)
        return decision

    def _rules(self, dataset: Dataset) -> DatasetRules:
        return dataset.index.rules.after(self._decisions, self._config_id)

    def _to_stage(self, dataset: Dataset, runs: dict[str, RunState]) -> tuple[list[IncomingRun], dict[str, RunState]]:
        """The sources that must be read, and the published runs whose generations `sync` may skip in them."""
        if dataset.foreign_files and not any(options.replace for _, options in self._items):
            raise changed_by_others(map(dataset.snapshot.stored, dataset.foreign_files))
        if (rule := self._rules(dataset).withheld) not in self._incoming:
            withheld = structs.replace(rule, metrics_only=False) if self._adopts else rule
            self._incoming[rule] = [
                IncomingRun(source, options, withheld, self._scratch, self._target.url, self._live)
                for source, options in self._items
            ]
        for incoming in self._incoming[rule]:
            memory = None if self._when(incoming) is Replace.ALWAYS else incoming.recall(dataset.index)
            incoming.memory = memory if memory and _is_whole(memory.run_id, dataset) else None
        waiting = [run for run in self._incoming[rule] if run.needs_staging(runs) and not self._why_not_yet(run)]
        aliases, growing = set[str]().union(*(incoming.aliases for incoming in waiting)), {}
        for run_id, state in runs.items() if self._live and waiting else ():
            record = state.record
            is_likely = record.live or not aliases.isdisjoint(record.training.aliases(run_id))
            if is_likely and GENERATIONS in record.tables and not dataset.is_altered(run_id) and state.details.cursor:
                growing[run_id] = state
        return waiting, growing

    def _when(self, incoming: IncomingRun) -> Replace:
        return Replace.chosen(incoming.options.replace, live=self._live)

    def _why_not_yet(self, incoming: IncomingRun) -> str | None:
        return incoming.watch.why_not_yet() if self._live else None

    def refusal(self, decision: RunsDecision) -> InputError | None:
        errors = [outcome.error for outcome in decision.outcomes if outcome.error]
        if len(errors) < 2:
            return next(iter(errors), None)
        return InputError("\n".join(dict.fromkeys(map(str, errors))))

    def plan(self, decision: RunsDecision) -> Plan[RunsDecision]:
        runs, dataset = decision.runs, decision.dataset
        index, snapshot = dataset.index, dataset.snapshot
        taken = [outcome for outcome in decision.outcomes if outcome.status not in (EMPTY, SKIPPED, FAILED)]
        results = decision.screening.results(dataset, self._scratch)
        is_settled = decision.rules == index.rules and not decision.screening.narrowed
        decision.notes += decision.rules.notes(self._decisions)
        if not taken and is_settled:
            return Plan("", decision)
        if not all(map(index.rules.withheld.has, decision.rules.withheld.dropped)):
            decision.screening.refuse_other_copies(snapshot.files)
        replaced = [run_id for run_id, state in runs.items() if state.replaces]
        foreign = [path for path in dataset.foreign_files if not any(layout.is_of_run(path, run) for run in replaced)]
        if left := [snapshot.stored(path) for path in foreign if layout.is_in_runs(path)]:
            raise changed_by_others(left)

        read = {str(outcome.run_id) for outcome in taken if not outcome.incoming.memory}
        decision.notes += link_families(runs, read, index, self._scratch)
        settle_and_place(runs)
        removed = {run_id: training for run_id, training in index.rules.removed.items() if run_id not in runs}
        rules = structs.replace(decision.rules, removed=removed)
        decision.notes += follow_runs(results, {run_id: run.record for run_id, run in runs.items()})
        writes = Writes(runs, results, dataset, self._scratch, self._offload, self._card_options, rules)
        deletes = writes.plan(self._target)
        decision.generation_columns = writes.columns_of(GENERATIONS)
        if lost := [
            snapshot.stored(path) for path in foreign if path not in writes.writes and snapshot.stored(path) in deletes
        ]:
            raise changed_by_others(lost)

        for outcome in taken:
            conclude(outcome, runs, index)
        decision.notes += writes.notes + _hidden_data(snapshot, index)
        screening, records = decision.screening, {run_id: run.record for run_id, run in runs.items()}
        changed = (outcome for outcome in taken if outcome.status != UNCHANGED and outcome.run_id in read)
        screening.screens += (outcome.incoming.staged.screen for outcome in changed)
        decision.notes += screening.notes_on_change(index.rules.withheld, records)
        decision.notes += screening.notes(self._target, snapshot)
        had_generations = (run for run in replaced if run in index.runs and GENERATIONS in index.runs[run].tables)
        if any(GENERATIONS not in runs[run].record.tables for run in had_generations):
            decision.notes += copies_notes(self._target, snapshot)
        return Plan(_message(taken, decision), decision, writes.writes, deletes)

    def _outcome(self, incoming: IncomingRun, ids: RunIds, decision: RunsDecision) -> Outcome:
        if reason := self._why_not_yet(incoming):
            return Outcome(incoming, SKIPPED, reason=reason)
        is_named = incoming.source in self._named
        try:
            return self._take(incoming, ids, decision, revives=is_named and incoming.options.replace)
        except Superseded as copy:
            return Outcome(incoming, SKIPPED, reason="it is an older copy of a run", notes=[str(copy)])
        except Removed as error:
            message = str(error)
            if error.name not in incoming.names:
                message += (
                    f" {incoming.source.path} is taken for it. If that resumed it, give --parent {error.name}@STEP."
                )
            if is_named:
                return Outcome(incoming, FAILED, error=InputError(message))
            return Outcome(incoming, SKIPPED, error.name, reason=REMOVED, notes=[] if self._live else [message])
        except InputError as error:
            reason = error.excuse if isinstance(error, DifferentRun) else incoming.watch.excuse_for(error)
            if self._live and reason:
                return Outcome(incoming, SKIPPED, reason=reason)
            return Outcome(incoming, FAILED, error=error)

    def _take(self, incoming: IncomingRun, ids: RunIds, decision: RunsDecision, *, revives: bool) -> Outcome:
        """Put the source's run into `decision.runs`."""
        chosen = ids.assign(incoming, self._when(incoming), revives=revives)
        if incoming.memory:
            return Outcome(incoming, UNCHANGED, chosen.run_id, notes=list(incoming.memory.notes))
        facts, notes = incoming.facts, list(filter(None, [chosen.note]))
        training = chosen.match.published.record.training if chosen.match else ids.new_training(incoming, chosen.run_id)
        if facts.staged.run.rewrites_steps and not facts.staged.continues:
            namesakes = ids.earlier_trainings(incoming, chosen.run_id)
            for run_id, earlier in (ids.strangers(incoming, chosen.run_id) | namesakes).items():
                may_be_copy = run_id == chosen.run_id or run_id not in namesakes
                staged, left_out = without_leftovers(facts.staged, earlier, self._scratch, may_be_copy=may_be_copy)
                if not left_out:
                    continue
                notes.append(
                    f"{chosen.run_id}: {' and '.join(left_out)} are left out, as files that {run_id} left behind."
                )
                settings = facts.settings if staged.run.hyperparameters else incoming.given_settings()
                facts = replace(facts, staged=staged, settings=settings)
                if run_id == chosen.run_id:
                    training = structs.replace(training, marks=training_of_removed(decision.runs[run_id]).marks)
        match = chosen.match and (chosen.match if facts is incoming.facts else replace(chosen.match, facts=facts))
        if not facts.staged.tables and not match and not (chosen.replaces and chosen.run_id in decision.runs):
            empty = f"{incoming.source.path} has no {'metrics' if facts.staged.metrics_only else 'rows'} yet."
            return Outcome(incoming, EMPTY, notes=[*incoming.reading.notes, empty])
        snapshot = decision.dataset.snapshot
        state = revised(incoming, replace(chosen, match=match), facts, training, decision.runs, snapshot)
        notes += leave_out_copies(
            state,
            decision.runs,
            decision.rules.removed,
            self._scratch,
            lambda it: incoming.facts_like(it).staged.tables,
        )
        if not state.has_rows:
            return Outcome(incoming, EMPTY, notes=notes)
        decision.runs[chosen.run_id] = state
        return Outcome(incoming, UPDATED, chosen.run_id, notes=[*notes, *incoming.reading.notes])


def _is_whole(run_id: str, dataset: Dataset) -> bool:
    paths = dataset.index.runs[run_id].table_paths if run_id in dataset.index.runs else []
    return not dataset.is_altered(run_id) and all(
        is_intact(dataset.snapshot, path, dataset.index.files) for path in paths
    )


def _follow_renamed_parents(decision: RunsDecision) -> None:
    """A trainer names a parent by its folder. Where that folder's run got another id, link to that id."""
    runs = decision.dataset.index.runs
    taken = [outcome for outcome in decision.outcomes if outcome.run_id in decision.runs]
    by_folder = {
        (run.incoming.source.named_after.resolve().parent, run.incoming.source.name): run.run_id for run in taken
    }
    for outcome in (outcome for outcome in taken if not outcome.incoming.memory):
        state, folder = decision.runs[str(outcome.run_id)], outcome.incoming.source.named_after.resolve().parent
        declared = state.record.declared
        parent = by_folder.get((folder, declared.parent_run_id or ""))
        if not parent and (published := runs.get(state.record.run_id)):
            # The parent's folder is not in this push, so the link that an earlier push found holds.
            linked = runs.get(published.declared.parent_run_id or "")
            parent = linked.run_id if linked and linked.training.name == declared.parent_run_id else None
        if parent not in (None, outcome.run_id):
            state.record = structs.replace(state.record, declared=structs.replace(declared, parent_run_id=parent))


def _hidden_data(snapshot: Snapshot, index: Index) -> list[str]:
    """Warn, on the first push, about other data files: once a card declares configs, `datasets` ignores them."""
    others = [path for path in snapshot.files if path.endswith((".parquet", ".jsonl", ".csv"))]
    if index.files or not (others := [path for path in others if not path.startswith((layout.RUNS, layout.CHAINS))]):
        return []
    return [
        f"The repo has other data ({some(others)}). It stays, and loads only through a config in the card "
        f"that has another name than {some(layout.CONFIGS)}."
    ]


def _message(taken: list[Outcome], decision: RunsDecision) -> str:
    changed = [outcome.run_id for outcome in taken if outcome.status != UNCHANGED]
    if changed:
        return f"Publish {some(changed)}"
    if decision.rules != decision.dataset.index.rules:
        return "Change what is left out"
    return "Update the card and the index"
