"""Leave out the rows that a run copied from a stated ancestor which was removed. `inherited_rows.py` infers those."""

from collections.abc import Mapping

import numpy as np

from hubpub.dataset import shards
from hubpub.dataset.lineage.placement import stated_parent
from hubpub.dataset.records import TrainingTraits
from hubpub.dataset.state import RunState
from hubpub.run import GENERATIONS, METRICS, STEP
from hubpub.runtime.scratch import Scratch
from hubpub.tables.parts import Table


def leave_out_copies(
    state: RunState, runs: Mapping[str, RunState], removed: Mapping[str, TrainingTraits], scratch: Scratch
) -> list[str]:
    """Returns notes. A table is a copy if it opens as the ancestor's did: a second stage may count from 1 again."""
    record = link = state.record
    while (ancestor := stated_parent(link)) and ancestor in runs:
        link = runs[ancestor].record
    if not (training := removed.get(ancestor or "")):
        return []
    resume_step = (link.given if link.given.parent_run_id else link.declared).resume_step
    through, cut = (training.last_step or 0) if resume_step is None else resume_step, []
    for name in (GENERATIONS,) if record.family and training.history else (METRICS, GENERATIONS):
        own, its = (one.openings.get(name, {}).items() for one in (record.training, training))
        table = Table() if own.isdisjoint(its) else state.table(name)
        keep = np.array([step is None or step > through for step in table.values(STEP)], bool)
        if not keep.all():
            cut.append(name)
            state.changed[name] = table.filtered(keep, scratch)
            if name == GENERATIONS and keep.any():
                shards.finish(state, scratch)
    advice = f" If it resumed earlier, give --parent {ancestor}@STEP." if resume_step is None else ""
    what = f"its {' and '.join(cut)} through step {through:,}"
    return [f"{record.run_id}: {what} are left out, as those of {ancestor}, which was removed.{advice}"] if cut else []
