"""The comparison's figure, by its boxes."""

import itertools

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg

from hubpub.render.comparison import CARD, PAPER, build_comparison
from hubpub.render.plots import Plot, line_at
from hubpub.render.plotting import house_style

pytestmark = pytest.mark.filterwarnings("error")
LONG = "reward_model=a-judge-with-a-long-name, gradient_accumulation_steps={}, max_completion_length=4096, beta=0.04"


def drawn(layout, labels, seeds=1, scale=1.0):
    steps = np.arange(0.0, 2001, 100)
    lines = [
        line_at(2000, label, {f"{seed}": (steps, scale * (steps / 2000 + at + seed / 10)) for seed in range(seeds)})
        for at, label in enumerate(labels)
    ]
    with house_style(layout.style):
        figure = build_comparison([Plot("reward", lines), Plot("eval_reward", lines)], layout)
        FigureCanvasAgg(figure).draw()
        boxes = [axes.get_tightbbox() for axes in figure.axes] + [figure.legends[0].get_window_extent()]
    assert all(figure.bbox.contains(*corner) for box in boxes for corner in box.corners())
    assert not any(one.overlaps(other) for one, other in itertools.combinations(boxes, 2))
    return figure


@pytest.mark.parametrize("layout", [PAPER, CARD], ids=["paper", "card"])
@pytest.mark.parametrize(
    "counts", [(1, 10, 28), pytest.param(range(1, 29), marks=pytest.mark.slow)], ids=["some", "all"]
)
def test_the_plots_keep_their_size_whatever_the_legend_needs(layout, counts):
    sizes = set()
    for labels in [["a", "b"], *([LONG.format(n) for n in range(count)] for count in counts)]:
        figure = drawn(layout, labels)
        sizes |= {(round(axes.bbox.width), round(axes.bbox.height)) for axes in figure.axes}
        assert len({text.get_text() for text in figure.legends[0].get_texts()}) == len(labels)
    assert len(sizes) == 1 and sizes.pop()[1] == round(layout.panel_height * layout.dpi)


@pytest.mark.parametrize("scale", [-1e-7, -0.02, -3000, 1e9])
def test_the_values_fit_their_margin(scale):
    assert len(drawn(PAPER, ["a"], scale=scale).axes) == 2


@pytest.mark.parametrize(("seeds", "whole_lines", "bands"), [(1, 1, 0), (4, 5, 0), (5, 1, 1)])
def test_few_chains_are_thin_lines_and_many_are_a_band(seeds, whole_lines, bands):
    axes = drawn(PAPER, ["a"], seeds).axes[0]
    assert (sum(len(line.get_xdata()) > 1 for line in axes.lines), len(axes.collections)) == (whole_lines, bands)
