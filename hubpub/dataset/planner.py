"""Plan one commit to a dataset repo, for any number of runs."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field

from hubpub.dataset import layout
from hubpub.dataset.card_metadata import CardOptions
from hubpub.dataset.dropped_columns import drop_from_published, rule_notes
from hubpub.dataset.incoming import IncomingRun
from hubpub.dataset.lineage.inherited_rows import link_families
from hubpub.dataset.options import RunOptions
from hubpub.dataset.records import Index, RepoRules, RunRecord
from hubpub.dataset.renamed import Renamed
from hubpub.dataset.settle import settle_and_place
from hubpub.dataset.state import RunState, changed_by_others, foreign_files, is_intact, load_index, published_runs
from hubpub.dataset.updates.merge import DifferentRun
from hubpub.dataset.writes import Writes
from hubpub.errors import InputError
from hubpub.privacy.column_rule import ColumnRule
from hubpub.run import GENERATIONS, METRICS, UNKNOWN, Source
from hubpub.runtime.scratch import Scratch
from hubpub.targets.base import Snapshot, Target
from hubpub.targets.plan import Offload, Plan
from hubpub.targets.planner import Replace
from hubpub.targets.removal import REMOVED, Removed, check_not_removed, history_note
from hubpub.wording import count, some

ADDED, UPDATED, REPLACED, UNCHANGED = "added", "updated", "replaced", "unchanged"
EMPTY, SKIPPED, FAILED = "empty", "skipped", "failed"


@dataclass
class Outcome:
    """The result of pushing one source."""

    incoming: IncomingRun
    status: str
    run_id: str | None = None
    record: RunRecord | None = None
    # `error` says why the source failed, and `reason` why it was skipped.
    error: InputError | None = None
    reason: str | None = None
    notes: list[str] = field(default_factory=list)
    was_read: bool = True


@dataclass
class RunsDecision:
    """The outcome of each source, decided against one snapshot of the repo."""

    snapshot: Renamed
    index: Index
    # Files in hubpub's layout that someone else added or changed.
    foreign: list[str]
    # Every run that the repo will hold.
    runs: dict[str, RunState]
    columns: ColumnRule
    # The published runs that lose columns.
    narrowed: list[str] = field(default_factory=list)
    # The columns that the generations will have.
    generation_columns: list[str] = field(default_factory=list)
    outcomes: list[Outcome] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def new_columns(self) -> list[str]:
        return [name for name in self.generation_columns if name not in self.index.schemas.get(GENERATIONS, ())]

    def is_altered(self, run_id: str) -> bool:
        return any(layout.is_of_run(path, run_id) for path in self.foreign)

    def intact_run(self, run_id: str) -> RunState | None:
        return None if self.is_altered(run_id) else self.runs.get(run_id)

    def remember(self) -> None:
        """Cache the outcomes, so that the next push can skip unchanged sources. Call only after the commit landed."""
        for outcome in self.outcomes:
            if outcome.record and outcome.was_read:
                outcome.incoming.remember(outcome.record)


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
        columns: Sequence[RunOptions] = (),
    ) -> None:
        """`named` are the sources that the user gave one by one, which --replace brings back if they were removed.

        `columns` has the options that change the repo's rule on columns, whether or not they found a source.
        """
        self._items, self._named, self._columns = items, named, columns
        self._incoming: dict[ColumnRule, list[IncomingRun]] = {}
        self._target, self._scratch, self._live, self._offload = target, scratch, live, offload
        self._card_options = card_options or CardOptions()

    def decide(self, snapshot: Snapshot) -> RunsDecision:
        snapshot = Renamed(snapshot)
        index = load_index(snapshot)
        drop = [name for options in self._columns for name in options.drop_column]
        rule = index.rules.columns.updated(drop, [name for options in self._columns for name in options.keep_column])
        runs = published_runs(index, snapshot)
        decision = RunsDecision(snapshot, index, foreign_files(snapshot, index), runs, rule)
        if decision.foreign and not any(options.replace for _, options in self._items):
            raise changed_by_others(map(snapshot.stored, decision.foreign))
        if rule and rule != index.rules.columns:
            intact = filter(None, map(decision.intact_run, runs))
            decision.narrowed = [one.record.run_id for one in intact if drop_from_published(one, rule, self._scratch)]
        for incoming in self._incoming_under(rule):
            decision.outcomes.append(outcome := self._outcome(incoming, decision))
            if len(self._items) > 1:
                outcome.notes = [_with_run_name(note, outcome) for note in outcome.notes]
        return decision

    def _incoming_under(self, rule: ColumnRule) -> list[IncomingRun]:
        """The sources are read once, unless another writer changes the rule between two attempts."""
        if rule not in self._incoming:
            self._incoming[rule] = [
                IncomingRun(source, options, rule, self._scratch, self._target.url, self._live)
                for source, options in self._items
            ]
        return self._incoming[rule]

    def refusal(self, decision: RunsDecision) -> InputError | None:
        errors = [outcome.error for outcome in decision.outcomes if outcome.error]
        if len(errors) < 2:
            return next(iter(errors), None)
        return InputError("\n".join(dict.fromkeys(map(str, errors))))

    def plan(self, decision: RunsDecision) -> Plan[RunsDecision]:
        runs, index, snapshot = decision.runs, decision.index, decision.snapshot
        taken = [outcome for outcome in decision.outcomes if outcome.status not in (EMPTY, SKIPPED, FAILED)]
        # `sync` has its rule again at the next pass, so it need not create an empty repo for it.
        if not taken and (decision.columns == index.rules.columns or (self._live and not runs)):
            return Plan("", decision)
        replaced = [run_id for run_id, state in runs.items() if state.replaces]
        foreign = [path for path in decision.foreign if not any(layout.is_of_run(path, one) for one in replaced)]
        if left := [snapshot.stored(path) for path in foreign if layout.is_in_runs(path)]:
            raise changed_by_others(left)

        decision.notes += link_families(runs, {str(one.run_id) for one in taken if one.was_read}, index, self._scratch)
        settle_and_place(runs)
        rules = RepoRules(decision.columns, tuple(run_id for run_id in index.rules.removed if run_id not in runs))
        writes = Writes(runs, index, snapshot, self._scratch, self._offload, self._card_options, rules)
        deletes = writes.plan(self._target)
        decision.generation_columns = writes.columns_of(GENERATIONS)
        if lost := [
            snapshot.stored(path) for path in foreign if path not in writes.writes and snapshot.stored(path) in deletes
        ]:
            raise changed_by_others(lost)

        for outcome in taken:
            _conclude(outcome, runs, index)
        decision.notes += writes.notes + _hidden_data(snapshot, index)
        decision.notes += rule_notes(index, decision.columns, {run_id: run.record for run_id, run in runs.items()})
        if decision.narrowed:
            decision.notes.append(f"Columns are dropped from the published runs {some(decision.narrowed)}.")
        had_generations = (one for one in replaced if one in index.runs and GENERATIONS in index.runs[one].tables)
        if decision.narrowed or any(GENERATIONS not in runs[one].record.tables for one in had_generations):
            decision.notes.append(history_note(self._target, "dataset"))
        return Plan(
            _message(taken, decision, has_moves=bool(snapshot.left_behind(writes.writes))),
            decision,
            writes.writes,
            deletes,
        )

    def _outcome(self, incoming: IncomingRun, decision: RunsDecision) -> Outcome:
        if self._live and (reason := incoming.watch.why_not_yet()):
            return Outcome(incoming, SKIPPED, reason=reason)
        is_named = incoming.source in self._named
        removed = () if is_named and incoming.options.replace else decision.index.rules.removed
        try:
            return _take(incoming, Replace.chosen(incoming.options.replace, live=self._live), decision, removed)
        except Removed as error:
            if is_named:
                return Outcome(incoming, FAILED, error=error)
            return Outcome(incoming, SKIPPED, reason=REMOVED, notes=[] if self._live else [str(error)])
        except InputError as error:
            if self._live and (reason := incoming.excuse_for(error)):
                return Outcome(incoming, SKIPPED, reason=reason)
            return Outcome(incoming, FAILED, error=error)


def _take(incoming: IncomingRun, when: Replace, decision: RunsDecision, removed: Container[str]) -> Outcome:
    """Put the source's run into `decision.runs`."""
    # The likely ids come first, which spares reading a removed run at every pass.
    check_not_removed(incoming.options.run_id or incoming.source.name, removed)
    memory = None if when is Replace.ALWAYS else incoming.recall(decision.index.runs)
    if memory and _is_whole(memory.run_id, decision):
        _check_first_of_its_id(incoming, memory.run_id, decision.outcomes)
        return Outcome(incoming, UNCHANGED, memory.run_id, notes=memory.notes, was_read=False)
    incoming.read(decision.intact_run)
    run_id = incoming.run_id_among(decision.index.runs, [outcome.run_id for outcome in decision.outcomes])
    check_not_removed(run_id, removed)
    if not incoming.staged.tables and run_id not in decision.runs:
        return Outcome(incoming, EMPTY, notes=[*incoming.reading.notes, f"{incoming.source.path} has no rows yet."])
    spare_id = incoming.spare_id(run_id, decision.index.runs)
    if spare_id and any(outcome.run_id == run_id for outcome in decision.outcomes):
        run_id, spare_id = spare_id, None
    _check_first_of_its_id(incoming, run_id, decision.outcomes)

    replaces = when is Replace.ALWAYS or (when is Replace.ON_CONFLICT and decision.is_altered(run_id))
    try:
        state = incoming.state(run_id, decision.runs, decision.snapshot, replaces=replaces)
    except DifferentRun as error:
        if not spare_id and (when is not Replace.ON_CONFLICT or incoming.excuse_for(error)):
            raise
        run_id, replaces = spare_id or run_id, not spare_id
        state = incoming.state(run_id, decision.runs, decision.snapshot, replaces=replaces)
    decision.runs[run_id] = state
    return Outcome(incoming, UPDATED, run_id, notes=list(incoming.reading.notes))


def _with_run_name(note: str, outcome: Outcome) -> str:
    """The note with its run's id in front, unless it starts with the run's name or path."""
    source = outcome.incoming.source
    names = [outcome.run_id or source.name, source.name, str(source.path)]
    is_named = any(note.startswith((f"{name}:", f"{name} ", f"{name},", f"{name}/")) for name in names)
    return note if is_named else f"{names[0]}: {note}"


def _is_whole(run_id: str, decision: RunsDecision) -> bool:
    paths = decision.index.runs[run_id].table_paths
    return not decision.is_altered(run_id) and all(
        is_intact(decision.snapshot, path, decision.index.files) for path in paths
    )


def _check_first_of_its_id(incoming: IncomingRun, run_id: str, earlier: list[Outcome]) -> None:
    for other in earlier:
        if other.run_id == run_id:
            raise InputError(
                f"{other.incoming.source.path} and {incoming.source.path} both have the run id {run_id}. "
                "Push one of them by itself, with --run-id."
            )


def _conclude(outcome: Outcome, runs: dict[str, RunState], index: Index) -> None:
    state = runs[str(outcome.run_id)]
    record = outcome.record = state.record
    old, options = index.runs.get(record.run_id), outcome.incoming.options
    if old is None or old == record:
        outcome.status = UNCHANGED if old else ADDED
    else:
        outcome.status = REPLACED if state.replaces else UPDATED
    if old and old.live and not record.live and not state.replaces:
        merged, left = (count(len(one.files(GENERATIONS)), "file") for one in (old, record))
        outcome.notes.append(f"{record.run_id}: the {merged} of its generations are now {left}.")
    outcome.notes += _remarks(record, runs, options.chain_id)


def _remarks(record: RunRecord, runs: dict[str, RunState], asked_chain_id: str | None) -> Iterator[str]:
    run_id, place = record.run_id, record.placed
    for name, table in record.tables.items():
        if unknown := table.rows_by_mode.get(UNKNOWN):
            yield f"{run_id}: the mode of {count(unknown, 'row')} of {name} cannot be told, and is unknown."
        # The summary has no reward from metrics that are plotted by row.
        is_by_row = name == METRICS and not any(reward.table == METRICS for reward in record.reward.values())
        advice = "If a column holds the step, give --step-column NAME and --replace."
        if table.first_step is None:
            yield f"{run_id}: no row of {name} has a step{', so its plot is by row' * is_by_row}. {advice}"
        elif is_by_row and table.first_step == table.last_step and max(table.rows_by_mode.values()) > 1:
            yield f"{run_id}: its step stays at {table.first_step}, so its plot is by row. {advice}"
    if place.parent_run_id and place.parent_run_id not in runs:
        yield f"{run_id}: its parent {place.parent_run_id} is not in the repo yet."
    places = (run.record.placed for run in runs.values())
    if len(roots := {other.root_run_id for other in places if other.chain_id == place.chain_id}) > 1:
        yield (
            f"Chain {place.chain_id} has unrelated roots ({some(sorted(roots))}), and follows only the one that got "
            "furthest. Link its runs with --parent."
        )
    if asked_chain_id not in (None, place.chain_id):
        yield f"{run_id} is in chain {place.chain_id}, the id that an earlier run of it was given."


def _hidden_data(snapshot: Snapshot, index: Index) -> list[str]:
    """Warn, on the first push, about other data files: once a card declares configs, `datasets` ignores them."""
    others = [path for path in snapshot.files if path.endswith((".parquet", ".jsonl", ".csv"))]
    if index.runs or not (others := [path for path in others if not path.startswith((layout.RUNS, layout.CHAINS))]):
        return []
    return [
        f"The repo has other data ({some(others)}). It stays, and loads only through a config in the card "
        f"that has another name than {some(layout.CONFIGS)}."
    ]


def _message(taken: list[Outcome], decision: RunsDecision, *, has_moves: bool) -> str:
    changed = [outcome.run_id for outcome in taken if outcome.status != UNCHANGED]
    if changed:
        return f"Publish {some(changed)}"
    if decision.columns != decision.index.rules.columns:
        return "Change which columns are left out"
    return "Give folders names that the viewer can take" if has_moves else "Update the card and the index"
