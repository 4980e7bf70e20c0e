import netCDF4
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import pangeo_fi as pfi
from pangeo_fi.data.cf import values
from tests.samples import field

FILLS = [9.969209968386869e36, 1e20, float(np.float32(1e20)), 1e15, -1e30, -9999.0, -999.0, np.inf, np.nan, -5.0]
REAL = [0.0, 1.5, -1000.5, 3e15, 5e22, -2e9]


@given(
    st.lists(st.sampled_from(FILLS + REAL), min_size=4, max_size=4), st.sampled_from(["f4", "f8", ">f4"]), st.booleans()
)
def test_fill_values_are_missing_and_large_values_are_not(numbers, dtype, chunked):
    da = field(np.array(numbers, dtype).reshape(2, 2, 1)).assign_attrs(missing_value=-5.0)
    before = da.copy()
    found = pfi.open_fields(da.chunk(time=1) if chunked else da).v
    np.testing.assert_array_equal(found.values.ravel(), np.array([n if n in REAL else np.nan for n in numbers], dtype))
    xr.testing.assert_identical(da, before)


@pytest.mark.parametrize(
    ("model", "count"),
    {"ACCESS-ESM1-5": 2101, "CESM2": 3045, "FGOALS-g3": 473, "E3SM-1-1-ECA": 132, "E3SM-1-0": 68, "MIROC6": 0}.items(),
)
def test_undeclared_fill_values_in_cmip6(data, model, count):
    ta = pfi.open_fields(data / "cmip6-calendars" / model).ta.load()
    assert int(ta.isnull().sum()) == count
    assert ta.max() < 300


def test_packed_values_under_other_names_and_latitude_descending(data):
    path = data / "quirks/era5_1995-07-14T12.nc"
    t2m = pfi.open_fields(path).t2m
    with netCDF4.Dataset(path) as raw:
        np.testing.assert_allclose(t2m[0], raw["t2m"][::-1], rtol=1e-14)
        np.testing.assert_array_equal(t2m.lat, raw["latitude"][::-1])
    assert t2m.dims == ("time", "lat", "lon")
    assert t2m.time[0] == np.datetime64("1995-07-14T12")


def test_fill_values_far_into_a_large_chunk():
    numbers = np.ones((4, 200, 400), "f4")
    numbers[2, 5, 7], numbers[3, -1, -2:] = -999, (1e20, 1e15)
    found = pfi.open_fields(field(numbers).transpose("lon", "time", "lat")).v
    np.testing.assert_array_equal(found, np.where(numbers == 1, 1, np.nan))


def test_unsigned_bytes():
    attrs = {"_Unsigned": "true", "_FillValue": np.int8(-1), "scale_factor": 0.5}
    da = field(np.array([1, -56, -1, 0], "i1").reshape(2, 2, 1)).assign_attrs(attrs)
    np.testing.assert_array_equal(pfi.open_fields(da).v.values.ravel(), [0.5, 100, np.nan, 0])


def test_chunks_are_bounded_and_follow_those_on_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(values, "CHUNK_BYTES", 8 * 2000)
    da = field(np.random.default_rng(0).random((2, 50, 10, 20)), runs=["member"])
    for stored, expected in [
        ((1, 3, 10, 20), (1, 9, 10, 20)),
        ((1, 50, 2, 5), (1, 50, 2, 20)),
        (None, (1, 10, 10, 20)),
    ]:
        da.to_netcdf(path := tmp_path / f"{expected}.nc", encoding={"v": {"chunksizes": stored}})
        found = pfi.open_fields(path).v
        assert found.data.chunksize == expected
        np.testing.assert_array_equal(found, da)
