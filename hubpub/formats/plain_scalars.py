"""Check and decode, in bulk, the event records that hold one `simple_value` and nothing else.

PyTorch and tensorboardX write every scalar this way:

    length (8 bytes), its checksum (4), 0x09, wall time (8), 0x10, step (varint), label, value (4), checksum (4)

The label is the summary up to its value, so it is the same for every record of a tag. Any other record, and any that
fails a check, is left to the exact reader in `events.py`.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from google_crc32c import value as crc32c
from numpy.typing import NDArray

Offsets = NDArray[np.int64]
# Returns the tag in a label, or None if the label holds anything more.
TagReader = Callable[[bytes], str | None]

_HEADER_BYTES, _CHECKSUM_BYTES, _VALUE_BYTES = 12, 4, 4
_WALL_TIME_KEY, _STEP_KEY, _VALUE_KEY = 0x09, 0x10, 0x15
_WALL_TIME_AT, _STEP_KEY_AT = 13, 21
_MOST_STEP_BYTES = 8
# The shortest record leaves room for the longest step, so no read passes the record's end.
_SHORTEST, _LONGEST = 18, 1023


def masked(crc: Any) -> Any:
    """A checksum, or an array of them, as TensorBoard stores it."""
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


_LENGTH_CHECKSUMS = np.array([masked(crc32c(length.to_bytes(8, "little"))) for length in range(_LONGEST + 1)])


class PlainScalars:
    """The plain scalar records in a block of bytes.

    A match could lie inside another record, so the caller asks only at offsets where it knows that a record starts.
    """

    def __init__(self, block: bytes, tag_in: TagReader) -> None:
        starts, ends = _frames(block)
        steps, labels_at = _steps(block, starts)
        values_at = ends - _CHECKSUM_BYTES - _VALUE_BYTES
        labels = _slices(block, np.minimum(labels_at, values_at), values_at).dictionary_encode()
        known = np.array([tag_in(label) or None for label in labels.dictionary.to_pylist()], object)
        which = labels.indices.to_numpy()
        kept = np.flatnonzero(known.astype(bool)[which] & (steps >= 0))
        kept = kept[_are_intact(block, starts[kept], ends[kept])]
        starts, ends = starts[kept], ends[kept]
        # A signalling NaN sets the "invalid" flag when it is widened.
        with np.errstate(invalid="ignore"):
            values = _at(block, values_at[kept], "<f4").astype(float)
        wall_times = _at(block, starts + _WALL_TIME_AT, "<f8")
        self._columns = [column.tolist() for column in (known[which[kept]], values, steps[kept], wall_times)]
        self._stretches = _stretches(starts, ends)

    def stretch_at(self, offset: int, first_number: int) -> tuple[Iterator[Any], int, int] | None:
        """The scalars that follow each other from `offset`, with how many records and bytes they take."""
        if offset not in self._stretches:
            return None
        first, stop, size = self._stretches[offset]
        numbers = range(first_number, first_number + stop - first)
        return zip(*(column[first:stop] for column in self._columns), numbers, strict=True), len(numbers), size


def _frames(block: bytes) -> tuple[Offsets, Offsets]:
    """Where short records start and end, going by a sound header, a wall time after it and a value at the end."""
    starts = np.flatnonzero(np.frombuffer(block, np.uint8)[_HEADER_BYTES:] == _WALL_TIME_KEY)
    lengths = _at(block, starts, "<i8")
    is_short = (lengths >= _SHORTEST) & (lengths <= _LONGEST)
    starts, lengths = starts[is_short], lengths[is_short]
    ends = starts + _HEADER_BYTES + lengths + _CHECKSUM_BYTES
    is_sound = (ends <= len(block)) & (_at(block, starts + 8, "<u4") == _LENGTH_CHECKSUMS[lengths])
    starts, ends = starts[is_sound], ends[is_sound]
    # A tensor's label would hold its value, so every one would be new, and be parsed for nothing.
    is_kept = _at(block, ends - _CHECKSUM_BYTES - _VALUE_BYTES - 1, "u1") == _VALUE_KEY
    # `_slices` needs ranges that do not overlap.
    is_kept[:-1] &= ends[:-1] <= starts[1:]
    return starts[is_kept], ends[is_kept]


def _steps(block: bytes, starts: Offsets) -> tuple[NDArray[np.int64], Offsets]:
    """Each record's step, or -1 if it is too long, and the offset after it. Writers leave out a step of 0."""
    goes_on = _at(block, starts + _STEP_KEY_AT, "u1") == _STEP_KEY
    steps, after = np.zeros(len(starts), np.int64), starts + _STEP_KEY_AT + goes_on
    for place in range(_MOST_STEP_BYTES):
        if not goes_on.any():
            break
        byte = _at(block, after, "u1").astype(np.int64) * goes_on
        steps |= (byte & 0x7F) << 7 * place
        after += goes_on
        goes_on = byte >= 0x80
    return np.where(goes_on, -1, steps), after


def _are_intact(block: bytes, starts: Offsets, ends: Offsets) -> NDArray[np.bool_]:
    records = _slices(block, starts + _HEADER_BYTES, ends - _CHECKSUM_BYTES).to_numpy(zero_copy_only=False)
    checksums = np.fromiter(map(crc32c, records), np.int64, len(records))
    return masked(checksums) == _at(block, ends - _CHECKSUM_BYTES, "<u4")


def _stretches(starts: Offsets, ends: Offsets) -> dict[int, tuple[int, int, int]]:
    """For each stretch of adjacent records, by its offset: its range of indexes, and its size in bytes."""
    if not len(starts):
        return {}
    breaks = np.flatnonzero(starts[1:] != ends[:-1]) + 1
    firsts, stops = np.append(0, breaks), np.append(breaks, len(starts))
    found = zip(firsts.tolist(), stops.tolist(), (ends[stops - 1] - starts[firsts]).tolist(), strict=True)
    return dict(zip(starts[firsts].tolist(), found, strict=True))


def _at(block: bytes, offsets: Offsets, dtype: str) -> NDArray[Any]:
    """The number that starts at each offset."""
    places = max(0, len(block) - np.dtype(dtype).itemsize + 1)
    return np.ndarray(places, dtype, block, strides=(1,))[offsets]


def _slices(block: bytes, starts: Offsets, ends: Offsets) -> pa.Array:
    """`block[start:end]` for ranges that are in order and do not overlap."""
    edges = np.append(np.column_stack([starts, ends]), len(block))
    with_gaps = pa.Array.from_buffers(pa.large_binary(), len(edges) - 1, [None, *map(pa.py_buffer, (edges, block))])
    return with_gaps.take(np.arange(0, len(with_gaps), 2))
