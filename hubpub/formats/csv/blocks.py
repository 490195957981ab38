"""Read an ordinary CSV file in blocks, with Arrow. It declines any file that Python's `csv` might split differently.

Only the commonest numbers are typed here; `cells.py` decides the rest.
"""

import codecs
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from hubpub.formats import jsonl
from hubpub.formats.csv.cells import DIGITS_ALWAYS_HELD, typed
from hubpub.formats.csv.columns import Converter
from hubpub.formats.text import utf8_pieces

_QUOTE, _FEED, _RETURN = b'"\n\r'
_LONGEST_RECORD = 8 * 2**20
_WHOLE = r"^(0|-?[1-9][0-9]*)$"
# Three decimals are left out, as the point may then separate thousands.
_FRACTION = r"^-?(0|[1-9][0-9]*)\.([0-9]{1,2}|[0-9]{4,})$"


class Unusual(Exception):
    """The file must be read record by record."""


@dataclass(frozen=True)
class CsvBlock:
    """Whole records, and the line on which each starts."""

    data: memoryview
    lines: np.ndarray
    # The bytes of text that had been read when the block was complete.
    end: int

    def parse(self, names: Sequence[str], delimiter: str) -> list[pa.Array]:
        """Each column as text, with null for an empty cell."""
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(self.data),
                pyarrow.csv.ReadOptions(use_threads=False, block_size=len(self.data) + 1, column_names=names),
                pyarrow.csv.ParseOptions(delimiter=delimiter, newlines_in_values=True, ignore_empty_lines=False),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(names, pa.string()), null_values=[""], strings_can_be_null=True
                ),
            )
        except pa.ArrowInvalid:
            raise Unusual from None
        # Arrow would drop a byte order mark from the first cell.
        if len(table) != len(self.lines) or bytes(self.data[:3]) == codecs.BOM_UTF8:
            raise Unusual
        return table.combine_chunks().to_batches()[0].columns


def blocks(path: Path, delimiter: str, size: int = sys.maxsize) -> Iterator[CsvBlock]:
    """The records in the first `size` bytes of text, except the first record, which is the header."""
    rest, line = b"", 1
    for piece, read in _ended_pieces(path, size):
        data = rest + piece
        codes = np.frombuffer(data, np.uint8)
        quotes, line_ends = np.flatnonzero(codes == _QUOTE), _line_ends(codes)
        # A line end that follows an odd number of quotes is inside a cell.
        ends = np.flatnonzero(np.searchsorted(quotes, line_ends) % 2 == 0)
        if not len(ends):
            if len(rest := data) > _LONGEST_RECORD:
                raise Unusual
            continue
        stop = line_ends[ends[-1]] + 1
        _check_quotes(codes[:stop], quotes[quotes < stop], delimiter)
        starts = line + np.r_[0, ends[:-1] + 1]
        if line > 1:
            yield CsvBlock(memoryview(data)[:stop], starts, read)
        elif len(ends) > 1:
            yield CsvBlock(memoryview(data)[line_ends[ends[0]] + 1 : stop], starts[1:], read)
        rest, line = data[stop:], line + ends[-1] + 1
    if rest:
        raise Unusual


def _ended_pieces(path: Path, size: int) -> Iterator[tuple[bytes, int]]:
    """Each piece of the text with the count of bytes so far, and a last line end if the text lacks it."""
    read, is_ended = 0, True
    for whole in utf8_pieces(path, jsonl.BLOCK_BYTES):
        piece, beyond = whole[: size - read], whole[size - read :]
        if piece:
            read, is_ended = read + len(piece), piece.endswith(b"\n")
            yield piece, read
        if beyond:
            if not is_ended and not beyond.startswith((b"\r", b"\n")):
                # The last line looked whole, but was still being written.
                raise Unusual
            break
    if not is_ended:
        yield b"\n", read


def _line_ends(codes: np.ndarray) -> np.ndarray:
    """The position of each line feed, and of each carriage return that is known to have none after it."""
    controls = np.flatnonzero(codes <= _RETURN)
    following = codes[np.minimum(controls + 1, len(codes) - 1)]
    is_bare_return = (codes[controls] == _RETURN) & (following != _FEED) & (controls < len(codes) - 1)
    return controls[(codes[controls] == _FEED) | is_bare_return]


def _check_quotes(codes: np.ndarray, quotes: np.ndarray, delimiter: str) -> None:
    """Every quote must open a cell, close one, or be doubled. Arrow would drop a stray quote without an error."""
    may_touch = np.zeros(256, bool)
    may_touch[list(f'{delimiter}"\r\n'.encode())] = True
    # Before the first byte, index -1 finds the last, which is a line end.
    if not (may_touch[codes[quotes[::2] - 1]].all() and may_touch[codes[quotes[1::2] + 1]].all()):
        raise Unusual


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
