"""Read JSON documents from a ZIP file, whose members may be compressed with zstd."""

import io
import json
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from functools import partial
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

from hubpub.errors import InputError
from hubpub.formats import limits
from hubpub.formats.text import readable

# An entry takes at least 46 bytes and its name, so this is about 800,000 of Inspect's samples.
MAX_DIRECTORY_BYTES = 64 * 2**20
MAX_EXPANDED_BYTES = 32 * 2**30
_ZSTD = 93


class _LimitedReads(io.BufferedReader):
    """`ZipFile` reads the whole list of members in one call, and has no limit of its own."""

    def read(self, size: int | None = -1) -> bytes:
        if (size or 0) > MAX_DIRECTORY_BYTES:
            raise _over_limit(self.name, f"its list of members is over {MAX_DIRECTORY_BYTES >> 20} MiB")
        return super().read(size)


@contextmanager
def open_zip(path: Path) -> Iterator[ZipFile]:
    with readable(path), _LimitedReads(io.FileIO(str(path))) as file:
        try:
            with ZipFile(file) as archive:
                yield archive
        except (BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OverflowError) as error:
            raise InputError(
                f"{path}: the ZIP is cut short or damaged ({error}). Wait until it is written, or restore it.", path
            ) from None


def documents(archive: ZipFile, names: Sequence[str]) -> Iterator[Any]:
    """Each of these members, parsed. Use it inside `open_zip`, which words the errors."""
    try:
        members = list(map(archive.getinfo, names))
    except KeyError as error:
        raise BadZipFile(error.args[0]) from None
    if sum(member.file_size for member in members) > MAX_EXPANDED_BYTES:
        raise _over_limit(archive.filename, f"it expands to over {MAX_EXPANDED_BYTES >> 30} GiB")
    for member in members:
        if member.file_size > limits.MAX_DOCUMENT_BYTES:
            raise _over_limit(archive.filename, f"{member.filename} is over {limits.MAX_DOCUMENT_BYTES >> 20} MiB")
        content = _expanded(archive, member)
        limits.check_document([content], f"{archive.filename}, {member.filename}")
        yield json.loads(content)


def _expanded(archive: ZipFile, member: ZipInfo) -> bytes:
    """`zipfile` has no zstd before Python 3.14, and from then on stops after a member's first frame."""
    import pyarrow as pa

    if member.compress_type in (ZIP_STORED, ZIP_DEFLATED):
        return b"".join(iter(partial(archive.open(member).read, 2**20), b""))
    if member.compress_type != _ZSTD:
        raise BadZipFile(f"{member.filename} is compressed with neither zstd nor deflate")
    raw = copy(member)
    raw.compress_type, raw.file_size = ZIP_STORED, member.compress_size
    del raw.CRC
    content = pa.CompressedInputStream(archive.open(raw), "zstd").read(member.file_size)
    if zlib.crc32(content) != member.CRC:
        raise BadZipFile(f"{member.filename} fails its checksum")
    return content


def _over_limit(name: object, cause: str) -> InputError:
    return limits.OverLimit(f"{name}: {cause}, the limit for a ZIP. Split it, or leave it out.")
