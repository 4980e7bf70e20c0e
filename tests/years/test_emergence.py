import numpy as np
import pytest
import scipy.signal
import xarray as xr

import pangeo_fi as pfi
from tests.year_samples import fitted, models

YEARS = np.arange(1850, 2025)


def predicted(*late_periods):
    """A run that is taken for 1880, but for 1900 in 1870 and for 1950 in the periods given."""
    run = xr.DataArray(np.full(len(YEARS), 1880.0), {"year": YEARS}, attrs={"baseline": [1850, 1900]})
    run.loc[1870] = 1900
    for first, last in late_periods:
        run.loc[first:last] = 1950
    return run


@pytest.mark.parametrize(
    ("periods", "expected"),
    [
        ([(1990, 2024)], 1990),
        ([(1940, 1980), (1990, 2024)], 1990),
        ([(2020, 2024)], 2020),
        ([(2021, 2024)], np.nan),
        ([(1940, 2023)], np.nan),
        ([], np.nan),
    ],
)
def test_a_run_emerges_when_it_leaves_the_range_of_its_baseline_for_good(periods, expected):
    found = pfi.time_of_emergence(predicted(*periods))
    np.testing.assert_equal(found.item(), expected)
    assert (found["baseline_start"], found["baseline_end"], found["threshold"]) == (1850, 1900, 1900)


def test_a_late_record_is_judged_against_its_first_years_and_says_so():
    found = pfi.time_of_emergence(predicted((1990, 2024)).sel(year=slice(1940, None)))
    assert (found, found["baseline_start"], found["baseline_end"]) == (1990, 1940, 1969)
    assert pfi.time_of_emergence(predicted((1990, 2024)), baseline=(1979, 2008)).isnull()
    assert pfi.time_of_emergence(predicted((2018, 2024)).sel(year=slice(2016, None)))["threshold"].isnull()


def test_a_scenario_goes_on_from_its_historical_run():
    run = predicted((1990, 2024))
    apart = xr.concat([run.where(run["year"] < 2015), run.where(run["year"] >= 2015)], "experiment_id")
    found = pfi.time_of_emergence(apart.assign_coords(experiment_id=["historical", "ssp585"]))
    assert found.values.tolist() == [1990, 1990]


def test_weather_alone_seldom_emerges():
    red_noise = scipy.signal.lfilter([1], [1, -0.6], np.random.default_rng(0).standard_normal((500, len(YEARS))))
    runs = xr.DataArray(1880 + 15 * red_noise, {"year": YEARS}, ("member", "year"))
    assert pfi.time_of_emergence(runs).notnull().mean() < 0.01


def test_a_fitted_network_holds_the_emergence_of_each_run():
    net = fitted()
    for name, run in net["predicted_year"].to_pandas().iterrows():
        within = run[run <= run.loc[1850:1900].max()]
        assert net["emergence"].sel(source_id=name) == within.index[-1] + 1
    again = pfi.time_of_emergence(pfi.predict_years(net, models()))
    assert again.sel(source_id="model-05") == net["emergence"].sel(source_id="model-05")


def test_the_wrong_result_is_named():
    with pytest.raises(pfi.InputError, match="holds no predicted years"):
        pfi.time_of_emergence(models())
