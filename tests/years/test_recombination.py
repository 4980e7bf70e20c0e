import numpy as np
import pytest

from pangeo_fi.years.network.perceptron import Samples
from pangeo_fi.years.network.recombination import past_the_ends, recombined


def runs(count):
    """A trend, and weather that is correlated between two inputs."""
    years = np.tile(np.arange(1850, 2050), count)
    weather = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.6], [0.6, 1]], len(years))
    return Samples(np.c_[(years - 1850) / 20, weather].astype(np.float32), years)


@pytest.mark.parametrize(("count", "wanted", "copies"), [(4, 240, 15), (16, 48, 2)])
def test_copies_make_up_the_runs_that_are_wanted(count, wanted, copies):
    samples = runs(count)
    made, made_years = recombined(samples, wanted, 0)
    assert (len(made), made.dtype) == (200 * count * copies, np.float32)
    np.testing.assert_array_equal(made_years, np.tile(samples.years, copies))


@pytest.mark.parametrize(("count", "wanted"), [(2, 48), (30, 48), (8, 0)])
def test_too_few_runs_and_enough_runs_get_no_copies(count, wanted):
    assert recombined(runs(count), wanted, 0) is None


def test_maps_past_the_ends_are_dated_the_further_out_the_more_they_have_changed():
    scores, years = past_the_ends(runs(40), 0)
    assert years.min() < 1840
    assert years.max() > 2059
    assert not ((years > 1852) & (years < 2047)).any()
    assert np.corrcoef(scores[years > 2000, 0], years[years > 2000])[0, 1] > 0.95


def test_copies_are_new_but_keep_the_trend_and_the_weather():
    x, _ = samples = runs(12)
    made, made_years = recombined(samples, 96, 0)
    assert np.isin(made[:, 1], x[:, 1]).mean() < 0.01
    assert np.polyfit(made_years, made[:, 0], 1)[0] == pytest.approx(1 / 20, rel=0.02)
    assert made[:, 1].std() == pytest.approx(1.1, rel=0.05)
    assert np.corrcoef(made[:, 1:].T)[0, 1] == pytest.approx(0.6, abs=0.05)


def test_years_that_too_few_runs_have_are_not_copied():
    x, years = runs(4)
    kept = (years < 2000) | (np.arange(len(years)) < 400)
    _, more_years = recombined(Samples(x[kept], years[kept]), 240, 0)
    assert more_years.max() == 1999
