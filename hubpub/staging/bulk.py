"""Stage lines or columns in bulk with Arrow, or decline if the result could differ from that of `tables/batch.py`.

Arrow is always given a schema, so it never guesses that text is a date, and it refuses a block with unknown fields.
"""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import product
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from hubpub.formats.jsonl import Block, is_too_deep
from hubpub.metrics.row_modes import is_eval_key, is_label_column, is_training_key, mode_of_label
from hubpub.privacy.local_paths import last_part
from hubpub.run import EVAL, MODE, STEP, TIMESTAMP, TRAIN, UNKNOWN, Columns, Row
from hubpub.staging.rules import RUN_DIR, Rules
from hubpub.tables import kinds as k
from hubpub.tables.batch import Batch, ToJson, cells_by_field, encode, json_text
from hubpub.tables.schema import JSON_FIELDS, LINEAGE, OTHER_FIELDS, choose_columns

_CHECKED = {pa.null(): None, pa.bool_(): bool | None, pa.int64(): int | None, pa.float64(): float | None}
# Arrow allocates a cell for every row and column, so a sparse table is limited by cells rather than by bytes.
MAX_CELLS = 4_000_000
_Arrays = dict[str, pa.Array]
# Stand-ins for the numbers that Arrow's reader refuses.
_NAN, _INFINITY = 7.318264950174926e-291, 4.061937258409163e-292
_STAND_INS = {_NAN: math.nan, _INFINITY: math.inf, -_INFINITY: -math.inf}
# Each pattern starts with the literal word and then looks behind, so that the regex engine can skip ahead quickly.
_BARE = {
    re.compile(rb"NaN(?=[,}])(?:(?<=: NaN)|(?<=:NaN))"): repr(_NAN).encode(),
    re.compile(rb"Infinity(?=[,}])(?:(?<=[:-]Infinity)|(?<=: Infinity))"): repr(_INFINITY).encode(),
}


@dataclass(frozen=True)
class Shape:
    """The fields of a log's rows, learnt from a sample: those that Arrow can parse, and the "odd" ones it cannot."""

    typed: pa.Schema
    # Fields that need JSON text, such as objects, or numbers among text.
    odd: tuple[str, ...]

    @cached_property
    def _decoder(self) -> Any:
        return msgspec.json.Decoder(_struct(list(self.typed), self.odd))

    def odd_cells(self, lines: bytes) -> list[Row] | None:
        """Each row's odd fields, skipping over the rest. None if any line has a field that the shape lacks."""
        try:
            structs = self._decoder.decode_lines(lines)
        except (msgspec.MsgspecError, ValueError, RecursionError):
            return None
        return [dict(zip(self.odd, msgspec.structs.astuple(struct), strict=False)) for struct in structs]

    def unfit_lines(self, lines: bytes) -> Iterator[bytes]:
        """The lines that have a field that the shape lacks, or another type where it expects a number, bool or null."""
        for line in lines.split(b"\n")[:-1]:
            try:
                self._decoder.decode(line)
            except msgspec.ValidationError:
                yield line
            except (msgspec.MsgspecError, ValueError, RecursionError):
                continue


def shape_of(rows: Sequence[Row], rules: Rules) -> Shape | None:
    """The shape of the sampled rows, or None if rows like these cannot be parsed in bulk."""
    typed, odd = [], []
    try:
        for name, cells in cells_by_field(rows).items():
            arrow_type = None if name in rules.as_text else _arrow_type(list(cells.values()), rules.spreads(name))
            if arrow_type is None:
                odd.append(name)
            else:
                typed.append(pa.field(name, arrow_type))
    except UnicodeEncodeError:
        return None
    if not typed or rules.picks_rows or any(map(rules.touches, odd)):
        return None
    return Shape(pa.schema(typed), tuple(odd))


def _arrow_type(cells: list[Any], spreads: bool) -> pa.DataType | None:
    values = [value for value in cells if value is not None]
    if values and spreads and all(type(value) is dict and value for value in values):
        children = {name: _arrow_type(list(inner.values()), True) for name, inner in cells_by_field(values).items()}
        return None if any(child is None for child in children.values()) else pa.struct(children)
    kind = k.typed_kind(values)
    return None if kind is None else pa.null() if kind == k.NULL else k.arrow_type(kind)


def _struct(typed: list[pa.Field], odd: Sequence[str] = ()) -> Any:
    types = {**dict.fromkeys(odd, Any), **{field.name: _skipped(field.type) for field in typed}}
    names = {f"field_{number}": name for number, name in enumerate(types)}
    fields = [(attribute, types[name], None) for attribute, name in names.items()]
    return msgspec.defstruct("Line", fields, rename=names, forbid_unknown_fields=True, gc=False)


def _skipped(arrow_type: pa.DataType) -> Any:
    """The msgspec type for a field that Arrow parses: it checks what is cheap to check, and decodes no text."""
    if arrow_type in _CHECKED:
        return _CHECKED[arrow_type]
    if pa.types.is_struct(arrow_type):
        return _struct(list(arrow_type)) | None
    if arrow_type == k.arrow_type(k.MESSAGES):
        return list[_struct(list(arrow_type.value_type))] | None  # type: ignore[misc]
    return msgspec.Raw


class _Declined(Exception):
    pass


def parse(block: Block, shape: Shape, rules: Rules) -> tuple[Batch, str | None] | None:
    """The block's rows and the JSON text of their shared lineage fields, or None to decline the block."""
    if block.line_count * len(shape.typed) > MAX_CELLS:
        return None
    try:
        try:
            columns, odd_rows = _read(block.data, block.line_count, shape)
        except (pa.ArrowInvalid, _Declined):
            columns, odd_rows = _read_with_non_finite(block, shape)
        # Odd cells come from msgspec, so they hold no NaN or lone surrogate, and its fast encoder is exact for them.
        odd = _odd_batch(odd_rows, rules, msgspec.json.encode) if odd_rows else None
        return _whole_batch(columns, odd, block.line_count, rules)
    except (pa.ArrowInvalid, _Declined):
        return None


def convert(logged: Columns, rules: Rules) -> tuple[Batch, str | None] | None:
    """Like `parse`, for a reader's columns."""
    try:
        _require(not rules.picks_rows)
        arrays = {name: _array(column) for name, column in logged.cells.items() if name not in rules.as_text}
        typed = {name: array for name, array in arrays.items() if array is not None}
        odd = logged.without(typed)
        _require(not any(map(rules.touches, odd.cells)))
        odd_batch = _odd_batch([row for row, _, _ in odd.rows()], rules, json_text) if odd.cells else None
        return _whole_batch(typed, odd_batch, len(logged), rules)
    except (pa.ArrowInvalid, UnicodeEncodeError, _Declined):
        return None


def _array(column: Any) -> pa.Array | None:
    if type(column) is not list:
        return column
    kind = k.typed_kind(column)
    return None if kind is None else pa.array(column, k.arrow_type(kind))


def _whole_batch(columns: _Arrays, odd: Batch | None, size: int, rules: Rules) -> tuple[Batch, str | None]:
    if odd and rules.is_metrics and (MODE not in columns or columns[MODE].null_count):
        _require(not any(is_eval_key(name) or is_training_key(name) for name in odd.kinds))
    batch, lineage = _batch(columns, size, rules)
    if odd:
        _require(batch.kinds.keys().isdisjoint(odd.kinds) and odd.table[OTHER_FIELDS].null_count == size)
        table = batch.table.drop_columns(JSON_FIELDS)
        for name in odd.table.drop_columns([STEP, MODE, OTHER_FIELDS]).column_names:
            table = table.append_column(name, odd.table[name])
        batch = Batch(table, {**batch.kinds, **odd.kinds})
    valued = {name for name, kind in batch.kinds.items() if kind != k.NULL}
    _require(valued <= choose_columns(batch.kinds).keys())
    return batch, lineage


def _require(condition: object) -> None:
    if not condition:
        raise _Declined


def _read(lines: bytes, line_count: int, shape: Shape) -> tuple[_Arrays, list[Row] | None]:
    odd_rows = shape.odd_cells(lines) if shape.odd else None
    _require(odd_rows or not shape.odd)
    table = pyarrow.json.read_json(
        pa.BufferReader(lines),
        pyarrow.json.ReadOptions(use_threads=False, block_size=len(lines) + 1),
        pyarrow.json.ParseOptions(shape.typed, unexpected_field_behavior="ignore" if shape.odd else "error"),
    )
    # Arrow accepts two objects on a line, or one object over two lines. The exact path does not.
    _require(len(table) == line_count)
    leaves = list(_leaves(table.column_names, table.combine_chunks().to_batches()[0].columns))
    _require(len(dict(leaves)) == len(leaves))
    return dict(leaves), odd_rows


def _read_with_non_finite(block: Block, shape: Shape) -> tuple[_Arrays, list[Row] | None]:
    """Parse bare NaN and Infinity, which Python's `json` writes and Arrow's reader refuses.

    Each is swapped for a stand-in number before parsing, and swapped back afterwards. A match outside a float column,
    such as inside a string, is not swapped back. The two counts then differ, and the block is declined.
    """
    lines, swapped = block.data, 0
    for pattern, spelt in _BARE.items():
        lines, found = pattern.subn(spelt, lines)
        swapped += found
    _require(swapped)
    columns, odd_rows = _read(lines, block.line_count, shape)
    floats = [name for name, column in columns.items() if pa.types.is_floating(column.type)]
    for name, (stand_in, value) in product(floats, _STAND_INS.items()):
        is_stand_in = pc.equal(columns[name], stand_in)
        if is_stand_in.true_count:
            columns[name] = pc.if_else(is_stand_in, value, columns[name])
            swapped -= is_stand_in.true_count
    _require(swapped == 0)
    return columns, odd_rows


def _odd_batch(rows: list[Row], rules: Rules, to_json: ToJson) -> Batch:
    for name in filter(rules.spreads, rows[0]):
        _require(not any(type(row[name]) is dict and row[name] for row in rows))
    _require(not is_too_deep(rows))
    return encode(rows, as_text=rules.as_text, to_json=to_json)


def _leaves(names: Sequence[str], columns: Sequence[pa.Array]) -> Iterator[tuple[str, pa.Array]]:
    for name, column in zip(names, columns, strict=True):
        if not pa.types.is_struct(column.type):
            yield name, column
            continue
        children = column.flatten()
        if min(child.null_count for child in children) > column.null_count:
            # An object whose fields are all null may have been `{}`, which the exact path keeps as JSON text.
            has_value = np.logical_or.reduce([child.is_valid().to_numpy(zero_copy_only=False) for child in children])
            _require(has_value.sum() == len(column) - column.null_count)
        yield from _leaves([f"{name}/{child.name}" for child in column.type], children)


def _batch(columns: _Arrays, size: int, rules: Rules) -> tuple[Batch, str | None]:
    _apply(rules, columns, size)
    step, mode = columns.pop(STEP, None), columns.pop(MODE, None)
    # Require a step in every row: Arrow reads a line that is a bare `null` as a row without one.
    _require(step is not None and pa.types.is_int64(step.type) and not step.null_count)
    lineage = {name: value for name in LINEAGE if name in columns and (value := _only(columns.pop(name))) is not None}
    kinds = {name: _kind(column) for name, column in columns.items()}
    valued = {name: columns[name] for name, kind in kinds.items() if kind != k.NULL}
    _require(all(kinds[name] == k.TEXT for name in rules.as_text & valued.keys()))
    if TIMESTAMP in valued:
        valued[TIMESTAMP], kinds[TIMESTAMP] = _timestamps(valued[TIMESTAMP]), k.TIME
    if RUN_DIR in valued:
        run_dir = _only(valued[RUN_DIR])
        _require(type(run_dir) is str)
        valued[RUN_DIR] = pa.repeat(last_part(str(run_dir)), size)
    nulls = pa.nulls(size, pa.string())
    table = pa.table(
        {STEP: step, MODE: _modes(mode, valued, size, rules), **valued, JSON_FIELDS: nulls, OTHER_FIELDS: nulls}
    )
    return Batch(table, kinds), json_text(lineage) if lineage else None


def _apply(rules: Rules, columns: _Arrays, size: int) -> None:
    """Apply `Rules.flatten` to whole columns. Declines if a rule would apply to only some of the rows."""

    def is_free(name: str) -> bool:
        nulls = columns[name].null_count if name in columns else size
        _require(nulls in (0, size))
        return nulls == size

    for old, new in rules.moves(columns):
        if old in columns and is_free(new):
            columns[new] = columns.pop(old)
    for name, value in rules.defaults.items():
        if is_free(name):
            _require(type(value) in (str, int, float, bool))
            columns[name] = pa.repeat(value, size)
    if rules.reward_column in columns and is_free("reward"):
        columns["reward"] = columns[rules.reward_column]


def _only(column: pa.Array) -> object:
    _require(not pa.types.is_list(column.type) and not pa.types.is_floating(column.type))
    values = pc.unique(column)
    _require(len(values) == 1)
    return values[0].as_py()


def _modes(column: pa.Array | None, others: _Arrays, size: int, rules: Rules) -> pa.Array:
    if column is None or column.null_count:
        _require(column is None or column.null_count == size)
        return _labelled_modes(others, _metrics_modes(others, size) if rules.is_metrics else pa.repeat(UNKNOWN, size))
    _require(pa.types.is_string(column.type) and all(mode.isprintable() for mode in pc.unique(column).to_pylist()))
    return column


def _metrics_modes(columns: _Arrays, size: int) -> pa.Array:
    """`metrics_mode` without the labels, for whole columns."""

    def has_any(is_wanted: Callable[[str], bool]) -> np.ndarray:
        filled = (columns[name].is_valid().to_numpy(zero_copy_only=False) for name in filter(is_wanted, columns))
        return reduce(np.logical_or, filled, np.zeros(size, bool))

    return pc.if_else(has_any(is_eval_key) & ~has_any(is_training_key), EVAL, TRAIN)


def _labelled_modes(columns: _Arrays, modes: pa.Array) -> pa.Array:
    """`labelled_mode`, for whole columns. A row without a label keeps its mode."""
    labels = [name for name, column in columns.items() if is_label_column(name) and pa.types.is_string(column.type)]
    for mode, name in product((TRAIN, EVAL), labels):
        if values := [value for value in pc.unique(columns[name]).to_pylist() if mode_of_label(value, name) == mode]:
            modes = pc.if_else(pc.is_in(columns[name], pa.array(values)), mode, modes)
    return modes


def _timestamps(column: pa.Array) -> pa.Array:
    _require(pa.types.is_string(column.type))
    # Arrow accepts years that Python's `datetime` cannot hold, such as the year 0.
    ends = pc.min_max(column).as_py()
    _require("1000" <= ends["min"] <= ends["max"] < "9000")
    try:
        return column.cast(k.arrow_type(k.TIME))
    except pa.ArrowInvalid:
        return column.cast(pa.timestamp("us")).cast(k.arrow_type(k.TIME))


def _kind(column: pa.Array) -> k.Kind:
    if column.null_count == len(column):
        return k.NULL
    if pa.types.is_list(column.type):
        items = column.flatten()
        if len(items) and pa.types.is_struct(items.type):
            _require(not any(child.null_count for child in items.flatten()))
            return k.MESSAGES
        # The item type came from the sample. If these lists hold no values, the exact path would not infer that type.
        _require(len(items) > items.null_count or column.type == k.arrow_type(k.EMPTY_LIST))
        return k.LIST + _kind(items) if len(items) else k.EMPTY_LIST
    if pa.types.is_string(column.type) or pa.types.is_boolean(column.type):
        return k.TEXT if pa.types.is_string(column.type) else k.BOOL
    if pa.types.is_integer(column.type):
        ends = pc.min_max(column).as_py()
        return k.INT if max(-ends["min"], ends["max"]) <= k.LARGEST_EXACT_FLOAT else k.BIG_INT
    values = column.to_numpy(zero_copy_only=False)
    if not -k.LARGEST_EXACT_FLOAT < values.min() <= values.max() < k.LARGEST_EXACT_FLOAT:
        # A float this large may be an integer that was rounded on the way in.
        sizes = np.abs(values)
        _require(not np.any((sizes >= k.LARGEST_EXACT_FLOAT) & (sizes != np.inf)))
    return k.FLOAT
