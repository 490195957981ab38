"""Measure a run: its row counts, its steps and its rewards."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hubpub.dataset import records
from hubpub.dataset.records import Reward, TableRecord
from hubpub.formats import strict_json
from hubpub.metrics.curves import Curves, Series, wanted_columns
from hubpub.metrics.modes import STEP_MARKERS, is_training
from hubpub.run import EVAL, MODE, STEP, TRAIN
from hubpub.tables.parts import Table

MOST_STORED_MEANS = 1000
_MOST_MEAN_COLUMNS = 32
_NUMBER = r"^(-?\d+(\.\d+)?([eE][-+]?\d+)?|NaN|-?Infinity)$"


def describe(table: Table, *, is_metrics: bool) -> TableRecord:
    markers = STEP_MARKERS if is_metrics else ()
    modes: Counter[str] = Counter()
    ends: list[Any] = []
    train_starts: list[Any] = []
    step_starts: list[Any] = []
    for part in table.parts:
        rows = part.read([STEP, MODE, *markers])
        modes.update({entry["values"]: entry["counts"] for entry in pc.value_counts(rows[MODE]).to_pylist()})
        ends += pc.min_max(rows[STEP]).as_py().values()
        train = rows.filter(pc.is_in(rows[MODE], pa.array(filter(is_training, modes), pa.string())))
        train_starts.append(pc.min(train[STEP]).as_py())
        for marker in set(markers) & set(train.column_names):
            step_starts.append(pc.min(train[STEP].filter(train[marker].is_valid())).as_py())
    steps, step_starts, train_starts = (
        [s for s in found if s is not None] for found in (ends, step_starts, train_starts)
    )
    return TableRecord(
        rows=table.rows,
        rows_by_mode=dict(sorted(modes.items())),
        first_step=min(steps, default=None),
        last_step=max(steps, default=None),
        first_train_step=min(step_starts or train_starts, default=None),
        kinds=dict(table.kinds),
        digest=records.digest([part.digest for part in table.parts]),
    )


def reward_columns(table: Table, chosen: str | None) -> pa.Table:
    """The step and mode columns, plus each column that the curves may use, converted to floats."""
    names = wanted_columns(table.kinds, chosen)
    return joined(_as_numbers(part.read([STEP, MODE, *names])) for part in table.parts)


def joined(tables: Iterable[pa.Table]) -> pa.Table:
    empty = pa.schema({STEP: pa.int64(), MODE: pa.string()}).empty_table()
    whole = pa.concat_tables([empty, *tables], promote_options="default")
    return whole.select(sorted(whole.column_names))


def step_means(generations: Table, chosen: str | None) -> pa.Table:
    """The mean of each reward by step and mode, skipping NaN as trainers do."""
    names = wanted_columns(generations.kinds, chosen)[:_MOST_MEAN_COLUMNS]
    totals: dict[tuple[int, str], np.ndarray] = defaultdict(lambda: np.zeros((len(names), 2)))
    for part in generations.parts if names else ():
        rows = _as_numbers(part.read([STEP, MODE, *names]))
        rows = rows.filter(rows[STEP].is_valid())
        keys = list(zip(rows[STEP].to_pylist(), rows[MODE].to_pylist(), strict=True))
        # Generations are sorted, so the rows of a step and mode are adjacent.
        starts = [index for index, key in enumerate(keys) if index == 0 or key != keys[index - 1]]
        sums = np.zeros((len(starts), len(names), 2))
        for position, name in enumerate(names):
            if starts and name in rows.column_names:
                values = rows[name].fill_null(math.nan).to_numpy()
                known = ~np.isnan(values)
                with np.errstate(all="ignore"):
                    sums[:, position] = np.add.reduceat(np.c_[np.where(known, values, 0), known], starts)
        for start, group in zip(starts, sums, strict=True):
            totals[keys[start]] += group
    columns: dict[str, list[Any]] = {STEP: [step for step, _ in totals], MODE: [mode for _, mode in totals]}
    for position, name in enumerate(names):
        columns[name] = [float(t[position, 0] / t[position, 1]) if t[position, 1] else None for t in totals.values()]
    return means_table(columns)


def means_table(columns: Mapping[str, list[Any]]) -> pa.Table:
    types = {STEP: pa.int64(), MODE: pa.string()}
    return joined([pa.table({name: pa.array(cells, types.get(name, pa.float64())) for name, cells in columns.items()})])


def thinned(means: pa.Table) -> dict[str, list[Any]]:
    """Sample at most `MOST_STORED_MEANS` rows per mode for the summary. NaN and infinities become null."""
    modes = np.array(means[MODE].to_pylist(), object)
    by_mode = (np.flatnonzero(modes == mode) for mode in set(modes))
    picks = {int(rows[at]) for rows in by_mode for at in np.linspace(0, len(rows) - 1, MOST_STORED_MEANS).astype(int)}
    columns = means.take(pa.array(sorted(picks), pa.int64())).to_pydict()
    return strict_json.finite(columns)


def last_and_best(curves: Curves, table: str) -> dict[str, Reward]:
    if not curves.total or not curves.has_steps:
        return {}
    found = {TRAIN: curves.total.train, EVAL: next(iter(curves.total.evals), None)}
    return {mode: _reward(series, table) for mode, series in found.items() if series}


def _reward(series: Series, table: str) -> Reward:
    finite = np.flatnonzero(np.isfinite(series.values))
    best = finite[series.values[finite].argmax()] if len(finite) else None
    return Reward(
        table=table,
        column=series.column,
        last=strict_json.finite(float(series.values[-1])),
        last_step=int(series.steps[-1]),
        best=None if best is None else float(series.values[best]),
        best_step=None if best is None else int(series.steps[best]),
    )


def _as_numbers(rows: pa.Table) -> pa.Table:
    columns = {}
    for name, column in zip(rows.column_names, rows.columns, strict=True):
        if name in (STEP, MODE):
            columns[name] = column
        elif pa.types.is_string(column.type):
            # A single "n/a" makes a whole reward column text, so parse the cells that are numbers.
            is_number = pc.match_substring_regex(column, _NUMBER)
            columns[name] = pc.if_else(is_number, column, pa.scalar(None, pa.string())).cast(pa.float64())
        elif pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
            columns[name] = column.cast(pa.float64(), safe=False)
    return pa.table(columns)
