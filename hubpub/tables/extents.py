"""Measure the columns of a Parquet file that could fail the viewer's statistics, reading as little as possible."""

import zlib
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from hubpub.tables.parts import read_group
from hubpub.tables.viewer_limits import FEW_LABELS, LARGEST_FLOAT, MOST_LABELS, Extent, is_huge, is_wide

# Larger text and lists are taken to vary in length: it would slow a push to find out that they do not.
_MOST_COLUMN_BYTES = 8 * 2**20


def narrow_columns(path: Path, names: Collection[str]) -> dict[str, Extent]:
    """The extents of those named columns that are not wide. A column is read only until it proves wide."""
    metadata = pq.read_metadata(path)
    schema = metadata.schema.to_arrow_schema()
    # As dictionaries, texts that repeat are decoded and measured once.
    texts = [leaf for leaf in range(metadata.num_columns) if _is_plain_text(metadata.schema.column(leaf))]
    with pq.ParquetFile(path, metadata=metadata, read_dictionary=texts) as file:
        tallies = {column.name: _ExtentSoFar(column.type) for column in schema if column.name in names}
        _use_footer(file, tallies)
        for group in range(file.num_row_groups):
            rows = read_group(file, group, list(tallies))
            for name, column in zip(rows.column_names, rows.columns, strict=True):
                tally = tallies[name]
                for chunk in column.chunks:
                    tally.add(chunk)
                if not tally.has_huge_value and is_wide(name, tally.kind, Extent(tally.count, *tally.ends)):
                    del tallies[name]
    return {name: tally.extent() for name, tally in tallies.items()}


@dataclass
class _ExtentSoFar:
    kind: pa.DataType
    has_huge_value: bool = False
    count: int = 0
    ends: tuple[Any, ...] = ()
    texts: set[str] = field(default_factory=set)

    def add(self, column: Any) -> None:
        values = column.drop_null()
        if pa.types.is_floating(self.kind):
            values = values.filter(pc.invert(pc.is_nan(values)))
        if not len(values):
            return
        self.count += len(values)
        if pa.types.is_string(self.kind):
            texts = values.dictionary
            if len(self.texts) <= MOST_LABELS:
                self.texts.update(texts[: MOST_LABELS + 1].to_pylist())
            values = pc.utf8_length(texts)
        elif pa.types.is_list(self.kind):
            values = pc.list_value_length(values)
        elif not pa.types.is_floating(self.kind):
            values = values.cast(pa.int64())
        ends = [*self.ends, *pc.min_max(values).as_py().values()]
        self.ends = min(ends), max(ends)

    def extent(self) -> Extent:
        low, high = (max(-LARGEST_FLOAT, min(end, LARGEST_FLOAT)) for end in self.ends or (0, 0))
        hashes = sorted(zlib.crc32(text.encode()) for text in self.texts)
        return Extent(self.count, low, high, min(len(hashes), MOST_LABELS + 1), tuple(hashes[: FEW_LABELS + 1]))


def _is_plain_text(leaf: Any) -> bool:
    return bool(leaf.physical_type == "BYTE_ARRAY" and not leaf.max_repetition_level)


def _use_footer(file: pq.ParquetFile, tallies: dict[str, _ExtentSoFar]) -> None:
    """Drop the columns that the footer settles, which are most numbers, so that they are never read."""
    groups = [file.metadata.row_group(group) for group in range(file.num_row_groups)]
    stored_bytes: Counter[str] = Counter()
    for leaf, (name, *_) in enumerate(file.reader.column_paths):
        if not (tally := tallies.get(name)):
            continue
        chunks = [group.column(leaf) for group in groups]
        if pa.types.is_string(tally.kind) or pa.types.is_list(tally.kind):
            stored_bytes[name] += sum(chunk.total_uncompressed_size for chunk in chunks)
            if stored_bytes[name] > _MOST_COLUMN_BYTES:
                del tallies[name]
        elif known := [one for chunk in chunks if (one := chunk.statistics) is not None and one.has_min_max]:
            low, high = min(one.min_raw for one in known), max(one.max_raw for one in known)
            tally.has_huge_value = pa.types.is_floating(tally.kind) and is_huge(low, high)
            # The footer's own count includes NaN, but two different ends prove two values.
            if low < high and is_wide(name, tally.kind, Extent(2, low, high)):
                del tallies[name]
