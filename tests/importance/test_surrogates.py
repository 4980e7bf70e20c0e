"""What a surrogate keeps of its input, and what it loses."""

import numpy as np
import pytest

from pangeo_fi.importance.surrogates import surrogates
from tests.planted import red

SEEDS = [[0, number] for number in range(200)]


def scores(times, memory):
    rng = np.random.default_rng(0)
    return red(rng.standard_normal((1, times, 3)), memory)[0] @ rng.standard_normal((3, 3)) + 1


def test_the_spectrum_and_the_covariance_stay_and_the_timing_goes():
    x = scores(60, 0.7)
    drawn = surrogates(x, SEEDS)
    np.testing.assert_allclose(abs(np.fft.rfft(drawn[0], axis=0)), abs(np.fft.rfft(x, axis=0)))
    np.testing.assert_allclose(np.cov(drawn[0].T), np.cov(x.T), atol=1e-12)
    assert abs(np.mean([np.corrcoef(one[:, 0], x[:, 0])[0, 1] for one in drawn])) < 0.05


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
