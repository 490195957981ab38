"""Read the rows that a JSON or CSV file really holds, and find the column types that any data file needs."""

import inspect
import io
import json
import lzma
import re
import zlib
from collections import deque
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice
from typing import IO, Any

import pandas as pd
import pyarrow as pa
from fsspec.compression import compr
from fsspec.utils import infer_compression

from hubpub.commands.doctor.files.column_types import join, type_of
from hubpub.commands.doctor.files.listing import CSV, PARQUET, format_of, loader_for
from hubpub.commands.doctor.findings import first_line
from hubpub.commands.doctor.repo import BATCH_BYTES, ExaminedRepo, Unreadable
from hubpub.formats import jsonl, limits
from hubpub.formats.csv.cells import typed
from hubpub.run import Row

_CSV_ROWS = 2000
_FIRST_ROW_WITHIN_LINES = 1000
_CSV_OPTIONS = inspect.signature(pd.read_csv).parameters.keys() - {"dtype", "na_filter", "chunksize", "iterator"}
_SPACE = re.compile(r"\s*")
_MOST_CELLS = 500_000


class ShiftedCells(Unreadable):
    """A CSV row has more cells than the header. pandas uses the first cells as an index, which shifts every column."""


def text_rows(repo: ExaminedRepo, path: str, options: Mapping[str, Any]) -> Iterator[Row]:
    """The file's rows, with CSV cells left as text. `options` are the loader options from the card."""
    _check_bytes(repo, path, options)
    keys = limits.Keys()
    with _opened(repo, path) as file:
        rows = _csv_rows(file, path, options) if format_of(path) == CSV else _json_rows(file, path, options)
        # A lone object, such as a vocabulary, is no table and may have any number of keys.
        yield from islice(rows, 1)
        for row in rows:
            keys.add([row], path)
            yield row


def check_limits(repo: ExaminedRepo, path: str, options: Mapping[str, Any]) -> None:
    """Refuse a file on which the loader would run out of memory. Damage is left for the caller to find."""
    with suppress(Unreadable, LookupError):
        deque(islice(text_rows(repo, path, options), 1 if format_of(path) == CSV else None), 0)


def _check_bytes(repo: ExaminedRepo, path: str, options: Mapping[str, Any]) -> None:
    # The rows before any damage can still be read.
    with suppress(Unreadable):
        with _opened(repo, path) as file:
            lines = islice(iter(partial(file.readline, limits.MAX_LINE_BYTES), b""), _FIRST_ROW_WITHIN_LINES)
            first = next(filter(bytes.strip, lines), b"").decode("utf-8-sig", "replace")
        is_document = format_of(path) != CSV and ("field" in options or not _is_object(first))
        with _opened(repo, path) as file:
            pieces = limits.checked_lines(iter(partial(file.read, 2**20), b""), path, may_be_long=is_document)
            if is_document:
                limits.check_document(pieces, path)
            else:
                deque(pieces, 0)


def json_object(repo: ExaminedRepo, path: str) -> Row:
    """The one object that a file such as `lineage.json` holds. An empty file counts as an empty object."""
    limits.check_document([content := repo.snapshot.read(path)], path)
    try:
        if isinstance(document := json.loads(content or b"{}"), dict):
            return document
    except (ValueError, RecursionError) as error:
        raise Unreadable(path, "it is not valid JSON", getattr(error, "lineno", None)) from None
    raise Unreadable(path, "it is not a JSON object")


def is_document(repo: ExaminedRepo, path: str) -> bool:
    """Whether the file is written as a JSON document rather than as lines, whatever its extension says."""
    if format_of(path) == CSV or path.endswith(".json"):
        return format_of(path) != CSV
    with _opened(repo, path) as file:
        return next((line.strip() for line in file if line.strip()), b"") == b"{"


@contextmanager
def _opened(repo: ExaminedRepo, path: str) -> Iterator[IO[bytes]]:
    with repo.snapshot.fetch(path).open("rb") as file:
        try:
            yield compr[infer_compression(path)](file, mode="rb")
        except UnicodeError as error:
            raise Unreadable(path, "its text is not valid in its encoding") from error
        except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
            raise Unreadable(path, f"it cannot be unpacked ({first_line(error)})") from error


def _json_rows(file: IO[bytes], path: str, options: Mapping[str, Any]) -> Iterator[Row]:
    encoding = str(options.get("encoding", "utf-8"))
    text = io.TextIOWrapper(file, "utf-8-sig" if encoding == "utf-8" else encoding, newline="\n")
    lines = ((number, line) for number, line in enumerate(text, 1) if line.strip())
    if (first := next(lines, None)) is None:
        return
    if "field" in options or not _is_object(first[1]):
        yield from _document_rows("\n" * (first[0] - 1) + first[1] + text.read(), path, options.get("field"))
        return
    for number, line in chain([first], lines):
        try:
            yield jsonl.parse_line(line.encode())
        except jsonl.BadLine as error:
            raise Unreadable(path, str(error), number) from None


def _is_object(line: str) -> bool:
    try:
        return line.lstrip().startswith("{") and jsonl.parse_line(line.encode()) is not None
    except jsonl.BadLine:
        return False


def _document_rows(text: str, path: str, key: str | None) -> Iterator[Row]:
    for document in _documents(text, path):
        if key is not None:
            if not isinstance(document, dict) or not isinstance(document.get(key), list):
                raise Unreadable(path, f"it has no list under {key!r}, the field that the card names")
            document = document[key]
        if not isinstance(document, list | dict):
            raise Unreadable(path, "it holds neither objects nor a list")
        for item in document if isinstance(document, list) else [document]:
            yield item if isinstance(item, dict) else {"text": item}


def _documents(text: str, path: str) -> Iterator[Any]:
    position = 0
    while (space := _SPACE.match(text, position)) and space.end() < len(text):
        try:
            document, position = json.JSONDecoder().raw_decode(text, space.end())
        except json.JSONDecodeError as error:
            raise Unreadable(path, f"it is not valid JSON ({error.msg})", error.lineno) from None
        except (ValueError, RecursionError):
            raise Unreadable(path, "it is nested too deeply, or a number is too long") from None
        yield document


def _csv_rows(file: IO[bytes], path: str, options: Mapping[str, Any]) -> Iterator[Row]:
    given = {key: value for key, value in options.items() if key in _CSV_OPTIONS}
    if "column_names" in options:
        given["names"] = options["column_names"]
    if (loader := loader_for([path])) and loader.separator and "delimiter" not in given:
        given.setdefault("sep", loader.separator)
    try:
        for frame in pd.read_csv(file, dtype=object, na_filter=False, chunksize=_CSV_ROWS, **given):
            if not isinstance(frame.index, pd.RangeIndex):
                kind = Unreadable if "index_col" in given else ShiftedCells
                raise kind(path, "it has more cells than the header", 2)
            names = list(map(str, frame.columns))
            yield from (dict(zip(names, cells, strict=True)) for cells in frame.to_numpy().tolist())
    except pd.errors.EmptyDataError:
        return
    except UnicodeError:
        raise
    except (ValueError, TypeError) as error:
        raise Unreadable(path, str(error).strip().rpartition("C error: ")[2]) from None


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
    if not repo.size(path):
        return found
    if format_of(path) == PARQUET:
        return FileSurvey(repo.footer(path).rows, {column.name: column.type for column in repo.footer(path).schema})
    for rows, columns in text_batches(repo, path, options):
        found.rows += rows
        for name, values in columns.items():
            # Objects with different keys are padded with nulls only if the card declares a feature for the column.
            pad = name in declared
            kind = type_of([typed(cell or "") for cell in values] if is_csv else values, pad=pad)
            kind = join(found.types.get(name, pa.null()), kind, pad=pad)
            found.types[name] = pa.string() if is_csv and kind is None else kind
    return found
