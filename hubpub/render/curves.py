"""Reward curves as a PNG."""

import io
from collections.abc import Sequence
from importlib import import_module

from hubpub.metrics.curves import Curves
from hubpub.render.plotting import house_style, load_matplotlib


def load_drawing() -> None:
    """Import what `draw_curves` needs, so that processes forked afterwards need not."""
    load_matplotlib()
    for module in ("PIL.PngImagePlugin", "hubpub.render.curve_figure"):
        import_module(module)


def draw_curves(curves: Curves, title: str, resumes: Sequence[tuple[int, str]]) -> bytes:
    """The figure as PNG bytes, identical for the same input. `resumes` holds (step, id of the run that began there)."""
    with house_style():
        # Imported here, once `house_style` has loaded matplotlib safely.
        from PIL import Image

        from hubpub.render.curve_figure import build_figure
        from hubpub.render.labels import draw_with_labels

        page = build_figure(curves, title, resumes)
        image = Image.fromarray(draw_with_labels(page.figure, page.labels)).convert("RGB")
    png = io.BytesIO()
    image.save(png, "PNG", compress_level=1, dpi=(page.figure.dpi,) * 2)
    return png.getvalue()
