"""Read the records of W&B's `run-<id>.wandb`: protobuf messages in LevelDB's log format, each with a checksum."""

import json
import os
import struct
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from hubpub.errors import InputError
from hubpub.formats import protobuf
from hubpub.formats.jsonl import MAX_DEPTH
from hubpub.formats.limits import MAX_LINE_BYTES, MAX_TRACKER_VALUES, OverLimit, values_in
from hubpub.formats.overwrites import open_source
from hubpub.formats.text import readable
from hubpub.run import Reading, Row

MAGIC = b":W&B"
_FILE_HEADER = MAGIC + b"\xe1\xbe\0"
_BLOCK_BYTES = 2**15
_CHUNK_HEADER = struct.Struct("<IHB")
_WHOLE, _FIRST, _MIDDLE, _LAST = 1, 2, 3, 4
_DAMAGED = f"W&B's log is damaged, or the record is over {MAX_LINE_BYTES >> 20} MiB. Restore it"

# From wandb_internal.proto. The console's text, the host and the command line are in other fields, which stay unparsed.
_MESSAGES = {
    "Record": {
        "history": (2, "Items"),
        "summary": (3, "Items"),
        "config": (5, "Items"),
        "artifact": (8, "Artifact"),
        "metric": (12, "Metric"),
        "run": (17, "Run"),
        "exit": (18, "Exit"),
    },
    "Items": {"item": (1, "Item[]")},
    "Item": {"key": (1, "bytes"), "nested_key": (2, "bytes[]"), "value_json": (16, "bytes")},
    "Metric": {"name": (1, "bytes"), "glob_name": (2, "bytes"), "step_metric": (4, "bytes")},
    "Run": {"run_id": (1, "bytes"), "config": (4, "Items"), "display_name": (8, "bytes")},
    "Artifact": {"manifest": (12, "Manifest"), "client_id": (15, "bytes")},
    "Manifest": {"contents": (4, "Entry[]")},
    "Entry": {"path": (1, "bytes"), "local_path": (6, "bytes")},
    "Exit": {"exit_code": (1, "int32")},
}


def records(path: Path, reading: Reading) -> Iterator[tuple[int, str, Any]]:
    """Yield the number, the kind and the content of each record of a kind in `_MESSAGES`."""
    from google.protobuf.message import DecodeError

    parse = protobuf.parser("Record", _MESSAGES)
    for number, data in enumerate(_payloads(path, reading), 1):
        try:
            if data is None:
                raise DecodeError
            found = [(field.name, _content(field.name, message)) for field, message in parse(data).ListFields()]
        except (DecodeError, ValueError, RecursionError, OverLimit) as error:
            if not reading.skip_bad_lines:
                cause = error if isinstance(error, OverLimit) else _DAMAGED
                message = f"{path}, record {number}: {cause}, or publish the other records with --skip-bad-lines."
                raise InputError(message, path) from None
            reading.skip(path, number)
        else:
            yield from ((number, kind, content) for kind, content in found)


def _content(kind: str, message: Any) -> Any:
    if kind == "run":
        return message.run_id.decode(), message.display_name.decode(), _values(message.config.item)
    if kind == "artifact":
        files = {os.fsdecode(entry.path): os.fsdecode(entry.local_path) for entry in message.manifest.contents}
        return os.fsdecode(message.client_id), files
    if kind == "metric":
        return (message.name or message.glob_name).decode(), message.step_metric.decode()
    return message.exit_code if kind == "exit" else _values(message.item)


def _values(items: Iterable[Any]) -> Row:
    """Old clients give an object as one item. Newer ones give each of its values, with the path to it."""
    values: Row = {}
    for item in items:
        *outer, key = map(bytes.decode, item.nested_key or [item.key])
        if len(outer) > MAX_DEPTH:
            raise ValueError
        if len(text := item.value_json) > MAX_TRACKER_VALUES and values_in(text) > MAX_TRACKER_VALUES:
            raise OverLimit(f"a value has more than {MAX_TRACKER_VALUES:,} items, the limit. Log it as a table")
        holder = values
        for name in outer:
            if type(holder.get(name)) is not dict:
                holder[name] = {}
            holder = holder[name]
        holder[key] = json.loads(text)
    return values


def _payloads(path: Path, reading: Reading) -> Iterator[bytes | None]:
    """Each record's bytes, or None in place of a damaged stretch."""
    pieces: list[bytes] = []
    is_lost = False
    for kind, data in _chunks(path, reading):
        is_start = kind in (_WHOLE, _FIRST)
        if kind is None or is_start == bool(pieces) or len(pieces) * _BLOCK_BYTES > MAX_LINE_BYTES:
            # The rest of a record whose start was lost is part of the same damage.
            if not is_lost:
                yield None
            pieces, is_lost = [], True
            if not is_start:
                continue
        pieces.append(data)
        is_lost = False
        if kind in (_WHOLE, _LAST):
            yield b"".join(pieces)
            pieces = []
    if pieces:
        _note_torn(path, reading)


def _chunks(path: Path, reading: Reading) -> Iterator[tuple[int | None, bytes]]:
    """Each chunk's type and bytes. The type is None for a bad chunk, after which the next block is read."""
    with readable(path), open_source(path) as file:
        block, at = file.read(_BLOCK_BYTES), len(_FILE_HEADER)
        if not _FILE_HEADER.startswith(block[:at]):
            raise InputError(
                f"{path}: it is not a W&B log of a version that hubpub knows. Export its history as CSV.", path
            )
        while block:
            # Only a full block can be followed by another. A short one may grow while it is read.
            following = file.read(_BLOCK_BYTES) if len(block) == _BLOCK_BYTES else b""
            # Zeros are padding, or appended bytes that a network file system does not show yet.
            filled = len(block.rstrip(b"\0"))
            while at < filled and at + _CHUNK_HEADER.size <= _BLOCK_BYTES:
                checksum, length, kind = _CHUNK_HEADER.unpack_from(block[at : at + 7].ljust(7, b"\0"))
                start, at = at + _CHUNK_HEADER.size, at + _CHUNK_HEADER.size + length
                # The checksum covers the type, which is the header's last byte.
                if _WHOLE <= kind <= _LAST and at <= len(block) and zlib.crc32(block[start - 1 : at]) == checksum:
                    yield kind, block[start:at]
                elif filled < at <= _BLOCK_BYTES and not any(following):
                    _note_torn(path, reading)
                    return
                else:
                    yield None, b""
                    break
            block, at = following, 0


def _note_torn(path: Path, reading: Reading) -> None:
    reading.note(f"{path}: it ends inside a record, as after a kill or in a live run. The whole records are read.")
