"""Copy what a reward function sees as JSON values, with each image as the name of a PNG file."""

import io
import json
import os
from collections.abc import Mapping
from datetime import date, time
from enum import Enum
from typing import Any

import xxhash
from PIL import Image, ImageOps

from hubpub.formats.recording import IMAGE_KEY
from hubpub.run import Row, as_base64

# PNG holds these without loss. Processors convert any other to RGB.
_PNG_MODES = ("1", "L", "LA", "I;16", "RGB", "RGBA")


class CellCopier:
    """One for each rank and launch. It encodes an image only the first time that it sees its pixels."""

    def __init__(self) -> None:
        self._known: set[str] = set()
        self._new_images: dict[str, bytes] = {}

    def take_new_images(self) -> dict[str, bytes]:
        images, self._new_images = self._new_images, {}
        return images

    def copied(self, value: Any) -> Any:
        if value is None or type(value) in (str, bool, int, float):
            return value
        match value:
            case Mapping():
                return {str(key): self.copied(item) for key, item in value.items()}
            case list() | tuple():
                return list(map(self.copied, value))
            case Image.Image():
                return self._image(value)
            case bytes():
                return as_base64(value)
            case date() | time():
                return value.isoformat()
            case Enum():
                return self.copied(value.value)
        return self.copied(value.tolist()) if hasattr(value, "tolist") else str(value)

    def conversation(self, turns: Any) -> tuple[Any, list[Row]]:
        """The text or the messages, and their images. An image's block stays in its place, without the pixels."""
        copy, images = self.copied(turns), []
        contents = (turn.get("content") for turn in copy if type(turn) is dict) if type(copy) is list else ()
        for block in (block for content in contents if type(content) is list for block in content):
            if type(block) is dict and block.get("type") == "image" and (image := self.image_in(block.get("image"))):
                images.append(image)
                del block["image"]
        return copy, images

    def image_in(self, copy: Any) -> Row | None:
        """A dataset may give the processor a file's path in place of its pixels."""
        if type(copy) is str and os.path.isfile(copy):  # noqa: PTH113 (never raises)
            with Image.open(copy) as image:
                # As the processor does, since the recorded image has no metadata to turn it by.
                return self._image(ImageOps.exif_transpose(image))
        return copy if type(copy) is dict and IMAGE_KEY in copy else None

    def _image(self, image: Image.Image) -> Row:
        if image.mode not in _PNG_MODES:
            image = image.convert("RGBA" if image.has_transparency_data else "RGB")
        pixels = image.tobytes()
        digest = xxhash.xxh3_128(f"{image.mode} {image.size}".encode())
        digest.update(pixels)
        if (name := f"{digest.hexdigest()}.png") not in self._known:
            # A new image has none of the file's metadata, such as where a photo was taken.
            Image.frombytes(image.mode, image.size, pixels).save(saved := io.BytesIO(), "PNG", compress_level=1)
            self._new_images[name] = saved.getvalue()
            self._known.add(name)
        return {IMAGE_KEY: name}


def prompt_id(prompt: Any, images: list[Row]) -> str:
    """Of what the model saw, and nothing else: a digest of a short hidden answer could be guessed."""
    return xxhash.xxh3_64_hexdigest(json.dumps([_canonical(prompt), images], sort_keys=True).encode())


def _canonical(value: Any) -> Any:
    """Arrow pads a dataset's messages with nulls, and TRL makes a block of a text if its batch has any image."""
    if type(value) is list:
        items = list(map(_canonical, value))
        is_one_text = len(items) == 1 and type(items[0]) is dict and items[0].keys() == {"type", "text"}
        return items[0]["text"] if is_one_text else items
    return {key: _canonical(item) for key, item in value.items() if item is not None} if type(value) is dict else value
