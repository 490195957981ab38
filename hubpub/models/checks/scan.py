"""Scan a weights file in a single pass: hash it, check its values and, if asked, convert its dtype."""

import hashlib
from collections.abc import Container, Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field
from io import RawIOBase
from pathlib import Path
from typing import BinaryIO

import xxhash

from hubpub.formats import floats
from hubpub.formats.safetensors import SLICE_BYTES, Header, Tensor, encode_header, slices
from hubpub.formats.text import readable
from hubpub.runtime.blob import Blob
from hubpub.runtime.progress import Advance
from hubpub.runtime.scratch import Scratch

_HALF_WIDTH = 2


@dataclass
class Values:
    """The results of the scan, by tensor name."""

    non_finite: dict[str, set[str]] = field(default_factory=dict)
    overflowed: set[str] = field(default_factory=set)
    all_zero: set[str] = field(default_factory=set)
    # Tensor name -> dtype -> digest. A converted tensor has a digest for both its source and its published dtype.
    digests: dict[str, dict[str, bytes]] = field(default_factory=dict)


@dataclass(frozen=True)
class Scanned:
    blob: Blob
    # The tensors as published, after any dtype conversion.
    tensors: dict[str, Tensor]


@dataclass(frozen=True)
class Scanner:
    """Reads the files of one checkpoint, from any thread, and gathers `values`."""

    scratch: Scratch
    advance: Advance
    # The tensors whose values will be compared with others.
    digested: Container[str] = ()
    dtype: str | None = None
    values: Values = field(default_factory=Values)

    def scan(self, path: Path, header: Header) -> Scanned:
        with ExitStack() as stack:
            with readable(path):
                file = stack.enter_context(path.open("rb", buffering=0))
            if any(self._published_dtype(tensor) != tensor.dtype for tensor in header.tensors.values()):
                return self._convert(file, path, header)
            buffer, source = memoryview(bytearray(SLICE_BYTES)), _Sink()
            for piece in slices(file, header.length, buffer, path):
                source.write(piece)
            for name, tensor in header.tensors.items():
                self._pass_on(name, tensor, slices(file, tensor.size, buffer, path), source)
        return Scanned(Blob(path, source.size, source.sha256), header.tensors)

    def _convert(self, file: RawIOBase, path: Path, header: Header) -> Scanned:
        tensors = self._converted_layout(header)
        staged, buffer = self.scratch.path(".safetensors"), memoryview(bytearray(SLICE_BYTES))
        with staged.open("wb") as staged_file:
            output = _Sink(staged_file)
            output.write(encode_header(header.metadata, tensors))
            for name in tensors:
                tensor = header.tensors[name]
                file.seek(header.length + tensor.data_offsets[0])
                self._pass_on(name, tensor, slices(file, tensor.size, buffer, path), output)
        return Scanned(Blob(staged, output.size, output.sha256, ours=True), tensors)

    def _converted_layout(self, header: Header) -> dict[str, Tensor]:
        """The tensors after conversion. As in safetensors, wider dtypes come first so that each tensor is aligned."""

        def size(tensor: Tensor) -> int:
            return tensor.elements * _HALF_WIDTH if tensor.dtype in floats.CASTABLE else tensor.size

        tensors, offset = {}, 0
        for name, tensor in sorted(header.tensors.items(), key=lambda item: -size(item[1]) / (item[1].elements or 1)):
            tensors[name] = Tensor(self._published_dtype(tensor), tensor.shape, (offset, offset + size(tensor)))
            offset += size(tensor)
        return tensors

    def _published_dtype(self, tensor: Tensor) -> str:
        return self.dtype if self.dtype and tensor.dtype in floats.CASTABLE else tensor.dtype

    def _pass_on(self, name: str, tensor: Tensor, pieces: Iterable[memoryview], output: "_Sink") -> None:
        dtype = self._published_dtype(tensor)
        digests = {kind: xxhash.xxh3_128() for kind in (tensor.dtype, dtype)} if name in self.digested else {}
        is_zero = bool(tensor.size)
        for piece in pieces:
            is_zero = is_zero and floats.is_zero(piece, tensor.dtype)
            if found := floats.non_finite(piece, tensor.dtype):
                self.values.non_finite.setdefault(name, set()).update(found)
            published, overflowed = floats.cast(piece, tensor.dtype, dtype) if dtype != tensor.dtype else (piece, False)
            if overflowed:
                self.values.overflowed.add(name)
            for kind, digest in digests.items():
                digest.update(piece if kind == tensor.dtype else published)
            output.write(published)
            self.advance(len(piece))
        if is_zero:
            self.values.all_zero.add(name)
        if digests:
            self.values.digests[name] = {kind: digest.digest() for kind, digest in digests.items()}


class _Sink:
    """Hashes the bytes written to it, and also writes them to `file` if one is given."""

    def __init__(self, file: BinaryIO | None = None) -> None:
        self._file = file
        self._hash = hashlib.sha256()
        self.size = 0

    def write(self, data: bytes | memoryview) -> None:
        self._hash.update(data)
        self.size += len(data)
        if self._file:
            self._file.write(data)

    @property
    def sha256(self) -> str:
        return self._hash.hexdigest()
