"""Scan a weights file in a single pass: hash it, check its values and, if asked, convert its dtype."""

import hashlib
from collections.abc import Container, Iterable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path

import xxhash

from hubpub.errors import InputError
from hubpub.formats import floats
from hubpub.formats.safetensors import SLICE_BYTES, Header, Tensor, encode_header, slices
from hubpub.formats.text import readable
from hubpub.runtime import progress
from hubpub.runtime.blob import Blob
from hubpub.runtime.parallel import ordered_map
from hubpub.runtime.progress import Advance
from hubpub.runtime.scratch import Scratch
from hubpub.sources.checkpoints.findings import Findings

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
    # The tensors whose values will be compared with others.
    digested: Container[str] = ()
    dtype: str | None = None
    values: Values = field(default_factory=Values)

    def scan(self, headers: Mapping[Path, Header], title: str, findings: Findings) -> dict[Path, Scanned]:
        """Scan the files, one on each core. A file that cannot be read is a fault, and is left out."""
        with progress.task(title, sum(header.file_size for header in headers.values())) as advance:
            results = list(ordered_map(lambda path: (path, self._scan_file(path, headers[path], advance)), headers))
        findings.faults += [str(result) for _, result in results if isinstance(result, InputError)]
        return {path: result for path, result in results if isinstance(result, Scanned)}

    def casts(self, tensor: Tensor) -> bool:
        return self._published_dtype(tensor) != tensor.dtype

    def _scan_file(self, path: Path, header: Header, advance: Advance) -> Scanned | InputError:
        is_cast = any(map(self.casts, header.tensors.values()))
        tensors = self._converted_layout(header) if is_cast else header.tensors
        published = self.scratch.path(".safetensors") if is_cast else path
        digest, size = hashlib.sha256(), 0
        with published.open("wb") if is_cast else nullcontext() as staged:
            try:
                for piece in self._published_bytes(path, header, tensors, advance):
                    digest.update(piece)
                    size += len(piece)
                    if staged:
                        staged.write(piece)
            except InputError as error:
                return error
        return Scanned(Blob(published, size, digest.hexdigest(), ours=is_cast), tensors)

    def _published_bytes(
        self, path: Path, header: Header, layout: dict[str, Tensor], advance: Advance
    ) -> Iterator[bytes | memoryview]:
        buffer = memoryview(bytearray(SLICE_BYTES))
        with readable(path), path.open("rb", buffering=0) as file:
            if layout == header.tensors:
                yield from slices(file, header.length, buffer, path)
            else:
                yield encode_header(header.metadata, layout)
            advance(header.length)
            for name in layout:
                tensor = header.tensors[name]
                file.seek(header.length + tensor.data_offsets[0])
                yield from self._checked(name, tensor, slices(file, tensor.size, buffer, path), advance)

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

    def _checked(
        self, name: str, tensor: Tensor, pieces: Iterable[memoryview], advance: Advance
    ) -> Iterator[memoryview]:
        """Note what the tensor's values show, and yield them as they are published."""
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
            yield published
            advance(len(piece))
        if is_zero:
            self.values.all_zero.add(name)
        if digests:
            self.values.digests[name] = {kind: digest.digest() for kind, digest in digests.items()}
