"""The reward functions that a checkpoint was last trained with, and their weights."""

import re
from collections.abc import Sequence
from itertools import permutations, takewhile
from pathlib import Path

import numpy as np

from hubpub.formats import parquet
from hubpub.privacy import secret_scan
from hubpub.run import Row

# Older versions of TRL log only the mean, and not under `/mean`.
_MEAN = re.compile(r"rewards/(.+)/mean|rewards/([^/]+)")
_MOST_ORDERED = 8
_ROWS_COMPARED = 16
# The means are float32, and ms-swift rounds them.
_TOLERANCE = 1e-4


def reward_functions(rows: Sequence[Row], settings: Row, save: Path, step: int) -> dict[str, float | None]:
    """Each function's weight by its name, or None where that is not known. `rows` end at the save's step."""
    # DPO has `rewards/chosen` and the like, but no `reward`.
    scored = [row for row in reversed(rows) if "reward" in row and _columns(row)]
    columns = _columns(scored[0]) if scored else {}
    names, weights = sorted(columns), _recorded_weights(settings, len(columns))
    if len(set(weights)) > 1:
        # The weights are in the order of the functions, which a state's sorted keys have lost.
        latest = list(takewhile(lambda row: _columns(row) == columns, scored[:_ROWS_COMPARED]))
        orders = _orders_that_add_up([columns[name] for name in names], weights, latest)
        if len(orders) != 1 and len(listed := _in_completions(names, save, step)) == len(names):
            order = [weights[listed.index(name)] for name in names]
            orders = [order] if order in orders or not orders else orders
    else:
        orders = [weights] if weights else []
    options = {name: {order[at] for order in orders} for at, name in enumerate(names)}
    return {
        name: own.pop() if len(own) == 1 else None
        for name, own in options.items()
        if name.isprintable() and not secret_scan.holds_secret(name, with_home=True)
    }


def _columns(row: Row) -> dict[str, str]:
    return {match[1] or match[2]: match[0] for match in map(_MEAN.fullmatch, row) if match}


def _recorded_weights(settings: Row, functions: int) -> list[float]:
    """One for each function, or none. TRL and ms-swift take an unset `reward_weights` as 1 each."""
    weights = settings.get("reward_weights", ())
    weights = [1.0] * functions if weights is None else weights
    is_sound = isinstance(weights, list) and len(weights) == functions and all(map(_is_number, weights))
    return list(map(float, weights)) if is_sound else []


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and abs(value) < 2**127


def _orders_that_add_up(columns: list[str], weights: list[float], rows: list[Row]) -> list[list[float]]:
    """The orders of the weights by which the functions' means give the logged reward, in every row."""
    if len(weights) > _MOST_ORDERED:
        return []
    numbers = np.array([[row[key] if _is_number(row[key]) else 0 for key in (*columns, "reward")] for row in rows])
    orders = np.array(sorted(set(permutations(weights))))
    fits = np.isclose(orders @ numbers[:, :-1].T, numbers[:, -1], rtol=_TOLERANCE, atol=_TOLERANCE).all(axis=1)
    return [list(map(float, order)) for order in orders[fits]]


def _in_completions(names: list[str], save: Path, step: int) -> list[str]:
    """The names in the order of the columns of TRL's completions at that step."""
    for folder in (save, save.parent):
        if columns := parquet.column_names(folder / f"completions/completions_{step:05}.parquet"):
            return [name for name in columns if name in names]
    return []
