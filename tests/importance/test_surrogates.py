"""What a surrogate keeps of its input, and what it loses."""

import numpy as np
import pytest

from pangeo_fi.importance import null_band
from tests.planted import red

SEEDS = [[0, number] for number in range(200)]


def surrogates(*args, **keywords):
    return null_band.surrogates(*args, **keywords).swapaxes(0, 1)


def scores(times, memory):
    rng = np.random.default_rng(0)
    return red(rng.standard_normal((1, times, 3)), memory)[0] @ rng.standard_normal((3, 3)) + 1


def test_the_memory_and_the_covariance_stay_and_the_timing_goes():
    x = scores(600, 0.7)
    drawn = surrogates(x, SEEDS)
    for lag in (0, 1, 3):
        want = np.corrcoef(x[lag:].T, x[: 600 - lag].T)
        found = np.mean([np.corrcoef(one[lag:].T, one[: 600 - lag].T) for one in drawn], axis=0)
        np.testing.assert_allclose(found, want, atol=0.03)
    time = np.arange(600)
    without_trend = x[:, 0] - np.polynomial.Polynomial.fit(time, x[:, 0], 10)(time)
    assert abs(np.mean([np.corrcoef(one[:, 0], without_trend)[0, 1] for one in drawn])) < 0.05


def test_a_slow_curve_stays():
    time = np.linspace(0, 1, 120)
    x = scores(120, 0.3) + 5 * time[:, None] ** 3
    np.testing.assert_allclose(np.polyfit(time, surrogates(x, SEEDS[:1])[0], 3), np.polyfit(time, x, 3))


@pytest.mark.parametrize("times", [23, 95, 100])
def test_the_mean_of_each_month_and_the_variance_stay(times):
    x = scores(times, 0.3)
    drawn = surrogates(x, SEEDS[:2], cycle=12)
    assert not np.allclose(drawn[0], drawn[1])
    np.testing.assert_allclose(drawn.var(1).sum(1), x.var(0).sum())
    for month in range(12):
        np.testing.assert_allclose(drawn[0, month::12].mean(0), x[month::12].mean(0))


def test_the_parts_of_a_surrogate_add_up_to_it():
    x, part = scores(50, 0.8), scores(50, 0.1)
    parts = [surrogates(x, SEEDS[:2], 12, one) for one in (part, x - part)]
    np.testing.assert_allclose(sum(parts), surrogates(x, SEEDS[:2], 12))


@pytest.mark.parametrize("x", [np.zeros((30, 2)), np.ones((1, 2)), np.eye(2)], ids=["constant", "one time", "two"])
def test_what_has_no_phases_is_left_as_it_is(x):
    np.testing.assert_allclose(surrogates(x, SEEDS[:1], 12)[0], x, atol=1e-12)
