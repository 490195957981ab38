"""Write a Parquet file out of encoded column chunks from other files.

Arrow's writer needs the schema first and compresses on one core. Splicing lets every core compress row groups before
the schema is known, and lets a file gain a column without decoding the others. Only offsets in the metadata change.
The numbers below are field ids from parquet.thrift.
"""

import hashlib
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from hubpub.runtime.blob import Blob
from hubpub.tables.thrift import I32, I64, LIST, STRUCT, Struct, read_struct, write_struct

_MAGIC = b"PAR1"
_LARGE_PIECE_BYTES = 2**20
_FILE_ROWS, _FILE_GROUPS = 3, 4
_GROUP_COLUMNS, _GROUP_BYTES, _GROUP_ROWS, _GROUP_OFFSET, _GROUP_COMPRESSED_BYTES = 1, 2, 3, 5, 6
_CHUNK_METADATA, _CHUNK_OFFSET_INDEX, _CHUNK_COLUMN_INDEX = 3, 4, 6
_PATH, _BYTES, _COMPRESSED_BYTES, _DATA_OFFSET, _DICTIONARY_OFFSET = 3, 6, 7, 9, 11
_PAGE_LOCATIONS, _PAGE_OFFSET = 1, 1


@dataclass(frozen=True)
class ColumnChunk:
    """One leaf column of one row group, with offsets that still count from the start of its source."""

    column: str
    fields: Struct
    start: int
    pages: pa.Buffer
    offset_index: bytes
    column_index: bytes


def row_groups(file: pa.NativeFile) -> list[Struct]:
    return _footer(file)[_FILE_GROUPS][1][1]


def column_chunks(file: pa.NativeFile, group: Struct, names: Iterable[str]) -> list[ColumnChunk]:
    wanted = {name.encode() for name in names}
    chunks = []
    for fields in group[_GROUP_COLUMNS][1][1]:
        metadata = fields[_CHUNK_METADATA][1]
        if (name := metadata[_PATH][1][1][0]) in wanted:
            start = metadata.get(_DICTIONARY_OFFSET, metadata[_DATA_OFFSET])[1]
            file.seek(start)
            pages = file.read_buffer(metadata[_COMPRESSED_BYTES][1])
            indexes = (_index(file, fields, field) for field in (_CHUNK_OFFSET_INDEX, _CHUNK_COLUMN_INDEX))
            chunks.append(ColumnChunk(name.decode(), fields, start, pages, *indexes))
    return chunks


def splice(path: Path, schema: pa.Schema, groups: Iterable[tuple[int, Sequence[ColumnChunk]]]) -> Blob:
    """Write row groups, each given as its row count and the chunks of all the schema's columns, in any order."""
    position = {name: index for index, name in enumerate(schema.names)}
    written_groups: list[Struct] = []
    indexes: dict[int, list[tuple[Struct, bytes]]] = {_CHUNK_COLUMN_INDEX: [], _CHUNK_OFFSET_INDEX: []}
    with path.open("wb") as file, ThreadPoolExecutor(1) as hashing:
        out = _Output(file, hashing)
        out.append(_MAGIC)
        for rows, chunks in groups:
            start, columns = out.size, []
            for chunk in sorted(chunks, key=lambda chunk: position[chunk.column]):
                fields, offset_index = _moved(chunk, out.size - chunk.start)
                indexes[_CHUNK_COLUMN_INDEX].append((fields, chunk.column_index))
                indexes[_CHUNK_OFFSET_INDEX].append((fields, offset_index))
                columns.append(fields)
                out.append(chunk.pages)
            written_groups.append(_row_group(columns, rows, start, out.size))
            out.flush()

        # Readers fetch all page indexes in one range, so they go together at the end.
        for field, entries in indexes.items():
            for fields, index in filter(lambda entry: entry[1], entries):
                fields[field], fields[field + 1] = (I64, out.size), (I32, len(index))
                out.append(index)
        footer = _footer_for(schema, written_groups)
        out.append(footer + len(footer).to_bytes(4, "little") + _MAGIC)
        out.flush()
    return Blob(path, out.size, out.digest.hexdigest(), ours=True)


class _Output:
    """Writes the file while a second thread hashes the same bytes, since hashing takes about as long as writing."""

    def __init__(self, file: BinaryIO, hashing: ThreadPoolExecutor) -> None:
        self._file, self._hashing = file, hashing
        self._pending: list[bytes | bytearray | pa.Buffer] = []
        self._hashed: Future[None] | None = None
        self.digest = hashlib.sha256()
        self.size = 0

    def append(self, data: bytes | bytearray | pa.Buffer) -> None:
        self._pending.append(data)
        self.size += len(data)

    def flush(self) -> None:
        pieces: list[bytes | bytearray | pa.Buffer] = []
        # Joining copies, and each call on a piece waits for the GIL. So only the small pieces are joined.
        for is_large, group in groupby(self._pending, lambda data: len(data) > _LARGE_PIECE_BYTES):
            alike = list(group)
            pieces += alike if is_large else [b"".join(alike)]
        earlier, self._hashed, self._pending = self._hashed, self._hashing.submit(self._hash, pieces), []
        self._file.writelines(pieces)
        if earlier:
            earlier.result()

    def _hash(self, pieces: list[bytes | bytearray | pa.Buffer]) -> None:
        for data in pieces:
            self.digest.update(data)


def _footer(file: pa.NativeFile) -> Struct:
    length = int.from_bytes(file.read_at(4, file.size() - 8), "little")
    return read_struct(file.read_at(length, file.size() - 8 - length))[0]


def _index(file: pa.NativeFile, fields: Struct, field: int) -> bytes:
    return file.read_at(fields[field + 1][1], fields[field][1]) if field in fields else b""


def _moved(chunk: ColumnChunk, by: int) -> tuple[Struct, bytes]:
    metadata = dict(chunk.fields[_CHUNK_METADATA][1])
    for field in metadata.keys() & {_DATA_OFFSET, _DICTIONARY_OFFSET}:
        metadata[field] = I64, metadata[field][1] + by
    offset_index = read_struct(chunk.offset_index)[0]
    for page in offset_index[_PAGE_LOCATIONS][1][1]:
        page[_PAGE_OFFSET] = I64, page[_PAGE_OFFSET][1] + by
    return {**chunk.fields, _CHUNK_METADATA: (STRUCT, metadata)}, bytes(write_struct(offset_index, bytearray()))


def _row_group(columns: list[Struct], rows: int, start: int, end: int) -> Struct:
    return {
        _GROUP_COLUMNS: (LIST, (STRUCT, columns)),
        _GROUP_BYTES: (I64, sum(column[_CHUNK_METADATA][1][_BYTES][1] for column in columns)),
        _GROUP_ROWS: (I64, rows),
        _GROUP_OFFSET: (I64, start),
        _GROUP_COMPRESSED_BYTES: (I64, end - start),
    }


def _footer_for(schema: pa.Schema, groups: list[Struct]) -> bytearray:
    """Build the footer: let Arrow write an empty file with the schema, then insert the row groups."""
    sink = pa.BufferOutputStream()
    pq.ParquetWriter(sink, schema).close()
    footer = _footer(pa.BufferReader(sink.getvalue()))
    footer[_FILE_ROWS] = I64, sum(group[_GROUP_ROWS][1] for group in groups)
    footer[_FILE_GROUPS] = LIST, (STRUCT, groups)
    return write_struct(footer, bytearray())
