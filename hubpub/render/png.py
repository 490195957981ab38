"""Write a figure as a PNG.

Pillow tries several filters on every row. On a figure's flat colours that takes three times as long as no filter, and
gives a larger file.
"""

import struct
import zlib

import numpy as np
from numpy.typing import NDArray

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_RGB, _METRES = 2, 1
_METRES_AN_INCH = 0.0254


def encode(rgba: NDArray[np.uint8], dpi: float) -> bytes:
    """Encode an opaque image. The alpha channel is dropped."""
    height, width, _ = rgba.shape
    # Each row starts with the number of its filter, and 0 is none.
    rows = np.zeros((height, 1 + 3 * width), np.uint8)
    for channel in range(3):
        rows[:, 1 + channel :: 3] = rgba[:, :, channel]
    density = round(dpi / _METRES_AN_INCH)
    chunks = (
        b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, _RGB, 0, 0, 0),
        b"pHYs" + struct.pack(">IIB", density, density, _METRES),
        b"IDAT" + zlib.compress(rows.data, 1),
        b"IEND",
    )
    return _SIGNATURE + b"".join(map(_framed, chunks))


def _framed(chunk: bytes) -> bytes:
    return struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
