"""Users' text files as UTF-8, however they were saved."""

import codecs
import gzip
import json
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from hubpub.errors import InputError

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def utf8_pieces(path: Path, size: int = 2**20, on_read: Callable[[int], None] = lambda _: None) -> Iterator[bytes]:
    """The file in pieces of about `size`, unzipped, without a byte order mark. The bytes are not validated."""
    with readable(path), path.open("rb") as file:
        is_zipped = file.peek(2)[:2] == b"\x1f\x8b"
        pieces = _unzipped(file, size) if is_zipped else iter(lambda: file.read(size), b"")
        position = 0
        for piece in _recoded(pieces):
            if file.seekable():
                on_read(file.tell() - position)
                position = file.tell()
            yield piece


def read_json(path: Path) -> Any:
    """A whole JSON document, with bare NaN and Infinity allowed."""
    try:
        return json.loads(b"".join(utf8_pieces(path)).decode())
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}, line {error.lineno}: not valid JSON ({error.msg}). Mend or remove the file."
        ) from None
    except (ValueError, RecursionError) as error:
        cause = "not UTF-8 text" if isinstance(error, UnicodeError) else "nested too deeply, or a number is too long"
        raise InputError(f"{path}: {cause}. Mend or remove the file.") from None


def object_or_empty(content: str | bytes) -> dict[str, Any]:
    """For JSON that only gives hints: empty if it is broken, or no object."""
    try:
        document = json.loads(content)
    except ValueError:
        return {}
    return document if isinstance(document, dict) else {}


@contextmanager
def readable(path: Path) -> Iterator[None]:
    """Turn a failure to read a source into the error that names it."""
    try:
        yield
    except (gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"{path}: the gzip data is damaged ({error}). Restore the file.") from error
    except UnicodeError as error:
        raise InputError(f"{path}: the text is not valid in its encoding. Save it as UTF-8.") from error
    except OSError as error:
        raise InputError(
            f"{path}: cannot be read ({error.strerror or error}). Check the path and its rights."
        ) from error


class UnfinishedGzip(InputError):
    """Raised after all that could be unzipped, so a reader of live logs may treat it as a half-written end."""


def _unzipped(file: BinaryIO, size: int) -> Iterator[bytes]:
    with gzip.GzipFile(fileobj=file) as stream:
        piece = bytearray()
        try:
            # `read` would throw away what it had unzipped when it meets an early end.
            while more := stream.read1(size - len(piece)):
                piece += more
                if len(piece) == size:
                    yield bytes(piece)
                    piece.clear()
        except EOFError:
            yield bytes(piece)
            raise UnfinishedGzip(
                f"{file.name}: the gzip data ends early. Wait until it is written, or restore it."
            ) from None
        yield bytes(piece)


def _recoded(pieces: Iterator[bytes]) -> Iterator[bytes]:
    first = next(pieces, b"")
    encoding = _wide_encoding(first)
    if encoding is None:
        yield first.removeprefix(codecs.BOM_UTF8)
        yield from pieces
        return
    decoder = codecs.getincrementaldecoder(encoding)("surrogatepass")
    yield decoder.decode(first).encode("utf-8", "surrogatepass")
    for piece in pieces:
        yield decoder.decode(piece).encode("utf-8", "surrogatepass")


def _wide_encoding(start: bytes) -> str | None:
    for mark, encoding in _MARKS:
        if start.startswith(mark):
            return encoding
    # Without a mark, UTF-16 shows in the zero bytes of its first two characters, which are ASCII in any log.
    zeros = tuple(byte == 0 for byte in start[:4])
    return {(False, True, False, True): "utf-16-le", (True, False, True, False): "utf-16-be"}.get(zeros)  # type: ignore[arg-type]


def head(path: Path, size: int = 2**16) -> bytes:
    """The start of a file, to tell its kind. What keeps it from being read is reported if it is ever read."""
    try:
        return next(utf8_pieces(path, size), b"").lstrip()
    except InputError:
        return b""


def first_line(path: Path) -> bytes:
    return head(path).partition(b"\n")[0]


def unzipped_name(path: Path) -> str:
    return path.name.removesuffix(".gz")
