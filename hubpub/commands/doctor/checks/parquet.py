"""Check the Parquet files of one config.

`datasets` casts every file to the config's features. DuckDB, which runs the viewer's search, casts every file to the
schema of the first file in its split.
"""

from collections import Counter
from collections.abc import Iterator
from enum import Enum, auto
from functools import partial
from typing import Any

import pyarrow as pa
from datasets import ClassLabel, Features
from pyarrow import types

from hubpub.commands.doctor.checks.declared import flat, narrowed
from hubpub.commands.doctor.checks.viewer import TO_OTHER_FIELDS, FilesCheck, downloaded_extents
from hubpub.commands.doctor.datasets_internals import cast_array_to_feature
from hubpub.commands.doctor.files.column_types import (
    encodes,
    feature_for,
    features_of,
    has_fixed_length,
    holds,
    is_list,
    is_number,
    leaf_pairs,
    plain,
    type_name,
)
from hubpub.commands.doctor.files.footers import Extent, Footer, add_extents
from hubpub.commands.doctor.findings import LOADING, ONE_SCHEMA, RESTORE, ROWS, SEARCH, STATISTICS, VALUES, Finding
from hubpub.commands.doctor.repo import ExaminedRepo, Unreadable
from hubpub.tables.kinds import LARGEST_EXACT_FLOAT
from hubpub.tables.matching import same
from hubpub.tables.viewer_limits import SCANNER_COLUMNS

ADVISED_GROUP_BYTES = 110 * 2**20
VIEWER_READ_BYTES = 300_000_000
_REWRITE = "Write them with row groups of 100 MB and write_page_index=True; --fix does so for files that it rewrites."
_UNSEEN = "(no value was read to confirm this)"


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


_LOADED = {
    Cast.MAY_ROUND: ([LOADING, ROWS, VALUES], f"which is narrower {_UNSEEN}"),
    Cast.ROUNDS: ([LOADING, ROWS, VALUES], "which cannot hold every value"),
    Cast.CONVERTS: ([VALUES], "so the values are silently converted"),
    Cast.DROPS_FIELD: ([LOADING, ROWS], "which lacks one of their fields"),
    Cast.FAILS: ([LOADING, ROWS], "which cannot hold them"),
}
_SEARCHED = {
    Cast.MAY_ROUND: ([SEARCH, VALUES], f"so DuckDB silently rounds the values {_UNSEEN}"),
    Cast.ROUNDS: ([SEARCH, VALUES], "so DuckDB silently rounds the values"),
    Cast.CONVERTS: ([SEARCH, VALUES], "so DuckDB silently converts the values"),
    Cast.DROPS_FIELD: ([SEARCH, VALUES], "so DuckDB silently drops a field"),
    Cast.FAILS: ([SEARCH], "which cannot hold them"),
}


def _cast_of(repo: ExaminedRepo, path: str, column: str, wanted: pa.DataType) -> Cast:
    source = repo.footer(path).schema.field(column).type
    if source == wanted or not repo.footer(path).rows:
        return Cast.EXACT
    pairs = leaf_pairs(plain(source), plain(wanted))
    worst = max((_by_types(*pair) for pair in pairs), key=lambda cast: cast.value, default=Cast.EXACT)
    if worst is Cast.FAILS and repo.is_local and _loads_as(repo, path, column, feature_for(plain(wanted))):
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


def _loads_as(repo: ExaminedRepo, path: str, column: str, feature: Any) -> bool:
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


def too_large_to_show(footer: Footer) -> bool:
    return footer.largest_group_bytes > VIEWER_READ_BYTES and not footer.has_page_index


class ParquetCheck(FilesCheck):
    def findings(self) -> Iterator[Finding]:
        for path in flat(self.splits):
            yield from self._read(path)
        if not self.counts:
            return
        if not self._features:
            self._origin = next(iter(self.counts))
            self._features = features_of(self._schema(self._origin))
        features, wanted = self._features, self._features.arrow_schema
        footers = {path: self.repo.footer(path) for path in self.counts}
        for path in footers:
            yield from self._layout(path)
            yield from self._loading(path, features, wanted)
        for name in (name for name, feature in features.items() if isinstance(feature, ClassLabel)):
            yield from self._labels(name, features[name].names)
        if not self.repo.is_local:
            self._extents = downloaded_extents(self.repo, footers)
        for readable in narrowed(self.splits, footers).values():
            yield from self._searching(readable, features)
            yield from self._statistics(features, readable)
        yield from self._column_limits(features, {path: footer.schema.names for path, footer in footers.items()})

    def _schema(self, path: str) -> pa.Schema:
        schema, chosen = self.repo.footer(path).schema, self.config.options.get("columns")
        return pa.schema([column for column in schema if column.name in chosen], schema.metadata) if chosen else schema

    def _read(self, path: str) -> Iterator[Finding]:
        fault = partial(self._finding, breaks=[LOADING, ROWS], files=[path])
        if not self.repo.size(path):
            yield fault("empty", "A file has no bytes.", "--fix makes it a valid file with no rows.")
            return
        try:
            footer = self.repo.footer(path)
            repeated = [name for name, times in Counter(footer.schema.names).items() if times > 1]
            measured: dict[str, Extent] = {}
            for batch in self.repo.batches(path) if self.repo.is_local else ():
                add_extents(measured, batch, footer.unsettled.keys() - repeated)
        except Unreadable as error:
            yield fault("unreadable", f"A file cannot be read: {error.cause}.", RESTORE)
            return
        if repeated:
            yield fault("unreadable", "Two columns have the same name.", "Rename one of them.", columns=repeated)
            return
        self.counts[path], self._extents[path] = footer.rows, footer.extents | measured
        if taken := [name for name in footer.schema.names if name in SCANNER_COLUMNS]:
            detail = "A column has a name that the Parquet loader keeps for itself."
            yield fault("column_name", detail, TO_OTHER_FIELDS, columns=taken)
        if unsupported := [column.name for column in self._schema(path) if feature_for(column.type) is None]:
            detail = "A column has a type that `datasets` does not know."
            yield fault("types", detail, "--fix stores its values as JSON text.", columns=unsupported)

    def _layout(self, path: str) -> Iterator[Finding]:
        footer, found = self.repo.footer(path), partial(self._finding, files=[path])
        if footer.starts_with_empty_group:
            detail = "A file starts with an empty row group, as a table with no rows does."
            yield found("empty", detail, "--fix writes it without that row group.", breaks=[LOADING])
        if too_large_to_show(footer):
            detail = "A row group is over the 300 MB that the viewer reads at once, and there is no page index."
            yield found("row_groups", detail, "--fix writes smaller row groups, with an index.", breaks=[ROWS])
        elif footer.largest_group_bytes > ADVISED_GROUP_BYTES:
            yield found("row_groups", "A row group is over 100 MB, which makes the viewer slow.", _REWRITE)
        if not footer.has_page_index:
            yield found("page_index", "There is no page index, so the viewer reads whole row groups.", _REWRITE)

    def _loading(self, path: str, features: Features, wanted: pa.Schema) -> Iterator[Finding]:
        schema, fault = self._schema(path), partial(self._finding, "columns", breaks=[LOADING, ROWS], files=[path])
        if absent := [name for name in self.config.options.get("columns") or () if name not in schema.names]:
            detail = "These files lack columns that the card's `columns` option selects."
            # A repair can add a column that another file has.
            asks = any(all(name not in self._schema(other).names for other in self.counts) for name in absent)
            yield fault(detail, "Correct the option, or add the columns.", columns=map(str, absent), asks=asks)
        if extra := [name for name in schema.names if name not in features]:
            yield self._extra_columns(path, extra)
        for column in schema:
            if column.name not in features or column.type == (kind := wanted.field(column.name).type):
                continue
            if feature_for(column.type) is None:
                continue
            if not encodes(features[column.name], column.type):
                yield from self._cast(path, column, kind, self._origin, _LOADED)
            yield from self._refusals(path, column.name, features[column.name])

    def _refusals(self, path: str, column: str, feature: Any) -> Iterator[Finding]:
        """Findings for values that the feature rejects despite their type: unknown labels, or wrong list lengths."""
        restricts_values = isinstance(feature, ClassLabel) or has_fixed_length(feature)
        if restricts_values and self.repo.is_local and not _loads_as(self.repo, path, column, feature):
            detail = f"These files have labels or list lengths that are not those in {self._origin}."
            yield self._finding("types", detail, ONE_SCHEMA, breaks=[LOADING, ROWS], files=[path], columns=[column])

    def _labels(self, column: str, wanted: list[str]) -> Iterator[Finding]:
        """Findings for files that number their class labels differently from the rest of the config.

        Two differences are harmless: the card renames labels on which all files agree, or a file's labels are a prefix
        of the config's, such as [neg, pos] against [neg, pos, neutral].
        """
        features = {path: features_of(self._schema(path)).get(column) for path in self.counts}
        labels = {path: tuple(label.names) for path, label in features.items() if isinstance(label, ClassLabel)}
        odd = [path for path, names in labels.items() if list(names) != wanted[: len(names)]]
        if odd and len(set(labels.values())) > 1:
            detail = "These files number their class labels differently from the rest of the config."
            remedy = "Choose one list of labels, and write the files again with it."
            yield self._finding("labels", detail, remedy, breaks=[VALUES], files=odd, columns=[column])

    def _searching(self, files: list[str], features: Features) -> Iterator[Finding]:
        first = {column.name: column.type for column in self._schema(files[0])}
        for path in files:
            schema = self._schema(path)
            present = set(schema.names)
            if missing := [name for name in features if name not in present]:
                detail = "These files lack columns that the config has."
                lacks_list = any(hasattr(features[name], "feature") for name in missing)
                breaks = [SEARCH, STATISTICS] if lacks_list else [SEARCH]
                yield self._finding("columns", detail, ONE_SCHEMA, breaks=breaks, files=[path], columns=missing)
            # If the config takes its types from this split's first file, `_loading` has already reported any mismatch.
            for column in schema if self.config.features or files[0] != next(iter(self.counts)) else ():
                if column.name in first:
                    yield from self._cast(path, column, first[column.name], files[0], _SEARCHED)

    def _cast(
        self, path: str, column: pa.Field, wanted: pa.DataType, origin: str, effects: dict[Cast, tuple[list[str], str]]
    ) -> Iterator[Finding]:
        if column.type == wanted or plain(column.type) == plain(wanted):
            return
        found = partial(self._finding, files=[path], columns=[column.name])
        types = f"These files have {type_name(column.type)}, against {type_name(wanted)} in {origin}"
        cast = _cast_of(self.repo, path, column.name, wanted)
        if cast is Cast.UNKNOWN:
            remedy = "Run doctor on a downloaded copy, where it reads the values."
            yield found("unchecked", f"{types}. The footers do not show whether every value fits.", remedy)
        elif cast is not Cast.EXACT:
            breaks, effect = effects[cast]
            if not self.config.features and SEARCH not in breaks:
                breaks = [*breaks, SEARCH]
            yield found("types", f"{types}, {effect}.", ONE_SCHEMA, breaks=breaks)
