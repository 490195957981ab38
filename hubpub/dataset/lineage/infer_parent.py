"""Infer which Trainer run resumed which, from the rows that their histories share.

Shared first rows show that two runs are related, but not which is the parent. The parent is the run with the best
evidence that it trained the last shared step. This module counts rows as inherited only when another run holds them, so
a wrong guess never loses a row.
"""

import math
from bisect import bisect_left
from collections.abc import Container, Mapping
from dataclasses import dataclass, field

from msgspec.structs import replace

from hubpub.run import History
from hubpub.wording import some


@dataclass(frozen=True)
class Ancestry:
    parent_run_id: str | None = None
    resume_step: int | None = None
    # Rows up to this step were logged by another run.
    inherited_through: int | None = None
    doubt: str | None = None
    # How many rows of the following step are inherited too. Nonzero when the run added its own rows to the last shared
    # step, such as an eval on start.
    inherited_at_next_step: int = 0
    # A run that holds the inherited rows, even where it is in doubt which is the parent.
    ancestor_id: str | None = field(default=None, compare=False)


@dataclass(frozen=True)
class _SharedStart:
    """The first rows that a run shares with another run, which may be its ancestor."""

    other_id: str
    rows: int
    last_step: int
    # The strength of the evidence that the other run trained `last_step` (see `_claim`); empty if there is none.
    claim: tuple[int, ...]
    # False if two independent runs with the same seed could also have logged the shared rows.
    is_proof: bool
    resume_steps: list[int]


def family(history: History) -> str:
    """A key shared by all runs that might be related: the digest of the history's first row."""
    return history.marks[0][1] if history.marks else ""


def combined(published: History, partial: History) -> History:
    """Add the history from a push of only some of a run's files to the published history, losing no evidence."""
    starts_late = partial.marks[0][0] > published.marks[0][0]
    is_earlier_save = published.trail.startswith(partial.trail)
    line = published if starts_late or is_earlier_save else partial
    with_own_logs = [history for history in (published, partial) if history.first_own_step is not None]
    earliest = min(with_own_logs, key=lambda history: history.first_own_step or 0, default=line)
    return replace(
        line,
        first_own_step=earliest.first_own_step,
        last_unseen_step=earliest.last_unseen_step,
        checkpoints=sorted({*published.checkpoints, *partial.checkpoints}),
        save_steps=partial.save_steps or published.save_steps,
    )


def continued(published: History, now: History) -> History:
    """The history to use for a run that is pushed again.

    A run whose first events or checkpoints were deleted would look resumed, so its published evidence is kept.
    """
    has_lost_files = family(published) == family(now) and _first_own_file(published) < _first_own_file(now)
    return combined(published, now) if has_lost_files else now


def has_only_lost_checkpoints(published: History | None, now: History | None) -> bool:
    """Whether the only change is that checkpoints were deleted, as in rotation, which is not worth a commit."""
    if published is None or now is None:
        return False
    is_same_otherwise = replace(now, checkpoints=published.checkpoints) == published
    return is_same_otherwise and set(now.checkpoints) <= set(published.checkpoints)


def _first_own_file(run: History) -> float:
    return min([*run.checkpoints, math.inf if run.first_own_step is None else run.first_own_step])


def infer_ancestry(run_id: str, histories: Mapping[str, History], preferred: Container[str] = ()) -> Ancestry:
    """The order of `histories` does not matter. A `preferred` run is the ancestor where the evidence is even."""
    run = histories[run_id]
    found = (_overlap(run, other_id, histories[other_id]) for other_id in sorted(histories) if other_id != run_id)
    overlaps = sorted(filter(None, found), key=lambda overlap: (overlap.rows, overlap.claim), reverse=True)
    ancestors = [
        o
        for o in overlaps
        if o.is_proof
        and o.claim
        and (o.other_id in preferred or o.claim > _claim(run, o.last_step, run.marks[o.rows][0]))
    ]
    if not ancestors:
        return Ancestry(doubt=_doubt_without_ancestor(run_id, run, overlaps))

    nearest = ancestors[0]
    through, extra = _inherited(run, nearest)
    step = nearest.resume_steps[-1] if nearest.resume_steps else nearest.last_step
    flag = f"--parent {nearest.other_id}@{step}"
    rivals = [o.other_id for o in ancestors if (o.rows, o.claim) == (nearest.rows, nearest.claim)]
    if len(rivals) > 1:
        doubt = f"{run_id} was resumed from one of {some(rivals)}, whose logs agree. Name it, as in {flag}."
        return Ancestry(None, None, through, doubt, extra, nearest.other_id)
    if (run.last_unseen_step or 0) > step or any(o.is_proof and o.rows > nearest.rows for o in overlaps):
        doubt = (
            f"{run_id} descends from {nearest.other_id}, but no run here shows that it trained the steps right after "
            f"{nearest.last_step}. Push the run between them, or link the two with {flag}."
        )
        return Ancestry(None, None, through, doubt, extra, nearest.other_id)
    return Ancestry(
        nearest.other_id, step, through, _doubt_about_link(run_id, run, nearest, step), extra, nearest.other_id
    )


def _overlap(run: History, other_id: str, other: History) -> _SharedStart | None:
    # Each mark hashes all the rows up to it, so bisection finds the first row that differs.
    shortest = range(min(len(run.marks), len(other.marks)))
    rows = bisect_left(shortest, True, key=lambda row: run.marks[row] != other.marks[row])
    is_timed = run.first_timed_row is not None and run.first_timed_row < rows
    if not is_timed and run.first_own_step is not None:
        # With the same seed and no timings, rows that the run trained itself can match too. Do not count those.
        rows = next((row for row in range(rows) if run.marks[row][0] >= run.first_own_step), rows)
    if rows in (0, len(run.marks)):
        return None
    last_step, next_step = run.marks[rows - 1][0], run.marks[rows][0]
    own_claim, claim = _claim(run, last_step, next_step), _claim(other, last_step, next_step)
    if own_claim > claim or (not is_timed and any(step <= last_step for step in run.checkpoints)):
        return None
    is_proof = is_timed or run.last_unseen_step is not None
    return _SharedStart(other_id, rows, last_step, claim, is_proof, _resume_steps(run, other, rows))


def _claim(run: History, step: int, next_step: int) -> tuple[int, ...]:
    """Rank the evidence that the run trained `step`: its own logs, then a checkpoint (maybe a copy), then none."""
    if run.first_own_step is not None and run.first_own_step <= step:
        return (2,)
    earliest = min(run.checkpoints, default=None)
    if earliest is None:
        return ()
    if earliest < step or (run.first_own_step is None and earliest < max(next_step, step + 1)):
        return (1, -earliest)
    return ()


def _resume_steps(run: History, parent: History, rows: int) -> list[int]:
    """The steps that the run may have resumed from: the parent's checkpoints between the shared and the own rows.

    Saving and logging intervals may differ: with rows at steps 10 and 20, the checkpoint may be at step 15.
    """
    last_step = run.marks[rows - 1][0]
    later = [step for step, _ in run.marks[rows:] if step > last_step][:1]
    if later and run.last_unseen_step is not None and later[0] < (run.first_own_step or 0):
        # The next row may be an eval on start, logged at the checkpoint's own step, so allow that step too.
        later[0] += 1
    end = min(later + [step for step in run.checkpoints if step > last_step], default=last_step + 1)
    kept = sorted(step for step in parent.checkpoints if last_step <= step < end)
    if kept or not parent.save_steps:
        return kept
    return list(range(last_step + -last_step % parent.save_steps, end, parent.save_steps))


def _inherited(run: History, overlap: _SharedStart) -> tuple[int, int]:
    if run.marks[overlap.rows][0] > overlap.last_step:
        return overlap.last_step, 0
    return overlap.last_step - 1, sum(step == overlap.last_step for step, _ in run.marks[: overlap.rows])


def _doubt_about_link(run_id: str, run: History, parent: _SharedStart, step: int) -> str | None:
    taken = f"{run_id} is taken to resume {parent.other_id} at step {step}"
    advice = "If that is wrong, give --parent RUN_ID@STEP."
    if len(parent.resume_steps) > 1:
        return f"{taken}, though its logs fit the checkpoints at steps {some(parent.resume_steps)} alike. {advice}"
    if run.first_own_step is None and run.save_steps and min(run.checkpoints, default=0) > step + run.save_steps:
        return f"{taken}, though its first checkpoints are gone and another run may lie between them. {advice}"
    return None


def _doubt_without_ancestor(run_id: str, run: History, overlaps: list[_SharedStart]) -> str | None:
    for overlap in overlaps:
        shared = f"{run_id} and {overlap.other_id} have the same history through step {overlap.last_step}"
        advice = "If it has a parent, push that too, or name it with --parent RUN_ID@STEP."
        if overlap.is_proof:
            return f"{shared}, but nothing shows that {run_id} was resumed from {overlap.other_id}. {advice}"
        if overlap.claim and overlap.resume_steps:
            return f"{shared}, but with no timings logged, one seed explains that as well as a resume. {advice}"
    if run.last_unseen_step is None or any(step <= run.last_unseen_step for step in run.checkpoints):
        return None
    return (
        f"{run_id} looks resumed, as its own logs begin after step {run.last_unseen_step}, but no run here is known to "
        "be its parent. Push the parent too, or name it with --parent RUN_ID@STEP."
    )
