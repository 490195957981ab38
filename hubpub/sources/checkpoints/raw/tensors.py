"""A tensor that lies in pieces across files, and reading it in order with little memory."""

import hashlib
import math
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import combinations, pairwise, product
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from hubpub.errors import InputError
from hubpub.formats.safetensors import SLICE_BYTES, changed_while_read, slices
from hubpub.formats.text import readable
from hubpub.formats.torch_save import ZipEntry
from hubpub.runtime.progress import Advance

Shape = tuple[int, ...]
# The bytes per element of each safetensors dtype.
WIDTHS = {"F64": 8, "F32": 4, "F16": 2, "BF16": 2, "F8_E4M3": 1, "F8_E5M2": 1, "BOOL": 1}
WIDTHS |= {"I64": 8, "I32": 4, "I16": 2, "I8": 1, "U8": 1}
_BLOCK_BYTES = 4 * SLICE_BYTES
# Reading this many unwanted elements is cheaper than another read.
_SLACK_ELEMENTS = 2**14


class MissingSetting(InputError):
    """A file beside the weights is missing or wrong, so no other converter would do better."""


class TensorPiece(msgspec.Struct, frozen=True, gc=False):
    """A box of a tensor, as one file stores it. A large model on many ranks has millions, so it is kept small."""

    path: Path
    # The position in the file of the first element.
    start: int
    dtype: str
    shape: Shape
    # In elements.
    strides: Shape
    # Where the box begins in the whole tensor.
    corner: Shape
    # None if the piece is only part of a storage, or the writer left the CRCs out.
    crc32: int | None


@dataclass(frozen=True)
class RawTensor:
    dtype: str
    shape: Shape
    pieces: Sequence[TensorPiece]

    @property
    def size(self) -> int:
        return math.prod(self.shape) * WIDTHS[self.dtype]

    def blocks(self) -> Iterator[memoryview]:
        """The tensor's bytes in row-major order."""
        for corner, shape in _boxes(self.shape, _BLOCK_BYTES // WIDTHS[self.dtype]) if self.size else ():
            block = np.empty(shape, f"u{WIDTHS[self.dtype]}")
            for piece in self.pieces:
                if shared := _overlap(corner, shape, piece.corner, piece.shape):
                    low, high = shared
                    inside: Any = (*(slice(a - at, b - at) for a, b, at in zip(low, high, corner, strict=True)), ...)
                    skipped = sum((a - at) * by for a, at, by in zip(low, piece.corner, piece.strides, strict=True))
                    with readable(piece.path), piece.path.open("rb", buffering=0) as file:
                        _fill(block[inside], file, piece, piece.start + skipped * block.itemsize)
            yield block.reshape(-1).view(np.uint8).data


class SourceFile(msgspec.Struct, frozen=True):
    path: str
    bytes: int
    sha256: str
    # False if torch was told to write no CRCs, or the file is no zip.
    crc32_checked: bool


@dataclass(frozen=True)
class RawWeights:
    tensors: dict[str, RawTensor]
    sources: list[SourceFile]
    notes: list[str] = field(default_factory=list)
    # The tensors that are known not to be parameters.
    buffers: frozenset[str] = frozenset()


def assembled(name: str, dtype: str, shape: Shape, pieces: Iterable[TensorPiece], folder: Path) -> RawTensor:
    """The tensor, if the pieces cover it exactly."""
    kept = sorted((piece for piece in pieces if math.prod(piece.shape)), key=lambda piece: piece.corner)
    fit = all(
        piece.dtype == dtype
        and len(piece.corner) == len(piece.shape) == len(shape)
        and all(0 <= at <= whole - size for at, size, whole in zip(piece.corner, piece.shape, shape, strict=True))
        for piece in kept
    )
    if not fit or sum(math.prod(piece.shape) for piece in kept) != math.prod(shape) or _any_overlap(kept):
        raise InputError(f"{folder}: the stored pieces of {name} do not cover its shape {list(shape)} exactly.")
    return RawTensor(dtype, shape, kept)


def checked_source(path: Path, members: Iterable[ZipEntry], advance: Advance) -> SourceFile:
    """Hash a file, and check the CRCs of its zip members in the same pass. `torch.load` does not check them."""
    ordered = sorted(set(members))
    ordered = ordered if any(member.crc32 for member in ordered) else []
    digest, buffer = hashlib.sha256(), memoryview(bytearray(SLICE_BYTES))
    with readable(path), path.open("rb", buffering=0) as file:

        def read(size: int, *, with_crc: bool = False) -> int:
            crc32 = 0
            for data in slices(file, max(size, 0), buffer, path):
                digest.update(data)
                crc32 = zlib.crc32(data, crc32) if with_crc else 0
                advance(len(data))
            return crc32

        for member in ordered:
            read(member.start - file.tell())
            if read(member.size, with_crc=True) != member.crc32:
                raise InputError(f"{path}: is damaged, as its CRC-32 shows. Copy it again, or take another step.")
        read(path.stat().st_size - file.tell())
        return SourceFile(path.name, file.tell(), digest.hexdigest(), bool(ordered))


def _any_overlap(pieces: Sequence[TensorPiece]) -> bool:
    """`pieces` are sorted. Nearly always they are stacked along one dimension, which spares comparing all pairs."""
    for axis in range(len(pieces[0].shape)) if pieces else ():
        if all(a.corner[axis] + a.shape[axis] <= b.corner[axis] for a, b in pairwise(pieces)):
            return False
    return any(_overlap(a.corner, a.shape, b.corner, b.shape) for a, b in combinations(pieces, 2))


def _overlap(corner: Shape, shape: Shape, other_corner: Shape, other_shape: Shape) -> tuple[Shape, Shape] | None:
    low = tuple(map(max, corner, other_corner))
    high = tuple(min(a + m, b + n) for a, m, b, n in zip(corner, shape, other_corner, other_shape, strict=True))
    return (low, high) if all(a < b for a, b in zip(low, high, strict=True)) else None


def _boxes(shape: Shape, most: int) -> Iterator[tuple[Shape, Shape]]:
    """The corners and shapes of boxes of at most `most` elements, which follow each other in row-major order."""
    if not shape:
        yield (), ()
        return
    axis = next(axis for axis in range(len(shape)) if math.prod(shape[axis + 1 :]) <= most)
    inner = shape[axis + 1 :]
    rows = most // math.prod(inner)
    for *outer, row in product(*map(range, shape[:axis]), range(0, shape[axis], rows)):
        yield (*outer, row, *(0 for _ in inner)), (*(1 for _ in outer), min(rows, shape[axis] - row), *inner)


def _fill(box: np.ndarray[Any, Any], file: Any, piece: TensorPiece, start: int) -> None:
    """Read `box` from `start` on. Where its elements lie far apart, as in a transposed tensor, read it in halves."""
    reach = [(size - 1) * stride for size, stride in zip(box.shape, piece.strides, strict=True)]
    if sum(reach) > 2 * box.size + _SLACK_ELEMENTS:
        axis = max(range(box.ndim), key=lambda axis: piece.strides[axis] * (box.shape[axis] > 1))
        first, second = np.split(box, [box.shape[axis] // 2], axis)
        _fill(first, file, piece, start)
        _fill(second, file, piece, start + first.shape[axis] * piece.strides[axis] * box.itemsize)
        return
    strides = tuple(stride * box.itemsize for stride in piece.strides)
    stored = box if box.flags.c_contiguous and box.strides == strides else np.empty(sum(reach) + 1, box.dtype)
    file.seek(start)
    if file.readinto(stored.reshape(-1).data) != stored.nbytes:
        raise InputError(changed_while_read(piece.path))
    if stored is not box:
        box[...] = np.ndarray(box.shape, box.dtype, stored.data, strides=strides)
