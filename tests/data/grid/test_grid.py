import numpy as np
import pytest
import xarray as xr

import pangeo_fi as pfi
from pangeo_fi.data.grid import axes as grid
from tests.samples import field


def shares(area):
    return np.asarray(area) / np.sum(np.asarray(area))


def test_space_and_runs_are_told_apart_under_any_names():
    da = field(np.zeros((2, 3, 4, 5)), runs=["member"])
    renamed = da.rename(lat="y", lon="longitude")
    renamed["y"].attrs["units"] = "degrees_north"
    assert grid.space_dims(renamed) == ("y", "longitude")
    assert grid.latitude(renamed).name == "y"
    assert grid.run_dims(renamed) == ("member",)
    assert grid.space_dims(da.mean("lon")) == ("lat",)
    assert grid.space_dims(da.isel(lat=0, lon=0)) == ()
    regions = xr.DataArray(np.zeros((2, 3, 4)), dims=("source_id", "year", "region"))
    assert (grid.run_dims(regions), grid.cell_area(regions).values.tolist()) == (("source_id",), [1, 1, 1, 1])


@pytest.mark.parametrize(("dim", "attrs"), [("plev", {}), ("lev", {}), ("k", {"axis": "Z"}), ("p", {"units": "hPa"})])
def test_levels_are_never_runs(dim, attrs):
    da = field(np.zeros((2, 3, 4, 5)), runs=[dim])
    da[dim].attrs = attrs
    with pytest.raises(pfi.InputError, match=f"vertical dimension '{dim}', with levels 1, 2"):
        grid.run_dims(da)


def test_an_even_grid_weighs_by_cosine_even_with_parts_cut_out():
    da = field(np.zeros((1, 18, 36))).isel(lat=[0, 1, 2, 15, 16, 17], lon=[0, 1, 2, 34, 35])
    np.testing.assert_allclose(grid.cell_area(da), np.cos(np.deg2rad(da.lat)) * xr.ones_like(da.lon), rtol=1e-15)


def test_a_gaussian_grid_has_its_gaussian_weights(data):
    area = grid.cell_area(pfi.open_fields(data / "pcm-ensemble/TREFHT.B06.57*").TREFHT)
    np.testing.assert_allclose(shares(area.sum("lon")), xr.load_dataset(data / "pcm-ensemble/gw.nc").gw / 2, rtol=0.01)


def test_an_uneven_grid_has_the_areas_of_its_bounds_or_else_its_spacing(data):
    raw = xr.load_dataset(next(data.glob("quirks/tas_Amon_FGOALS*")))
    expected = shares(np.diff(np.sin(np.deg2rad(raw.lat_bnds.values)))[:, 0])
    assert np.abs(shares(np.cos(np.deg2rad(raw.lat))) - expected).sum() > 0.05
    np.testing.assert_allclose(shares(grid.cell_area(pfi.open_fields(raw).tas).sum("lon")), expected, rtol=1e-9)
    assert np.abs(shares(grid.cell_area(raw.tas).sum("lon")) - expected).sum() < 0.005


def test_triangles_cover_the_sphere(data):
    tas = pfi.open_fields(data / "quirks/tas_Amon_ICON*").tas
    assert grid.space_dims(tas) == ("i",)
    assert float(tas.cell_area.sum()) == pytest.approx(4 * np.pi, rel=1e-6)


def test_columns_have_the_model_s_areas_from_their_corners_or_their_centres(data):
    scrip = xr.load_dataset(data / "e3sm/ne30pg2_scrip_grid.nc")
    ds = xr.Dataset(
        {
            "T": ("ncol", np.ones(21600)),
            "lat": ("ncol", scrip.grid_center_lat.values, {"bounds": "lat_v"}),
            "lon": ("ncol", scrip.grid_center_lon.values, {"bounds": "lon_v"}),
            "lat_v": (("ncol", "nv"), scrip.grid_corner_lat.values),
            "lon_v": (("ncol", "nv"), scrip.grid_corner_lon.values),
        }
    )
    np.testing.assert_allclose(grid.cell_area(pfi.open_fields(ds)["T"]), scrip.grid_area, rtol=1e-6)
    centres = pfi.open_fields(ds.drop_vars(["lat_v", "lon_v"]))["T"]
    assert np.abs(grid.cell_area(centres) / scrip.grid_area.values - 1).mean() < 0.005
    region = (abs(centres.lat) < 30) & (centres.lon < 90)
    assert float(grid.cell_area(centres[region]).sum()) == pytest.approx(np.pi / 2, rel=0.05)
    given = pfi.open_fields(ds.assign(area=("ncol", np.arange(21600.0))))
    assert (list(given), given.cell_area.values[7]) == (["T"], 7)


def test_a_curvilinear_grid_has_the_areas_of_its_spacing():
    regular = field(np.zeros((1, 36, 72)))
    lon, lat = np.meshgrid(regular.lon, regular.lat)
    da = xr.DataArray(regular.values, {"nav_lat": (("j", "i"), lat), "nav_lon": (("j", "i"), lon)}, ("time", "j", "i"))
    np.testing.assert_allclose(shares(grid.cell_area(da)), shares(grid.cell_area(regular)), rtol=0.003)


def test_areas_interpolated_from_an_earlier_grid_are_not_used(data):
    hfds = pfi.open_fields(data / "cmip6-ipsl/hfds_ann_IPSL-CM6A-LR_ssp585_r1*").hfds
    np.testing.assert_allclose(grid.cell_area(hfds)[:, 3], np.cos(np.deg2rad(hfds.lat)))


def test_cell_areas_in_a_file_of_their_own(data):
    run = data / "cmip6-access/CMIP6/ScenarioMIP"
    ds = pfi.open_fields(run)
    assert list(ds) == ["rsut", "tas"]
    np.testing.assert_array_equal(ds.cell_area, xr.load_dataset(next(run.rglob("areacella*.nc"))).areacella)


def cosine_shares(lat, columns):
    return shares(np.outer(np.cos(np.deg2rad(lat)), np.ones(columns)))


@pytest.mark.parametrize(
    ("scale", "attrs"), [(1e5, {}), (10, {"units": "km"}), (1, {"standard_name": "projection_y_coordinate"})]
)
def test_distances_that_are_called_latitudes_weigh_the_same(scale, attrs):
    da = field(np.zeros((2, 5, 4)))
    da = da.assign_coords({name: (name, scale * np.arange(da.sizes[name]), attrs) for name in ("lat", "lon")})
    opened = pfi.open_fields(da).v
    assert (opened.dims, grid.space_dims(opened), grid.latitude(opened)) == (("time", "y", "x"), ("y", "x"), None)
    for given_as in (da, opened):
        np.testing.assert_array_equal(grid.cell_area(given_as), np.ones((5, 4)))


def test_latitudes_that_cannot_be_are_refused():
    da = field(np.zeros((2, 5, 4))).assign_coords(lat=[0, 45, 90, 135, 180])
    with pytest.raises(pfi.InputError, match="latitudes of v run from 0 to 180"):
        grid.cell_area(pfi.open_fields(da).v)


@pytest.mark.parametrize("names", [("rlat", "rlon"), ("lat", "lon")])
@pytest.mark.parametrize("has_pole", [True, False])
def test_a_rotated_grid_weighs_by_its_own_latitude_and_lies_where_its_pole_says(names, has_pole):
    rows, columns = [-23.375, 0, 23.375], [-28.375, 0, 28.375]  # with the corner of EURO-CORDEX's 0.11° grid
    ds = field(np.zeros((2, 3, 3))).assign_attrs(grid_mapping="pole").to_dataset()
    ds["lat"] = ("lat", rows, {"standard_name": "grid_latitude", "units": "degrees"})
    ds["lon"] = ("lon", columns, {"standard_name": "grid_longitude", "units": "degrees"})
    if has_pole:
        ds["pole"] = ((), 0, {"grid_north_pole_latitude": 39.25, "grid_north_pole_longitude": -162.0})
    ds = ds.rename(dict(zip(("lat", "lon"), names, strict=True))) if names[0] != "lat" else ds
    opened = pfi.open_fields(ds).v
    assert grid.space_dims(opened) == ("rlat", "rlon")
    for given_as in (ds.v, opened):
        np.testing.assert_allclose(shares(grid.cell_area(given_as)), cosine_shares(rows, 3))
    if has_pole:
        positions = [[float(opened[name][at, at]) for name in ("lat", "lon")] for at in (0, 1)]
        np.testing.assert_allclose(positions, [[21.99, -10.06], [50.75, 18]], atol=0.01)


@pytest.mark.parametrize("dims", [("y", "x"), ("row", "column")])
def test_given_areas_need_no_positions(dims):
    area = np.arange(1.0, 13).reshape(3, 4)
    da = field(np.zeros((2, 5, 3, 4)), runs=["member"]).drop_vars(["lat", "lon"]).rename(lat=dims[0], lon=dims[1])
    opened = pfi.open_fields(xr.Dataset({"v": da.assign_attrs(cell_measures="area: size"), "size": (dims, area)}))
    assert (list(opened), grid.run_dims(opened.v)) == (["v"], ("member",))
    np.testing.assert_array_equal(grid.cell_area(opened.v), area)


@pytest.mark.parametrize("shift", [0, 360])
def test_columns_that_repeat_across_the_seam_count_once(shift):
    clean = field(np.random.default_rng(0).random((2, 4, 6)))
    padded = clean.isel(lon=[5, *range(6), 0]).assign_coords(lon=[300 - shift, *clean.lon.values, shift])
    xr.testing.assert_equal(pfi.open_fields(padded).v, clean)
    np.testing.assert_allclose(grid.cell_area(padded), np.pad(grid.cell_area(clean), [(0, 0), (1, 1)]))


def test_the_halo_and_fold_of_an_ocean_grid_count_once():
    lon, lat = np.meshgrid(np.arange(12) * 30.0 - 107, np.arange(8) * 10.0)

    def with_halo(values):
        folded = np.vstack([values, values[-2, ::-1]])
        return ("y", "x"), np.pad(folded, [(0, 0), (1, 1)], mode="wrap")

    ds = xr.Dataset({"nav_lat": with_halo(lat), "nav_lon": with_halo(lon), "area": with_halo(np.ones((8, 12)))})
    ds["tos"] = ds.area.expand_dims(time=xr.date_range("1990", periods=2, freq="MS"))
    np.testing.assert_array_equal(grid.cell_area(pfi.open_fields(ds).tos), np.pad(np.ones((8, 12)), [(0, 1), (1, 1)]))
