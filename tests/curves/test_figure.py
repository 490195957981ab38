import io
import itertools
import os
import subprocess
import sys
from unittest import mock

import matplotlib
import numpy as np
import pyarrow as pa
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.text import Text
from PIL import Image

from hubpub.metrics.curves import find_curves
from hubpub.render.curves import MOST_TERMS, SETTINGS, build_figure, draw_curves
from hubpub.render.plotting import house_style

pytestmark = pytest.mark.filterwarnings("error")


def curves_of(columns, first_step=1):
    rows = len(next(iter(columns.values())))
    return find_curves(pa.table({"global_step": np.arange(rows) + first_step, "mode": ["train"] * rows} | columns))


def drawn(columns, title="run", resumes=(), first_step=1):
    """The figure, once it is known that all its text lies on it and none of it overlaps."""
    with house_style(SETTINGS), mock.patch.object(Text, "draw", autospec=True, side_effect=Text.draw) as draw:
        figure = build_figure(curves_of(columns, first_step), title, resumes)
        FigureCanvasAgg(figure).draw()
        # An axis also holds labels beyond its ends, which it does not draw.
        shown = [call.args[0] for call in draw.call_args_list if call.args[0].get_visible() and call.args[0].get_text()]
        boxes = [(text.get_text(), text.get_window_extent().padded(-1)) for text in shown]
    assert [text for text, box in boxes if not all(figure.bbox.contains(*corner) for corner in box.corners())] == []
    assert [(a, b) for (a, box_a), (b, box_b) in itertools.combinations(boxes, 2) if box_a.overlaps(box_b)] == []
    return figure


def names(figure):
    return [axes.get_title("left") or axes.get_ylabel() for axes in figure.axes]


def lines(axes):
    return {line.get_label(): line for line in axes.lines}


def resume_lines(axes):
    """The step and the lower end of each."""
    return [tuple(segment[0]) for segment in axes.collections[0].get_segments()]


def tick_labels(axis):
    low, high = axis.get_view_interval()
    return [
        tick.label1.get_text() for tick in axis.majorTicks if low <= tick.get_loc() <= high and tick.label1.get_text()
    ]


def texts(figure):
    return [text.get_text() for text in figure.findobj(Text)]


def test_raw_smoothed_and_eval():
    raw = [0.0, 3.0] * 5
    found = lines(drawn({"reward": raw, "eval_reward": [None] * 4 + [1.0] + [None] * 4 + [2.0]}).axes[0])
    assert found["train"].get_ydata().tolist() == raw
    assert found["train, smoothed"].get_ydata().tolist() == [1.5, 1, 2, 1, 2, 1, 2, 1, 2, 1.5]
    assert found["eval"].get_xydata().tolist() == [[5, 1], [10, 2]]


def test_gaps_stay_gaps_and_a_point_between_them_gets_a_marker():
    found = lines(drawn({"reward": [1, 2, np.nan, 3, -sys.float_info.max, 4, 5, 6, 7, np.inf]}).axes[0])
    for line in found.values():
        assert np.flatnonzero(np.isnan(line.get_ydata())).tolist() == [2, 4, 9]
        assert (line.get_marker(), np.flatnonzero(line.get_markevery()).tolist()) == ("o", [3])


def test_one_step_is_a_marker_above_one_tick():
    (axes,) = drawn({"reward": [0.5]}).axes
    assert (axes.lines[0].get_marker(), axes.lines[0].get_markevery().tolist()) == ("o", [True])
    assert tick_labels(axes.xaxis) == ["1"]


def test_a_resume_is_marked_everywhere_and_not_smoothed_over():
    reward = [0.0] * 8 + [1.0] * 8
    page = drawn({"reward": reward, "rewards/late": [None] * 8 + [1.0] * 8}, resumes=[(8, "run-b")])
    total, late = page.axes
    assert resume_lines(total) == resume_lines(late) == [(8, 0)]
    assert "run-b" in texts(page)
    assert lines(total)["train, smoothed"].get_ydata().tolist() == reward
    assert lines(late)["train"].get_xdata()[0] == 9
    assert late.get_xlim() == total.get_xlim()


def test_a_long_run_with_many_resumes_keeps_its_one_spike():
    reward = np.zeros(100_000)
    reward[54_321] = 7
    resumes = [(step, f"a_long_run_name_{step}") for step in range(5_000, 100_001, 5_000)]
    (axes,) = drawn({"reward": reward}, resumes=resumes).axes
    assert lines(axes)["train"].get_ydata().max() == 7 < axes.get_ylim()[1]
    assert len(resume_lines(axes)) == 20


def test_hundreds_of_resumes_are_marks_that_leave_the_curve_clear():
    resumes = [(step, f"run-{step}") for step in range(5, 2000, 5)]
    for axes in drawn({"reward": np.zeros(2000), "rewards/a": np.zeros(2000)}, resumes=resumes).axes:
        assert [step for step, bottom in resume_lines(axes) if bottom > 0.9] == [step for step, _ in resumes]


def test_resume_lines_leave_the_range_of_values_alone():
    (axes,) = drawn({"reward": [50.0, 51.0]}, resumes=[(1, "run-b")]).axes
    assert axes.get_ylim() == drawn({"reward": [50.0, 51.0]}).axes[0].get_ylim()


@pytest.mark.parametrize("name", ["set", "a_set_with_a_long_name" * 5])
def test_the_legend_fits_and_counts_the_evaluation_sets_left_out(name):
    columns = {f"val-core/{name}{index}/reward/mean@1": [1.0, 2.0] for index in range(10)}
    page = drawn({"reward": [1.0, 2.0]} | columns, resumes=[(1, "run-b")])
    assert len(page.legends[0].texts) == 10
    assert "Showing the first 8 of 10 evaluation sets. The tables hold them all." in texts(page)


def test_terms_are_in_natural_order():
    page = drawn({f"rewards/{name}": [0.0, 1.0] for name in ("t1", "t10", "t2", "format")})
    assert names(page) == ["format", "t1", "t2", "t10"]


@pytest.mark.slow
def test_terms_past_the_limit_are_counted():
    page = drawn({f"rewards/t{index}": [0.0, 1.0] for index in range(300)})
    assert names(page) == [f"t{index}" for index in range(MOST_TERMS)]
    assert f"Showing the first {MOST_TERMS} of 300 reward terms. The tables hold them all." in texts(page)


def test_the_loss_is_drawn_only_without_a_reward():
    assert names(drawn({"loss": [2.0, 1.0]})) == ["Loss"]
    assert names(drawn({"loss": [2.0], "reward": [1.0]})) == ["Total reward"]


def test_nothing_to_draw_is_said():
    assert "No reward, accuracy or loss was logged by step." in "".join(texts(drawn({"kl": [1.0]})))
    assert "no finite values" in texts(drawn({"reward": [np.nan]}))


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        (r"$a^$ \frac \$", r"$a^$ \frac \$"),
        ("_hidden", "_hidden"),
        ("جودة الوزن", "جودة الوزن"),
        ("a\nb\x00\u202e", r"a\nb[U+0000][U+202E]"),
        ("准确 🎉", "ZhunQue :tada:"),
    ],
)
def test_names_stay_text(name, shown):
    page = drawn({"reward": [1.0, 2.0], f"rewards/{name}/mean": [1.0, 2.0]}, title=name, resumes=[(1, name)])
    assert texts(page).count(shown) == 3


def test_long_names_keep_both_ends():
    name = "start_" + "W" * 5_000 + "_end"
    columns = {"reward": [1.0, 2.0]} | {f"rewards/{name}{index}": [1.0, 2.0] for index in range(8)}
    shown = texts(drawn(columns, title=name, resumes=[(2, name)]))
    assert sum(text.startswith("start_") for text in shown) == 10
    assert sum("_end" in text for text in shown) == 10


@pytest.mark.parametrize(
    "values", [(0, 0), (-3, -3), (1, 1 + 1e-15), (-1e300, 1e300), (1e300, 1e300), (-1e-9, -1.003e-9), (0, 5e-324)]
)
def test_any_values_lie_inside_a_labelled_axis(values):
    for axes in drawn(dict.fromkeys(["reward", "rewards/a"], np.array(values * 10, float))).axes:
        low, high = axes.get_ylim()
        assert low < min(values) <= max(values) < high
        labels = tick_labels(axes.yaxis)
        assert len(set(labels)) == len(labels) >= 2


@pytest.mark.parametrize("first_step", [-5, 1_000_000, 2**62])
def test_any_steps_lie_inside_the_axis(first_step):
    for axes in drawn({"reward": [1.0] * 9, "reward_a": [1.0] * 9}, first_step=first_step).axes:
        low, high = axes.get_xlim()
        assert low < first_step < first_step + 8 < high


def test_a_figure_does_not_depend_on_those_drawn_before():
    curves = curves_of({"reward": [1.0, 2.0]})
    first = draw_curves(curves, "run", [])
    assert draw_curves(curves_of({"reward": [5.0, 3.0, 4.0]}), "other", [(2, "other")]) != first
    assert draw_curves(curves, "run", []) == first


def test_the_callers_settings_are_neither_used_nor_changed():
    curves = curves_of({"reward": [1.0, 2.0]})
    plain = draw_curves(curves, "run", [])
    with matplotlib.rc_context({"text.usetex": True, "figure.facecolor": "black"}):
        assert draw_curves(curves, "run", []) == plain
        assert matplotlib.rcParams["text.usetex"]
    assert Image.open(io.BytesIO(plain)).getpixel((0, 0)) == (255, 255, 255)


@pytest.mark.slow
def test_a_broken_matplotlib_setup_gives_the_same_bytes_in_silence(tmp_path):
    (tmp_path / "matplotlibrc").write_text("font.family: Missing\nlines.linewidth: wide\nno.such.key: 1\n")
    script = """
import os, sys, pyarrow as pa
from hubpub.render.curves import draw_curves
from hubpub.metrics.curves import find_curves
table = pa.table({"global_step": [1, 2], "mode": ["train"] * 2, "reward": [1.0, 2.0]})
sys.stdout.buffer.write(draw_curves(find_curves(table), "\\u51c6", []))
assert "matplotlib.pyplot" not in sys.modules and os.environ["MPLBACKEND"] == "nonsense"
"""
    environment = os.environ | {"MPLBACKEND": "nonsense", "MPLCONFIGDIR": str(tmp_path / "matplotlibrc" / "below")}
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    assert done.stdout == draw_curves(curves_of({"reward": [1.0, 2.0]}), "准", [])
