import numpy as np
import pytest

from pangeo_fi.years.network.recombination import recombined


def runs(count):
    years = np.tile(np.arange(1850, 2050), count)
    x = np.c_[(years - 1850) / 20, np.random.default_rng(0).standard_normal(len(years))]
    return x.astype(np.float32), years


@pytest.mark.parametrize(("count", "wanted", "total"), [(2, 48, 2), (4, 48, 16), (16, 48, 48), (30, 48, 30), (8, 0, 8)])
def test_only_a_few_runs_are_added_to_and_the_real_ones_stay(count, wanted, total):
    x, years = runs(count)
    more, more_years = recombined((x, years), wanted, 0)
    assert (len(more), more.dtype) == (200 * total, np.float32)
    np.testing.assert_array_equal(more[: len(x)], x)
    np.testing.assert_array_equal(more_years, np.tile(years, total // count))


def test_copies_are_new_but_keep_the_trend_and_the_weather():
    x, years = runs(12)
    made, made_years = (part[len(x) :] for part in recombined((x, years), 48, 0))
    assert np.isin(made[:, 1], x[:, 1]).mean() < 0.01
    assert np.polyfit(made_years, made[:, 0], 1)[0] == pytest.approx(1 / 20, rel=0.02)
    assert made[:, 1].std() == pytest.approx(1.1, rel=0.05)
