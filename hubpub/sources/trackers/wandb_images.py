"""A table that W&B keeps with the run has no images. They and the whole table are files of an artifact."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from hubpub.formats import media
from hubpub.run import Logged, Reading, Row


@dataclass
class Artifacts:
    """Those of one log. Until they are sent, their files lie under random names in a staging folder."""

    log: Path
    reading: Reading
    # By artifact, each file's name in it and its path when it was staged. Empty for one without images.
    _files: dict[str, Mapping[str, str]] = field(default_factory=dict)
    _folders: dict[Path, list[Path]] = field(default_factory=dict)
    # Where a staging folder may yet be copied to.
    _absent: list[Path] = field(default_factory=list)

    def add(self, client_id: str, files: Mapping[str, str]) -> None:
        self._files[client_id] = files if any(name.startswith("media/images/") for name in files) else {}

    def state(self, table: Row) -> str:
        """Changes when images of the table come or go."""
        files, own = self._files.get(_address(table)[0], {}), self.log.parent / "files/media/images"
        found = media.sizes(map(self._staged, files.values()))
        return found + " own" * (own.is_dir() and media.is_given(own, self.reading))

    def table_file(self, table: Row) -> Path | None:
        client_id, name = _address(table)
        return self._staged(self._files.get(client_id, {}).get(name, ""))

    def with_images(self, rows: list[Logged], whole: list[Logged], table: Row) -> list[Logged]:
        """`whole` are the rows of its `table_file`. Only images are taken from it, so that no other value changes."""
        files = self._files.get(_address(table)[0])
        locate = partial(self._image, files or {})
        values = [logged.row for logged in rows]
        if len(whole) >= len(rows) > 0 and list(whole[0].row) == list(values[0]):
            for row, (full, *_) in zip(values, whole, strict=False):
                row |= {key: cell for key, cell in full.items() if "'image-file'" in ascii(cell)}
        elif files != {}:
            words = media.word_columns(values)
            values = [media.without_words(row, words) for row in values]
        return [logged._replace(row=media.named_row(row, locate)) for logged, row in zip(rows, values, strict=True)]

    def _image(self, files: Mapping[str, str], name: str) -> Path | None:
        return self._staged(files.get(name, "")) or media.find_file(name, [self.log.parent / "files"], self.reading)

    def _staged(self, recorded: str) -> Path | None:
        """The folder may have been moved. The names are random, so any end of the recorded path will do."""
        if not recorded or "\0" in recorded:
            return None
        path = Path(recorded.replace("\\", "/"))
        if (folder := path.parent) not in self._folders:
            starts = [Path(), *self.log.absolute().parents, *sorted(self.reading.roots)]
            places = (start.joinpath(*folder.parts[cut:]) for cut in range(len(folder.parts) + 1) for start in starts)
            given = [place for place in dict.fromkeys(places) if media.is_given(place, self.reading)]
            self._folders[folder] = [place for place in given if os.path.isdir(place)]  # noqa: PTH112 (never raises)
            self._absent += set(given).difference(self._folders[folder])
        if not (found := media.find_file(path.name, self._folders[folder], self.reading)):
            media.await_change(self._absent, self.reading)
            self._absent.clear()
        return found


def _address(table: Row) -> tuple[str, str]:
    """The id of a table's artifact, and its name there."""
    client_id, _, name = str(table.get("artifact_path")).removeprefix("wandb-client-artifact://").partition("/")
    return client_id, name
