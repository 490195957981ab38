"""Measure what the viewer's histograms depend on: the count and range of each column's values."""

from collections.abc import Iterable
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from hubpub.commands.doctor.files.arrow_types import is_list, is_number, plain

# The viewer never takes text with more different values than this for labels.
MOST_LABELS = 1000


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
            extents[name] = known + _extent(column.drop_null())


def _extent(values: pa.Array | pa.ChunkedArray) -> Extent:
    kind, texts = plain(values.type), []
    if is_list(kind):
        values = pc.list_value_length(values)
    elif pa.types.is_string(kind):
        values = values.cast(pa.large_string())
        values, texts = pc.utf8_length(values), pc.unique(values)[: MOST_LABELS + 1].cast(pa.large_binary()).to_pylist()
    elif pa.types.is_timestamp(kind):
        values = values.cast(pa.timestamp("us", kind.tz), safe=False).cast(pa.int64())
    elif pa.types.is_floating(kind):
        values = values.cast(pa.float64())
        values = values.filter(pc.invert(pc.is_nan(values)))
    else:
        values = values.cast(kind)
    ends = pc.min_max(values).as_py()
    return Extent(len(values), ends["min"] or 0, ends["max"] or 0, frozenset(map(hash, texts)))
