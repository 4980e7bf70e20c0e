import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import pangeo_fi as pfi
from pangeo_fi.data.grid import axes as grid
from tests.samples import field


def global_mean(da):
    return da.weighted(grid.cell_area(da)).mean(grid.space_dims(da))


@given(
    st.tuples(st.integers(2, 19), st.integers(2, 30)), st.tuples(st.integers(2, 19), st.integers(2, 30)), st.booleans()
)
def test_the_global_mean_is_conserved_whatever_the_chunks_and_order(old, new, turned):
    da = field(np.random.default_rng(0).random((3, *old)))
    other = da.assign_coords(lon=(da.lon + 180) % 360 - 180).sortby("lon").sortby("lat", ascending=False)
    found = pfi.regrid(other.transpose("lon", "time", "lat").chunk(time=2, lat=3) if turned else da, new)
    assert bool(found.chunks) == turned
    np.testing.assert_allclose(global_mean(found), global_mean(da), rtol=1e-12)
    xr.testing.assert_allclose(found, pfi.regrid(da, new), rtol=1e-12)


def test_nested_cells_are_area_weighted_means_of_those_with_data():
    da = field(np.random.default_rng(0).random((2, 3, 12, 24)), runs=["member"])
    da = da.assign_coords(lon=da.lon + 7.5).where(np.random.default_rng(1).random(da.shape) > 0.4)
    area = grid.cell_area(da)
    total, covered, whole = (x.coarsen(lat=3, lon=3).sum() for x in (da * area, da.notnull() * area, area))
    for coverage in (0, 0.5, 1):
        expected = (total / covered).where(covered / whole >= coverage - 1e-9)
        np.testing.assert_allclose(pfi.regrid(da.chunk(member=1), (4, 8), coverage=coverage), expected, rtol=1e-12)


def test_a_region_across_the_seam_stays_where_it_is():
    da = field(np.ones((1, 18, 36))).isel(lat=slice(9, 13), lon=[0, 1, 2, 34, 35])
    found = (
        pfi.regrid(da, field(np.ones((1, 36, 72))), coverage=0.9)[0].dropna("lat", how="all").dropna("lon", how="all")
    )
    assert (found.lat.values[[0, -1]].tolist(), found.lon.values.tolist()) == (
        [2.5, 37.5],
        [0, 5, 10, 15, 20, 340, 345, 350, 355],
    )
    np.testing.assert_allclose(found, 1)


@pytest.mark.parametrize("shape", [(18, 36), (180, 360)])
def test_an_unstructured_grid(data, shape):
    tas = pfi.open_fields(data / "quirks/tas_Amon_ICON*").tas
    found = pfi.regrid(tas, shape).load()
    assert found.notnull().all()
    assert float(global_mean(found)[0]) == pytest.approx(float(global_mean(tas)[0]), abs=0.02)

    def smooth(da):
        return np.cos(np.deg2rad(da.lat)) * np.sin(np.deg2rad(da.lon))

    assert np.abs(pfi.regrid(smooth(tas), shape) - smooth(found)).max() < 0.03


def test_a_dataset_on_two_grids_comes_to_one(data):
    ds = pfi.open_fields(data / "cmip6-access/CMIP6/CMIP/*/*/historical", variables=["tas", "tos"], period=(2000, 2000))
    found = pfi.regrid(ds.assign(index=ds.tas.mean(["lat", "lon"])), (12, 24))
    assert dict(found.sizes) == {"time": 12, "lat": 12, "lon": 24}
    assert (found.tas.dtype, found.tas.units, found["index"].dims) == ("float32", "K", ("time",))
    np.testing.assert_allclose(global_mean(found.tos), global_mean(ds.tos), atol=0.5)
    assert found.tos.sel(lat=45, lon=90, method="nearest").isnull().all()


@pytest.mark.parametrize("to", [5, (1, 10), (2.5, 2.5), "5deg", (10**6, 10**6)])
def test_what_is_not_a_grid(to):
    with pytest.raises(pfi.InputError, match="numbers of latitudes and longitudes"):
        pfi.regrid(field(np.ones((1, 4, 4))), to)
