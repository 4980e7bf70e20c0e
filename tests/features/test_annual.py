import dask
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import pangeo_fi as pfi


def series(start="1999-01-01", periods=48, freq="MS", calendar="standard"):
    time = xr.date_range(start, periods=periods, freq=freq, calendar=calendar, use_cftime=calendar != "standard")
    values = 280 + np.random.default_rng(0).standard_normal((2, periods, 3))
    return xr.DataArray(values, {"time": time}, ("member", "time", "region"), "tas", {"units": "K"})


def by_month_length(da):
    days = da["time"].dt.days_in_month
    return ((da * days).groupby("time.year").sum(skipna=False) / days.groupby("time.year").sum()).transpose(
        "member", ...
    )


@pytest.mark.parametrize("calendar", ["standard", "noleap", "360_day", "julian"])
def test_months_weigh_by_their_length_in_the_calendar(calendar):
    da = series(calendar=calendar)
    ours = pfi.annual_means(da)
    assert (ours.name, ours.attrs, ours.dims) == ("tas", {"units": "K"}, ("member", "year", "region"))
    xr.testing.assert_allclose(ours, by_month_length(da), rtol=1e-14)


@given(st.lists(st.integers(1, 47), unique=True))
def test_any_chunks_give_the_same_numbers(cuts):
    da = series().astype("float32")
    ours = pfi.annual_means(da.chunk(time=tuple(np.diff([0, *sorted(cuts), 48]).tolist())))
    assert ours.dtype == np.float32
    xr.testing.assert_identical(ours.compute(), pfi.annual_means(da))


def test_nothing_is_read():
    with dask.config.set(scheduler=lambda *args, **kwargs: pytest.fail("computed")):
        assert pfi.annual_means(series().chunk(time=1).to_dataset())["tas"].chunks is not None


def test_part_of_a_year_is_never_taken_for_the_whole():
    da = series("1998-12-01", 50).drop_sel(time="2001-07-01")
    da.loc[{"time": "2000-02-01", "region": 0}] = np.nan
    ours = pfi.annual_means(da.isel(time=slice(None, None, -1)))
    assert ours["year"].values.tolist() == [1999, 2000, 2002]
    assert int(ours.isnull().sum()) == 2
    xr.testing.assert_allclose(ours, by_month_length(da).sel(year=[1999, 2000, 2002]))


def test_days_weigh_the_same():
    da = series(periods=365 + 366 + 100, freq="D")
    xr.testing.assert_allclose(pfi.annual_means(da), da.groupby("time.year").mean().sel(year=[1999, 2000]))


def test_time_bounds_say_which_year_a_month_is_in():
    da = series()
    ends = xr.date_range("1999-02-01", periods=48, freq="MS")
    ds = da.assign_coords(time=ends).to_dataset().assign(time_bnds=(("time", "nbnd"), np.c_[da["time"], ends]))
    xr.testing.assert_allclose(pfi.annual_means(ds), by_month_length(da).to_dataset(name="tas"))


def test_annual_data_keep_their_values():
    da = series(periods=5, freq="YS-JUL")
    ours = pfi.annual_means(da)
    assert ours["year"].values.tolist() == list(range(1999, 2004))
    np.testing.assert_array_equal(ours, da)
    xr.testing.assert_identical(pfi.annual_means(ours), ours)


@pytest.mark.parametrize(
    ("da", "message"),
    [
        (series(periods=11), "No calendar year is complete between 1999-01 and 1999-11"),
        (series().isel(time=[*range(48), 5]), "1999-06 is in the data twice"),
        (series(freq="QS-DEC"), "seasonal means"),
        (series().isel(time=0), "need a `time` or `year` coordinate"),
    ],
)
def test_what_has_no_annual_mean_is_refused(da, message):
    with pytest.raises(pfi.InputError, match=message):
        pfi.annual_means(da)
