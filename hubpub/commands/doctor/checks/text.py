"""Check one config's JSON or CSV files: load each with `datasets`, and compare the result with the file's rows."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from functools import partial
from itertools import islice
from pathlib import PurePosixPath
from typing import Any

import pyarrow as pa
from datasets import Features

from hubpub.commands.doctor.checks.declared import flat
from hubpub.commands.doctor.checks.viewer import FilesCheck
from hubpub.commands.doctor.datasets_internals import (
    JOINS_LONE_ROWS,
    get_json_field_paths_from_feature,
    loaded_tables,
    require_storage_cast,
    table_cast,
)
from hubpub.commands.doctor.files.column_types import encodes, holds, type_name
from hubpub.commands.doctor.files.footers import Extent, add_extents, is_charted
from hubpub.commands.doctor.files.listing import CSV, format_of, loader_for
from hubpub.commands.doctor.files.rows import ShiftedCells, check_limits, survey, text_rows
from hubpub.commands.doctor.findings import LEFT_OUT, LOADING, RESTORE, ROWS, VALUES, Finding, first_line
from hubpub.commands.doctor.repo import ExaminedRepo, Unreadable
from hubpub.formats.csv.cells import typed
from hubpub.tables.matching import same

# The viewer converts only the first 5 GB of a config.
MOST_DOWNLOADED_BYTES = 5 * 10**9
_COMPARED_ROWS = 1000
_LOADER_ERRORS = (ValueError, TypeError, LookupError, ArithmeticError, OSError, EOFError, pa.ArrowException)
_COPIES = "--fix declares the features, or writes exact Parquet copies where that is not enough."
_UTC_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d)?(Z|\+00:00)?")
_AS_TIME, _AS_MISSING = "Text that spells a time is loaded as that time.", "Text such as NA is loaded as null."
_CHANGED = "The loader silently changes values: it rounds numbers, or takes text for a number or a date."


class TextCheck(FilesCheck):
    # The table that was loaded last, if it had one row.
    _lone_row: pa.Table | None = None

    def findings(self) -> Iterator[Finding]:
        downloaded, firsts = 0, {files[0] for files in self.splits.values()}
        for path in flat(self.splits):
            if path in firsts:
                self._lone_row = None
            downloaded += 0 if self.repo.is_local else self.repo.size(path)
            if downloaded > MOST_DOWNLOADED_BYTES:
                detail = "These files are past the first 5 GB, and were not downloaded."
                yield self._finding("unchecked", detail, "Run doctor on a downloaded copy.", files=[path])
            else:
                yield from self._check(path)
        if self._features is not None:
            yield from self._column_limits(self._features, dict.fromkeys(self.counts, tuple(self._features)))
            for files in self.splits.values():
                yield from self._statistics(self._features, files)

    def _check(self, path: str) -> Iterator[Finding]:
        found = partial(self._finding, files=[path])
        if not self.repo.size(path) and format_of(path) != CSV:
            self.counts[path] = 0
            yield found("empty", "A file is empty.", "None is needed.")
            return
        check_limits(self.repo, path, self.config.options)
        sets_features = self._features is None
        try:
            changes = self._compare(path)
        except ShiftedCells as error:
            detail = f"{error}, so values load under the wrong names."
            yield found("unreadable", detail, "Give every cell a name in the header.", breaks=[VALUES])
        except ImportError as error:
            yield found("unchecked", f"The loader needs more: {error}", "Install it.")
        except (*_LOADER_ERRORS, RuntimeError) as error:
            yield from self._why_it_fails(path, error)
        else:
            if sets_features and self._features is not None and not self.counts[path]:
                self._features = None
                detail = "The first file has no rows, so the loader takes every column for null."
                yield found("empty", detail, LEFT_OUT, breaks=[LOADING, ROWS])
            for effect, columns in changes.items():
                remedy, breaks = (_COPIES, [VALUES]) if effect == _CHANGED else ("Use Parquet to keep it as text.", [])
                yield found("values", effect, remedy, breaks=breaks, columns=sorted(columns))

    def _tables(self, path: str) -> Iterator[pa.Table]:
        # Under a plain name, which the loader cannot take for a pattern or a URL.
        link = self.repo.scratch.path("".join(re.findall(r"\.\w+", PurePosixPath(path).name)[-2:]))
        link.symlink_to(self.repo.snapshot.fetch(path))
        loader = loader_for([path])
        assert loader
        options = ({"sep": loader.separator} if loader.separator else {}) | self.config.options
        if (self.config.entry or {}).get("features"):
            options["features"] = self.config.features
        cache = self.repo.scratch.root / "datasets"
        for table in loaded_tables(link, cache, self._features, options, is_csv=loader.name == CSV):
            if self._features is None:
                self._features, self._origin = Features.from_arrow_schema(table.schema), f"the first rows of {path}"
            self._check_lone_row(table)
            yield table_cast(table, self._features.arrow_schema)

    def _check_lone_row(self, table: pa.Table) -> None:
        """Raise if two consecutive one-row tables differ in schema: `datasets` concatenates them before casting."""
        previous, self._lone_row = self._lone_row, table if len(table) == 1 else None
        if JOINS_LONE_ROWS and previous is not None and self._lone_row is not None:
            pa.concat_tables([previous, table])

    def _compare(self, path: str) -> dict[str, set[str]]:
        """For each kind of change that the loader makes to values, the columns affected."""
        changes: dict[str, set[str]] = defaultdict(set)
        written = _rows_while_readable(self.repo, path, self.config.options)
        change_of = _csv_change if format_of(path) == CSV else _json_change
        count, extents = 0, dict[str, Extent]()
        for table in self._tables(path):
            count += len(table)
            add_extents(extents, table, (column.name for column in table.schema if is_charted(column.type)))
            for batch in table.to_batches(_COMPARED_ROWS):
                rows = list(islice(written, len(batch)))
                for name, loaded in self._comparable_columns(batch):
                    for effect in set(map(change_of, (row.get(name) for row in rows), loaded)):
                        if effect:
                            changes[effect].add(name)
        self.counts[path], self._extents[path] = count, extents
        return changes

    def _comparable_columns(self, batch: pa.RecordBatch) -> Iterator[tuple[str, list[Any]]]:
        assert self._features is not None
        for name, feature in self._features.items():
            if get_json_field_paths_from_feature(feature):
                yield name, self._features.decode_column(batch[name].to_pylist(), name)
            elif not require_storage_cast(feature):
                yield name, batch[name].to_pylist()

    def _why_it_fails(self, path: str, error: Exception) -> Iterator[Finding]:
        fault = partial(self._finding, breaks=[LOADING, ROWS], files=[path])
        try:
            surveyed = survey(self.repo, path, self.config.options, self.config.features or ())
        except Unreadable as cause:
            yield fault("unreadable", f"{cause}.", RESTORE)
            return
        if not surveyed.rows:
            self.counts[path] = 0
            yield fault("empty", "A file has no rows.", LEFT_OUT)
            return
        features = self._features or Features()
        wanted = {column.name: column.type for column in features.arrow_schema}
        if extra := [name for name in surveyed.types if wanted and name not in wanted]:
            yield self._extra_columns(path, extra)
        unfit = {
            name: "mixed values" if kind is None else type_name(kind)
            for name, kind in surveyed.types.items()
            if name in wanted and not holds(wanted[name], kind) and not encodes(features[name], kind)
        }
        for name, held in unfit.items():
            detail = f"These files have {held}, against {type_name(wanted[name])} in {self._origin}."
            yield fault("types", detail, _COPIES, columns=[name])
        if not extra and not unfit:
            yield fault("types", f"The loader fails on these files ({first_line(error)}).", _COPIES)


def _rows_while_readable(repo: ExaminedRepo, path: str, options: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The file's rows, up to the first that we cannot parse. The loader accepts more forms, so it decides on damage."""
    try:
        yield from text_rows(repo, path, options)
    except ShiftedCells:
        raise
    except Unreadable:
        return


def _json_change(written: Any, loaded: Any) -> str | None:
    if same(written, loaded):
        return None
    if isinstance(written, dict) and isinstance(loaded, dict):
        effects = {_json_change(value, loaded.get(key)) for key, value in written.items()}
    elif isinstance(written, list) and isinstance(loaded, list):
        effects = set(map(_json_change, written, loaded))
    else:
        return _AS_TIME if isinstance(loaded, datetime) and _UTC_TIME.fullmatch(str(written)) else _CHANGED
    return _AS_TIME if effects - {None} == {_AS_TIME} else _CHANGED


def _csv_change(cell: str | None, loaded: Any) -> str | None:
    if cell == loaded or not cell:
        return None
    value = typed(cell)
    if loaded is None:
        return _AS_MISSING
    if isinstance(loaded, datetime):
        return _AS_TIME
    # pandas' fast parser gets the last digits of most floats wrong, so tiny differences are ignored.
    is_near = type(value) is type(loaded) is float and math.isclose(value, loaded, rel_tol=1e-9)
    return None if is_near or same(value, loaded) else _CHANGED
