"""The paired interval over problems."""

import pytest

from hubpub.metrics.paired import paired
from tests.evaluations.simulated import simulate


def between(base, *seeds):
    def problems(scores):
        return [{(str(at), None): one if isinstance(one, list) else [one] for at, one in enumerate(scores)}]

    return paired(list(map(problems, seeds)), problems(base))


@pytest.mark.parametrize(
    ("task", "repeats", "is_t_sound"),
    [
        ("0/1, half solved", 8, True),
        ("0/1, 1% solved, then 5%", 1, False),
        ("0/1, none solved, then 3% learnt", 8, False),
    ],
)
def test_it_covers_where_t_does_not_and_is_as_narrow_where_t_does(task, repeats, is_t_sound):
    found = simulate(task, 30, repeats, 1, 500)
    assert found.coverage >= 0.93
    assert found.width < 1.05 if is_t_sound else found.t_coverage < 0.85


def test_symmetric_differences_give_the_t_interval_with_repeats_as_one_problem():
    # From scipy.stats.ttest_rel.
    assert between([5, 50, 500, 5000], [6, 52, 503, 5004]) == pytest.approx((0.445740, 4.554260, 4, 0))
    assert between([[0] * 8] * 30, [[1] * 8, [0] * 8] * 15) == between([0] * 30, [1, 0] * 15)


def test_skew_widens_only_its_own_side():
    assert between([0] * 30, [1] * 6 + [0] * 24) == pytest.approx((0.048084, 0.383135, 6, 0), abs=1e-5)


@pytest.mark.parametrize("scale", [1, 100, 1e200])
def test_it_has_a_width_when_all_problems_tie_and_stays_in_range(scale):
    assert between([0, scale] * 15, [0, scale] * 15) == pytest.approx((-0.1 * scale, 0.1 * scale, 0, 0))
    assert between([0] * 30, [scale] * 30) == pytest.approx((0.9 * scale, scale, 30, 0))


def test_rounding_is_no_gain():
    assert between(*[[100000.1, 200000.7, 300000.3]] * 4)[2:] == (0, 0)
