import numpy as np
import pytest
import xarray as xr

import pangeo_fi as pfi
from tests.samples import field


@pytest.fixture(scope="module")
def miroc(data):
    return next(data.glob("quirks/ta_Amon_MIROC6*"))


@pytest.mark.parametrize("level", [50, 5000, "50 hPa", "5000Pa", "50 mb", 50.001, {"ta": 50}])
def test_a_level_in_any_unit(miroc, level):
    ta = pfi.open_fields(miroc, level=level).ta
    np.testing.assert_array_equal(ta, xr.load_dataset(miroc).ta.sel(plev=5000))
    assert ta.level == "50 hPa"


def test_several_levels_are_several_variables(miroc):
    ds = pfi.open_fields(miroc, level=[50, 1000])
    assert list(ds) == ["ta050", "ta1000"]
    np.testing.assert_array_equal(ds.ta1000, xr.load_dataset(miroc).ta.sel(plev=100000))


def test_levels_that_differ_by_rounding_match(data):
    path = next(data.glob("cmip6-calendars/ACCESS*/*"))
    raw = xr.load_dataset(path).ta
    assert raw.plev[0] != 100000
    np.testing.assert_array_equal(pfi.open_fields(path, level=1000).ta, raw[:, 0].where(raw[:, 0] < 1e30))


def test_a_level_that_is_not_there(miroc, data):
    with pytest.raises(pfi.InputError, match=r"'ta' in .*MIROC6.* no level at 55 hPa.* 7000, 5000, 3000.* Pa"):
        pfi.open_fields(miroc, level=55)
    with pytest.raises(pfi.InputError, match=r"no level at 50 hPa. Its levels are 85000 Pa"):
        pfi.open_fields(xr.load_dataset(miroc).sel(plev=85000), level=50)
    with pytest.raises(pfi.InputError, match="no levels in TOTEXTTAU, T050"):
        pfi.open_fields(data / "merra2", level=50)
    with pytest.raises(pfi.InputError, match="no levels in tas"):
        pfi.open_fields(data / "quirks/*HadGEM2*205512*", level=50)
    with pytest.raises(pfi.InputError, match="vertical dimension 'plev'"):
        pfi.anomalies(pfi.open_fields(miroc))


def test_depths():
    ds = field(np.arange(3.0)[:, None, None, None] * np.ones((2, 2, 2)), runs=["depth"]).to_dataset()
    ds["depth"] = ("depth", [5.0, 100, 2000], {"units": "m", "positive": "down"})
    assert [float(pfi.open_fields(ds, level=level).v.mean()) for level in (100, "2000 m")] == [1, 2]
    with pytest.raises(pfi.InputError, match="no level at 100 hPa"):
        pfi.open_fields(ds, level="100 hPa")


@pytest.mark.parametrize("level", [10, 50, 500, 925])
def test_hybrid_levels_are_interpolated_in_log_pressure(data, level):
    raw = xr.load_dataset(data / "cam/vinth2p.nc", decode_times=False).astype(float)
    pressure = (raw.hyam * 1e5 + raw.hybm * raw.PS).transpose(..., "lev").values.reshape(-1, 18)
    columns = raw["T"].transpose(..., "lev").values.reshape(-1, 18)
    expected = [
        np.interp(np.log(100 * level), np.log(p), t, np.nan, np.nan) for p, t in zip(pressure, columns, strict=True)
    ]
    found = pfi.open_fields(data / "cam/vinth2p.nc", level=level, p0=1e5)["T"]
    np.testing.assert_allclose(found.values.ravel(), expected, rtol=1e-6)
    assert np.isnan(expected).any() == (level >= 500)  # under high ground


@pytest.mark.parametrize("terms", ["a: a b: b p0: p0 ps: ps", "ap: ap b: b ps: ps"])
def test_hybrid_levels_by_their_formula_terms(terms):
    a, b = np.array([0, 0.1, 0.2, 0.05]), np.array([1, 0.6, 0.1, 0])
    ps = field(np.random.default_rng(0).uniform(900, 1030, (3, 4, 5))).assign_attrs(units="hPa")
    ds = xr.Dataset({"a": ("lev", a), "ap": ("lev", 1e5 * a), "b": ("lev", b), "p0": 1e5, "ps": ps})
    ds["lev"] = ("lev", 1000 * (a + b), {"formula_terms": terms, "units": "hPa"})
    ds["T"] = np.log(ds.ap + ds.b * 100 * ps).drop_attrs(deep=False)
    np.testing.assert_allclose(pfi.open_fields(ds, variables="T", level=400)["T"], np.log(40000))
    with pytest.raises(pfi.InputError, match="needs ps"):
        pfi.open_fields(ds.drop_vars("ps"), level=400)
    with pytest.raises(pfi.InputError, match="no level at 1 hPa"):
        pfi.open_fields(ds, level=1)


def test_a_missing_hybrid_term_is_named(data):
    with pytest.raises(pfi.InputError, match=r"'T' in .*vinth2p.nc.* needs P0.*p0=100000"):
        pfi.open_fields(data / "cam/vinth2p.nc", level=500)


def test_pure_pressure_levels_need_no_surface_pressure(data):
    raw = xr.load_dataset(data / "cam/vinth2p.nc", decode_times=False)
    with_it, without = (pfi.open_fields(ds, variables="T", level=50, p0=1e5) for ds in (raw, raw.drop_vars("PS")))
    np.testing.assert_array_equal(without["T"], with_it["T"])
