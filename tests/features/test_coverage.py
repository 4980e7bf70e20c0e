import numpy as np
import pytest

import pangeo_fi as pfi
from pangeo_fi.features.coverage import gaps, is_absent
from tests.samples import field

WHOLE = field(np.random.default_rng(0).standard_normal((120, 18, 4)))


def summary(da):
    reductions = pfi.Reductions(da.to_dataset())
    weights = reductions.weights("v", None)
    return reductions.map_runs(lambda run: reductions.decompose("v", run, 2, weights), {}, "")[0][0]


@pytest.mark.parametrize("years", [1, 3, 7])
def test_times_that_lack_most_of_the_area_are_gaps_even_if_most_times_do(years):
    lacking = WHOLE.time.dt.year < 1990 + years
    np.testing.assert_array_equal(gaps(summary(WHOLE.where(~lacking | (WHOLE.lat > 60)))), lacking)


def test_holes_are_measured_by_area_whatever_the_weights():
    lacking = WHOLE.time.dt.year == 1992
    found = summary(WHOLE.where(~lacking | (abs(WHOLE.lat) < 40)).where(WHOLE.lon > 0))
    assert not gaps(found).any()  # although most cells are missing
    np.testing.assert_allclose(found["coverage"], np.where(lacking, np.sin(np.deg2rad(40)), 1))
    np.testing.assert_allclose(found["area"], 0.75)


def test_a_hole_that_comes_with_the_season_is_usual():
    found = summary(WHOLE.where((WHOLE.time.dt.month != 9) | (WHOLE.lat > 60)))
    assert (found["coverage"] == 1).all()
    assert found["missing"] == 10 * 15 * 4


def test_only_a_run_with_no_values_is_absent():
    assert is_absent(summary(WHOLE * np.nan))
    assert not is_absent(summary(WHOLE * 0))
