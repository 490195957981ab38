"""The column types that a JSON or CSV file needs, from a pass over all of its values."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from hubpub.commands.doctor.files.arrow_types import join, type_of
from hubpub.commands.doctor.files.listing import CSV, format_of
from hubpub.commands.doctor.files.text_rows import text_rows
from hubpub.commands.doctor.repo import BATCH_BYTES, ExaminedRepo
from hubpub.formats.csv.cells import typed
from hubpub.run import Row

_MOST_CELLS = 500_000


@dataclass
class FileSurvey:
    rows: int = 0
    # None for a column that only JSON text can hold.
    types: dict[str, pa.DataType | None] = field(default_factory=dict)


def text_batches(
    repo: ExaminedRepo, path: str, options: Mapping[str, Any]
) -> Iterator[tuple[int, dict[str, list[Any]]]]:
    """The file in batches of a few megabytes, each as (row count, values by column)."""
    rows: list[Row] = []
    names: dict[str, Any] = {}
    size = 0
    for row in text_rows(repo, path, options):
        rows.append(row)
        names.update(row)
        size += len(repr(row))
        if size > BATCH_BYTES or len(rows) * len(names) > _MOST_CELLS:
            yield len(rows), {name: [row.get(name) for row in rows] for name in names}
            rows, names, size = [], {}, 0
    if rows:
        yield len(rows), {name: [row.get(name) for row in rows] for name in names}


def survey(repo: ExaminedRepo, path: str, options: Mapping[str, Any], declared: Collection[str]) -> FileSurvey:
    found, is_csv = FileSurvey(), format_of(path) == CSV
    for rows, columns in text_batches(repo, path, options):
        found.rows += rows
        for name, values in columns.items():
            # Objects with different keys are padded with nulls only if the card declares a feature for the column.
            pad = name in declared
            kind = type_of([typed(cell or "") for cell in values] if is_csv else values, pad=pad)
            kind = join(found.types.get(name, pa.null()), kind, pad=pad)
            found.types[name] = pa.string() if is_csv and kind is None else kind
    return found
