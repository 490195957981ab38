"""Tell whether a run's trainer has finished."""

from hubpub.dataset import measures
from hubpub.dataset.state import RunState
from hubpub.run import GENERATIONS, METRICS
from hubpub.staging.runs import StagedRun

# The Trainer logs this once, when training ends.
_CLOSING_METRICS = ("train_runtime", "train/train_runtime")


def has_finished(staged: StagedRun, published: RunState | None) -> bool:
    # A script writes its summary at the end. One that was there at an earlier pass shows nothing.
    if staged.run.summary and not (published and published.details.logged_summary):
        return True
    ends = measures.steps_with(staged.tables[METRICS], _CLOSING_METRICS) if METRICS in staged.tables else []
    ends += [] if staged.run.final_step is None else [staged.run.final_step]
    if not ends:
        return False
    # A run that is resumed in the same folder goes on past its earlier end.
    steps = [measures.outline(table.parts[-1]).last_step or 0 for table in staged.tables.values()]
    if staged.continues and published:
        steps.append(published.record.tables[GENERATIONS].last_step or 0)
    return max(ends) >= max(steps, default=0)
