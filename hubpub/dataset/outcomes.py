"""What became of each source of a push, and what its user should know of the published run."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from hubpub.dataset.incoming import IncomingRun
from hubpub.dataset.records import Index, RunRecord
from hubpub.dataset.state import RunState
from hubpub.errors import InputError
from hubpub.run import GENERATIONS, METRICS, UNKNOWN
from hubpub.wording import count, some

ADDED, UPDATED, REPLACED, UNCHANGED = "added", "updated", "replaced", "unchanged"
EMPTY, SKIPPED, FAILED = "empty", "skipped", "failed"


@dataclass
class Outcome:
    """`run_id` is set if the source is a run of the repo, or one that was removed from it."""

    incoming: IncomingRun
    status: str
    run_id: str | None = None
    record: RunRecord | None = None
    # `error` says why the source failed, and `reason` why it was skipped.
    error: InputError | None = None
    reason: str | None = None
    notes: list[str] = field(default_factory=list)


def with_run_name(note: str, outcome: Outcome) -> str:
    """The note with its run's id in front, unless it starts with the run's name or path."""
    source = outcome.incoming.source
    names = [outcome.run_id or source.name, source.name, str(source.path)]
    is_named = any(note.startswith((f"{name}:", f"{name} ", f"{name},", f"{name}/")) for name in names)
    return note if is_named else f"{names[0]}: {note}"


def conclude(outcome: Outcome, runs: dict[str, RunState], index: Index) -> None:
    state = runs[str(outcome.run_id)]
    record = outcome.record = state.record
    old, options = index.runs.get(record.run_id), outcome.incoming.options
    if old is None or old == record:
        outcome.status = UNCHANGED if old else ADDED
    else:
        outcome.status = REPLACED if state.replaces else UPDATED
    if old and old.live and not record.live and not state.replaces:
        merged, left = (count(len(run.files(GENERATIONS)), "file") for run in (old, record))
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
        if record.is_recorded:
            continue
        if table.first_step is None:
            yield f"{run_id}: no row of {name} has a step{', so its plot is by row' * is_by_row}. {advice}"
        elif is_by_row and table.first_step == table.last_step and max(table.rows_by_mode.values()) > 1:
            yield f"{run_id}: its step stays at {table.first_step}, so its plot is by row. {advice}"
    if place.parent_run_id and place.parent_run_id not in runs:
        yield f"{run_id}: its parent {place.parent_run_id} is not in the repo."
    places = (run.record.placed for run in runs.values())
    if len(roots := {other.root_run_id for other in places if other.chain_id == place.chain_id}) > 1:
        yield (
            f"Chain {place.chain_id} has unrelated roots ({some(sorted(roots))}), and follows only the one that got "
            "furthest. Link its runs with --parent."
        )
    if asked_chain_id not in (None, place.chain_id):
        yield f"{run_id} is in chain {place.chain_id}, the id that an earlier run of it was given."
