"""A run's table as a list of row groups on disk, staged or published, so that only a few are ever in memory."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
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


@dataclass(frozen=True)
class ParquetFile:
    """A local Parquet file. The footer is cached only if many parts share the file, to save memory."""

    path: Path
    is_shared: bool = False

    def open(self) -> pq.ParquetFile:
        return pq.ParquetFile(self.path, metadata=self.metadata if self.is_shared else None)

    def raw_groups(self) -> list[Struct]:
        return self._raw_groups if self.is_shared else self._read_raw_groups()

    @cached_property
    def metadata(self) -> pq.FileMetaData:
        return pq.read_metadata(self.path)

    @cached_property
    def _raw_groups(self) -> list[Struct]:
        return self._read_raw_groups()

    def _read_raw_groups(self) -> list[Struct]:
        with pa.OSFile(str(self.path)) as file:
            return splice.row_groups(file)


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

    def read(self, names: Iterable[str] | None = None) -> pa.Table:
        with self.file.open() as file:
            return read_group(file, self.group, [name for name in names or self.types if name in self.types])

    def values(self, name: str) -> list[Any]:
        """The values of a fixed column, such as the step or the mode."""
        return self.read([name])[name].to_pylist()

    def column_chunks(self, names: Iterable[str]) -> list[splice.ColumnChunk]:
        with pa.OSFile(str(self.file.path)) as file:
            return splice.column_chunks(file, self.file.raw_groups()[self.group], names)


@dataclass(frozen=True)
class Table:
    """The rows that one run has in one config."""

    parts: Sequence[Part] = ()
    # The fields that may have a column, each with the kind that this run logged.
    kinds: Kinds = field(default_factory=dict)

    @classmethod
    def published(cls, path: Path, kinds: Kinds, digests: Sequence[str]) -> Self:
        file = ParquetFile(path, is_shared=True)
        metadata = file.metadata
        types, stashed = _own_columns(metadata.schema.to_arrow_schema(), kinds)
        sizes = (metadata.row_group(group).num_rows for group in range(metadata.num_row_groups))
        groups = enumerate(zip(sizes, digests, strict=True))
        return cls([Part(file, group, rows, types, stashed, digest) for group, (rows, digest) in groups], kinds)

    @classmethod
    def excerpt(cls, remote: BinaryIO, groups: Iterable[int], kinds: Kinds, scratch: Scratch) -> Self:
        """Some row groups of a published file, without transferring the others."""
        file = pq.ParquetFile(remote, pre_buffer=True)
        types, stashed = _own_columns(file.schema_arrow, kinds)
        tables = (conform(read_group(file, group, list(types)), stashed, kinds, kinds) for group in groups)
        return cls([save_part(table, scratch) for table in tables], kinds)

    @property
    def rows(self) -> int:
        return sum(part.rows for part in self.parts)

    def read(self, part: Part) -> pa.Table:
        """Read a part with the types that the run logged, even if a published file stores it with wider types."""
        return conform(part.read(), part.stashed, self.kinds, self.kinds)

    def logged_rows(self) -> Iterator[Row]:
        """The rows without their nulls, since a null and a missing key are stored alike."""
        for part in self.parts:
            for batch in self.read(part).to_batches(max_chunksize=2000):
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

    def values(self, name: str) -> list[Any]:
        return [value for part in self.parts for value in part.values(name)]


def read_group(file: pq.ParquetFile, group: int, names: Sequence[str]) -> pa.Table:
    # Select columns by position: selecting `a` by name would also return a column named `a.b`.
    wanted = set(names)
    leaves = [index for index, path in enumerate(file.reader.column_paths) if path[0] in wanted]
    return file.reader.read_row_group(group, column_indices=leaves, use_threads=False)


def save_part(table: pa.Table, scratch: Scratch, stashed: frozenset[str] = frozenset()) -> Part:
    names = sorted(name for name in table.column_names if name in FIXED or table[name].null_count < len(table))
    table = table.select(names)
    encoded, path = to_parquet(table), scratch.path(".parquet")
    path.write_bytes(encoded)
    types = dict(zip(names, table.schema.types, strict=True))
    return Part(ParquetFile(path), 0, len(table), types, stashed, xxhash.xxh3_64_hexdigest(encoded))


def to_parquet(table: pa.Table) -> pa.Buffer:
    """Encode the table as a Parquet file with one row group. Each column's encoding depends on that column alone."""
    short = [
        name
        for name, column in zip(table.column_names, table.columns, strict=True)
        if not pa.types.is_list(column.type)
        and (not pa.types.is_string(column.type) or column.nbytes <= _SHORT_CELL_BYTES * len(table))
    ]
    repetitive = [name for name in short if not pa.types.is_floating(table[name].type)]
    # A prompt is long, but repeats in consecutive rows, so a dictionary helps it.
    prose = (name for name in table.column_names if name not in short and pa.types.is_string(table[name].type))
    repetitive += [name for name in prose if len(table) > 1 and table[name][0] == table[name][1]]
    sink = pa.BufferOutputStream()
    pq.write_table(
        table,
        sink,
        row_group_size=len(table),
        compression="zstd",
        compression_level=1,
        use_dictionary=repetitive,
        use_byte_stream_split=[f"{field.name}.list.element" for field in table.schema if field.type == _FLOAT_LIST],
        write_statistics=short,
        write_page_index=True,
    )
    return sink.getvalue()


def _own_columns(schema: pa.Schema, kinds: Kinds) -> tuple[dict[str, pa.DataType], frozenset[str]]:
    valued = {name for name, kind in kinds.items() if kind != k.NULL}
    types = {column.name: column.type for column in schema if column.name in valued or column.name in FIXED}
    return types, frozenset(valued - types.keys())
