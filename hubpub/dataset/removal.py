"""Plan the commit that takes runs and benchmark results out of a dataset repo."""

from collections.abc import Collection, Mapping
from functools import partial

from msgspec.structs import replace

from hubpub.dataset import layout
from hubpub.dataset.benchmarks.records import ResultRecord
from hubpub.dataset.dataset import Dataset
from hubpub.dataset.identity import training_of_removed
from hubpub.dataset.lineage.infer_parent import family, infer_ancestry
from hubpub.dataset.lineage.removed_ancestors import cut_copied_attempt, leave_out_copies
from hubpub.dataset.records import Index, TrainingTraits
from hubpub.dataset.screening import Screening
from hubpub.dataset.settle import settle_and_place
from hubpub.dataset.state import RunState, changed_by_others
from hubpub.dataset.writes import Writes
from hubpub.errors import InputError
from hubpub.runtime.scratch import Scratch
from hubpub.tables.parts import Table
from hubpub.targets.base import Snapshot, Target
from hubpub.targets.plan import Offload, Plan
from hubpub.targets.removal import copies_notes
from hubpub.wording import count, some


def known_names(snapshot: Snapshot) -> set[str]:
    """The runs and results that the repo has, or had until they were removed or their files were deleted by hand."""
    dataset = Dataset.open(snapshot)
    index, rules = dataset.stored_index or dataset.index, dataset.index.rules
    results = _results(dataset).values()
    return {*index.runs, *rules.removed, *rules.removed_evaluations}.union(*(names_of(one, index) for one in results))


def names_of(record: ResultRecord, index: Index) -> list[str]:
    """What `remove` knows a result by, the most telling first. A run's own id may look like RUN@STEP."""
    at_step = f"{record.run_id}@{record.step}" if record.run_id and record.step is not None else None
    names = [None if at_step in index.runs else at_step, record.label, record.id, record.model, record.run_id]
    return list(filter(None, names))


def _results(dataset: Dataset) -> dict[str, ResultRecord]:
    return (dataset.stored_index or dataset.index).evaluations | dataset.index.evaluations


def plan_removal(
    snapshot: Snapshot, names: Collection[str], target: Target, scratch: Scratch, offload: Offload
) -> Plan[list[str]]:
    """The outcome is the notes."""
    dataset = Dataset.open(snapshot)
    index, snapshot = dataset.index, dataset.snapshot
    listed = (dataset.stored_index or index).runs
    run_ids = {name for name in names if name in listed or name in index.rules.removed}
    gone = {key: one for key, one in _results(dataset).items() if not set(names).isdisjoint(names_of(one, index))}
    touched = {record.folder for record in gone.values()}
    emptied = touched - {record.folder for key, record in index.evaluations.items() if key not in gone}
    own = {path for path in snapshot.files if any(layout.is_of_run(path, run_id) for run_id in run_ids)}
    own |= {path for path in filter(layout.is_in_benchmarks, snapshot.files) if layout.folder_of(path) in emptied}
    if foreign := [path for path in dataset.foreign_files if path not in own]:
        raise changed_by_others(map(snapshot.stored, foreign))
    set_aside = filter(layout.is_set_aside, snapshot.files.keys() - own)
    if copies := [path for path in set_aside if layout.folder_of(path) in touched]:
        raise InputError(f"What you remove may also be in {some(sorted(copies))}. Delete those files, and try again.")
    runs = dataset.run_states()
    removed = {run_id: listed[run_id].training for run_id in run_ids if run_id in listed}
    for run_id in runs.keys() & run_ids:
        state = runs.pop(run_id)
        removed[run_id] = state.record.training if dataset.is_altered(run_id) else training_of_removed(state)
    rules = replace(index.rules, removed=dict(sorted((index.rules.removed | removed).items())))
    rules = replace(rules, removed_evaluations=tuple(sorted({*rules.removed_evaluations, *gone})))
    screening = Screening(rules.withheld)
    screening.apply(dataset, runs, scratch)
    results = {key: state for key, state in screening.results(dataset, scratch, emptied).items() if key not in gone}
    resumes = {run_id for run_id, record in index.runs.items() if record.inherited}
    _refuse_copies_in_doubt(runs, {run_id: one for run_id, one in removed.items() if run_id not in resumes})
    models = some(sorted({record.label for record in gone.values()}))
    notes = [f"This takes out {count(len(gone), 'evaluation')} of {models}."] if gone else []
    for state in runs.values():
        notes += leave_out_copies(state, runs, removed, scratch, partial(_tables, state))
        notes += cut_copied_attempt(state, removed, scratch)
    runs = {run_id: state for run_id, state in runs.items() if state.has_rows}
    settle_and_place(runs)
    writes = Writes(runs, results, dataset, scratch, offload, rules=rules)
    deletes = writes.plan(target) | set(map(snapshot.stored, own))
    notes += [
        f"{run_id} resumed from {parent}, and keeps only its own rows."
        for run_id in runs
        if (parent := index.runs[run_id].placed.parent_run_id) in run_ids and parent in index.runs
    ]
    notes += [*screening.notes(target, snapshot), *copies_notes(target, snapshot)]
    return Plan(f"Remove {some(names)}", notes, writes.writes, deletes)


def _refuse_copies_in_doubt(runs: Mapping[str, RunState], removed: Mapping[str, TrainingTraits]) -> None:
    """Nothing tells a copied folder from its original, and only a copy may lose the steps that they share."""
    histories = {run_id: training.history for run_id, training in removed.items() if training.history}
    families = set(map(family, histories.values()))
    for run_id, state in runs.items():
        if state.record.family in families and not state.record.inherited and (own := state.details.history):
            ancestry = infer_ancestry(run_id, histories | {run_id: own}, histories)
            if parent := ancestry.parent_run_id:
                raise InputError(
                    f"{run_id} and {parent} have the same steps through {ancestry.resume_step}, and nothing shows "
                    f"which resumed which. Push the later one with --parent RUN@{ancestry.resume_step}, or remove both."
                )


def _tables(state: RunState, _: TrainingTraits) -> dict[str, Table]:
    """Published runs are all under the same drops."""
    return {name: state.table(name) for name in state.record.tables}
