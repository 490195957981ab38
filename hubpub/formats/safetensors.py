"""Read and write safetensors headers, and stream tensor bytes through one reused buffer."""

import json
import math
import os
import struct
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from io import RawIOBase
from pathlib import Path
from typing import BinaryIO

import msgspec
import safetensors

from hubpub.errors import InputError
from hubpub.formats.text import readable

# Small enough to stay in the processor's cache between the hash and the checks.
SLICE_BYTES = 2**20
LFS_POINTER = b"version https://git-lfs"
# The safetensors library reads no longer header, so a larger length means that this is some other kind of file.
_LIBRARY_LIMIT = 100_000_000
# Room for about 200,000 tensors, which is an adapter on every expert of the largest open models.
_MAX_HEADER_BYTES = 32 * 2**20


class Tensor(msgspec.Struct, frozen=True):
    dtype: str
    shape: tuple[int, ...]
    data_offsets: tuple[int, int]

    @property
    def size(self) -> int:
        return self.data_offsets[1] - self.data_offsets[0]

    @property
    def elements(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class Header:
    # The number of bytes before the first tensor.
    length: int
    metadata: dict[str, str] | None
    # Sorted by offset in the file.
    tensors: dict[str, Tensor]

    @property
    def file_size(self) -> int:
        return self.length + max((tensor.data_offsets[1] for tensor in self.tensors.values()), default=0)


class BadHeader(InputError):
    def __init__(self, name: str, cause: str, remedy: str = "Save or copy it again.") -> None:
        super().__init__(f"{name}: {cause}. {remedy}")
        self.cause = cause


class CutShort(BadHeader):
    """The file is shorter than its header says, as it is while it is being written."""


def read_header(path: Path) -> Header:
    """Read the header, and check that the safetensors library can open the file too."""
    with readable(path), path.open("rb") as file:
        header = parse_header(file, os.fstat(file.fileno()).st_size, str(path))
        try:
            with safetensors.safe_open(path, "numpy"):
                return header
        except safetensors.SafetensorError as error:
            raise InputError(f"{path}: not a valid safetensors file ({error}). Save or copy it again.") from None


def parse_header(file: BinaryIO, size: int, name: str) -> Header:
    start = file.read(len(LFS_POINTER))
    if start == LFS_POINTER:
        raise BadHeader(name, "is a Git LFS pointer, not the weights", "Run `git lfs pull` in its repo.")
    length = 8 + struct.unpack("<Q", start[:8].ljust(8, b"\0"))[0]
    if length > _LIBRARY_LIMIT:
        raise BadHeader(name, "not a safetensors file")
    if size < length:
        raise CutShort(name, f"cut short, inside its header ({size:,} bytes)")
    if length > _MAX_HEADER_BYTES:
        cause = f"its safetensors header is larger than {_MAX_HEADER_BYTES >> 20} MiB, which is the limit"
        raise BadHeader(name, cause, "Save the weights in more shards, or with less metadata.")
    try:
        entries = json.loads((start + file.read(max(length - len(start), 0)))[8:length])
        metadata = entries.pop("__metadata__", None) if isinstance(entries, dict) else None
        tensors = msgspec.convert(entries, dict[str, Tensor])
    except (ValueError, RecursionError, msgspec.ValidationError):
        raise BadHeader(name, "the safetensors header is damaged") from None
    header = Header(length, metadata, dict(sorted(tensors.items(), key=lambda item: item[1].data_offsets)))
    if size < header.file_size:
        raise CutShort(name, f"cut short, at {size:,} of {header.file_size:,} bytes")
    return header


def encode_header(metadata: dict[str, str] | None, tensors: dict[str, Tensor]) -> bytes:
    text = msgspec.json.encode({"__metadata__": metadata, **tensors} if metadata else tensors)
    padded = text + b" " * (-len(text) % 8)
    return struct.pack("<Q", len(padded)) + padded


def slices(file: RawIOBase, size: int, buffer: memoryview, path: Path) -> Iterator[memoryview]:
    """Yield the next `size` bytes in slices of whole elements. Each slice overwrites the previous one in `buffer`."""
    while size:
        piece, filled = buffer[: min(size, len(buffer))], 0
        while filled < len(piece):
            with readable(path):
                arrived = file.readinto(piece[filled:])
            if not arrived:
                raise InputError(changed_while_read(path))
            filled += arrived
        size -= filled
        yield piece


def changed_while_read(path: Path) -> str:
    return f"{path}: changed while it was read. Wait until the trainer has finished writing it, then push again."


def dtype_counts(tensors: Iterable[Tensor]) -> dict[str, int]:
    return dict(sorted(Counter(tensor.dtype for tensor in tensors).items()))
