import netCDF4
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import pangeo_fi as pfi
from pangeo_fi.data.cf import values
from tests.samples import field

pytestmark = pytest.mark.filterwarnings("ignore:Masked in")
NAN = np.nan


def opened(numbers, dtype="f4", encoding=None, missing=None, **attrs):
    da = field(np.array(numbers, dtype).reshape(-1, 1, 1)).assign_attrs(attrs)
    da.encoding = encoding or {}
    return pfi.open_fields(da, missing=missing).v


@given(
    st.sampled_from(
        [
            9.969209968386869e36,
            1e20,
            -1e30,
            1e15,
            -9.99e8,
            -9999,
            -1000,
            -999,
            -777,
            -99.9,
            99.99,
            np.inf,
            -1234.5,
            8888,
            1e10,
        ]
    ),
    st.sampled_from(["f4", "f8", ">f4"]),
    st.tuples(*(st.integers(1, size) for size in (2, 6, 3, 4))),
    st.sampled_from([0.02, 0.5, 0.9]),
)
def test_undeclared_markers_are_missing_for_any_chunking(marker, dtype, chunks, share):
    rng = np.random.default_rng(0)
    clean = rng.uniform(-2, 30, (2, 6, 3, 4)).astype(dtype)
    is_missing = rng.random(clean.shape) < share
    is_missing[:, 2] = True  # a whole map
    is_missing[:, 4] = False
    da = field(np.where(is_missing, marker, clean).astype(dtype), runs=["member"])
    before = da.copy()
    for given_as in (da, da.chunk(dict(zip(da.dims, chunks, strict=True)))):
        np.testing.assert_array_equal(pfi.open_fields(given_as).v, np.where(is_missing, NAN, clean))
    xr.testing.assert_identical(da, before)


@pytest.mark.parametrize("chunks", [{"time": 1}, {"lat": 1, "lon": 1}, {"time": 1, "lat": 1, "lon": 1}])
def test_a_real_value_that_looks_like_a_marker_is_kept_for_any_chunking(tmp_path, chunks):
    flux = field(np.array([[-999, 5, 7, 1], [-600, 900, 0, 2]], "f4").reshape(2, 2, 2))
    flux.chunk(chunks).to_zarr(tmp_path / "flux.zarr", consolidated=False)
    for given_as in (flux.chunk(chunks), tmp_path / "flux.zarr"):
        np.testing.assert_array_equal(pfi.open_fields(given_as).v, flux)


@pytest.mark.parametrize(
    ("numbers", "dtype", "attrs", "expected"),
    [
        ([1, 2, -999, -9999], "i2", {}, [1, 2, NAN, NAN]),
        ([0, 2500, -999], "i4", {}, [0, 2500, NAN]),
        ([250, 300, 99.99], "f8", {}, [250, 300, NAN]),
        ([*range(10), -32766, -32766, -999], "i2", {}, [*range(10), NAN, NAN, NAN]),
        ([*range(10), 5432.1, 5432.1], "f8", {}, [*range(10), 5432.1, 5432.1]),
        ([*range(10), -5000], "f8", {}, [*range(10), -5000]),
        ([*[0] * 10, 5000, 5000], "f8", {}, [*[0] * 10, 5000, 5000]),
        ([-999, -999], "f4", {}, [NAN, NAN]),
        ([-5, 1, 2], "f4", {"missing_value": -5.0}, [NAN, 1, 2]),
        ([1, -888, 11], "f4", {"valid_range": [0.0, 10.0]}, [1, NAN, NAN]),
        ([1, -3, 11], "f4", {"valid_min": 0.0}, [1, NAN, 11]),
        ([1, 2, -9999], "f4", {"valid_range": [-2e4, 2e4]}, [1, 2, -9999]),
        ([10, 20, 30], "i2", {"scale_factor": 0.5, "valid_range": np.array([0, 20], "i2")}, [5, 10, NAN]),
        ([10, 40, 50], "i2", {"scale_factor": 0.5, "valid_range": np.array([0, 20], "f4")}, [5, 20, NAN]),
        ([1, -56, -2], "i1", {"_Unsigned": "true", "valid_range": np.array([0, -6], "i1")}, [1, 200, NAN]),
        *(
            (real, "f8", {}, real)
            for real in ([0, 0, 0.3], [0, 1000], [0, 1e10], [60, 99.99], [999.9, 1013], [1e15, 1.5e15], [0, 1, -1234.5])
        ),
    ],
)
@pytest.mark.filterwarnings("ignore:Some values")
def test_what_is_missing_stays_so_when_opened_again(numbers, dtype, attrs, expected):
    found = opened(numbers, dtype, **attrs)
    np.testing.assert_array_equal(found.values.ravel(), expected)
    np.testing.assert_array_equal(pfi.open_fields(found.compute()).v.values.ravel(), expected)


def test_a_valid_range_in_packed_units_on_values_that_xarray_has_unpacked():
    found = opened(
        [280, 300], encoding={"scale_factor": 0.01, "add_offset": 273.15}, valid_range=np.int16([-300, 4500])
    )
    assert found.values.ravel().tolist() == [280, 300]


def test_a_valid_range_from_other_units_is_an_error_whose_advice_works():
    with pytest.raises(pfi.InputError, match=r"from 5 to 20, all outside its valid range, 150 to 350.*missing=\[\]"):
        opened([5, 20], valid_range=[150.0, 350.0]).load()
    assert opened([5, 20], missing=[], valid_range=[150.0, 350.0]).values.ravel().tolist() == [5, 20]


def test_what_is_masked_is_told_and_can_be_chosen():
    with pytest.warns(UserWarning, match="Masked in 'v', for lying far outside the other values: -1000"):
        found = opened([1, 2, -1000], _FillValue=-1e30).load()
    assert found.masked == "-1e+30; magnitudes from 1e30; any marker far outside the other values"
    np.testing.assert_array_equal(opened([1, 2, -1000], missing=[2]).values.ravel(), [1, NAN, -1000])
    with pytest.raises(pfi.InputError, match="`missing` lists the numbers"):
        opened([1, 2], missing="NA")


def test_each_chunk_is_read_once_and_only_when_needed(monkeypatch):
    monkeypatch.setattr(values, "CHUNK_BYTES", 8 * 12)
    reads = []
    da = field(np.where(np.arange(48) % 5, 1.5, -999).reshape(12, 2, 2)).chunk(time=1)
    counted = da.copy(data=da.data.map_blocks(lambda block: reads.append(1) or block, meta=np.empty((0, 0, 0))))
    found = pfi.open_fields(counted).v
    assert not reads
    assert (int(found.isnull().sum()), len(reads)) == (10, 12)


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
