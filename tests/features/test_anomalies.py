import dask
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import pangeo_fi as pfi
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
