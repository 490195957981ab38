"""Each shortcut in drawing gives the pixels that matplotlib gives without it."""

import random
import string

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox

from hubpub.render import labels
from hubpub.render.curve_math import step_scale, value_scale
from hubpub.render.fonts import font
from hubpub.render.frame import Frame
from hubpub.render.labels import Label, draw_with_labels
from hubpub.render.plotting import house_style


@pytest.fixture(autouse=True)
def styled():
    with house_style():
        yield


def pixels(figure):
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.asarray(canvas.buffer_rgba())


@pytest.mark.parametrize("seed", range(8))
def test_a_frame_looks_like_matplotlibs_axes(seed):
    rng = np.random.default_rng(seed)
    x = np.arange(rng.choice([2, 50, 1500])) + rng.choice([-5, 1, 10**6])
    y = rng.normal(size=len(x)) * rng.choice([0.01, 1, 300])
    steps, values = step_scale(int(x[0]), int(x[-1]), 6), value_scale(y, 5)
    box = Bbox.from_bounds(rng.uniform(0.15, 0.2), rng.uniform(0.15, 0.2), 0.7, 0.7)
    ours, theirs = (Figure(figsize=(5, 3), dpi=150) for _ in range(2))

    frame = Frame(ours, box.transformed(ours.transFigure), steps, values)
    frame.draw_axes(8.5, 7.5)
    frame.plot(x, y, color="red")
    frame.mark([x[1]] * 2, [0, 1], color="blue")

    axes = theirs.add_axes(box.bounds, xlim=(steps.low, steps.high), ylim=(values.low, values.high))
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[:].set(color="#555555", linewidth=0.7)
    axes.tick_params("x", length=2.5)
    axes.tick_params("y", length=0)
    axes.set_xticks(steps.ticks, steps.labels, fontproperties=font(8.5))
    axes.set_yticks(values.ticks, values.labels, fontproperties=font(7.5))
    axes.grid(axis="y", color="#e8e8e8", linewidth=0.6)
    axes.plot(x, y, color="red")
    axes.plot([x[1]] * 2, [0, 1], color="blue", transform=axes.get_xaxis_transform())
    assert np.array_equal(draw_with_labels(ours, frame.labels), pixels(theirs))


def test_reused_labels_look_like_fresh_ones(monkeypatch):
    """The labels overlap, cross the figure's edges, and come back over other backgrounds and in other sizes."""
    monkeypatch.setattr(labels, "_drawn", {})
    monkeypatch.setattr(labels, "_MOST_KEPT", 60)
    rng = random.Random(0)
    letters = string.ascii_letters + string.digits + string.punctuation + " " * 8
    words = ["".join(rng.choices(letters, k=rng.randint(0, 6))) for _ in range(40)] + ["\u0301−é\u0489", "j_J", "  f"]
    pool = [
        Label(rng.uniform(-20, 620), rng.uniform(-20, 320), word, rng.choice([5, 7.5, 12]), ha=ha, rotation=rotation)
        for word in words
        for ha, rotation in [rng.choice([("left", 0), ("right", 0), ("center", 90)])]
    ]
    for _ in range(60):
        shown, size, paper = rng.sample(pool, 10), rng.choice([(4, 2), (4, 2.2)]), rng.choice(["white"] * 5 + ["pink"])
        ours, theirs = (Figure(figsize=size, dpi=150, facecolor=paper) for _ in range(2))
        for label in shown:
            theirs.add_artist(label.artist(theirs)).set_transform(None)
        assert np.array_equal(draw_with_labels(ours, shown), pixels(theirs))
    assert len(labels._drawn) == 60
