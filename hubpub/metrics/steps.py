"""The step at which chains are compared. A chain that crashed early must not decide it."""

from collections import Counter
from collections.abc import Iterable, Sequence


def reached_by_most(ends: Iterable[int]) -> int:
    """The furthest step that more than half of the chains reached."""
    ordered = sorted(ends, reverse=True)
    return ordered[len(ordered) // 2]


def compared_step(logged: Iterable[tuple[Sequence[int], int]], limit: int) -> int | None:
    """The step for one metric, from each chain's steps with a value and its end. None if none is up to `limit`.

    It is the last at which most chains have a value, of those that reached the limit. If they log at different
    intervals, it is the last that they share, unless that is in the first half.
    """
    found = [(kept, end) for steps, end in logged if (kept := [step for step in steps if step <= limit])]
    chains = [steps for steps, end in found if end >= limit] or [steps for steps, _ in found]
    holders = Counter(step for steps in chains for step in steps)
    if not holders:
        return None
    late = [step for step in holders if 2 * step >= reached_by_most(steps[-1] for steps in chains)]
    best = max(late, key=lambda step: (min(holders[step], len(chains) // 2 + 1), step))
    # A chain that would have logged again by then has stopped logging the metric, as when it is NaN.
    going_on = (steps for steps in chains if steps[-1] >= best or (steps[1:] and 2 * steps[-1] - steps[-2] > best))
    shared = set(late).intersection(*going_on)
    return max((step for step in shared if step <= best), default=best)
