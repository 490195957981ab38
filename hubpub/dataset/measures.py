"""Measure a run: its row counts, its steps and its rewards."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from hubpub.dataset import records
from hubpub.dataset.records import Outline, Reward, TableRecord
from hubpub.formats import strict_json
from hubpub.metrics.curves import Curves, Series
from hubpub.metrics.generation_rows import SET
from hubpub.metrics.modes import STEP_MARKERS, is_training
from hubpub.metrics.row_modes import is_evaluation
from hubpub.run import EVAL, MODE, STEP, TRAIN, Row
from hubpub.tables.batch import decode_without_nulls
from hubpub.tables.kinds import TEXT, Kinds
from hubpub.tables.parts import Part, Table

MOST_STORED_MEANS = 1000
_FIRST_ROWS = 50
_NUMBER = r"^(-?\d+(\.\d+)?([eE][-+]?\d+)?|NaN|-?Infinity)$"


def outline(part: Part) -> Outline:
    rows = part.read([STEP, MODE])
    modes = {entry["values"]: entry["counts"] for entry in pc.value_counts(rows[MODE]).to_pylist()}
    ends = pc.min_max(rows[STEP]).as_py()
    first_train_step = pc.min(_training_rows(rows)[STEP]).as_py()
    return Outline(dict(sorted(modes.items())), ends["min"], ends["max"], first_train_step, rows[STEP].null_count)


def describe(outlines: Sequence[Outline], digests: Sequence[str], kinds: Kinds) -> TableRecord:
    """The record of a table with these row groups."""
    modes: Counter[str] = Counter()
    for one in outlines:
        modes.update(one.rows_by_mode)
    return TableRecord(
        rows=modes.total(),
        rows_by_mode=dict(sorted(modes.items())),
        first_step=min(_known(one.first_step for one in outlines), default=None),
        last_step=max(_known(one.last_step for one in outlines), default=None),
        first_train_step=min(_known(one.first_train_step for one in outlines), default=None),
        kinds=dict(kinds),
        digest=records.digest(digests),
    )


def describe_table(table: Table, *, is_metrics: bool) -> TableRecord:
    record = describe(list(map(outline, table.parts)), [part.digest for part in table.parts], table.kinds)
    # A metrics row counts as a training step only if it has a marker, unless none has.
    marked = min(_marked_steps(table), default=None) if is_metrics else None
    return record if marked is None else replace(record, first_train_step=marked)


def first_training_row(metrics: Table) -> Row:
    """The first row of a training step, or else the first row that is no evaluation. Empty if there is neither."""
    first = (batch for part in metrics.parts for batch in metrics.read(part).to_batches(_FIRST_ROWS))
    logged = islice(chain.from_iterable(map(decode_without_nulls, first)), _FIRST_ROWS)
    rows = [row for row in logged if row[MODE] != EVAL]
    return next((row for row in rows if row.keys() & STEP_MARKERS), next(iter(rows), {}))


def _marked_steps(metrics: Table) -> list[int]:
    steps = []
    for part in metrics.parts:
        rows = _training_rows(part.read([STEP, MODE, *STEP_MARKERS]))
        for name in set(STEP_MARKERS) & set(rows.column_names):
            steps += rows[STEP].filter(rows[name].is_valid()).drop_null().to_pylist()
    return steps


def _training_rows(rows: pa.Table) -> pa.Table:
    modes = filter(is_training, pc.unique(rows[MODE]).to_pylist())
    return rows.filter(pc.is_in(rows[MODE], pa.array(modes, pa.string())))


def _known(steps: Iterable[int | None]) -> Iterator[int]:
    return (step for step in steps if step is not None)


def numbers(table: Table, names: Sequence[str]) -> pa.Table:
    """The step, the mode and these columns as floats. Where evaluation rows name several sets, each is a mode."""
    rows = stacked(as_numbers(part.read([STEP, MODE, *names])) for part in table.parts)
    for name in (name for name, kind in table.kinds.items() if kind == TEXT and SET.fullmatch(name)):
        labels = (part.read([STEP, name]).to_pydict().get(name, [None] * part.rows) for part in table.parts)
        pairs = list(zip(rows[MODE].to_pylist(), chain.from_iterable(labels), strict=True))
        if len({label for mode, label in pairs if mode == EVAL and label}) > 1:
            modes = [_mode_of_set(str(label)) if mode == EVAL and label else mode for mode, label in pairs]
            return rows.set_column(rows.column_names.index(MODE), MODE, pa.array(modes, pa.string()))
    return rows


def _mode_of_set(label: str) -> str:
    return label if is_evaluation(label) else f"{EVAL}_{label}"


def stacked(tables: Iterable[pa.Table]) -> pa.Table:
    empty = pa.schema({STEP: pa.int64(), MODE: pa.string()}).empty_table()
    whole = pa.concat_tables([empty, *tables], promote_options="default")
    return whole.select(sorted(whole.column_names))


def means_table(columns: Mapping[str, list[Any]]) -> pa.Table:
    types = {STEP: pa.int64(), MODE: pa.string()}
    arrays = {name: pa.array(cells, types.get(name, pa.float64())) for name, cells in columns.items()}
    return stacked([pa.table(arrays)])


def thinned(means: pa.Table) -> pa.Table:
    """Sample at most `MOST_STORED_MEANS` rows per mode for the summary."""
    modes = np.array(means[MODE].to_pylist(), object)
    by_mode = (np.flatnonzero(modes == mode) for mode in set(modes))
    picks = {int(rows[at]) for rows in by_mode for at in np.linspace(0, len(rows) - 1, MOST_STORED_MEANS).astype(int)}
    return means.take(pa.array(sorted(picks), pa.int64()))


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


def as_numbers(rows: pa.Table) -> pa.Table:
    columns = {}
    for name, column in zip(rows.column_names, rows.columns, strict=True):
        if name in (STEP, MODE):
            columns[name] = column
        elif pa.types.is_string(column.type):
            # A single "n/a" makes a whole reward column text, so parse the cells that are numbers.
            for word, number in (("true", "1"), ("false", "0")):
                column = pc.if_else(pc.equal(pc.ascii_lower(column), word), number, column)
            is_number = pc.match_substring_regex(column, _NUMBER)
            columns[name] = pc.if_else(is_number, column, pa.scalar(None, pa.string())).cast(pa.float64())
        elif pa.types.is_integer(column.type) or pa.types.is_floating(column.type) or column.type == pa.bool_():
            columns[name] = column.cast(pa.float64(), safe=False)
    return pa.table(columns)


def finite_numbers(rows: pa.Table, name: str | None) -> list[float | None]:
    """A column as finite numbers, with None for every other cell."""
    found = as_numbers(rows.select([name] if name in rows.column_names else []))
    values = found[0].to_pylist() if found.num_columns else [None] * len(rows)
    return [value if value is not None and math.isfinite(value) else None for value in values]
