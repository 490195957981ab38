"""The step at which chains are compared. A chain that crashed early must not decide it."""

from collections import Counter
from collections.abc import Iterable, Sequence


def reached_by_most(ends: Iterable[int]) -> int:
    """The furthest step that more than half of the chains reached."""
    ordered = sorted(ends, reverse=True)
    return ordered[len(ordered) // 2]


def compared_step(logged: Iterable[Sequence[int]], limit: int) -> int | None:
    """The step for one metric, from each chain's steps with a value, in order. None if there is none up to `limit`.

    It is the last at which most chains have a value. If the chains log at different intervals, it is the last that
    they share, unless that is in the first half.
    """
    chains = [steps for steps in ([step for step in one if step <= limit] for one in logged) if steps]
    holders = Counter(step for steps in chains for step in steps)
    if not holders:
        return None
    # Chains that ended early all have the first steps.
    late = [step for step in holders if 2 * step >= reached_by_most(steps[-1] for steps in chains)]
    best = max(late, key=lambda step: (min(holders[step], len(chains) // 2 + 1), step))
    going_on = (steps for steps in chains if steps[-1] >= best or (steps[1:] and 2 * steps[-1] - steps[-2] > best))
    shared = set(late).intersection(*going_on)
    return max((step for step in shared if step <= best), default=best)
