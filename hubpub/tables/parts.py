"""A run's table as a list of row groups on disk, staged or published, so that only a few are ever in memory."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from hubpub.run import Row
from hubpub.runtime.scratch import Scratch
from hubpub.tables import kinds as k
from hubpub.tables import splice
from hubpub.tables.batch import decode_without_nulls
from hubpub.tables.conform import conform
from hubpub.tables.kinds import Kinds
from hubpub.tables.schema import FIXED
from hubpub.tables.thrift import Struct

# A text column with a larger mean cell size is prose: dictionary encoding and min/max statistics rarely help it.
_SHORT_CELL_BYTES = 64
# Such lists, as of log-probabilities, are mostly widened float32. With their bytes regrouped, zstd skips the zeros.
_FLOAT_LIST = k.arrow_type(k.LIST + k.FLOAT)
_IMAGE_BYTES = ((k.arrow_type(k.IMAGE), "bytes"), (k.arrow_type(k.IMAGES), "list.element.bytes"))


class ParquetFile:
    """A local Parquet file with one row group. Its footer is not cached, because there may be thousands of them."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def local_path(self) -> Path:
        return self._path

    def open(self) -> AbstractContextManager[pq.ParquetFile]:
        return pq.ParquetFile(self._path)

    def group_bytes(self, group: int) -> int:
        return self._path.stat().st_size

    def raw_groups(self) -> list[Struct]:
        with pa.OSFile(str(self.local_path())) as file:
            return splice.row_groups(file)


class PublishedFile(ParquetFile):
    """A Parquet file in a target. Reading it transfers only the columns that are read, and copying fetches it whole."""

    def __init__(self, open_file: Callable[[], BinaryIO], fetch: Callable[[], Path]) -> None:
        self._open_file, self._fetch = open_file, fetch

    def local_path(self) -> Path:
        return self._fetch()

    @contextmanager
    def open(self) -> Iterator[pq.ParquetFile]:
        with self._open_file() as file:
            yield pq.ParquetFile(file, metadata=self.metadata, pre_buffer=True)

    def group_bytes(self, group: int) -> int:
        chunks = self.metadata.row_group(group)
        return sum(chunks.column(index).total_compressed_size for index in range(chunks.num_columns))

    def raw_groups(self) -> list[Struct]:
        return self._raw_groups

    @cached_property
    def metadata(self) -> pq.FileMetaData:
        with self._open_file() as file:
            return pq.read_metadata(file)

    @cached_property
    def _raw_groups(self) -> list[Struct]:
        return super().raw_groups()


@dataclass(frozen=True)
class Part:
    """One row group."""

    file: ParquetFile
    group: int
    rows: int
    # The columns that hold this run's values. A published file also has lineage columns and other runs' columns.
    types: Mapping[str, pa.DataType]
    stashed: frozenset[str]
    # A hash of the bytes as first staged. Equal digests mean equal rows; different digests prove nothing.
    digest: str

    @property
    def is_published(self) -> bool:
        return isinstance(self.file, PublishedFile)

    @property
    def size(self) -> int:
        """Compressed bytes."""
        return self.file.group_bytes(self.group)

    def read(self, names: Iterable[str] | None = None) -> pa.Table:
        with self.file.open() as file:
            return read_group(file, self.group, [name for name in names or self.types if name in self.types])

    def values(self, name: str) -> list[Any]:
        """The values of a fixed column, such as the step or the mode."""
        return self.read([name])[name].to_pylist()

    def column_chunks(self, names: Iterable[str]) -> list[splice.ColumnChunk]:
        with pa.OSFile(str(self.file.local_path())) as file:
            return splice.column_chunks(file, self.file.raw_groups()[self.group], names)


@dataclass(frozen=True)
class Table:
    """The rows that one run has in one config."""

    parts: Sequence[Part] = ()
    # The fields that may have a column, each with the kind that this run logged.
    kinds: Kinds = field(default_factory=dict)

    @classmethod
    def published(cls, groups: Sequence[tuple[PublishedFile, int, int, str]], kinds: Kinds) -> Self:
        """A table of (file, row group, rows, digest). Its files share a schema, so only the last one's is read."""
        schema = groups[-1][0].metadata.schema.to_arrow_schema()
        valued = {name for name, kind in kinds.items() if kind != k.NULL}
        types = {column.name: column.type for column in schema if column.name in valued or column.name in FIXED}
        stashed = frozenset(valued - types.keys())
        return cls([Part(file, group, rows, types, stashed, digest) for file, group, rows, digest in groups], kinds)

    @property
    def rows(self) -> int:
        return sum(part.rows for part in self.parts)

    def read(self, part: Part) -> pa.Table:
        """Read a part with the types that the run logged, even if a published file stores it with wider types."""
        return conform(part.read(), part.stashed, self.kinds, self.kinds)

    def logged_rows(self, at_once: int = 2000) -> Iterator[Row]:
        """The rows without their nulls, since a null and a missing key are stored alike."""
        for part in self.parts:
            for batch in self.read(part).to_batches(max_chunksize=at_once):
                yield from decode_without_nulls(batch)

    def filtered(self, keep: np.ndarray, scratch: Scratch) -> Self:
        parts, start = [], 0
        for part in self.parts:
            mask, start = keep[start : start + part.rows], start + part.rows
            if mask.all():
                parts.append(part)
            elif mask.any():
                parts.append(save_part(self.read(part).filter(pa.array(mask)).combine_chunks(), scratch))
        return type(self)(parts, self.kinds)

    def sliced(self, start: int, stop: int, scratch: Scratch) -> Self:
        keep = np.zeros(self.rows, bool)
        keep[start:stop] = True
        return self.filtered(keep, scratch)

    def copied(self, scratch: Scratch) -> Self:
        """A local copy, for rows of a published table that are read more than once."""
        return type(self)([save_part(self.read(part), scratch) for part in self.parts], self.kinds)

    def values(self, name: str) -> list[Any]:
        return [value for part in self.parts for value in part.values(name)]


def read_group(file: pq.ParquetFile, group: int, names: Sequence[str]) -> pa.Table:
    # Select columns by position: selecting `a` by name would also return a column named `a.b`.
    wanted = set(names)
    leaves = [index for index, path in enumerate(file.reader.column_paths) if path[0] in wanted]
    return file.reader.read_row_group(group, column_indices=leaves, use_threads=False)


def filled_columns(table: pa.Table) -> set[str]:
    return {name for name in table.column_names if table[name].null_count < len(table)}


def save_part(table: pa.Table, scratch: Scratch, stashed: frozenset[str] = frozenset()) -> Part:
    names = sorted(filled_columns(table) | (FIXED.keys() & table.column_names))
    table = table.select(names)
    encoded, path = to_parquet(table), scratch.path(".parquet")
    path.write_bytes(encoded)
    types = dict(zip(names, table.schema.types, strict=True))
    return Part(ParquetFile(path), 0, len(table), types, stashed, xxhash.xxh3_64_hexdigest(encoded))


def to_parquet(table: pa.Table) -> pa.Buffer:
    """Encode the table as a Parquet file with one row group. Each column's encoding depends on that column alone."""
    texts = {field.name for field in table.schema if field.type in (pa.string(), pa.json_())}
    prose = {name for name in texts if table[name].nbytes > _SHORT_CELL_BYTES * len(table)}
    short = [field.name for field in table.schema if not pa.types.is_nested(field.type) and field.name not in prose]
    repetitive = [name for name in short if not pa.types.is_floating(table[name].type)]
    # A prompt is long, but repeats in consecutive rows, so a dictionary helps it.
    repetitive += [name for name in prose if len(table) > 1 and table[name][0] == table[name][1]]
    # So is an image, which a dictionary stores once for all its rollouts.
    images = [f"{field.name}.{leaf}" for field in table.schema for kind, leaf in _IMAGE_BYTES if field.type == kind]
    sink = pa.BufferOutputStream()
    pq.write_table(
        table,
        sink,
        row_group_size=len(table),
        compression="zstd",
        compression_level=1,
        use_dictionary=repetitive + images,
        dictionary_pagesize_limit=2**30 if images else None,
        use_byte_stream_split=[f"{field.name}.list.element" for field in table.schema if field.type == _FLOAT_LIST],
        write_statistics=short,
        write_page_index=True,
    )
    return sink.getvalue()
