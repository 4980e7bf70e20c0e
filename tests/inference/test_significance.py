"""The tests over many times and inputs, against SciPy and against draws in which nothing is true."""

import numpy as np
import pytest
from scipy import signal, stats

from pangeo_fi.inference import significance


def red(*shape, memory=0.7, seed=0):
    return signal.lfilter([1], [1, -memory], np.random.default_rng(seed).standard_normal(shape))


def test_no_draw_is_in_its_own_yardstick():
    values = red(2, 6, 3)
    above, variance = significance.departures(values)
    for draw in range(6):
        others = values[:, [other for other in range(1, 6) if other != draw]]
        np.testing.assert_allclose(above[:, draw], values[:, draw] - others.mean(1))
        np.testing.assert_allclose(variance[:, draw], others.var(1, ddof=1))


def test_q_values_are_those_of_scipy_and_skip_what_is_missing():
    p = np.random.default_rng(0).random((3, 40)) ** 3
    np.testing.assert_allclose(significance.false_discovery(p), stats.false_discovery_control(p, axis=1))
    holed = significance.false_discovery(np.insert(p, 5, np.nan, 1))
    np.testing.assert_allclose(holed, np.insert(stats.false_discovery_control(p, axis=1), 5, np.nan, 1))


def test_a_series_that_is_found_no_longer_raises_the_bar_for_the_rest():
    statistic = np.array([[2, 0, 0, 1], [9, 5, 5, 5], [0, 1, -1, 0]], float)
    np.testing.assert_array_equal(significance.step_down(statistic), [1 / 4, 1 / 4, 3 / 4])


@pytest.mark.parametrize("series", [1, 30])
def test_any_number_of_useless_series_pass_once_in_twenty(series):
    draws = red(1500, 1, series, 40, memory=0) * np.logspace(0, 3, series)[:, None]
    passed = [significance.step_down(significance.overall(one)).min() <= 0.05 for one in draws]
    assert 0.03 <= np.mean(passed) <= 0.061  # two standard errors above


def test_members_add_power_and_do_not_magnify_a_slight_bias():
    def passes(members, shift):
        draws = red(400, members, 1, 40, memory=0) + shift * (np.arange(40) == 0)
        return np.mean([significance.step_down(significance.overall(one)) <= 0.05 for one in draws])

    assert passes(50, 0.5) < 0.05
    assert passes(1, 2) < 0.7
    assert passes(10, 2) > 0.85


def test_pooled_p_values_are_uniform_and_reach_below_one_in_forty():
    p = significance.pooled(red(200, 40, 50) * np.linspace(1, 3, 50))
    np.testing.assert_allclose([(p <= level).mean() for level in (0.005, 0.05, 0.5)], [0.005, 0.05, 0.5], rtol=0.3)


@pytest.mark.parametrize("paired", [True, False])
def test_with_no_neighbours_the_comparison_is_students(paired):
    forced, calm = red(2, 5, 1) + 1, red(2, 5 if paired else 3, 1, seed=1)
    want = (stats.ttest_rel if paired else stats.ttest_ind)(forced, calm, axis=1, alternative="greater")
    np.testing.assert_allclose(significance.exceeds(forced, calm, paired), want.pvalue)


@pytest.mark.parametrize(("members", "others"), [(2, 2), (5, 5), (5, 1)])
@pytest.mark.parametrize("memory", [0, 0.95])
def test_borrowing_from_neighbours_keeps_the_level(members, others, memory):
    spread = 1 + 5 * (abs(np.arange(96) - 30) < 4)
    forced, calm = (spread * red(400, count, 96, memory=memory, seed=at) for at, count in enumerate([members, others]))
    p = significance.exceeds(forced, calm, paired=members == others)
    assert (p <= 0.05).mean() <= 0.05
    assert (significance.false_discovery(p) <= 0.05).any(1).mean() <= 0.072  # two standard errors above
