"""Reading the files of a plan, whose failures are the source's and not the target's."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hubpub.errors import InputError
from hubpub.targets.base import SourceChanged

CHUNK_BYTES = 2**20


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ESTALE):
            raise SourceChanged(path) from error
        raise InputError(f"Cannot read {path}: {error.strerror}. Nothing was written. Check the file.") from error


def chunks_of(path: Path) -> Iterator[bytes]:
    with reading(path), path.open("rb") as file:
        while chunk := file.read(CHUNK_BYTES):
            yield chunk
