"""The chains' curves by metric."""

from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa

from hubpub.dataset.chains import Chain
from hubpub.errors import InputError
from hubpub.metrics.curves import Series, find_curves, wanted_columns
from hubpub.metrics.sketches import Points, by_mode, by_step
from hubpub.run import EVAL, GENERATIONS, METRICS, MODE, STEP, TRAIN
from hubpub.runtime.parallel import ordered_map
from hubpub.wording import nearest, some

# For each metric, the curve of each chain that logged it.
CurvesByMetric = dict[str, dict[str, Points]]


class _ChainCurves(NamedTuple):
    # By mode and column.
    points: dict[tuple[str, str], Points]
    # The evaluation sets after the first, which only --metric shows.
    other_sets: list[str]
    are_means: bool
    # The steps whose generations give no mean.
    unsettled: list[int]


def read_curves(chains: Sequence[Chain], asked: Sequence[str]) -> tuple[CurvesByMetric, list[str]]:
    """The curves of the columns that were asked for, in that order, or else the main ones. Also remarks on them."""
    read = dict(ordered_map(lambda chain: (chain.id, _chain_curves(chain, asked)), chains))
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
        known = {column for chain in chains for column in chain.columns(METRICS)} - {name}
        raise InputError(f"--metric {name}: no run has numbers by step in such a column. {nearest(name, known)}")
    remarks = []
    if other_sets := sorted({name for found in read.values() for name in found.other_sets}):
        remarks.append(
            "Only the first evaluation set is shown, but any pass@k pools a step's sets. "
            f"For the others, give --metric {some(other_sets)}."
        )
    if of_rows := [chain_id for chain_id, found in read.items() if found.are_means]:
        remarks.append(f"For {some(of_rows)}, the reward is the mean over the scored rollouts, without abandoned ones.")
    if unsettled := [
        f"{chain_id} (step {found.unsettled[-1]:,})" for chain_id, found in read.items() if found.unsettled
    ]:
        remarks.append(
            f"Some steps give no mean in {some(unsettled)}: their rows have no scores or break off, or do not show "
            "which attempt or which turn counts."
        )
    return curves, remarks


def _chain_curves(chain: Chain, asked: Sequence[str]) -> _ChainCurves:
    rewards = wanted_columns(chain.columns(METRICS), chain.reward_column)
    table = chain.metrics([*rewards, *asked, *(name.removeprefix(f"{EVAL}_") for name in asked)])
    curves = find_curves(table, chain.reward_column)
    found = [pair for name in asked for pair in _series_of(name, table)]
    in_generations = set(wanted_columns(chain.columns(GENERATIONS), chain.reward_column))
    are_means, means = False, table.slice(0, 0)
    if asked and not found and any({name, name.removeprefix(f"{EVAL}_")} & in_generations for name in asked):
        means = chain.generation_means()
        are_means = bool(found := [pair for name in asked for pair in _series_of(name, means)])
    elif not asked and not curves.total and in_generations:
        of_means = find_curves(means := chain.generation_means(), chain.reward_column)
        if of_means.total or (of_means.main and not curves.main):
            curves, are_means = of_means, True
    panels = [] if asked else curves.main
    found += [pair for panel in panels for pair in by_mode(panel, curves).items()]
    other_sets = [series.column for panel in panels for series in panel.evals[1:]]
    points = {(mode, series.column): by_step(series) for mode, series in found}
    empty = (row[STEP] for row in means.to_pylist() if all(row[name] is None for name in row.keys() - {STEP, MODE}))
    unsettled = sorted({step for step in empty if step <= chain.end})
    return _ChainCurves(
        {key: curve for key, curve in points.items() if len(curve[0])}, other_sets, are_means, unsettled
    )


def _series_of(column: str, table: pa.Table) -> list[tuple[str, Series]]:
    """The column's values by mode, train first."""
    if column not in table.column_names and column.startswith(f"{EVAL}_"):
        return [(mode, line) for mode, line in _series_of(column.removeprefix(f"{EVAL}_"), table) if mode == EVAL]
    if column not in table.column_names or column in (STEP, MODE):
        return []
    curves = find_curves(table.select([STEP, MODE, column]), column)
    series = curves.total.series if curves.total and curves.has_steps else []
    return [(line.label or TRAIN, line) for line in series if line.column == column]
