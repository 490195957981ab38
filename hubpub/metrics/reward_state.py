"""The counters and statistics in a `reward_state.json`, which is a reward manager's resume state."""

import math
from collections.abc import Iterator
from typing import Any

NO_DATA = "no data"
_SUMS = {"count", "sum", "sumsq"}


def digest(state: dict[str, Any]) -> dict[str, Any]:
    """Summarise the state: generation and batch counts (total and by mode), the reward, counters and statistics.

    Accumulators are cleared at each switch between train and eval, so a count of 0 is `NO_DATA`, not a reward of 0.
    """
    if "statistics" in state and state.keys() <= {"generations", "batches", "reward", "counters", "statistics"}:
        # Already a digest, as when `doctor` adopts a run from its published summary.
        return state
    manager = state["manager"] if isinstance(state.get("manager"), dict) else state
    leaves = dict(_leaves(state, ""))
    total = manager.get("reward_total_stats")
    return {
        "generations": _counted(manager, "generation"),
        "batches": _counted(manager, "batch"),
        "reward": _statistic(total) if _is_statistic(total) else NO_DATA,
        "counters": {path: value for path, value in leaves.items() if type(value) is int and "count" in path},
        "statistics": {path: _statistic(value) for path, value in leaves.items() if _is_statistic(value)},
    }


def _counted(manager: dict[str, Any], what: str) -> dict[str, int]:
    logged = manager.get(f"global_{what}_counts")
    by_mode = {mode.strip("/"): n for mode, n in logged.items() if type(n) is int} if isinstance(logged, dict) else {}
    total = manager.get(f"total_global_{what}_count")
    if type(total) is not int and not by_mode:
        return {}
    return {"total": total if type(total) is int else sum(by_mode.values()), **by_mode}


def _leaves(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict | list) and not _is_statistic(value):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(item, f"{path}/{key}".strip("/"))
    else:
        yield path, value


def _is_statistic(value: Any) -> bool:
    return isinstance(value, dict) and all(type(value.get(key)) in (int, float) for key in _SUMS)


def _statistic(sums: Any) -> dict[str, Any] | str:
    count = sums["count"]
    if not count > 0:
        return NO_DATA
    mean = sums["sum"] / count
    # The population deviation. Rounding can take the variance of equal values just below zero.
    deviation = math.sqrt(max(sums["sumsq"] / count - mean * mean, 0.0))
    return {"count": count, "mean": mean, "std": deviation, "min": sums.get("min"), "max": sums.get("max")}
