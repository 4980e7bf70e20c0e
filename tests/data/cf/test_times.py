import cftime
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import pangeo_fi as pfi
from pangeo_fi.data.cf import times

CALENDARS = ["standard", "proleptic_gregorian", "julian", "noleap", "all_leap", "360_day"]


def stored(time, bounds=None, units="days since 2000-01-01", calendar="noleap", **attrs):
    """A series as it is in a file, whose values count its records."""
    ds = xr.Dataset(
        {"x": ("time", np.arange(len(time), dtype=float))},
        {"time": ("time", time, {"units": units, "calendar": calendar, "bounds": "tb"})},
        attrs,
    )
    return ds if bounds is None else ds.assign(tb=(("time", "two"), bounds))


def labels(ds):
    return [times.label(stamp) for stamp in ds.time.values]


@given(
    st.sampled_from(CALENDARS),
    st.sampled_from([1, 850, 1677, 1850, 2261, 2299]),
    st.sampled_from([0, 0.5, 0.99, 1]),
    st.integers(1, 30),
    st.booleans(),
)
def test_months_are_found_in_any_calendar_and_year_wherever_they_are_stamped(calendar, year, place, count, decoded):
    units = f"days since {year:04}-01-01"
    starts = [cftime.datetime(year + n // 12, n % 12 + 1, 1, calendar=calendar) for n in range(count + 1)]
    edges = cftime.date2num(starts, units, calendar).astype(float)
    bounds = np.stack([edges[:-1], edges[1:]], 1) if place == 1 or count == 1 else None
    ds = stored(edges[:-1] + place * np.diff(edges), bounds, units, calendar)
    if decoded:
        ds = xr.decode_cf(ds, decode_times=xr.coders.CFDatetimeCoder(use_cftime=True))
    time = pfi.open_fields(ds).time
    assert labels(time) == [f"{start.year:04}-{start.month:02}" for start in starts[:-1]]
    assert times.periods(time).tolist() == list(range(12 * year, 12 * year + count))
    assert time.dtype.kind == "M" or times.calendar(time) == calendar


@pytest.mark.parametrize(
    ("freq", "expected"),
    [
        ("YS", "year"),
        ("YE", "year"),
        ("QS-DEC", "season"),
        ("MS", "month"),
        ("ME", "month"),
        ("2D", np.timedelta64(48, "h")),
        ("28D", np.timedelta64(28, "D")),
        ("6h", np.timedelta64(6, "h")),
    ],
)
@pytest.mark.parametrize("calendar", ["standard", "noleap"])
def test_frequency_and_periods(freq, expected, calendar):
    time = xr.date_range("1991-01-01", periods=20, freq=freq, calendar=calendar)
    assert times.frequency(time) == expected
    assert (np.diff(times.periods(time)) == 1).all()
    times.require_regular(time, "x")


def test_a_gap_is_named():
    months = xr.date_range("1991-01", periods=24, freq="MS").delete([5, 6])
    with pytest.raises(
        pfi.InputError, match="gap in the times of tas: 2 months are missing between 1991-05 and 1991-08"
    ):
        times.require_regular(months, "tas")
    with pytest.raises(pfi.InputError, match="49 years are missing between 1900 and 1950"):
        times.require_regular(np.r_[1890:1901, 1950:1960], "tas")
    with pytest.raises(pfi.InputError, match="1 step is missing between 1991-01-02 and 1991-01-04"):
        times.require_regular(xr.date_range("1991-01-01", periods=9).delete(2), "tas")
    with pytest.raises(pfi.InputError, match="out of order"):
        times.require_regular(months[::-1], "tas")


def test_annual_stamps_that_drift_across_new_year_keep_one_to_a_year():
    ds = pfi.open_fields(stored(2.0 + 365 * np.arange(40), calendar="standard"))
    assert ds.time.dt.year.values.tolist() == list(range(2000, 2040))


def test_daily_means_stamped_at_their_end_lose_the_initial_state():
    ds = pfi.open_fields(stored([0.0, 1, 2, 3], [[0, 0], [0, 1], [1, 2], [2, 3]]))
    assert ds.time.dt.day.values.tolist() == [1, 2, 3]
    assert ds.x.values.tolist() == [1, 2, 3]


def test_bounds_left_over_from_before_an_edit_of_time_are_ignored():
    assert labels(pfi.open_fields(stored([3665.0, 3695], [[0, 31], [31, 59]]))) == ["2010-01", "2010-02"]


def test_model_output_that_lost_its_bounds_needs_to_be_told():
    ds = stored([31.0, 59, 90], source="CAM")
    with pytest.raises(pfi.InputError, match=r'lost its time bounds.*stamps="end"'):
        pfi.open_fields(ds)
    assert labels(pfi.open_fields(ds, stamps="end")) == ["2000-01", "2000-02", "2000-03"]
    assert labels(pfi.open_fields(ds, stamps="inside")) == ["2000-02", "2000-03", "2000-04"]


@pytest.mark.parametrize(
    ("ds", "message"),
    [
        (stored([0.5, 1.5], units="months since 1960-01-01"), "'months since 1960-01-01'"),
        (stored([0.0, 9.96921e36]), "missing or are not dates"),
        (stored([0.0, np.nan]), "missing or are not dates"),
        (stored(np.empty(0)), "holds no times"),
        (stored([0.0, 31]).drop_vars("time"), "time dimension but no dates"),
    ],
)
def test_times_that_cannot_be_read(ds, message):
    with pytest.raises(pfi.InputError, match=message):
        pfi.open_fields(ds)


def test_plain_years_can_be_declared():
    assert times.span(pfi.open_fields(stored([1850, 1851], units=""), time_units="years").time) == "1850 to 1851"


@pytest.mark.parametrize("calendar", ["standard", "360_day"])
def test_a_period_includes_both_ends_whole(calendar):
    time = xr.date_range("1990-01", periods=48, freq="MS", calendar=calendar)
    periods = [(1991, "1992"), ("1991-06", "1991-06"), (None, "1990-03-15"), ("1993-12-01", None)]
    assert [times.within(time, period).sum() for period in periods] == [24, 1, 3, 1]
    for period, message in [
        ("1991", "start and an end"),
        ((1992, 1991), "after it ends"),
        (("1991-13", None), "not a"),
    ]:
        with pytest.raises(pfi.InputError, match=message):
            times.within(time, period)
