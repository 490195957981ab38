"""Tell which format a table's file has, and read those whose values have types: Parquet, JSON and JSON Lines."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from hubpub.errors import InputError
from hubpub.formats import jsonl, parquet
from hubpub.formats.text import head, read_json, readable, unzipped_name
from hubpub.run import Logged, Reading, Rows

SUFFIXES = (".jsonl", ".ndjson", ".json", ".parquet", ".csv", ".tsv")
_FOREIGN_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x80\x02", b"\x80\x04", b"\x80\x05")
# Picks a column that the table must have, such as its step, from some names. That shows them to be its header.
KeyFinder = Callable[[list[str]], str | None]


def typed_rows(path: Path, reading: Reading, key_column: KeyFinder) -> tuple[bool, Rows] | None:
    """Whether the file is JSONL, and its rows. None if it can only be CSV. A suffix can be wrong, so content counts."""
    with readable(path), path.open("rb") as file:
        magic = file.read(4)
    start, suffix = head(path), Path(unzipped_name(path)).suffix.lower()
    if magic == parquet.MAGIC or suffix == ".parquet":
        return False, partial(parquet.batches, path)
    if magic.startswith(_FOREIGN_STARTS):
        raise InputError(
            f"{path}: it is a workbook, an archive or a pickle. Save the table as CSV, JSONL or Parquet.", path
        )
    if _is_json_document(start, suffix):
        records = _records(read_json(path), path, reading, key_column)
        return False, partial(_record_rows, records, path, reading)
    if jsonl.is_indented(path):
        return False, partial(jsonl.indented_rows, path, reading)
    if start.startswith(b"{") or suffix in (".jsonl", ".ndjson", ".json"):
        return True, partial(jsonl.rows, path, reading)
    return None


def _is_json_document(start: bytes, suffix: str) -> bool:
    line, _, rest = start.partition(b"\n")
    if start.startswith(b"["):
        return bool(re.match(rb"\[\s*[{\]]", start)) or suffix == ".json"
    if not start.startswith(b"{") or suffix in (".jsonl", ".ndjson"):
        return False
    return line.strip() == b"{" or (suffix == ".json" and not rest.lstrip().startswith(b"{"))


def _records(document: Any, path: Path, reading: Reading, key_column: KeyFinder) -> list[Any]:
    """The rows of a JSON document: a plain array, or one of the object layouts that W&B and pandas export."""
    if isinstance(document, list):
        return document
    columns, data = document.get("columns"), document.get("data")
    is_split = isinstance(columns, list) and isinstance(data, list)
    if is_split and all(type(row) is list and len(row) == len(columns) for row in data):
        return [dict(zip(map(str, columns), row, strict=True)) for row in data]
    values = list(document.values())
    if key_column(list(document)):
        if all(type(value) is dict for value in values):
            labels = dict.fromkeys(label for column in values for label in column)
            return [{name: column.get(label) for name, column in document.items()} for label in labels]
        if all(type(value) is list and len(value) == len(values[0]) for value in values):
            return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
        return [document]
    arrays = [key for key, value in document.items() if type(value) is list and value and type(value[0]) is dict]
    if len(arrays) != 1:
        raise InputError(f"{path}: it is a JSON object, and no table. Save the rows as an array of objects.", path)
    if len(document) > 1:
        reading.note(f"{path}: only the rows under `{arrays[0]}` are published.")
    return document[arrays[0]]


def _record_rows(records: list[Any], path: Path, reading: Reading) -> Iterator[Logged]:
    for number, record in enumerate(records, 1):
        if type(record) is dict and not jsonl.is_too_deep(record):
            yield Logged(record, path, number)
        elif reading.skip_bad_lines:
            reading.skip(path, number)
        else:
            raise InputError(
                f"{path}: item {number} is not a JSON object of at most {jsonl.MAX_DEPTH} levels. "
                f"Mend it{reading.or_skip}.",
                path,
            )
