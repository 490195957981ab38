"""Each chain's curves by metric, and each group's result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from hubpub.commands.report.chains import chain_metrics, generation_means
from hubpub.dataset.dataset import Chain, Dataset
from hubpub.formats import strict_json
from hubpub.metrics.curves import Curves, Series, find_curves
from hubpub.metrics.intervals import mean_and_margin
from hubpub.metrics.sketches import Points, by_step, main_series
from hubpub.run import EVAL, MODE, STEP, TRAIN


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """A metric's mean over a group's chains, with its 95% Student's t interval."""

    # None if the chains have no step in common.
    mean: float | None
    # None for one chain.
    low: float | None
    high: float | None
    n: int
    step: int | None

    @classmethod
    def of(cls, values: Sequence[float], step: int | None) -> "Estimate":
        mean, margin = mean_and_margin(np.array(values))
        ends = (None, None) if margin is None else strict_json.finite([float(mean - margin), float(mean + margin)])
        return cls(mean=strict_json.finite(float(mean)), low=ends[0], high=ends[1], n=len(values), step=step)


@dataclass(frozen=True, kw_only=True)
class ReportGroup:
    name: str
    runs: tuple[str, ...]
    settings: dict[str, Any]
    metrics: dict[str, Estimate]


class ChainCurves(NamedTuple):
    # By mode and column.
    points: dict[tuple[str, str], Points]
    # The evaluation sets after the first, which only --metric shows.
    other_sets: list[str]


def read_curves(dataset: Dataset, chain: Chain, asked: Sequence[str]) -> ChainCurves:
    """The curves of the columns that were asked for, or else of the train and the eval reward."""
    table, other_sets = chain_metrics(dataset, chain, [*asked, *(name.removeprefix(f"{EVAL}_") for name in asked)]), []
    if asked:
        found = [(mode, one) for name in asked for mode, one in _series_of(name, table)]
        if not found and any(name.startswith("reward") for name in asked):
            means = generation_means(dataset, chain)
            found = [(one.label, one) for panel in _panels(means) for one in panel.series if one.column in asked]
    else:
        curves = find_curves(table, chain.reward_column)
        if not curves.total and (means := generation_means(dataset, chain)).total:
            curves = means
        found = list(main_series(curves).items())
        other_sets = [one.column for one in curves.total.evals[1:]] if curves.total else []
    points = {(mode, series.column): by_step(series) for mode, series in found}
    return ChainCurves({key: one for key, one in points.items() if len(one[0])}, other_sets)


def by_metric(chains: Mapping[str, ChainCurves], asked: Sequence[str]) -> dict[str, dict[str, Points]]:
    """Name each chain's curves. A plain log may have several modes in one column: its eval rows are `eval_<column>`."""
    keys = list(dict.fromkeys(key for own in chains.values() for key in own.points))
    first_mode: dict[str, str] = {}
    for mode, column in sorted(keys, key=lambda key: key[0] != TRAIN):
        first_mode.setdefault(column, mode)

    def name(mode: str, column: str) -> str:
        return column if mode == first_mode[column] and f"{mode}_{column}" not in asked else f"{mode}_{column}"

    return {chain_id: {name(*key): points for key, points in own.points.items()} for chain_id, own in chains.items()}


def _panels(curves: Curves) -> list[Any]:
    return [*filter(None, [curves.total]), *curves.terms]


def _series_of(column: str, table: pa.Table) -> list[tuple[str, Series]]:
    """The column's values by mode, train first."""
    if column not in table.column_names and column.startswith(f"{EVAL}_"):
        return [(mode, one) for mode, one in _series_of(column.removeprefix(f"{EVAL}_"), table) if mode == EVAL]
    if column not in table.column_names or column in (STEP, MODE):
        return []
    curves = find_curves(table.select([STEP, MODE, column]), column)
    series = curves.total.series if curves.total and curves.has_steps else []
    return [(one.label or TRAIN, one) for one in series if one.column == column]


def at_last_shared_step(chains: Sequence[Points]) -> Estimate:
    shared = reduce(np.intersect1d, (steps for steps, _ in chains))
    if not len(shared):
        return Estimate(mean=None, low=None, high=None, n=len(chains), step=None)
    return Estimate.of([values[np.searchsorted(steps, shared[-1])] for steps, values in chains], int(shared[-1]))
