"""Link Trainer runs to their parents, and leave out the rows that they inherited."""

from collections.abc import Collection, Container, Mapping
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from hubpub.dataset import layout, records
from hubpub.dataset.lineage import infer_parent
from hubpub.dataset.lineage.infer_parent import Ancestry, continued, infer_ancestry
from hubpub.dataset.lineage.placement import stated_parent
from hubpub.dataset.lineage.removed_ancestors import cut_copied_attempt, cut_copies
from hubpub.dataset.records import Index, RunRecord
from hubpub.dataset.state import RunState
from hubpub.run import EVAL, GENERATIONS, METRICS, MODE, STEP, TIMESTAMP, History, Lineage
from hubpub.runtime.scratch import Scratch


class _Cut(NamedTuple):
    """Where the inherited rows end: every row through step `through`, plus the first `extra` of the next step."""

    through: int
    extra: int = 0

    @classmethod
    def after(cls, inherited_steps: list[int], next_step: int | None) -> "_Cut":
        last = inherited_steps[-1]
        return cls(last) if next_step is not None and next_step > last else cls(last - 1, inherited_steps.count(last))

    @property
    def last_step(self) -> int:
        return self.through + bool(self.extra)


def link_families(
    states: Mapping[str, RunState], pushed: Collection[str], before: Index, scratch: Scratch
) -> list[str]:
    """Infer parents and drop inherited rows, for the pushed runs and their relatives. Returns notes for the user."""
    notes = []
    recorded_parents = _recorded_parents(states)
    linked = {*recorded_parents, *(lineage.parent_run_id for lineage in recorded_parents.values())}
    for run_id in pushed:
        _keep_published_evidence(states[run_id])
    for family in sorted({states[run_id].record.family or "" for run_id in pushed} - {""}):
        members = {run_id: state for run_id, state in states.items() if state.record.family == family}
        histories = {run_id: history for run_id, state in members.items() if (history := state.details.history)}
        # A removed run still shows which rows are its own, so that they do not come back as its child's.
        removed = {
            run_id: training.history
            for run_id, training in before.rules.removed.items()
            if training.history and run_id not in states and infer_parent.family(training.history) == family
        }
        histories |= removed
        for run_id in sorted(histories.keys() - removed.keys()):
            state, history, earlier = members[run_id], histories[run_id], before.runs.get(run_id)
            # A run that began as a copy of a removed run's folder has as good a claim to its steps.
            ancestry = infer_ancestry(run_id, histories, () if earlier and not earlier.inherited else removed)
            if ancestry.ancestor_id in removed and ancestry.inherited_through:
                through, ancestor = ancestry.inherited_through, str(ancestry.ancestor_id)
                notes += cut_copies(state, [GENERATIONS], through, ancestor, scratch)
            if earlier and earlier.family == family and earlier.inherited and _has_lost_parent(earlier, before, states):
                # Format 2 kept no history of a removed run.
                state.record = replace(state.record, inferred=earlier.inferred)
                _leave_out(state, _Cut(*earlier.inherited), history, scratch)
                continue
            state.record = replace(state.record, inferred=Lineage(None, ancestry.parent_run_id, ancestry.resume_step))
            held, proven = _held_by_others(state, ancestry, histories), _proven_by_own_files(state, history)
            if held and ancestry.ancestor_id in removed:
                # The removed run may have gone on after its last push.
                held = max(held, _Cut(history.last_unseen_step or 0))
                notes.append(
                    f"{run_id}: its metrics through step {held.last_step:,} are left out, as those of "
                    f"{ancestry.ancestor_id}, which was removed."
                )
            if held or proven:
                _leave_out(state, max(filter(None, (held, proven))), history, scratch)
            if ancestry.doubt and run_id in pushed and not (stated_parent(state.record) or run_id in linked):
                notes.append(ancestry.doubt if state.record.inherited else f"{ancestry.doubt} All rows are kept.")
            if proven and (held is None or proven.last_step > held.last_step):
                notes.append(_unpublished(run_id, history, held, proven))
        gone = {run_id: before.rules.removed[run_id] for run_id in removed}
        notes += (note for state in members.values() for note in cut_copied_attempt(state, gone, scratch))
    for run_id, lineage in recorded_parents.items():
        states[run_id].record = replace(states[run_id].record, inferred=lineage)
    return notes


def _recorded_parents(states: Mapping[str, RunState]) -> dict[str, Lineage]:
    """For each run whose recording says that it went on from a checkpoint of another run's launch."""
    owners = {launch: run_id for run_id in sorted(states) for launch in states[run_id].record.training.launches}
    return {
        run_id: Lineage(None, owners[resumed.launch], resumed.step)
        for run_id, state in states.items()
        for resumed in reversed(state.record.resumed)
        if resumed.launch in owners and owners[resumed.launch] != run_id
    }


def _has_lost_parent(record: RunRecord, before: Index, states: Container[str]) -> bool:
    parent = stated_parent(record) or record.inferred.parent_run_id
    return parent in before.rules.removed and parent not in states


def _keep_published_evidence(state: RunState) -> None:
    now, path = state.details.history, layout.summary_path(state.record.run_id)
    if now is None or now.last_unseen_step is None or path not in state.snapshot.files:
        return
    published = records.decode(state.snapshot.read(path), records.Details, path)
    if published and published.history:
        state.edit_details(history=continued(published.history, now))


def _held_by_others(state: RunState, ancestry: Ancestry, histories: Mapping[str, History]) -> _Cut | None:
    record, through = state.record, ancestry.inherited_through
    found = [] if through is None else [_Cut(through, ancestry.inherited_at_next_step)]
    parent = stated_parent(record)
    if parent and parent in histories and parent != ancestry.parent_run_id:
        limit = record.given.resume_step if record.given.parent_run_id else record.declared.resume_step
        pairs = zip(histories[record.run_id].marks, histories[parent].marks, strict=False)
        shared = [own[0] for own, its in pairs if own == its and (limit is None or own[0] <= limit)]
        found += [_Cut.after(shared, None)] if shared else []
    return max(found, default=None)


def _proven_by_own_files(state: RunState, history: History) -> _Cut | None:
    """The inherited rows according to the run's own files: those before its first event, completion and checkpoint.

    Only rows from TensorBoard events have a timestamp, so the first timestamp shows where the events begin.
    """
    table, unseen = state.changed.get(METRICS), history.last_unseen_step
    if table is None or unseen is None or TIMESTAMP not in table.kinds:
        return None
    rows = [(row[STEP], row[MODE], TIMESTAMP in row) for row in table.logged_rows()]
    first_own = next((index for index, (_, _, is_timed) in enumerate(rows) if is_timed), 0)
    own_step, own_mode, _ = rows[first_own]
    eval_on_start = own_step if own_mode == EVAL else None
    earlier = rows[:first_own]
    if any(mode != EVAL and step > unseen and step != eval_on_start for step, mode, _ in earlier):
        # The run's completions begin before its events do, so it trained the steps after `unseen` itself.
        earlier = [row for row in earlier if row[0] <= unseen]
    steps = [step for step, _, _ in earlier]
    if not steps or any(saved <= steps[-1] for saved in history.checkpoints):
        return None
    return _Cut.after(steps, rows[len(steps)][0])


def _unpublished(run_id: str, history: History, held: _Cut | None, proven: _Cut) -> str:
    first = next(step for step, _ in history.marks if held is None or step > held.last_step)
    steps = f"step {first}" if first == proven.last_step else f"steps {first} to {proven.last_step}"
    return (
        f"{run_id}: the metrics of {steps} are left out, as it inherited them from the run that it resumed. "
        "Pushing that parent publishes them."
    )


def _leave_out(state: RunState, cut: _Cut, history: History, scratch: Scratch) -> None:
    already = state.record.inherited
    if METRICS not in {*state.changed, *state.record.tables} or (already and already >= cut):
        return
    table = state.table(METRICS)
    steps = table.values(STEP)
    keep = np.array([step is None or step > cut.through for step in steps], bool)
    # An earlier push may already have dropped this step's inherited rows, so never drop the last `own` rows.
    at_next_step = [index for index, step in enumerate(steps) if step == cut.through + 1]
    own = sum(step == cut.through + 1 for step, _ in history.marks) - cut.extra
    keep[at_next_step[: max(0, min(cut.extra, len(at_next_step) - own))]] = False
    state.changed[METRICS] = table.filtered(keep, scratch)
    state.record = replace(state.record, inherited=(cut.through, cut.extra))
