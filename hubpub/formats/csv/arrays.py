"""Type a column of CSV cells in Arrow. Only the commonest numbers are decided here; `cells.py` decides the rest."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from hubpub.formats.csv.cells import DIGITS_ALWAYS_HELD, typed
from hubpub.formats.csv.columns import Converter

_WHOLE = r"^(0|-?[1-9][0-9]*)$"
# Three decimals are left out, as the point may then separate thousands.
_FRACTION = r"^-?(0|[1-9][0-9]*)\.([0-9]{1,2}|[0-9]{4,})$"


def spellings(cells: pa.Array) -> Iterator[tuple[int, str]]:
    """Some cells with their positions, in order. They include the first cell of each `Spelling`."""
    is_short = pc.less_equal(pc.binary_length(cells), DIGITS_ALWAYS_HELD)
    fractions = pc.if_else(pc.match_substring_regex(cells, _FRACTION), cells, None)
    prints_back = pc.equal(fractions.cast(pa.float64()).cast(pa.string()), fractions)
    alike = pc.if_else(pc.or_(is_short, prints_back).fill_null(False), "0.0", cells)
    if fractions.null_count > cells.null_count:
        alike = pc.if_else(pc.and_(is_short, pc.match_substring_regex(cells, _WHOLE)), "0", alike)
    firsts = pc.index_in(pc.unique(alike.drop_null()), alike)
    return zip(firsts.to_pylist(), cells.take(firsts).to_pylist(), strict=True)


def converted(cells: pa.Array, convert: Converter) -> Any:
    """The column for `Columns`. One that mixes integers and floats is a list, so that 1 does not become 1.0."""
    if convert is str:
        return cells
    if convert is typed:
        wholes = pc.match_substring_regex(cells, _WHOLE).true_count
        # Arrow refuses booleans and padded numbers.
        with suppress(pa.ArrowInvalid):
            if wholes in (0, len(cells) - cells.null_count):
                return cells.cast(pa.int64() if wholes else pa.float64())
    distinct = cells.dictionary_encode()
    values = list(map(convert, distinct.dictionary.to_pylist()))
    return [None if index is None else values[index] for index in distinct.indices.to_pylist()]
