"""The tests over many times and inputs, against SciPy and against draws in which nothing is true."""

import numpy as np
import pytest
from scipy import signal, stats

from pangeo_fi.inference import counterfactual, significance


def red(*shape, memory=0.7, seed=0):
    return signal.lfilter([1], [1, -memory], np.random.default_rng(seed).standard_normal(shape))


def test_a_series_that_is_found_no_longer_raises_the_bar_for_the_rest():
    statistic = np.array([[2, 0, 0, 1], [9, 5, 5, 5], [0, 1, -1, 0]], float)
    np.testing.assert_array_equal(significance.step_down(statistic), [1 / 4, 1 / 4, 3 / 4])


@pytest.mark.parametrize("series", [1, 30])
def test_any_number_of_idle_links_pass_once_in_twenty(series):
    scores = red(series, 40, memory=0)
    each_as_the_real_one = [significance.step_down(np.roll(scores, draw, 1)).min() <= 0.05 for draw in range(40)]
    assert sum(each_as_the_real_one) == 2


def passes(strengths):
    return np.mean([significance.step_down(significance.pooled(one)[None]) <= 0.05 for one in strengths])


def test_members_add_power_and_do_not_magnify_a_slight_bias():
    real = np.arange(200) == 0
    assert passes(red(200, 50, 200, memory=0) + 0.5 * real) < 0.05
    assert passes(red(200, 1, 200, memory=0) + 1.8 * real) < 0.6
    assert passes(red(200, 10, 200, memory=0) + 1.8 * real) > 0.9


def test_members_that_repeat_one_another_count_as_one():
    one = red(1, 200, memory=0)
    np.testing.assert_allclose(significance.pooled(np.repeat(one, 9, 0)), significance.pooled(one))


@pytest.mark.parametrize("paired", [True, False])
def test_with_no_neighbours_the_comparison_is_students(paired):
    forced, calm = red(2, 5, 1) + 1, red(2, 5 if paired else 3, 1, seed=1)
    want = (stats.ttest_rel if paired else stats.ttest_ind)(forced, calm, axis=1, alternative="greater")
    np.testing.assert_allclose(counterfactual.exceeds(forced, calm, paired), want.pvalue)


@pytest.mark.parametrize(("members", "others"), [(2, 2), (5, 5), (5, 1)])
@pytest.mark.parametrize("memory", [0, 0.95])
def test_borrowing_from_neighbours_keeps_the_level(members, others, memory):
    spread = 1 + 5 * (abs(np.arange(96) - 30) < 4)
    forced, calm = (spread * red(400, count, 96, memory=memory, seed=at) for at, count in enumerate([members, others]))
    p = counterfactual.exceeds(forced, calm, paired=members == others)
    assert (p <= 0.05).mean() <= 0.05
    assert (stats.false_discovery_control(p, axis=1) <= 0.05).any(1).mean() <= 0.072  # two standard errors above
