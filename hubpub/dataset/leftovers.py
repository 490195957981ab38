"""Leave out of a source what an earlier training, which is or was published, left behind in the same folder."""

from dataclasses import replace

import numpy as np

from hubpub.dataset.identity import texts_digests
from hubpub.dataset.overlap import Overlap, PairedRows, agreement_of, overlaps
from hubpub.dataset.records import TrainingTraits
from hubpub.dataset.state import RunState
from hubpub.naming import TIMING_KEY
from hubpub.run import EVAL, GENERATIONS, METRICS, MODE, STEP, TIMESTAMP
from hubpub.runtime.scratch import Scratch
from hubpub.staging.runs import StagedRun
from hubpub.tables.parts import Table
from hubpub.tables.sorting import NO_STEP, sort_steps
from hubpub.wording import some


def without_leftovers(
    staged: StagedRun, earlier: RunState | TrainingTraits, scratch: Scratch, *, may_be_copy: bool
) -> tuple[StagedRun, list[str]]:
    """The source without the rows of a published or a removed run, and what those were.

    With `may_be_copy`, a source that has only that run's generations keeps them.
    """
    # A recording shows by itself what is its own.
    if GENERATIONS not in staged.tables or staged.run.recorded:
        return staged, []
    table, left_out = staged.tables[GENERATIONS], []
    steps = sort_steps(table.parts)
    if isinstance(earlier, TrainingTraits):
        is_own = steps <= _last_step_after_removed(staged, earlier)
    elif GENERATIONS not in (both := overlaps(earlier, staged, scratch)):
        return staged, []
    elif METRICS in both and _are_stale(both[METRICS], both[GENERATIONS]):
        run = replace(staged.run, history=None, hyperparameters={}, final_step=None, summary={}, reward_state=None)
        staged = replace(staged, run=run, tables={GENERATIONS: table}, logged_settings={})
        left_out.append("the metrics")
        is_own = np.isin(steps, list(both[GENERATIONS].agreement.differing))
    else:
        is_own = steps <= _last_own_step(both, steps, may_be_copy)
        if not may_be_copy:
            is_own &= ~_old_evaluations(both[GENERATIONS], steps)
    if not is_own.all():
        tables = {**staged.tables, GENERATIONS: table.filtered(is_own, scratch)}
        # A cursor would count the steps that are left out as published.
        staged = replace(staged, tables={name: table for name, table in tables.items() if table.parts}, cursor=None)
        left_out.append(f"the generations at the steps {some(np.unique(steps[~is_own]), 3)}")
    return staged, left_out


def last_logged_step(staged: StagedRun) -> int:
    return max(filter(None, staged.tables.get(METRICS, Table()).values(STEP)), default=0)


def _last_step_after_removed(staged: StagedRun, removed: TrainingTraits) -> int:
    """A removed run's rows cannot be compared, so only the steps that the source's metrics have are surely its own."""
    found, logged = texts_digests(staged.tables[GENERATIONS], removed.marks), last_logged_step(staged)
    overwritten = [step for step, texts in found.items() if texts != removed.marks[step] and step <= (logged or step)]
    left = [step for step, texts in found.items() if texts == removed.marks[step]]
    if not overwritten and left and (max(left) > logged or max(left) == max(removed.marks)):
        return -1
    return logged or (max(overwritten) if max(left, default=0) > max(overwritten, default=0) else NO_STEP)


def _are_stale(metrics: Overlap, generations: Overlap) -> bool:
    """A retraining overwrites the generations before its first checkpoint overwrites the metrics."""
    shared = metrics.agreement.shared - {0}
    if not shared or metrics.agreement.differing or metrics.published.record.may_have_misread_generations:
        return False
    return min(generations.agreement.differing, default=NO_STEP) <= max(shared) < NO_STEP


def _last_own_step(both: dict[str, Overlap], steps: np.ndarray, may_be_copy: bool) -> int:
    """A trainer writes its steps in order, so it has not reached a step that still has the earlier run's rows."""
    generations = both[GENERATIONS]
    staged, earlier = generations.staged, generations.published
    if not len(reached := steps[steps <= (earlier.record.tables[GENERATIONS].last_step or 0)]):
        return NO_STEP
    # One step settles the usual case.
    if not _shared_steps(generations, steps == reached[-1]):
        return NO_STEP
    overwritten = max(generations.agreement.differing, default=None)
    if overwritten is None and may_be_copy:
        return NO_STEP
    if overwritten is None and not (METRICS in both and _reproduces(both[METRICS])):
        return -1
    trained = max(last_logged_step(staged), overwritten or 0)
    return min((step - 1 for step in generations.agreement.shared if step > trained), default=NO_STEP)


def _old_evaluations(generations: Overlap, steps: np.ndarray) -> np.ndarray:
    """An evaluation's file of its own stays until the later training evaluates at that step, which it may never do."""
    staged, table = generations.staged, generations.new
    if not staged.run.has_file_per_mode:
        return np.zeros(len(steps), bool)
    unlogged = (np.array(table.values(MODE)) == EVAL) & (steps > last_logged_step(staged))
    return unlogged & np.isin(steps, list(_shared_steps(generations, unlogged)))


def _shared_steps(generations: Overlap, rows: np.ndarray) -> set[int]:
    """Compare only these rows of the source, without fetching the rest of the earlier run."""
    if not rows.any():
        return set()
    staged = replace(generations.staged, tables={GENERATIONS: generations.new.filtered(rows, generations.scratch)})
    return Overlap(generations.published, staged, GENERATIONS, generations.scratch).agreement.shared


def _reproduces(metrics: Overlap) -> bool:
    """Whether the same seed gave the same values again, so that equal generations are the source's own."""
    old, new = (
        [{name: value for name, value in row.items() if not _is_timing(name)} for row in rows]
        for rows in metrics.metrics_rows[:2]
    )
    agreement = agreement_of(PairedRows.of(old, new))
    return bool(agreement.shared - {0}) and min(agreement.differing, default=NO_STEP) > min(agreement.shared - {0})


def _is_timing(name: str) -> bool:
    return name == TIMESTAMP or name.endswith("_per_second") or bool(TIMING_KEY.search(name))
