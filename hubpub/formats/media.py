"""Images that a log only names. Their files are read late, and only under the paths that the user gave."""

import hashlib
import json
import mimetypes
import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from hubpub.formats.images import image_cell, in_file
from hubpub.formats.jsonl import is_too_deep
from hubpub.formats.limits import MAX_IMAGE_BYTES
from hubpub.privacy.prose import is_generations_prose
from hubpub.run import Reading, Row, is_image
from hubpub.runtime import cache

CAPTION = "/caption"
# W&B has this in place of an image, in the table that it keeps with the run.
_WORD = "Image"
_NAMELESS = {"_type": "image-file"}
_NAME_KEYS = {"image-file": "path", "trackio.image": "file_path"}
_CLUES = frozenset(("_type", "bytes", "image"))
# Gives the file of a recorded name, if that may be read.
Locate = Callable[[str], Path | None]


class ImageFile(NamedTuple):
    name: str
    path: Path | None
    sha256: object
    caption: object


@dataclass(frozen=True)
class NamedImages:
    """A cell, until it is staged. All compare and print alike, as a row that is logged again names other files."""

    # A list may also have nulls and embedded images.
    items: list[Any] = field(compare=False, repr=False)
    is_list: bool = field(compare=False, repr=False)


def named_cell(cell: Any, locate: Locate) -> Any:
    """`NamedImages` if the cell describes an image or a list of them, and otherwise the cell."""
    items = cell if type(cell) is list else [cell]
    if not all(item is None or is_image(item) or _name_in(item) is not None for item in items):
        return cell
    files = [_file(item, locate) for item in items]
    return NamedImages(files, type(cell) is list) if ImageFile in map(type, files) else cell


def named_row(row: Row, locate: Locate) -> Row:
    """The images inside a cell go to a column named for their place, so that drops reach them."""
    named = {key: named_cell(cell, locate) for key, cell in row.items() if type(cell) in (list, dict)}
    for key, cell in list(named.items()):
        if all(item is None or is_image(item) for item in (cell if type(cell) is list else [cell])):
            continue
        inside: dict[str, list[Row]] = {}
        named[key] = without_images(cell, inside)
        named |= {key + place: named_cell(images, locate) for place, images in inside.items()}
    return row | named


def without_images(cell: Any, taken: dict[str, list[Any]]) -> Any:
    """The cell with a bare content block in place of each image or its description, which goes to `taken`."""

    def stripped(value: Any, place: str) -> Any:
        if type(value) is not dict:
            return [stripped(item, place) for item in value] if type(value) is list else value
        image = value.get("image") if (is_block := value.get("type") == "image") else value
        if _name_in(image := _NAMELESS if image == _WORD else image) is None and not is_image(image):
            return {key: stripped(item, f"{place}/{key}") for key, item in value.items()}
        taken.setdefault(f"{place}/image" if is_block or not place else place, []).append(image)
        return {key: item for key, item in value.items() if key != "image"} if is_block else {"type": "image"}

    return stripped(cell, "") if may_hold_images(cell) and not is_too_deep(cell) else cell


def may_hold_images(value: Any) -> bool:
    """Whether any object in it has a key that images or their descriptions have."""
    level = [value]
    while level := [item for item in level if type(item) in (list, dict)]:
        if any(type(item) is dict and not _CLUES.isdisjoint(item) for item in level):
            return True
        level = [inner for item in level for inner in (item.values() if type(item) is dict else item)]
    return False


def word_columns(rows: Sequence[Row]) -> set[str]:
    """The columns of a W&B table that hold nothing but its word for an image. A model may answer that word too."""

    def items(key: str) -> list[Any]:
        cells = (row.get(key) for row in rows)
        return [item for cell in cells for item in (cell if type(cell) is list else [cell]) if item and item == item]

    keys = (key for row in rows[:1] for key in row if not is_generations_prose(key))
    return {key for key in keys if (found := items(key)) and found.count(_WORD) == len(found)}


def without_words(row: Row, columns: Iterable[str]) -> Row:
    """With the description of an image that has no file, in place of each word."""
    return row | {key: _described(row[key]) for key in columns if key in row and not is_too_deep(row[key])}


def _described(cell: Any) -> Any:
    if type(cell) is dict and _name_in(cell) is None:
        return {key: _described(item) for key, item in cell.items()}
    return list(map(_described, cell)) if type(cell) is list else _NAMELESS if cell == _WORD else cell


def with_bare_blocks(cell: Any) -> Any:
    """Equal for a cell that has words, descriptions or content blocks in place of its images."""
    return without_images(_described(cell), {})


def _name_in(value: Any) -> str | None:
    """The file that a tracker's image names, or an `Image` cell without bytes. None for any other value."""
    if type(value) is not dict:
        return None
    if key := _NAME_KEYS.get(str(value.get("_type"))):
        return str(value.get(key) or "")
    if value.keys() != {"bytes", "path"} or value["bytes"] is not None or type(name := value["path"]) is not str:
        return None
    # `Audio` and `Video` are stored alike, and a URL is no file.
    return name if "://" not in name and (mimetypes.guess_type(name)[0] or "image").startswith("image") else None


def _file(item: Any, locate: Locate) -> Any:
    if (name := _name_in(item)) is None:
        return item
    return ImageFile(name, locate(name) if name else None, item.get("sha256"), item.get("caption"))


def is_given(path: Path, reading: Reading) -> bool:
    real = Path(os.path.realpath(path))
    return not reading.roots.isdisjoint((real, *real.parents))


def find_file(name: str, folders: Sequence[Path], reading: Reading) -> Path | None:
    """The real path of the first regular file of this name that lies under the given paths, whatever the name says."""
    with suppress(OSError, ValueError):
        places = [folder / name.replace("\\", "/") for folder in folders]
        if found := next((place for place in places if is_given(place, reading) and place.is_file()), None):
            return found.resolve()
        await_change([place.parent for place in places if is_given(place.parent, reading)], reading)
    return None


def await_change(places: Iterable[Path], reading: Reading) -> None:
    """An image is missing, so the run must be read again once these places or the given paths change."""
    for place in ("", *map(os.path.abspath, places)):
        if place not in reading.awaited:
            reading.awaited[place] = stamp_of(place, reading.roots)


def stamp_of(place: str, roots: Iterable[Path]) -> str:
    return cache.stamp([Path(place)]) if place else cache.stamp([], sorted(roots), Path.cwd())


def sizes(files: Iterable[Path | None]) -> str:
    """For `StepRows.inputs`, so that `sync` reads a step again when its images come."""
    return "".join(f" {path.stat().st_size if path and path.exists() else None}" for path in files)


def sizes_in(rows: Iterable[Row]) -> str:
    cells = (cell for row in rows for cell in row.values() if type(cell) is NamedImages)
    return sizes(item.path for cell in cells for item in cell.items if type(item) is ImageFile)


def read_image(file: ImageFile, reading: Reading) -> Row | None:
    """None unless the file is there, is an image, and has the recorded checksum."""
    if not file.path:
        return None
    content = b""
    # It may have been swapped for a pipe or a link since it was found.
    flags = getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_NOFOLLOW", 0)
    with suppress(OSError), open(file.path, "rb", opener=lambda path, mode: os.open(path, mode | flags)) as opened:
        content = opened.read(min(os.fstat(opened.fileno()).st_size, MAX_IMAGE_BYTES + 1))
    with in_file(file.path):
        cell = image_cell(content, file.name)
    if cell and (not file.sha256 or file.sha256 == hashlib.sha256(content).hexdigest()):
        return cell
    await_change([file.path], reading)
    return None


def list_in(cell: Any) -> Any:
    """The list that a JSON text holds, as TRL logs a conversation to W&B. Otherwise the cell."""
    with suppress(ValueError, RecursionError):
        return json.loads(cell) if type(cell) is str and cell.startswith(("[{", "[]")) else cell
    return cell
