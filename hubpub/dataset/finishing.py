"""Tell whether a run's trainer has finished."""

from hubpub.dataset import measures
from hubpub.dataset.state import RunState
from hubpub.metrics.modes import CLOSING_KEYS, STEP_MARKERS, is_closing_row, is_training
from hubpub.run import GENERATIONS, METRICS, MODE, STEP
from hubpub.staging.runs import StagedRun
from hubpub.tables.parts import Table


def has_finished(staged: StagedRun, published: RunState | None) -> bool:
    # A script writes its summary at the end. One that was there at an earlier pass shows nothing.
    if staged.run.summary and not (published and published.details.logged_summary):
        return True
    ends = [staged.run.final_step, _closing_step(staged.tables.get(METRICS, Table()))]
    if (end := max((step for step in ends if step is not None), default=None)) is None:
        return False
    # A run that is resumed in the same folder goes on past its earlier end.
    steps = [measures.outline(table.parts[-1]).last_step or 0 for table in staged.tables.values()]
    if staged.continues and published:
        steps.append(published.record.tables[GENERATIONS].last_step or 0)
    return end >= max(steps, default=0)


def _closing_step(metrics: Table) -> int | None:
    """The step of the Trainer's closing row, unless a training step was logged after it."""
    for part in reversed(metrics.parts if metrics.kinds.keys() & CLOSING_KEYS else ()):
        for cells in reversed(part.read([STEP, MODE, *CLOSING_KEYS, *STEP_MARKERS]).to_pylist()):
            row = {name: value for name, value in cells.items() if value is not None}
            if is_training(row[MODE]) and is_closing_row(row):
                return row.get(STEP)
            if is_training(row[MODE]) and row.keys() & STEP_MARKERS:
                return None
    return None
