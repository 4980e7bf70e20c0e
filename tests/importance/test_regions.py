import dask
import numpy as np
import pytest
import regionmask
import xarray as xr

import pangeo_fi as pfi
from tests.samples import driven

ESN = pfi.ESN(target="y", inputs=["a", "b"], modes=3, hidden=12, reservoirs=2)
Z = driven(rows=12, columns=24)


def stzfi(z=Z, **keywords):
    return pfi.stzfi(z, ESN, surrogates=0, **keywords)


def within(mask):
    return stzfi(weights=np.cos(np.deg2rad(Z.lat)) * mask).importance


def test_a_region_is_the_analysis_with_weights_of_zero_outside_it():
    tropics, greenwich, fraction = abs(Z.lat) <= 20, (Z.lon >= 330) | (Z.lon <= 45), Z.lon / 360
    regions = {"tropics": {"lat": [-20, 20]}, "box": {"lat": [0, 90], "lon": [-30, 45]}, "part": fraction}
    r = stzfi(Z.chunk(lat=5, lon=7), regions=regions).importance_by_region
    for name, mask in {"tropics": tropics, "box": greenwich & (Z.lat > 0), "part": fraction}.items():
        np.testing.assert_allclose(r.sel(region=name), within(mask), atol=1e-10)


def test_bands_of_any_width_and_masks_of_labels():
    r = stzfi(regions=60).importance_by_region
    assert r.region.values.tolist() == ["90S to 30S", "30S to 30N", "30N to 90N"]
    np.testing.assert_allclose(r.sel(region="30S to 30N"), within(abs(Z.lat) < 30), atol=1e-10)
    labels = ((Z.lat + 90) // 60).where(Z.lat < 30)
    np.testing.assert_allclose(stzfi(regions=labels).importance_by_region, r[..., :2], atol=1e-10)


def test_regionmask_regions_in_each_form():
    giorgi = regionmask.defined_regions.giorgi
    want = within(giorgi.mask(Z) == giorgi.map_keys("AUS"))
    for regions in (giorgi, "giorgi", giorgi.mask(Z), giorgi.mask_3D(Z)):
        np.testing.assert_allclose(stzfi(regions=regions).importance_by_region.sel(region="AUS"), want, atol=1e-10)


def test_a_region_dimension_is_space():
    z = Z.isel(lat=0, lon=slice(3), drop=True).rename(lon="region").assign_coords(region=["NEU", "MED", "SAH"])
    each, joined = stzfi(z), stzfi(z, regions={"all": ["NEU", "MED", "SAH"], "north": "NEU"})
    assert "importance_by_lat" not in each
    np.testing.assert_allclose(joined.importance_by_region.sel(region="all"), each.importance)
    np.testing.assert_allclose(
        joined.importance_by_region.sel(region="north"), each.importance_by_region.sel(region="NEU")
    )


def test_maps_are_lazy_and_agree_with_regions_of_one_cell():
    z = driven(members=2, rows=12, columns=24)
    z["y"] = z.y.where(z.lon > 0)
    cell = {"cell": {"lat": [5, 10], "lon": [30, 30]}}
    r = stzfi(z.chunk(member=1, time=20, lat=6), maps=True, regions=cell)
    assert r.importance_map.dims == ("member", "feature", "time", "lat", "lon")
    assert dask.is_dask_collection(r.importance_map)
    assert r.importance_map.data.chunksize[3] == 6
    np.testing.assert_allclose(r.importance_map.sel(lat=7.5, lon=30), r.importance_by_region[..., 0], atol=1e-7)
    assert r.importance_map.sel(lon=0).isnull().all()


def test_maps_on_unstructured_cells_keep_their_latitudes():
    cells = Z.stack(ncol=["lat", "lon"]).reset_index("ncol")
    cells = cells.assign_coords(cell_area=np.cos(np.deg2rad(cells.lat)))
    found = stzfi(cells, maps=True).importance_map
    np.testing.assert_allclose(found, stzfi(maps=True).importance_map.stack(ncol=["lat", "lon"]), atol=1e-9)
    np.testing.assert_array_equal(found.cell_lat, cells.lat)


@pytest.mark.parametrize(
    ("regions", "message"),
    [
        ({"sliver": {"lat": [1, 2]}}, "'sliver' is empty"),
        ({"land": {"lon": [0, 0]}}, "'land' is empty"),
        ({}, "regions are empty"),
        ({"upside down": {"lat": [30, -30]}}, "must be a mask or a box"),
        ({"typo": {"lats": [0, 30]}}, "must be a mask or a box"),
        ({"other": xr.DataArray([1, 0], {"lat": [0.0, 1]})}, "not on the grid"),
        (0, "degrees wide"),
        ("ar7", "no set of regions 'ar7'"),
    ],
)
def test_mistakes_are_named(regions, message):
    with pytest.raises(pfi.InputError, match=message):
        stzfi(Z.where(Z.lon > 0), regions=regions)
