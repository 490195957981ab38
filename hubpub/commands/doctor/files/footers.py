"""Read the schema, row counts and column statistics from a Parquet file's footer."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from hubpub.commands.doctor.files.arrow_types import is_number
from hubpub.commands.doctor.files.extents import Extent, is_charted

READ_ERRORS = (pa.ArrowException, OSError)
# A request to the Hub takes about as long as this many bytes do.
_REQUEST_BYTES = 2**15


@dataclass(frozen=True)
class Footer:
    schema: pa.Schema
    rows: int
    groups: int
    starts_with_empty_group: bool
    largest_group_bytes: int
    has_page_index: bool
    # Only for numeric columns that have statistics in every row group.
    extents: dict[str, Extent]
    # The charted columns whose extents only their values can give, each with the cost of reading it, in bytes.
    unsettled: Mapping[str, int]


def read_footer(file: BinaryIO) -> Footer:
    parquet = pq.ParquetFile(file)
    schema, metadata = parquet.schema_arrow, parquet.metadata
    groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    filled = [group for group in groups if group.num_rows and group.num_columns]
    numeric = {field.name for field in schema if is_number(field.type) and field.type != pa.float16()}
    charted = {field.name for field in schema if is_charted(field.type)}
    extents, unsettled = {}, Counter[str]()
    for leaf, (name, *_) in enumerate(parquet.reader.column_paths):
        chunks = [group.column(leaf) for group in filled] if name in charted else []
        if extent := _extent(chunks) if name in numeric else None:
            extents[name] = extent
        # The footer's count includes NaN, so a float column with one number may have just one value.
        if not extent or (isinstance(extent.low, float) and extent.low == extent.high and extent.count > 1):
            unsettled[name] += sum(max(chunk.total_compressed_size, _REQUEST_BYTES) for chunk in chunks)
    return Footer(
        schema=schema,
        rows=metadata.num_rows,
        groups=len(groups),
        starts_with_empty_group=bool(groups) and not groups[0].num_rows,
        largest_group_bytes=max((group.total_byte_size for group in groups), default=0),
        has_page_index=all(group.column(0).has_offset_index for group in filled),
        extents=extents,
        unsettled={name: cost for name, cost in unsettled.items() if name in charted},
    )


def _extent(chunks: list[pq.ColumnChunkMetaData]) -> Extent | None:
    total = Extent()
    for statistics in (chunk.statistics for chunk in chunks):
        if statistics is None or (statistics.num_values and not statistics.has_min_max):
            return None
        if statistics.has_min_max:
            total += Extent(statistics.num_values, statistics.min, statistics.max)
    return total
