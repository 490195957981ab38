"""The shape of a log's rows, learnt from a sample: the fields that Arrow can parse, and the "odd" ones it cannot."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec
import pyarrow as pa

from hubpub.run import Row
from hubpub.staging.rules import Rules
from hubpub.tables import kinds as k
from hubpub.tables.batch import cells_by_field

_CHECKED = {pa.null(): None, pa.bool_(): bool | None, pa.int64(): int | None, pa.float64(): float | None}


@dataclass(frozen=True)
class Shape:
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
