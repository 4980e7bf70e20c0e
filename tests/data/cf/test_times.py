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
        (stored([0.5, 1.5], units="months since the start"), 'time_units="months since YYYY-MM-DD"'),
        (stored([0, 1], units=""), 'time_units="UNIT since YYYY-MM-DD"'),
        (stored([2000, 1999], units="years BP"), "'years BP'"),
        (stored([19910215, 19910230], units="YYYYMMDD"), "Year 1991, month 2, day 30 in .* is not a date"),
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
    assert times.span(pfi.open_fields(stored([850, 851], units=""), time_units="years").time) == "0850 to 0851"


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


@pytest.mark.parametrize(
    ("time", "units", "calendar"),
    [
        ([11, 12, 13], "months since 1990-01-01", "standard"),
        ([371.5, 372.5, 373.5], "months since 1960-01-01", "360"),
        ([0, 1, 2], "month since 1990-12-16 12:00", "noleap"),
        ([-1, 0, 1], "months since 1991", "standard"),
        (np.float32([1691, 1692, 1693]) / 12, "years since 1850-01-01", "standard"),
        (np.arange(3) + 12 * 1991 - 1, "Months Since 0000-01-01", "standard"),
        (["199012", "199101", "199102"], "", "standard"),
        ([199012, 199101, 199102], "YYYYMM", "standard"),
        ([199012, 199101, 199102], "", "standard"),
        ([19901230, 19910130, 19910230], "yyyymmdd", "360_day"),
        ([19901216.5, 19910116.5, 19910215], "day as %Y%m%d.%f", "standard"),
        ([1990121512, 1991011512, 1991021512], "1", "standard"),
        ([1990.958, 1991.042, 1991.125], "decimal year", "standard"),
        ([1990.917, 1991, 1991.083], "", "standard"),
        (["1990-12", "1991-01", "1991-02"], "", "standard"),
    ],
)
def test_months_written_in_other_ways(time, units, calendar):
    assert labels(pfi.open_fields(stored(time, None, units, calendar))) == ["1990-12", "1991-01", "1991-02"]


@pytest.mark.parametrize("name", ["year", "Years", "yr", "TIME"])
def test_years_under_other_names(name):
    assert times.span(pfi.open_fields(xr.Dataset({"x": (name, [1.0, 2])}, {name: [1850, 1851]})).time) == "1850 to 1851"


def test_years_and_dates_on_a_dimension_with_another_name():
    for coords in [{"t": ("t", [1850, 1851], {"units": "yr"})}, {"year": ("t", [1850, 1851])}, {"t": [185001, 185101]}]:
        assert times.span(pfi.open_fields(xr.Dataset({"x": ("t", [1.0, 2])}, coords)).time) == "1850 to 1851"
    leads = xr.Dataset({"x": ("lead", [1.0, 2])}, {"lead": ("lead", [1, 2], {"units": "years"})})
    assert pfi.open_fields(leads).x.dims == ("lead",)


@pytest.mark.parametrize("freq", ["YS", "MS", "D", "6h"])
def test_bounds_halfway_between_the_stamps_move_nothing(freq):
    stamps = xr.date_range("1991-01-01", periods=16, freq=freq)
    days = ((stamps - stamps[0]) / np.timedelta64(1, "D")).values
    halfway = (days[1:] + days[:-1]) / 2
    ds = stored(days[1:-1], np.stack([halfway[:-1], halfway[1:]], 1), "days since 1991-01-01", "standard")
    np.testing.assert_array_equal(pfi.open_fields(ds).time, stamps[1:-1])


def test_hourly_means_stamped_at_their_end():
    ds = pfi.open_fields(stored([1, 2, 3], units="hours since 2000-01-01"), stamps="end")
    assert labels(ds) == ["2000-01", "2000-01-01 01:00", "2000-01-01 02:00"]


@pytest.fixture
def forecasts():
    """As cfgrib gives them: each starts on the evening before its month."""
    starts = xr.date_range("1991-01", periods=3, freq="MS") - np.timedelta64(6, "h")
    time = ("time", starts, {"standard_name": "forecast_reference_time"})
    return xr.Dataset({"x": ("time", [1.0, 2, 3])}, {"time": time, "step": np.timedelta64(12 * 3600, "s")})


def test_a_forecast_is_for_its_valid_time(forecasts, tmp_path):
    with_valid_time = forecasts.assign_coords(valid_time=(forecasts.time + forecasts.step).drop_attrs().variable)
    for number, ds in enumerate([forecasts, with_valid_time, with_valid_time.drop_vars("step")]):
        ds.to_netcdf(path := tmp_path / f"{number}.nc")
        assert labels(pfi.open_fields(ds)) == labels(pfi.open_fields(path)) == ["1991-01", "1991-02", "1991-03"]


def test_forecasts_with_no_single_time_are_refused(forecasts):
    steps = forecasts.drop_vars("step").expand_dims(step=np.array([6, 12], "m8[h]").astype("m8[s]"))
    with pytest.raises(pfi.InputError, match="starts of forecasts"):
        pfi.open_fields(steps)
    ends = xr.date_range("1991-02", periods=3, freq="MS")
    monthly_means = forecasts.assign_coords(valid_time=("time", ends), step=("time", ends - forecasts.indexes["time"]))
    with pytest.raises(pfi.InputError, match=r'a month or more ahead.*stamps="end"'):
        pfi.open_fields(monthly_means)


@pytest.mark.parametrize(("calendars", "day"), [(("360_day", "standard"), 30), (("standard", "noleap"), 15)])
def test_a_calendar_that_changes_between_files_of_one_month(calendars, day):
    files = [stored([0], None, f"days since 1991-{month:02}-{day}", calendars[month > 3]) for month in range(1, 7)]
    assert labels(pfi.open_fields(files)) == [f"1991-{month:02}" for month in range(1, 7)]


def test_a_calendar_that_changes_between_daily_files_keeps_the_dates():
    files = [
        stored(np.arange(3), None, "days since 1991-12-29"),
        stored([0, 1], None, "days since 1992-01-01", "standard"),
    ]
    np.testing.assert_array_equal(pfi.open_fields(files).time, xr.date_range("1991-12-29", periods=5))
