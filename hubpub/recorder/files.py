"""Append to a launch's files, so that a kill at any moment leaves every finished batch readable."""

import json
import os
import secrets
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from hubpub.formats import recording
from hubpub.run import RECORDING, Row


class LaunchFiles:
    """Each launch has files of its own, so nothing is ever appended to a line that a kill cut short."""

    def __init__(self, output: Path) -> None:
        self._folder = output.absolute() / RECORDING
        # Not from `random`, whose state is the training's.
        self.id = secrets.token_hex(8)
        self.time = datetime.now(UTC).isoformat()
        earlier = (recording.JOURNAL.fullmatch(path.name) for path in self._folder.glob("*"))
        number = max((int(name[1]) for name in earlier if name), default=0) + 1
        self._journal = recording.journal_path(self._folder, number, self.id)

    def add_entry(self, entry: recording.Entry) -> None:
        _append(self._journal, [{"version": recording.VERSION} | msgspec.to_builtins(entry)])

    def add_rollouts(self, batch: int, rows: Iterable[Row]) -> None:
        _append(recording.rollouts_path(self._journal), ({"batch": batch, "row": row} for row in rows))

    def add_images(self, images: Mapping[str, bytes]) -> None:
        for name, content in images.items():
            path = self._folder / recording.IMAGES / name
            # A kill may have cut it short.
            if not path.exists() or path.stat().st_size != len(content):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)


def _append(path: Path, objects: Iterable[Row]) -> None:
    # Python's `json` keeps NaN, and the backslash form of a lone surrogate is its JSON escape.
    lines = "".join(json.dumps(one, ensure_ascii=False) + "\n" for one in objects).encode(errors="backslashreplace")
    path.parent.mkdir(parents=True, exist_ok=True)
    size = path.stat().st_size if path.exists() else 0
    try:
        with path.open("ab") as file:
            file.write(lines)
    except BaseException:
        # The disk may have room again later, and the next line must not follow half of this one.
        with suppress(OSError):
            os.truncate(path, size)
        raise
