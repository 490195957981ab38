"""Tell whether a run's trainer has finished, and finish the live runs of a repo that is released."""

from collections.abc import Mapping

from hubpub.dataset import measures, shards
from hubpub.dataset.card_metadata import CardOptions
from hubpub.dataset.dataset import Dataset
from hubpub.dataset.screening import Screening
from hubpub.dataset.settle import settle_and_place
from hubpub.dataset.state import RunState
from hubpub.dataset.writes import Writes
from hubpub.metrics.modes import CLOSING_KEYS, STEP_MARKERS, is_closing_row, is_training
from hubpub.run import GENERATIONS, METRICS, MODE, STEP
from hubpub.runtime.scratch import Scratch
from hubpub.staging.runs import StagedRun
from hubpub.tables.parts import Table
from hubpub.targets.base import Snapshot, Target
from hubpub.targets.plan import Offload, Plan
from hubpub.wording import some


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


def plan_finishing(
    snapshot: Snapshot,
    target: Target,
    scratch: Scratch,
    card_options: CardOptions,
    offload: Offload,
    report: Mapping[str, bytes] | None,
) -> Plan[list[str]]:
    """Merge the files of every live run, and write the card again, with any report. The outcome is the notes."""
    dataset = Dataset.open(snapshot)
    runs = dataset.run_states()
    screening = Screening(dataset.index.rules.withheld)
    screening.apply(dataset, runs, scratch)
    live = [run_id for run_id, state in runs.items() if state.record.live]
    for run_id in live:
        shards.finish(runs[run_id], scratch)
    settle_and_place(runs)
    writes = Writes(runs, screening.results(dataset, scratch), dataset, scratch, offload, card_options, report=report)
    deletes = writes.plan(target)
    notes = [f"{some(live)} had not finished. The release has the rows that were published so far."] if live else []
    return Plan("", [*notes, *writes.notes, *screening.notes(target, snapshot)], writes.writes, deletes)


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
