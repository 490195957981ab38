"""Plan one commit for any number of runs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from hubpub.dataset import layout
from hubpub.dataset.incoming import IncomingRun, settle
from hubpub.dataset.lineage import placement
from hubpub.dataset.lineage.inherited_rows import link_families
from hubpub.dataset.options import RunOptions
from hubpub.dataset.records import Index, RunRecord
from hubpub.dataset.state import RunState, changed_by_others, foreign_files, is_intact, load_index
from hubpub.dataset.writes import Writes
from hubpub.errors import InputError
from hubpub.run import UNKNOWN, Source
from hubpub.runtime.scratch import Scratch
from hubpub.targets.base import Snapshot, Target
from hubpub.targets.plan import Plan
from hubpub.wording import count, some

ADDED, UPDATED, REPLACED, UNCHANGED, EMPTY, FAILED = "added", "updated", "replaced", "unchanged", "empty", "failed"


@dataclass
class Outcome:
    """What became of one source."""

    intake: IncomingRun
    status: str
    run_id: str | None = None
    record: RunRecord | None = None
    error: InputError | None = None
    notes: list[str] = field(default_factory=list)
    was_read: bool = True


@dataclass(frozen=True)
class Report:
    outcomes: list[Outcome]
    notes: list[str]

    def remember(self) -> None:
        """Call once the plan has landed, so that the next push need not read unchanged sources."""
        for outcome in self.outcomes:
            if outcome.record and outcome.was_read:
                outcome.intake.remember(outcome.record)


class RunsPlanner:
    """Give `plan` to `publish`. With `tolerant`, a bad source is reported in its outcome and the rest go on."""

    def __init__(
        self, items: Sequence[tuple[Source, RunOptions]], target: Target, scratch: Scratch, *, tolerant: bool = False
    ) -> None:
        self._intakes = [IncomingRun(source, options, scratch, target.url) for source, options in items]
        self._target = target
        self._scratch = scratch
        self._tolerant = tolerant

    def plan(self, snapshot: Snapshot) -> Plan[Report]:
        index = load_index(snapshot)
        foreign = foreign_files(snapshot, index)
        if foreign and not any(intake.options.replace for intake in self._intakes):
            raise changed_by_others(foreign)
        entries = _published_entries(index, snapshot)
        outcomes: list[Outcome] = []
        for intake in self._intakes:
            outcomes.append(self._outcome(intake, entries, index, snapshot, outcomes))
        taken = [outcome for outcome in outcomes if outcome.status not in (EMPTY, FAILED)]
        if not taken:
            return Plan("", Report(outcomes, []))
        replaced = tuple(f"runs/{outcome.run_id}/" for outcome in taken if outcome.intake.options.replace)
        if left := [path for path in foreign if path.startswith("runs/") and not path.startswith(replaced)]:
            raise changed_by_others(left)

        notes = link_families(entries, {str(outcome.run_id) for outcome in taken if outcome.was_read}, self._scratch)
        _settle_and_place(entries)
        files = Writes(entries, index, snapshot, self._scratch)
        deletes = files.plan(self._target)
        if lost := [path for path in foreign if path in deletes and not path.startswith(replaced)]:
            raise changed_by_others(lost)
        for outcome in taken:
            _conclude(outcome, entries, index)
        report = Report(outcomes, notes + files.notes + _hidden_data(snapshot, index))
        return Plan(_message(taken), report, files.writes, deletes)

    def _outcome(
        self,
        intake: IncomingRun,
        entries: dict[str, RunState],
        index: Index,
        snapshot: Snapshot,
        earlier: list[Outcome],
    ) -> Outcome:
        try:
            memory = None if intake.options.replace else intake.recall(index.runs)
            if memory and _is_whole(index.runs[memory.run_id], index, snapshot):
                _check_first_of_its_id(intake, memory.run_id, earlier)
                return Outcome(intake, UNCHANGED, memory.run_id, notes=memory.notes, was_read=False)
            if not intake.staged.tables and intake.run_id not in entries:
                return Outcome(intake, EMPTY, notes=[*intake.reading.notes, f"{intake.source.path} has no rows yet."])
            _check_first_of_its_id(intake, intake.run_id, earlier)
            if intake.options.replace and not intake.staged.tables:
                raise InputError(f"{intake.source.path} has no rows to replace {intake.run_id} with. Check the path.")
            entries[intake.run_id] = intake.entry(entries, snapshot)
            return Outcome(intake, UPDATED, intake.run_id, notes=list(intake.reading.notes))
        except InputError as error:
            if not self._tolerant:
                raise
            return Outcome(intake, FAILED, error=error)


def _published_entries(index: Index, snapshot: Snapshot) -> dict[str, RunState]:
    """Every run that still has a table, without the tables that the owner deleted."""
    entries = {}
    for run_id, record in index.runs.items():
        tables = {name: t for name, t in record.tables.items() if layout.table_path(run_id, name) in snapshot.files}
        if tables:
            entries[run_id] = RunState(replace(record, tables=tables), snapshot)
    return entries


def _is_whole(record: RunRecord, index: Index, snapshot: Snapshot) -> bool:
    return all(is_intact(snapshot, layout.table_path(record.run_id, name), index.files) for name in record.tables)


def _check_first_of_its_id(intake: IncomingRun, run_id: str, earlier: list[Outcome]) -> None:
    for other in earlier:
        if other.run_id == run_id:
            raise InputError(
                f"{other.intake.source.path} and {intake.source.path} both have the run id {run_id}. "
                "Push one of them by itself, with --run-id."
            )


def _settle_and_place(entries: dict[str, RunState]) -> None:
    for entry in entries.values():
        if entry.loaded_details is not None:
            settle(entry)
    for run_id, place in placement.places({run_id: entry.record for run_id, entry in entries.items()}).items():
        entries[run_id].record = replace(entries[run_id].record, place=place)


def _conclude(outcome: Outcome, entries: dict[str, RunState], index: Index) -> None:
    record = outcome.record = entries[str(outcome.run_id)].record
    old, options = index.runs.get(record.run_id), outcome.intake.options
    if old is None or old == record:
        outcome.status = UNCHANGED if old else ADDED
    else:
        outcome.status = REPLACED if options.replace else UPDATED
    outcome.notes += _remarks(record, entries, options.chain_id)


def _remarks(record: RunRecord, entries: dict[str, RunState], asked_chain_id: str | None) -> Iterator[str]:
    run_id, place = record.run_id, record.placed
    for name, table in record.tables.items():
        if unknown := table.rows_by_mode.get(UNKNOWN):
            yield f"{run_id}: the mode of {count(unknown, 'row')} of {name} cannot be told, and is unknown."
        if table.first_step is None:
            yield f"{run_id}: no row of {name} has a step. Push it with --step-column NAME --replace."
    if place.parent_run_id and place.parent_run_id not in entries:
        yield f"{run_id}: its parent {place.parent_run_id} is not in the repo yet."
    places = (entry.record.placed for entry in entries.values())
    if len(roots := {other.root_run_id for other in places if other.chain_id == place.chain_id}) > 1:
        yield (
            f"Chain {place.chain_id} has unrelated roots ({some(sorted(roots))}), and follows only the one that got "
            "furthest. Link its runs with --parent."
        )
    if asked_chain_id not in (None, place.chain_id):
        yield f"{run_id} is in chain {place.chain_id}, the id that an earlier run of it was given."


def _hidden_data(snapshot: Snapshot, index: Index) -> list[str]:
    """Once a card declares configs, `datasets` stops looking for other data files."""
    others = [path for path in snapshot.files if path.endswith((".parquet", ".jsonl", ".csv"))]
    if index.runs or not (others := [path for path in others if not path.startswith(("runs/", "chains/"))]):
        return []
    return [
        f"The repo has other data ({some(others)}). It stays, and loads only through a config in the card "
        f"that has another name than {some(layout.CONFIGS)}."
    ]


def _message(taken: list[Outcome]) -> str:
    changed = [outcome.run_id for outcome in taken if outcome.status != UNCHANGED]
    return f"Publish {some(changed)}" if changed else "Update the card and the index"
