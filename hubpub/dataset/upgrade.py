"""Read a dataset of format 1 or 2 as one of today's. No other module knows those formats.

The next commit to such a repo stores the result.
"""

import base64
import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, BinaryIO

from hubpub.dataset import layout
from hubpub.formats.images import image_cell
from hubpub.formats.media import NamedImages, named_row
from hubpub.privacy.drops import Drop, decided, with_exceptions
from hubpub.run import Row
from hubpub.runtime.blob import Blob
from hubpub.runtime.scratch import Scratch
from hubpub.tables import kinds as k
from hubpub.tables.batch import cells_by_field, encode
from hubpub.tables.parts import Part, Table, save_part
from hubpub.tables.schema import FIXED, JSON_FIELDS
from hubpub.targets.base import Snapshot

_IN_FOLDER = re.compile(r"(runs|chains)/([^/]+)/(.+)")
_BASE64 = re.compile(r"base64:((?:[A-Za-z0-9+/]{4})*+(?:[A-Za-z0-9+/]{2,3}={1,2})?)")
_MESSAGE_KEYS = ("role", "content", "id", "type", "name", "text", "function", "arguments")


def upgraded(document: dict[str, Any]) -> dict[str, Any]:
    """An older index or summary in today's shape. A field that it lacks has a default, or is worked out again."""
    if "record" in document:
        return document | {"record": _upgraded_record(document["record"])}
    rules = document.get("rules", {})
    columns = rules.get("columns", {})
    dropped = [_upgraded_drop(drop) for drop in decided((), columns.get("dropped", ()), columns.get("kept", ()))]
    return document | {
        "runs": {run_id: _upgraded_record(record) for run_id, record in document["runs"].items()},
        "files": {_safe_path(path): record for path, record in document["files"].items()},
        "rules": {
            "withheld": {"dropped": dropped},
            "configs_seen": [],
            "removed": {run_id: {"name": run_id} for run_id in rules.get("removed", ())},
        },
    }


def _upgraded_record(record: dict[str, Any]) -> dict[str, Any]:
    return record | {
        "training": {"name": record["run_id"], "launches": record.get("launches", [])},
        "dropped": [_upgraded_drop(Drop(name)) for name in record.get("dropped", ())],
        "may_be_misread": True,
    }


def _upgraded_drop(drop: Drop) -> Drop:
    """Whoever dropped a column `id` or `content` did not mean to take that key out of every message."""
    return with_exceptions(drop, [f"*.{drop.pattern}"]) if drop.pattern in _MESSAGE_KEYS else drop


def upgraded_table(table: Table, scratch: Scratch) -> Table:
    """Conversations and images were JSON text. The very same table if it has none."""
    marks = {text for part in table.parts for text in part.read([JSON_FIELDS])[0].unique().drop_null().to_pylist()}
    names = {name for text in marks for name in json.loads(text) if table.kinds.get(name) == k.TEXT}

    def revived(part: Part) -> list[Row]:
        return [_with_images(row, names) for row in Table([part], table.kinds).logged_rows()]

    kinds = dict(table.kinds)
    for part in table.parts if names else ():
        fields = cells_by_field(revived(part))
        for name in fields.keys() & names | fields.keys() - table.kinds.keys() - FIXED.keys():
            kinds[name] = k.join(kinds.get(name, k.NULL), k.catch_all_kind(fields[name].values()))
    if kinds == table.kinds:
        return table
    return Table([save_part(encode(revived(part), placed=kinds).table, scratch) for part in table.parts], kinds)


def _with_images(row: Row, names: set[str]) -> Row:
    """As a reader gives them. A cell that only names a file stays, as the file is not at hand."""
    cells = ((name, _decoded(row[name])) for name in names & row.keys())
    named = named_row({name: cell for name, cell in cells if cell != row[name]}, lambda _: None)
    return row if NamedImages in map(type, named.values()) else row | named


def _decoded(cell: Any) -> Any:
    if type(cell) is not dict:
        return list(map(_decoded, cell)) if type(cell) is list else cell
    if cell.keys() == {"bytes", "path"} and (encoded := _BASE64.fullmatch(str(cell["bytes"]))):
        return image_cell(base64.b64decode(encoded[1]), cell["path"] and str(cell["path"])) or cell
    return {key: _decoded(item) for key, item in cell.items()}


def _safe_path(path: str) -> str:
    match = None if layout.is_safe(path) else _IN_FOLDER.fullmatch(path)
    return f"{match[1]}/{layout.folder_name(match[2])}/{match[3]}" if match else path


class SafeFolders(Snapshot):
    """A snapshot in which each file is where `layout` puts it. Format 1 had `@` and `%` in the names of folders."""

    def __init__(self, base: Snapshot) -> None:
        self._base = base
        self.commit, self.exists, self.private = base.commit, base.exists, base.private
        # Where each renamed file really is. One whose safe path is taken keeps its own, and so counts as a stray.
        self.moved = {safe: path for path in base.files if (safe := _safe_path(path)) not in base.files}
        shown = {path: safe for safe, path in self.moved.items()}
        self.files = {shown.get(path, path): info for path, info in base.files.items()}

    def stored(self, path: str) -> str:
        return self.moved.get(path, path)

    def left_behind(self, written: Iterable[str]) -> set[str]:
        """The old files that writing these paths replaces."""
        return {self.moved[path] for path in written if path in self.moved}

    def read(self, path: str) -> bytes:
        return self._base.read(self.stored(path))

    def fetch(self, path: str) -> Path:
        return self._base.fetch(self.stored(path))

    def open(self, path: str) -> BinaryIO:
        return self._base.open(self.stored(path))

    def release(self, path: str) -> None:
        self._base.release(self.stored(path))

    def as_blob(self, path: str, sha256: str) -> Blob:
        return self._base.as_blob(self.stored(path), sha256)

    def sha256(self, path: str) -> str:
        return self._base.sha256(self.stored(path))
