"""Leave out of a source what an earlier training, which is or was published, left behind in the same folder."""

from dataclasses import replace

from hubpub.dataset.identity import texts_digest
from hubpub.dataset.overlap import Overlap, PairedRows, agreement_of, overlaps
from hubpub.dataset.records import Training
from hubpub.dataset.state import RunState
from hubpub.naming import TIMING_KEY
from hubpub.run import GENERATIONS, METRICS, STEP, TIMESTAMP
from hubpub.runtime.scratch import Scratch
from hubpub.staging.runs import StagedRun
from hubpub.tables.parts import Table
from hubpub.tables.sorting import NO_STEP, sort_steps


def without_leftovers(staged: StagedRun, earlier: RunState | Training, scratch: Scratch) -> tuple[StagedRun, list[str]]:
    """The source without the rows of a published or a removed run, and what those were."""
    if isinstance(earlier, Training):
        return _without_removed(staged, earlier, scratch)
    both, left_out = overlaps(earlier, staged, scratch), []
    if GENERATIONS not in both:
        return staged, []
    if METRICS in both and _are_stale(both[METRICS], both[GENERATIONS]):
        run = replace(staged.run, history=None, hyperparameters={}, final_step=None, summary={}, reward_state=None)
        staged = replace(staged, run=run, tables={GENERATIONS: staged.tables[GENERATIONS]})
        del both[METRICS]
        left_out.append("the metrics")
    if (first := _first_left_behind(staged, both, scratch)) is not None:
        staged = _generations_before(first, staged, scratch)
        left_out.append(f"the generations from step {first:,} on")
    return staged, left_out


def _without_removed(staged: StagedRun, removed: Training, scratch: Scratch) -> tuple[StagedRun, list[str]]:
    """A removed run's rows cannot be compared, so only the steps that the source's metrics have are surely its own."""
    if not removed.marks or GENERATIONS not in staged.tables:
        return staged, []
    has_early, has_last = (texts_digest(staged.tables[GENERATIONS], step) == texts for step, texts in removed.marks)
    if has_early:
        trained = -1
    elif not (trained := _last_logged_step(staged)) and not has_last:
        return staged, []
    steps = sort_steps(staged.tables[GENERATIONS].parts)
    if not len(later := steps[steps > trained]):
        return staged, []
    return _generations_before(later[0], staged, scratch), [f"the generations from step {later[0]:,} on"]


def _generations_before(step: int, staged: StagedRun, scratch: Scratch) -> StagedRun:
    table = staged.tables[GENERATIONS]
    tables = {**staged.tables, GENERATIONS: table.filtered(sort_steps(table.parts) < step, scratch)}
    # A cursor would count the steps that are left out as published.
    return replace(staged, tables={name: table for name, table in tables.items() if table.parts}, cursor=None)


def _last_logged_step(staged: StagedRun) -> int:
    return max(filter(None, staged.tables.get(METRICS, Table()).values(STEP)), default=0)


def _are_stale(metrics: Overlap, generations: Overlap) -> bool:
    """A retraining overwrites the generations before its first checkpoint overwrites the metrics."""
    shared = metrics.agreement.shared - {0}
    if not shared or metrics.agreement.differing:
        return False
    return min(generations.agreement.differing, default=NO_STEP) <= max(shared) < NO_STEP


def _first_left_behind(staged: StagedRun, both: dict[str, Overlap], scratch: Scratch) -> int | None:
    """A trainer writes its steps in order, so it has not reached a step that still has the earlier run's rows."""
    generations = both[GENERATIONS]
    earlier, steps = generations.published, sort_steps(generations.new.parts)
    reached = steps[steps <= (earlier.record.tables[GENERATIONS].last_step or 0)]
    if not len(reached):
        return None
    # One step settles the usual case, without fetching the rest of the earlier run.
    last = replace(staged, tables={GENERATIONS: generations.new.filtered(steps == reached[-1], scratch)})
    if not Overlap(earlier, last, GENERATIONS, scratch).agreement.shared:
        return None
    overwritten = max(generations.agreement.differing, default=None)
    if overwritten is None and not (METRICS in both and _reproduces(both[METRICS])):
        return int(steps[0])
    trained = max(_last_logged_step(staged), overwritten or 0)
    return min((step for step in generations.agreement.shared if step > trained), default=None)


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
