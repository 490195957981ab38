"""Read the schema, row counts and column statistics from a Parquet file's footer."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import BinaryIO, Self

import pyarrow as pa
import pyarrow.parquet as pq

READ_ERRORS = (pa.ArrowException, OSError)


@dataclass(frozen=True)
class Spread:
    """The count and range of a numeric column's values. `low` and `high` are None if the column has no values."""

    count: int = 0
    low: float | None = None
    high: float | None = None

    def __add__(self, other: Self) -> Self:
        ends = [end for end in (self.low, self.high, other.low, other.high) if end is not None]
        return type(self)(self.count + other.count, min(ends, default=None), max(ends, default=None))


@dataclass(frozen=True)
class Footer:
    schema: pa.Schema
    rows: int
    groups: int
    starts_with_empty_group: bool
    largest_group_bytes: int
    has_page_index: bool
    # Only for numeric columns that have statistics in every row group.
    spreads: Mapping[str, Spread]


def is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind)


def read_footer(file: BinaryIO) -> Footer:
    parquet = pq.ParquetFile(file)
    schema, metadata = parquet.schema_arrow, parquet.metadata
    groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    filled = [group for group in groups if group.num_rows and group.num_columns]
    numeric = {field.name for field in schema if is_number(field.type) and field.type != pa.float16()}
    leaves = {path[0]: leaf for leaf, path in enumerate(parquet.reader.column_paths) if path[0] in numeric}
    return Footer(
        schema=schema,
        rows=metadata.num_rows,
        groups=len(groups),
        starts_with_empty_group=bool(groups) and not groups[0].num_rows,
        largest_group_bytes=max((group.total_byte_size for group in groups), default=0),
        has_page_index=all(group.column(0).has_offset_index for group in filled),
        spreads={name: spread for name, leaf in leaves.items() if (spread := _spread(filled, leaf))},
    )


def _spread(groups: list[pq.RowGroupMetaData], leaf: int) -> Spread | None:
    total = Spread()
    for group in groups:
        statistics = group.column(leaf).statistics
        if statistics is None or (statistics.num_values and not statistics.has_min_max):
            return None
        if statistics.has_min_max:
            total += Spread(statistics.num_values, statistics.min, statistics.max)
    return total
