"""Check an evaluation's generations against what the trainer logged of it. Many trainers keep only a sample."""

import math
import re
from collections.abc import Collection, Iterable, Sequence

from hubpub.metrics.names import assign_roles
from hubpub.metrics.row_modes import is_evaluation
from hubpub.run import EVAL, MODE, TRAIN, Row

_SPEED = "samples_per_second"
_EVAL_PREFIX = r"(eval|evaluation|val|valid|validation|test)[/_]"


def mean_columns(metrics: Collection[str], column: str) -> list[str]:
    """The metrics that may be a mean of this column of the generations, over all evaluation sets or over one."""
    name, own, roles = re.escape(column), assign_roles([column]).get(column), assign_roles(metrics)
    by_name = re.compile(
        rf"({_EVAL_PREFIX}([^/]+/)?)?((mean|avg)[_/])?{name}([/_]mean)?|val-(core|aux)/.+/{name}/mean@\d+"
    )

    def has_its_role(metric: str) -> bool:
        role = roles.get(metric)
        if not own or not role or role.split == TRAIN:
            return False
        if own.kind == "accuracy":
            return role.kind == "accuracy" or (role.kind == "total" and role.stand_in)
        return (role.kind, role.name) == (own.kind, own.name) and not (own.stand_in or role.stand_in)

    return [metric for metric in metrics if by_name.fullmatch(metric) or has_its_role(metric)]


def size_columns(metrics: Iterable[str]) -> list[str]:
    return [name for name in metrics if re.fullmatch(rf"eval_.*({_SPEED}|runtime)", name)]


def logged_means(rows: Sequence[Row], column: str, mode: str) -> dict[str, float]:
    """By mode and metric, what a step's rows give as the column's mean in the evaluation of this mode."""
    same_mode = [row for row in rows if row[MODE] == mode and mode != EVAL] or rows
    values: dict[str, list[float]] = {}
    for row in same_mode:
        for name in mean_columns(row, column):
            is_of_eval = is_evaluation(row[MODE]) or re.match(f"{_EVAL_PREFIX}|val-", name)
            is_beside_its_eval = any(other != name and other.endswith((f"_{name}", f"/{name}")) for other in row)
            if is_of_eval and not is_beside_its_eval and math.isfinite(row[name]):
                values.setdefault(f"{row[MODE]} {name}", []).append(row[name])
    return {name: sum(logged) / len(logged) for name, logged in values.items()}


def of_set(name: str, metrics: Iterable[str]) -> list[str]:
    return list(filter(re.compile(rf"[/_]{re.escape(name)}[/_ ]", re.IGNORECASE).search, metrics))


def gives_mean(means: Iterable[float], logged: Collection[float], *, exactly: bool) -> bool:
    """Whether one of the ways to average the rows gives the logged mean, as a share or in percent.

    The sizes of several sets are not logged, so a mean over all of them need only lie between theirs.
    """
    spans = [(value, value) for value in logged] if exactly else [(min(logged), max(logged))]
    slack = max(map(_rounding, logged))
    return any(
        low - slack <= mean <= high + slack or (low > 1 >= mean and low - 0.06 <= 100 * mean <= high + 0.06)
        for mean in means
        for low, high in spans
    )


def _rounding(logged: float) -> float:
    """A script may round to two decimals, though a quarter is more likely exact. A trainer sums in float32."""
    decimals = next((places for places in (2, 3) if round(logged, places) == logged), 4)
    return 0.51 * 10 ** -(decimals if logged % 0.25 else 3) + 1e-5 * abs(logged)


def fewest_problems(rows: Iterable[Row]) -> int | None:
    """How many problems the Trainer evaluated at least, by its rounded runtime and speed."""
    sizes = {
        name: (row[name] - 5e-4) * (row.get(name.replace(_SPEED, "runtime"), 0) - 5e-5)
        for row in rows
        for name in size_columns(row)
        if name.endswith(_SPEED)
    }
    known = [math.ceil(size - 0.25) for size in sizes.values() if 0 < size < math.inf]
    return sum(known) if known else None
