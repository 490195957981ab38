"""Read a Parquet file's footer, and measure what the viewer's histograms depend on: each column's count and range."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from hubpub.commands.doctor.files.column_types import is_list, is_number, plain

# The viewer never takes text with more different values than this for labels.
MOST_LABELS = 1000
READ_ERRORS = (pa.ArrowException, OSError)
# A request to the Hub takes about as long as this many bytes do.
_REQUEST_BYTES = 2**15


@dataclass(frozen=True)
class Extent:
    """The count and range of a column's values: lengths for text and lists, and microseconds for times."""

    count: int = 0
    low: float = 0
    high: float = 0
    # The hashes of a text column's different values, to a little past `MOST_LABELS`.
    texts: frozenset[int] = frozenset()

    def __add__(self, other: "Extent") -> "Extent":
        if not (self.count and other.count):
            return self if self.count else other
        texts = self.texts if len(self.texts) > MOST_LABELS else self.texts | other.texts
        return Extent(self.count + other.count, min(self.low, other.low), max(self.high, other.high), texts)


def is_charted(kind: pa.DataType) -> bool:
    tests = (is_number, is_list, pa.types.is_string, pa.types.is_boolean, pa.types.is_timestamp)
    return not isinstance(kind, pa.BaseExtensionType) and any(test(plain(kind)) for test in tests)


def add_extents(extents: dict[str, Extent], rows: pa.Table | pa.RecordBatch, names: Iterable[str]) -> None:
    for name in names:
        known, column = extents.get(name, Extent()), rows[name]
        # Text whose lengths vary passes whatever follows, so prose is measured once.
        if not (known.texts and known.high - known.low > 1 and name != "count"):
            extents[name] = known + _extent(column)


def _extent(values: pa.Array | pa.ChunkedArray) -> Extent:
    kind, texts = plain(values.type), []
    if is_list(kind):
        values = pc.list_value_length(values)
    elif pa.types.is_string(kind):
        values = values.cast(pa.large_string()).drop_null()
        values, texts = pc.utf8_length(values), pc.unique(values)[: MOST_LABELS + 1].cast(pa.large_binary()).to_pylist()
    elif pa.types.is_timestamp(kind):
        values = values.cast(pa.timestamp("us", kind.tz), safe=False).cast(pa.int64())
    elif pa.types.is_floating(kind):
        values = values.cast(pa.float64())
        values = values.filter(pc.invert(pc.is_nan(values)))
    else:
        values = values.cast(kind)
    ends = pc.min_max(values).as_py()
    return Extent(pc.count(values).as_py(), ends["min"] or 0, ends["max"] or 0, frozenset(map(hash, texts)))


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
        if extent := _stated_extent(chunks) if name in numeric else None:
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


def _stated_extent(chunks: list[pq.ColumnChunkMetaData]) -> Extent | None:
    total = Extent()
    for statistics in (chunk.statistics for chunk in chunks):
        if statistics is None or (statistics.num_values and not statistics.has_min_max):
            return None
        if statistics.has_min_max:
            total += Extent(statistics.num_values, statistics.min, statistics.max)
    return total
