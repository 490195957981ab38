"""The reward, loss and accuracy curves in a table of metrics."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hubpub.metrics.names import CurveKind, MetricRole, assign_roles
from hubpub.run import TRAIN, UNKNOWN
from hubpub.runtime.ordering import natural_order

Mask = NDArray[np.bool_]
_EVAL_MODE = re.compile(r"eval|test|(?<![a-z])(val|dev|hold|held)", re.I)


@dataclass(frozen=True, eq=False)
class Series:
    """At least one logged value, in step order. A repeated step keeps all its values, in the logged order."""

    column: str
    steps: NDArray[np.int64]
    values: NDArray[np.float64]  # NaN and infinities are drawn as gaps.
    label: str = TRAIN


@dataclass(frozen=True)
class Panel:
    name: str
    train: Series | None
    evals: list[Series]

    @property
    def series(self) -> list[Series]:
        return [self.train, *self.evals] if self.train else self.evals


@dataclass(frozen=True)
class Curves:
    total: Panel | None
    terms: list[Panel]
    loss: Panel | None
    accuracy: Panel | None
    has_steps: bool = True  # If no row has a step, or it never advances, row numbers take their place.

    @property
    def main(self) -> list[Panel]:
        """The total reward, or else whichever of the accuracy and the loss were logged."""
        return [self.total] if self.total else list(filter(None, [self.accuracy, self.loss]))


@dataclass(frozen=True)
class _Metric:
    name: str
    role: MetricRole
    values: NDArray[np.float64]
    logged: Mask


def wanted_columns(names: Iterable[str], chosen: str | None = None) -> list[str]:
    """The metric columns that `find_curves` can use, besides `global_step` and `mode`."""
    listed = list(names)
    # Keep the default reward column too, for runs in which the chosen column is empty.
    return list(assign_roles(listed) | assign_roles(listed, chosen))


def find_curves(table: pa.Table, chosen: str | None = None) -> Curves:
    """Sort a table's columns into panels. `chosen` names the total reward, and is ignored if the table lacks it."""
    filled = [
        field.name
        for field, column in zip(table.schema, table.columns, strict=True)
        if (pa.types.is_floating(field.type) or pa.types.is_integer(field.type)) and column.null_count < len(column)
    ]
    has_steps = "global_step" in filled
    if has_steps:
        steps, placed = _numbers(table["global_step"], pa.int64())
    else:
        steps, placed = np.arange(1, len(table) + 1), np.ones(len(table), bool)
    grouped: dict[tuple[CurveKind, str], list[_Metric]] = defaultdict(list)
    for name, role in assign_roles(filled, chosen).items():
        values, logged = _numbers(table[name], pa.float64())
        grouped[role.kind, role.name].append(_Metric(name, role, values, logged & placed))
    modes = _rows_by_mode(table)
    panels: dict[CurveKind, list[Panel]] = defaultdict(list)
    for (kind, name), columns in grouped.items():
        panel = _panel(name, columns, steps, modes)
        if panel.series:
            panels[kind].append(panel)
    series = [one for kind in panels.values() for panel in kind for one in panel.series]
    if has_steps and any(len(one.steps) > 1 for one in series) and np.ptp(steps[placed]) == 0:
        return find_curves(table.drop_columns("global_step"), chosen)
    terms = sorted(panels["term"], key=lambda panel: natural_order(panel.name))
    loss = min(panels["loss"], key=lambda panel: (panel.name != "loss", panel.name), default=None)
    return Curves(next(iter(panels["total"]), None), terms, loss, next(iter(panels["accuracy"]), None), has_steps)


def _numbers(column: pa.ChunkedArray, arrow_type: pa.DataType) -> tuple[NDArray[Any], Mask]:
    """A column's values and a mask of the non-null ones. Reads the buffers, because `to_numpy` imports pandas."""
    array = pa.concat_arrays((column if column.type == arrow_type else column.cast(arrow_type, safe=False)).chunks)
    validity, data = array.buffers()
    rows = slice(array.offset, array.offset + len(array))
    values = np.frombuffer(data, np.int64 if arrow_type == pa.int64() else np.float64, count=rows.stop)[rows]
    if validity is None:
        return values, np.ones(len(array), bool)
    return values, np.unpackbits(np.frombuffer(validity, np.uint8), bitorder="little")[rows].astype(bool)


def _rows_by_mode(table: pa.Table) -> dict[str, Mask]:
    """A row mask for `train`, for `unknown`, and for each mode that gets a curve of its own."""
    logged = table["mode"].to_pylist() if "mode" in table.column_names else [None] * len(table)
    codes = {mode: code for code, mode in enumerate(dict.fromkeys(logged))}
    row_codes = np.array([codes[mode] for mode in logged], np.int64)
    names = [str(mode or UNKNOWN).lower() for mode in codes]
    rows: dict[str, Mask] = {}
    for code, name in enumerate(names):
        is_training = name != UNKNOWN and not _EVAL_MODE.search(name) and (TRAIN in name or TRAIN not in names)
        key = TRAIN if is_training else name
        rows[key] = rows.get(key, False) | (row_codes == code)
    return rows


def _panel(name: str, columns: list[_Metric], steps: NDArray[np.int64], modes: dict[str, Mask]) -> Panel:
    parts = [(column, mode, rows) for column in columns for mode, rows in _parts(column, columns, modes) if rows.any()]
    parts.sort(key=lambda part: (part[0].role.rank, part[1] == UNKNOWN, part[0].role.split is None))
    curves: dict[str, Series] = {}
    for column, mode, rows in parts:
        label = TRAIN if mode == UNKNOWN else f"{mode} {column.role.source}".strip()
        order = np.argsort(steps[rows], kind="stable")
        series = Series(column.name, steps[rows][order], column.values[rows][order], label)
        if label not in curves:
            curves[label] = series
        elif not column.role.stand_in or column.name == curves[label].column:
            curves[label] = _extended(curves[label], series)
    train = curves.pop(TRAIN, None)
    # Validation comes before a test set, and both before modes that are not known to be evaluations.
    evals = sorted(curves.values(), key=lambda series: (not _EVAL_MODE.search(series.label), series.label == "test"))
    return Panel(name, train, evals)


def _parts(column: _Metric, siblings: list[_Metric], modes: dict[str, Mask]) -> Iterator[tuple[str, Mask]]:
    """A column's rows, divided by the curve that they belong to."""
    split = column.role.split
    if split == TRAIN:
        yield TRAIN, column.logged
    elif split == "eval":
        # The Trainer uses the prefix `eval_` for every set, so prefer the row's own mode, such as `val` or `test`.
        named = {mode: rows for mode, rows in modes.items() if mode != "eval" and _EVAL_MODE.search(mode)}
        yield "eval", column.logged & ~np.any(list(named.values()), axis=0)
        yield from ((mode, column.logged & rows) for mode, rows in named.items())
    elif split:
        yield split, column.logged
    else:
        training = _beside_its_eval(column, siblings) | modes.get(TRAIN, False)
        yield TRAIN, column.logged & training
        yield from ((mode, column.logged & rows & ~training) for mode, rows in modes.items())


def _beside_its_eval(column: _Metric, siblings: list[_Metric]) -> Mask:
    """Rows with both `reward` and a different `eval_reward`. There `reward` is from training, whatever the mode."""
    rows = np.zeros(len(column.logged), bool)
    for other in siblings:
        if other.role.split not in (None, TRAIN) and other.name.endswith(column.name):
            rows |= other.logged & (other.values != column.values) & ~np.isnan(column.values)
    return rows


def _extended(series: Series, alias: Series) -> Series:
    """Extend a series with an alias's values from before and after it, as when a resumed run renames a key."""
    before, after = alias.steps < series.steps[0], alias.steps > series.steps[-1]
    return replace(
        series,
        steps=np.concatenate([alias.steps[before], series.steps, alias.steps[after]]),
        values=np.concatenate([alias.values[before], series.values, alias.values[after]]),
    )
