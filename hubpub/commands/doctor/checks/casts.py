"""What happens to a Parquet column that is read as another type."""

from enum import Enum, auto
from typing import Any

import pyarrow as pa
from pyarrow import types

from hubpub.commands.doctor.datasets_internals import cast_array_to_feature
from hubpub.commands.doctor.files.arrow_types import holds, is_list, is_number, leaf_pairs, plain
from hubpub.commands.doctor.files.rich_features import feature_for
from hubpub.commands.doctor.repo import ExaminedRepo
from hubpub.tables.equality import same
from hubpub.tables.kinds import LARGEST_EXACT_FLOAT


class Cast(Enum):
    EXACT = auto()
    # Probably exact, but only the values could tell.
    UNKNOWN = auto()
    # Probably not exact, but only the values could tell.
    MAY_ROUND = auto()
    ROUNDS = auto()
    CONVERTS = auto()
    DROPS_FIELD = auto()
    FAILS = auto()


def cast_of(repo: ExaminedRepo, path: str, column: str, wanted: pa.DataType) -> Cast:
    source = repo.footer(path).schema.field(column).type
    if source == wanted or not repo.footer(path).rows:
        return Cast.EXACT
    pairs = leaf_pairs(plain(source), plain(wanted))
    worst = max((_by_types(*pair) for pair in pairs), key=lambda cast: cast.value, default=Cast.EXACT)
    if worst is Cast.FAILS and repo.is_local and loads_as(repo, path, column, feature_for(plain(wanted))):
        return Cast.CONVERTS
    if worst not in (Cast.UNKNOWN, Cast.MAY_ROUND):
        return worst
    if repo.is_local:
        return Cast.EXACT if _values_survive(repo, path, column, plain(wanted)) else Cast.ROUNDS
    extent = repo.footer(path).extents.get(column)
    if extent and not extent.count:
        return Cast.EXACT
    if extent and not _survives(pa.array([extent.low, extent.high], source), wanted):
        return Cast.ROUNDS
    return Cast.EXACT if extent and types.is_integer(source) else worst


def loads_as(repo: ExaminedRepo, path: str, column: str, feature: Any) -> bool:
    """Whether `datasets` can cast the column to `feature`. Reads the whole file."""
    try:
        for batch in repo.batches(path):
            cast_array_to_feature(batch.column(column), feature)
    except (TypeError, ValueError, pa.ArrowException):
        return False
    return True


def _by_types(source: pa.DataType, wanted: pa.DataType | None) -> Cast:
    if wanted is None:
        return Cast.DROPS_FIELD
    if types.is_string(wanted) and not (is_list(source) or types.is_struct(source)):
        return Cast.CONVERTS
    if types.is_integer(source) and is_number(wanted):
        fits = holds(wanted, source) and (types.is_integer(wanted) or 2**source.bit_width <= LARGEST_EXACT_FLOAT)
        return Cast.EXACT if fits and source != pa.uint64() else Cast.UNKNOWN
    if holds(wanted, source):
        return Cast.EXACT
    if types.is_temporal(source) and types.is_temporal(wanted) and holds(source, wanted):
        # Parquet has no unit of seconds, so even a correct file stores `timestamp[s]` as milliseconds.
        return Cast.UNKNOWN
    is_narrowed = (is_number(source) and is_number(wanted)) or holds(source, wanted)
    return Cast.MAY_ROUND if is_narrowed and not types.is_null(wanted) else Cast.FAILS


def _values_survive(repo: ExaminedRepo, path: str, column: str, wanted: pa.DataType) -> bool:
    return all(_survives(batch.column(column), wanted) for batch in repo.batches(path))


def _survives(array: pa.Array, wanted: pa.DataType) -> bool:
    try:
        cast = array.cast(wanted)
        return cast.cast(array.type).equals(array) or same(cast.to_pylist(), array.to_pylist())
    except (pa.ArrowException, OverflowError):
        return False
