"""Leave out the rows that a run copied from a stated ancestor which was removed. `inherited_rows.py` infers those."""

from collections.abc import Callable, Mapping

import numpy as np

from hubpub.dataset import shards
from hubpub.dataset.identity import rows_digests
from hubpub.dataset.lineage.placement import stated_parent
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
    tables = tables_like(training)
    names = (GENERATIONS,) if record.family and training.history else (METRICS, GENERATIONS)
    ends = {name: training.ends[name] for name in names if name in training.ends}
    shared = {name: _shared_steps(tables.get(name, Table()), digests) for name, digests in ends.items()}
    # A second stage may count from 1 again, so early steps alone show nothing.
    if not any(shared.values()):
        return []
    through = (link.given if link.given.parent_run_id else link.declared).resume_step
    if through is None:
        through = max((max(steps) for name, steps in shared.items() if max(ends[name]) in steps), default=None)
    if through is None:
        raise InputError(
            f"{record.run_id} starts with a copy of the rows of {ancestor}, which must stay out, and nothing says "
            f"where its own begin. Push {link.run_id} with --parent {ancestor}@STEP, or remove it too."
        )
    cut = []
    # A table that the ancestor never published is taken to be copied as the other is.
    for name in (name for name in names if shared.get(name, True)):
        table = state.table(name)
        keep = np.array([step is None or step > through for step in table.values(STEP)], bool)
        if not keep.all():
            cut.append(name)
            state.changed[name] = table.filtered(keep, scratch)
            if name == GENERATIONS and keep.any():
                shards.finish(state, scratch)
    what = f"its {' and '.join(cut)} through step {through:,}"
    return [f"{record.run_id}: {what} are left out, as those of {ancestor}, which was removed."] if cut else []


def _shared_steps(table: Table, digests: Mapping[int, str]) -> list[int]:
    return [step for step, digest in rows_digests(table, digests).items() if digest == digests[step]]
