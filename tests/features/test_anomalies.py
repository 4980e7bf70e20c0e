import dask
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import pangeo_fi as pfi
from pangeo_fi.features.anomalies import anomalies_until
from tests import direct
from tests.samples import field

rng = np.random.default_rng(0)
RAW = field(280 + 3 * rng.standard_normal((2, 50, 4, 6)), runs=["member"])
BASE = field(275 + 2 * rng.standard_normal((2, 40, 4, 6)), start="1850-03", runs=["member"])


def expected(raw, baseline=None):
    baseline = raw if baseline is None else baseline
    return direct.anomalies(raw.values, raw.time.dt.month.values, baseline.values, baseline.time.dt.month.values)


def refuse(*args, **kwargs):
    raise AssertionError("computed")


@given(st.sampled_from([1, 5, 12, 50, (3, 40, 7)]), st.integers(1, 4), st.integers(1, 2), st.sampled_from([400, 2**29]))
@pytest.mark.slow
def test_any_chunks_and_any_memory_give_the_same_anomalies(time, lat, member, budget):
    with dask.config.set({"pangeo-fi.memory-budget": budget}):
        with dask.config.set(scheduler=refuse):
            own = pfi.anomalies(RAW.chunk(time=time, lat=lat, member=member))
            other = pfi.anomalies(RAW.chunk(time=time, lat=lat, member=member), BASE.chunk(time=1, lon=4))
        for m in range(2):
            np.testing.assert_allclose(own[m], expected(RAW[m]), atol=1e-10)
            np.testing.assert_allclose(other[m], expected(RAW[m], BASE[m]), atol=1e-10)


def test_fields_in_memory_stay_there_in_their_own_order():
    z = pfi.anomalies(RAW.transpose("lon", "time", "member", "lat").to_dataset())["v"]
    assert z.chunks is None
    assert z.dims == ("lon", "time", "member", "lat")
    np.testing.assert_allclose(z.transpose(*RAW.dims)[0], expected(RAW[0]), atol=1e-10)


def test_no_seasons_no_scaling_and_a_period():
    np.testing.assert_allclose(
        pfi.anomalies(RAW, by=None), (RAW - RAW.mean("time")) / RAW.std("time", ddof=1), atol=1e-10
    )
    np.testing.assert_allclose(pfi.anomalies(RAW, by=None, standardize=False), RAW - RAW.mean("time"), atol=1e-10)
    early = RAW[0].sel(time=slice("1990", "1992"))
    np.testing.assert_allclose(pfi.anomalies(RAW[0], period=("1990", "1992")), expected(RAW[0], early), atol=1e-10)


def test_members_pair_by_label_and_a_lone_baseline_serves_all():
    xr.testing.assert_allclose(pfi.anomalies(RAW, BASE.isel(member=[1, 0])), pfi.anomalies(RAW, BASE))
    np.testing.assert_allclose(pfi.anomalies(RAW[1], BASE), expected(RAW[1], BASE[1]), atol=1e-10)
    lone = BASE.isel(member=0, drop=True)
    np.testing.assert_allclose(pfi.anomalies(RAW.chunk(member=1), lone)[1], expected(RAW[1], lone), atol=1e-10)
    with pytest.raises(pfi.InputError, match=r"'member': 2 has no single partner .* 1, 7"):
        pfi.anomalies(RAW, BASE.assign_coords(member=[1, 7]))


def test_a_baseline_is_brought_to_the_same_units_and_order_of_cells():
    other = (BASE - 273.15).isel(lat=slice(None, None, -1)).assign_attrs(units="degC")
    other["lat"] = other.lat + 1e-6
    np.testing.assert_allclose(pfi.anomalies(RAW.assign_attrs(units="K"), other), pfi.anomalies(RAW, BASE), atol=1e-9)
    with pytest.raises(pfi.InputError, match="not on the grid"):
        pfi.anomalies(RAW, BASE.assign_coords(lon=BASE.lon + 1))


def test_a_baseline_with_no_spread_gives_way_to_the_runs_own_and_then_to_zero():
    aerosol = abs(RAW[0] - 280)
    aerosol[:, 0] = 0
    z = pfi.anomalies(aerosol, 0 * BASE[0], by=None)
    np.testing.assert_allclose(z[:, 1:], (aerosol / aerosol.std("time", ddof=1))[:, 1:])
    assert (z[:, 0] == 0).all()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_rounding_noise_is_not_blown_up(dtype):
    sun = RAW[0].astype(dtype)
    sun[:, 0] = 1e-9 * rng.standard_normal(sun[:, 0].shape)
    sun[:, 1] = np.where(
        rng.random(sun[:, 1].shape) < 0.5, 300, np.nextafter(np.dtype(dtype).type(300), 400, dtype=dtype)
    )
    z = pfi.anomalies(sun.chunk(lat=1))
    assert (z[:, :2] == 0).all()
    np.testing.assert_allclose(z[:, 2:], expected(sun[:, 2:]), atol=1e-5)


def test_float32_with_a_large_mean_keeps_the_float64_answer():
    pressure = (1e5 + RAW[0]).astype("float32")
    z = pfi.anomalies(pressure.chunk(time=7))
    assert z.dtype == "float32"
    np.testing.assert_allclose(z, expected(pressure), atol=1e-6)


def test_missing_values_stay_missing_and_out_of_the_climatology():
    raw = RAW[0].copy()
    raw[:, 0, 0], raw[3, 1, 1] = np.nan, np.nan
    grouped = raw.groupby("time.month")
    want = (grouped - grouped.mean()).groupby("time.month") / grouped.std(ddof=1)
    np.testing.assert_allclose(pfi.anomalies(raw.chunk(time=5)), want, atol=1e-10)


def test_mistakes_are_named():
    with pytest.raises(pfi.InputError, match="too short for a standard deviation: it has 1 time in July"):
        pfi.anomalies(RAW.isel(time=slice(18)))
    with pytest.raises(pfi.InputError, match="0 times"):
        pfi.anomalies(RAW, period=("1700", "1710"))
    with pytest.raises(pfi.InputError, match="no baseline variable 'v'"):
        pfi.anomalies(RAW.to_dataset(), BASE.to_dataset(name="w"))
    with pytest.raises(pfi.InputError, match="`by` is 'month'"):
        pfi.anomalies(RAW, by="monthly")


def test_the_graph_grows_with_the_chunks_and_no_faster():
    def tasks(times):
        lazy = field(dask.array.zeros((times, 720, 1440), chunks=(1, -1, -1), dtype="float32"))
        return len(pfi.anomalies(lazy).__dask_graph__())

    assert tasks(2400) < 10.5 * tasks(240)


def test_a_trend_is_fitted_with_the_annual_cycle_and_leaves_nothing():
    step = xr.DataArray(np.arange(50.0), {"time": RAW.time})
    warming = RAW + (0.3 * step - 0.004 * step**2) * (1 + RAW.lat / 90) + 9 * np.sin(step * np.pi / 6)
    warming[0, 7:20, 1, 1] = np.nan
    found = pfi.anomalies(warming.chunk(time=7), standardize=False, detrend=2).values
    design = np.column_stack([np.eye(12)[np.arange(50) % 12], step, step**2])
    for member, row, column in [(0, 1, 1), (1, 3, 2)]:
        series = warming.values[member, :, row, column]
        known = np.isfinite(series)
        residual = series - design @ np.linalg.lstsq(design[known], series[known])[0]
        np.testing.assert_allclose(found[member, :, row, column], residual, atol=1e-7)


def test_a_run_and_its_baseline_each_lose_their_own_trend():
    tilted = [da + np.linspace(-slope, slope, da.sizes["time"])[:, None, None] for da, slope in [(RAW, 9), (BASE, -4)]]
    xr.testing.assert_allclose(pfi.anomalies(*tilted, detrend=1), pfi.anomalies(RAW, BASE, detrend=1), atol=1e-7)


def test_a_trend_fitted_for_training_sees_no_later_time():
    changed = RAW + 50 * (RAW.time > RAW.time[39])
    first, second = (anomalies_until(da, 40, detrend=1)[:, :40] for da in (RAW, changed))
    xr.testing.assert_allclose(first, second)


def test_polar_night_gets_no_trend_from_the_summers():
    sun = (RAW[0] + np.arange(50)[:, None, None]).where(RAW.time.dt.month > 2, 0)
    assert not pfi.anomalies(sun, detrend=1).sel(time=RAW.time.dt.month <= 2).any()


@pytest.mark.parametrize("degree", [-1, 1.5, True, "linear", 11])
def test_a_trend_needs_a_degree(degree):
    with pytest.raises(pfi.InputError, match="`detrend` is the degree"):
        pfi.anomalies(RAW, detrend=degree)


def test_a_trend_needs_more_times_than_terms():
    with pytest.raises(pfi.InputError, match="too short for a trend of degree 3: it has 4 times to fit, and needs 5"):
        pfi.anomalies(RAW[:, :4], by=None, detrend=3)


def weather(calendar, years, freq="D"):
    """Values with a known annual cycle of mean and of spread, and the noise in them."""
    time = xr.date_range("2001", str(2001 + years), freq=freq, calendar=calendar, inclusive="left")
    dates = xr.DataArray(time, {"time": time}).dt
    angle = (2 * np.pi * (dates.dayofyear - 1) / dates.days_in_year).values[:, None, None]
    noise = np.random.default_rng(1).standard_normal((len(time), 2, 3))
    daily_cycle = 6 * np.sin(dates.hour.values * np.pi / 12)[:, None, None]
    values = 280 + 15 * np.cos(angle) + 2 * np.sin(2 * angle) + daily_cycle + (3 + 1.5 * np.cos(angle)) * noise
    return field(values, start="2001", freq=freq, calendar=calendar), noise


@pytest.mark.parametrize(
    ("calendar", "freq", "dtype"),
    [("standard", "D", "float64"), ("360_day", "D", "float32"), ("noleap", "6h", "float32")],
)
def test_daily_and_finer_data_get_a_smooth_cycle_of_mean_and_spread(calendar, freq, dtype):
    raw, noise = weather(calendar, 12, freq)
    raw[100:160, 0, 0] = np.nan
    z = pfi.anomalies(raw.astype(dtype).chunk(time=1000)).values
    # Monthly means would be off by 0.4, and one spread for the whole year by 0.3.
    assert np.sqrt(np.nanmean((z - noise) ** 2)) < 0.08
    assert np.isnan(z).sum() == 60


def test_a_daily_polar_night_has_no_anomaly():
    raw, _ = weather("noleap", 4)
    night = raw.time.dt.dayofyear <= 90
    z = pfi.anomalies((raw - 250).where(~night, 0))
    assert not z.sel(time=raw.time.dt.dayofyear <= 80).any()


def test_a_few_ice_cells_do_not_take_over_the_first_eof(shared):
    sst = pfi.open_fields(shared / "cases/observations/ersstv5_2010_2020.nc")["sst"].load()
    e = pfi.eofs(pfi.anomalies(sst, period=("2010", "2014")), 1, center=False)
    assert np.sort(np.nan_to_num(e.patterns.values.ravel()) ** 2)[-5:].sum() < 0.02


@pytest.mark.parametrize("extent", [slice(None), slice(2)], ids=["everywhere", "in a few cells"])
def test_an_eruption_keeps_its_size_while_a_quiet_cell_is_restrained(extent):
    calm, forced = (field(rng.standard_normal((120, 10, 12))) for _ in range(2))
    forced[60:80, 5, extent] += 200
    forced[60:80, extent, 5] += 200
    np.testing.assert_allclose(pfi.anomalies(forced, calm), expected(forced, calm), atol=1e-10)

    calm[:, 0, 0] *= 1e-5
    z = pfi.anomalies(forced.chunk(lat=3), calm)
    assert abs(z[:, 0, 0]).max() < 10
    np.testing.assert_allclose(z[:, 5, 1], expected(forced, calm)[:, 5, 1], rtol=0.5)
    assert abs(z[60:80, 5, 1]).min() > 100


def test_a_gap_is_left_out_of_the_baseline_and_one_that_leaves_too_little_is_named():
    calm = field(rng.standard_normal((60, 6, 4)))
    year = calm.time.dt.year
    holed = calm.where((year != 1991) | (calm.lat > 60))
    run = calm + 1
    xr.testing.assert_allclose(pfi.anomalies(run, holed), pfi.anomalies(run, calm.sel(time=year != 1991)))
    with pytest.raises(pfi.InputError, match=r"gap in the baseline of v: .* at 12 of its times, in 1991"):
        pfi.anomalies(holed, period=("1991", "1992"))
    with pytest.raises(pfi.InputError, match="gap in the baseline"):
        pfi.anomalies(run, calm.where(calm.lat > 60))


def test_an_absent_member_stays_absent_and_spares_the_others():
    present = RAW.member == 1
    z = pfi.anomalies(RAW.where(present), BASE.where(present), detrend=1)
    e = pfi.eofs(z, 2)
    assert z[1].isnull().all()
    assert e.singular_values[1].isnull().all()
    xr.testing.assert_allclose(e.isel(member=0), pfi.eofs(pfi.anomalies(RAW[0], BASE[0], detrend=1), 2))
