"""Tell an image from other bytes, and make the cell that publishes it."""

import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

from hubpub.formats.limits import MAX_IMAGE_BYTES, OverLimit
from hubpub.privacy.local_paths import last_part
from hubpub.run import Row

# The viewer and `datasets` decode these with Pillow alone.
IMAGE_FORMATS = ("PNG", "JPEG", "GIF", "WEBP", "BMP", "TIFF", "AVIF")
_START = re.compile(rb"\x89PNG|\xff\xd8|GIF8|RIFF|BM|II|MM|....ftyp", re.DOTALL)


def image_cell(content: bytes, path: str | None = None) -> Row | None:
    """None unless `content` is a whole image, as a broken one fails the viewer's page. Only the file's name is kept."""
    if not _START.match(content) or (shared := _if_image(content)) is None:
        return None
    return {"bytes": shared, "path": last_part(path) if path else None}


@contextmanager
def in_file(path: Path) -> Iterator[None]:
    """Name the file in the error of `image_cell`."""
    try:
        yield
    except OverLimit as error:
        raise OverLimit(f"{path}: {error}", path) from None


@lru_cache(maxsize=8)
def _if_image(content: bytes) -> bytes | None:
    """The rollouts of a prompt follow each other, so their image is decoded once, and they share its memory."""
    from PIL import Image

    try:
        with warnings.catch_warnings(action="ignore"), Image.open(io.BytesIO(content), formats=IMAGE_FORMATS) as image:
            if len(content) <= MAX_IMAGE_BYTES:
                image.load()
                return content
    # Pillow's decoders raise errors of many kinds.
    except Exception:
        return None
    raise OverLimit(
        f"an image is larger than {MAX_IMAGE_BYTES >> 20} MiB, which is the limit. Scale it down, or remove it."
    )
