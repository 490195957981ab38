"""Leave out the rows that a run copied from a stated ancestor which was removed. `inherited_rows.py` infers those."""

from collections.abc import Callable, Iterable, Mapping

import numpy as np

from hubpub.dataset import shards
from hubpub.dataset.identity import rows_digests
from hubpub.dataset.lineage.placement import stated_parent
from hubpub.dataset.lineage.repeated_steps import current_rows
from hubpub.dataset.records import TrainingTraits
from hubpub.dataset.state import RunState
from hubpub.errors import InputError
from hubpub.run import GENERATIONS, METRICS, STEP
from hubpub.runtime.scratch import Scratch
from hubpub.tables.parts import Table


def leave_out_copies(
    state: RunState,
    runs: Mapping[str, RunState],
    removed: Mapping[str, TrainingTraits],
    scratch: Scratch,
    tables_like: Callable[[TrainingTraits], Mapping[str, Table]],
) -> list[str]:
    """Returns notes. `tables_like` gives the run's tables under the drops that a removed run had."""
    record = link = state.record
    while (ancestor := stated_parent(link)) and ancestor in runs:
        link = runs[ancestor].record
    if not (training := removed.get(ancestor or "")):
        return []
    through = (link.given if link.given.parent_run_id else link.declared).resume_step
    if not training.ends:
        # Format 2 kept only its id, so only the user can tell a copy from a second stage.
        published = runs[record.run_id].record.steps if record.run_id in runs else None
        if not through or (published and published[0] <= through):
            return []
        notes = cut_copies(state, (METRICS, GENERATIONS), through, str(ancestor), scratch)
        if notes and not link.given.parent_run_id:
            raise InputError(
                f"{record.run_id} has rows through step {through:,} that may be those of {ancestor}, which was "
                f"removed. Give --parent {ancestor}@{through} to leave them out, or --parent {ancestor}@0 if they "
                "are its own."
            )
        return [f"{note} If they are its own, give --parent {ancestor}@0." for note in notes]
    names = (GENERATIONS,) if record.family and training.history else (METRICS, GENERATIONS)
    tables, ends = tables_like(training), {name: training.ends.get(name, {}) for name in names}
    found = {name: rows_digests(tables.get(name, Table()), ends[name]) for name in names}
    shared = {name: [step for step, digest in found[name].items() if digest == ends[name][step]] for name in names}
    # A second stage may count from 1 again, so early steps alone show nothing.
    if not any(shared.values()):
        return []
    if through is None:
        through = max(
            (max(steps) for name, steps in shared.items() if steps and max(ends[name]) in steps), default=None
        )
    if through is None:
        raise InputError(
            f"{record.run_id} starts with a copy of the rows of {ancestor}, which must stay out, and nothing says "
            f"where its own begin. Push {link.run_id} with --parent {ancestor}@STEP, or remove it too."
        )
    # A table whose early steps cannot be compared is taken to be copied, as the other is.
    copied = [name for name in names if shared[name] or all(step > through for step in found[name])]
    return cut_copies(state, copied, through, str(ancestor), scratch)


def cut_copied_attempt(state: RunState, removed: Mapping[str, TrainingTraits], scratch: Scratch) -> list[str]:
    """A copy of a removed parent's folder also has the steps that the parent trained after the resume."""
    record = state.record
    parent = stated_parent(record) or record.inferred.parent_run_id or ""
    history = state.details.history if parent in removed else None
    if not (history and history.first_own_step and record.inherited and history.first_own_step <= record.inherited[0]):
        return []
    table, last = state.table(METRICS), max(removed[parent].ends.get(METRICS, ()), default=0)
    keep = current_rows(table) | np.array([step is None or step > last for step in table.values(STEP)], bool)
    if keep.all():
        return []
    state.changed[METRICS] = table.filtered(keep, scratch)
    return [f"{record.run_id}: the metrics of steps that it did again are left out, as those of {parent}."]


def cut_copies(state: RunState, names: Iterable[str], through: int, ancestor: str, scratch: Scratch) -> list[str]:
    """Returns notes."""
    cut = []
    for name in names:
        table = state.table(name)
        keep = np.array([step is None or step > through for step in table.values(STEP)], bool)
        if not keep.all():
            cut.append(name)
            state.changed[name] = table.filtered(keep, scratch)
            if name == GENERATIONS and keep.any():
                shards.finish(state, scratch)
    what = f"{state.record.run_id}: its {' and '.join(cut)} through step {through:,}"
    return [f"{what} are left out, as those of {ancestor}, which was removed."] if cut else []
