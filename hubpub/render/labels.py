"""Draw a figure with its text, reusing the pixels of earlier figures.

Text takes most of a figure's time, and the runs of one push share most of theirs: step ticks, legends and term names.
"""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.figure import Figure
from matplotlib.text import Text
from numpy.typing import NDArray

from hubpub.render.fonts import font

_MOST_KEPT = 500


class Label(NamedTuple):
    """A text, placed in pixels from the figure's bottom left corner."""

    x: float
    y: float
    text: str
    size: float
    color: str = "black"
    ha: str = "left"
    va: str = "baseline"
    rotation: float = 0

    def artist(self, figure: Figure) -> Text:
        placing: dict[str, Any] = {"ha": self.ha, "va": self.va, "rotation": self.rotation, "figure": figure}
        return Text(self.x, self.y, self.text, color=self.color, fontproperties=font(self.size), **placing)


class _Drawn(NamedTuple):
    """The area around a label, and its pixels before and after the label was drawn."""

    area: tuple[slice, slice]
    before: NDArray[np.uint8]
    after: NDArray[np.uint8]


# Keyed by the label and the figure's size. `house_style` holds a lock while anything is drawn.
_drawn: dict[tuple[Label, tuple[int, ...]], _Drawn] = {}


def draw_with_labels(figure: Figure, labels: Iterable[Label]) -> NDArray[np.uint8]:
    """The figure's RGBA pixels, which the next call may overwrite."""
    renderer = _renderer(round(figure.bbox.width), round(figure.bbox.height), figure.dpi)
    renderer.clear()
    figure.draw(renderer)
    pixels = np.asarray(renderer.buffer_rgba())
    for label in labels:
        drawn = _drawn.pop((label, pixels.shape), None)
        if drawn and np.array_equal(pixels[drawn.area], drawn.before):
            pixels[drawn.area] = drawn.after
        else:
            drawn = _draw(label, figure, renderer, pixels)
        # Other scripts have marks that may reach outside the area.
        if label.text.isascii():
            _drawn[label, pixels.shape] = drawn
        if len(_drawn) > _MOST_KEPT:
            del _drawn[next(iter(_drawn))]
    return pixels


@lru_cache(maxsize=1)
def _renderer(width: int, height: int, dpi: float) -> RendererAgg:
    """Figures share a renderer, because matplotlib measures each text again for a new one."""
    return RendererAgg(width, height, dpi)


def _draw(label: Label, figure: Figure, renderer: RendererAgg, pixels: NDArray[np.uint8]) -> _Drawn:
    text = label.artist(figure)
    # A letter can overhang the text's box, so leave a third of the font's size around it.
    box = text.get_window_extent(renderer).padded(label.size * figure.dpi / 72 / 3)
    edges = (len(pixels) - box.y1, len(pixels) - box.y0, box.x0, box.x1)
    top, bottom, left, right = (max(0, round(edge)) for edge in edges)
    area = slice(top, bottom), slice(left, right)
    before = pixels[area].copy()
    text.draw(renderer)
    return _Drawn(area, before, pixels[area].copy())
