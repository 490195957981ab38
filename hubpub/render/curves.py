"""Reward curves as a PNG."""

import io
from collections.abc import Sequence

from hubpub.metrics.curves import Curves
from hubpub.render.plotting import house_style


def draw_curves(curves: Curves, title: str, resumes: Sequence[tuple[int, str]]) -> bytes:
    """The figure as PNG bytes, identical for the same input. `resumes` holds (step, id of the run that began there)."""
    with house_style():
        # Imported here, once `house_style` has loaded matplotlib safely.
        from matplotlib.backends.backend_agg import FigureCanvasAgg
        from PIL import Image

        from hubpub.render.curve_figure import build_figure

        canvas = FigureCanvasAgg(build_figure(curves, title, resumes))
        canvas.draw()
    image = Image.frombuffer("RGBA", canvas.get_width_height(), canvas.buffer_rgba())
    png = io.BytesIO()
    image.convert("RGB").save(png, "PNG", compress_level=1, dpi=(canvas.figure.dpi,) * 2)
    return png.getvalue()
