"""The chains that a report is about, their curves by metric, and each group's result."""

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from hubpub.dataset import measures
from hubpub.dataset.dataset import Chain, Dataset
from hubpub.errors import InputError
from hubpub.formats import strict_json
from hubpub.metrics.curves import Curves, Series, find_curves, wanted_columns
from hubpub.metrics.intervals import mean_and_margin
from hubpub.metrics.sketches import Points, by_step, main_series
from hubpub.run import EVAL, MODE, STEP, TRAIN
from hubpub.runtime.parallel import ordered_map
from hubpub.wording import nearest, some

# For each metric, the curve of each chain that logged it.
CurvesByMetric = dict[str, dict[str, Points]]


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


class _ChainCurves(NamedTuple):
    # By mode and column.
    points: dict[tuple[str, str], Points]
    # The evaluation sets after the first, which only --metric shows.
    other_sets: list[str]


def read_curves(dataset: Dataset, chains: Sequence[Chain], asked: Sequence[str], notes: list[str]) -> CurvesByMetric:
    """The curves of the columns that were asked for, in that order, or else of the train and the eval reward."""
    read = dict(ordered_map(lambda chain: (chain.id, _chain_curves(dataset, chain, asked)), chains))
    if other_sets := sorted({name for found in read.values() for name in found.other_sets}):
        notes.append(f"Only the first evaluation set is shown. Name others with --metric: {some(other_sets)}.")
    # A plain log may have several modes in one column. Its eval rows are then the metric `eval_<column>`.
    keys = [key for found in read.values() for key in found.points]
    first_mode: dict[str, str] = {}
    for mode, column in sorted(keys, key=lambda key: key[0] != TRAIN):
        first_mode.setdefault(column, mode)
    curves: CurvesByMetric = {name: {} for name in asked}
    # The chain that has the most metrics gives their order.
    for chain_id in sorted(read, key=lambda chain_id: -len(read[chain_id].points)):
        for (mode, column), curve in read[chain_id].points.items():
            name = column if mode == first_mode[column] and f"{mode}_{column}" not in asked else f"{mode}_{column}"
            curves.setdefault(name, {})[chain_id] = curve
    for name in (name for name in asked if not curves[name]):
        known = set(dataset.columns(chains[0].config, chains[0].id)) - {name}
        raise InputError(f"--metric {name}: no run has numbers by step in such a column. {nearest(name, known)}")
    return curves


def _chain_curves(dataset: Dataset, chain: Chain, asked: Sequence[str]) -> _ChainCurves:
    rewards = wanted_columns(dataset.columns(chain.config, chain.id), chain.reward_column)
    names = [*rewards, *asked, *(name.removeprefix(f"{EVAL}_") for name in asked)]
    table = measures.stacked(map(measures.as_numbers, dataset.scan(chain.config, chain.id, columns=names)))
    other_sets = []
    if asked:
        found = [pair for name in asked for pair in _series_of(name, table)]
        if not found and any(name.startswith("reward") for name in asked):
            means = _generation_means(dataset, chain)
            panels = filter(None, [means.total, *means.terms])
            found = [(series.label, series) for panel in panels for series in panel.series if series.column in asked]
    else:
        curves = find_curves(table, chain.reward_column)
        if not curves.total and (means := _generation_means(dataset, chain)).total:
            curves = means
        found = list(main_series(curves).items())
        other_sets = [series.column for series in curves.total.evals[1:]] if curves.total else []
    points = {(mode, series.column): by_step(series) for mode, series in found}
    return _ChainCurves({key: curve for key, curve in points.items() if len(curve[0])}, other_sets)


def _series_of(column: str, table: pa.Table) -> list[tuple[str, Series]]:
    """The column's values by mode, train first."""
    if column not in table.column_names and column.startswith(f"{EVAL}_"):
        return [(mode, line) for mode, line in _series_of(column.removeprefix(f"{EVAL}_"), table) if mode == EVAL]
    if column not in table.column_names or column in (STEP, MODE):
        return []
    curves = find_curves(table.select([STEP, MODE, column]), column)
    series = curves.total.series if curves.total and curves.has_steps else []
    return [(line.label or TRAIN, line) for line in series if line.column == column]


def at_last_shared_step(chains: Sequence[Points]) -> Estimate:
    shared = reduce(np.intersect1d, (steps for steps, _ in chains))
    if not len(shared):
        return Estimate(mean=None, low=None, high=None, n=len(chains), step=None)
    return Estimate.of([values[np.searchsorted(steps, shared[-1])] for steps, values in chains], int(shared[-1]))


def find_chains(dataset: Dataset, globs: Sequence[str], name: str) -> list[Chain]:
    if not (found := dataset.chains()):
        raise InputError(f"{name} has no runs/<run>/metrics.parquet or generations.parquet. Check the name.")

    def matches(chain: Chain, glob: str) -> bool:
        return any(fnmatchcase(run_id, glob) or run_id == glob for run_id in (chain.id, *chain.line))

    if unmatched := [glob for glob in globs if not any(matches(chain, glob) for chain in found)]:
        raise InputError(f"--runs {unmatched[0]} matches no run. The chains are: {some(chain.id for chain in found)}.")
    return [chain for chain in found if not globs or any(matches(chain, glob) for glob in globs)]


def _generation_means(dataset: Dataset, chain: Chain) -> Curves:
    """The curves of a chain whose metrics have no reward. Its summaries have the means."""
    means = (measures.means_until(dataset.summary(run).get("step_means"), until) for run, until in chain.line.items())
    return find_curves(measures.stacked(means), chain.reward_column)
