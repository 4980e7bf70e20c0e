"""Finding files, joining them into runs, and what is said when that cannot be done."""

import os
import pickle

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import pangeo_fi as pfi
from pangeo_fi.data.cf import times, units, values
from pangeo_fi.data.cf.provenance import sources
from pangeo_fi.data.files.combine import combine
from pangeo_fi.data.files.runs import stack_runs
from pangeo_fi.data.grid import axes as grid
from tests.samples import field


@pytest.fixture
def clean():
    return field(np.random.default_rng(0).random((24, 4, 6))).assign_attrs(units="K").to_dataset()


def same(found, expected):
    xr.testing.assert_allclose(found.drop_attrs(), expected.drop_attrs(), rtol=1e-12)


def test_names_and_orders_do_not_matter(clean, tmp_path):
    odd = clean.isel(lat=slice(None, None, -1), time=slice(None, None, -1)).transpose("lon", "time", "lat")
    odd.rename(lat="Latitude", lon="longitude", time="valid_time").to_netcdf(tmp_path / "odd.nc")
    same(pfi.open_fields(tmp_path / "odd.nc"), clean)


def test_pieces_on_one_grid_in_other_conventions_are_one_series(clean):
    late = clean.isel(time=slice(12, None))
    late = late.assign_coords(lon=(late.lon + 180) % 360 - 180 - 1e-5, lat=late.lat + 1e-13).sortby("lon")
    late["v"] = (late.v - 273.15).assign_attrs(units="degC")
    late["time"] = late.time + np.timedelta64(15, "D")
    same(pfi.open_fields([late, clean.isel(time=slice(12))]), clean)


@given(st.lists(st.lists(st.integers(0, 23), min_size=1, unique=True), min_size=1, max_size=4))
def test_any_split_in_any_order_with_equal_repeats_is_one_series(splits):
    ds = field(np.arange(24.0 * 4).reshape(24, 2, 2)).to_dataset()
    ds["time_bnds"] = (("time", "two"), np.stack([ds.time, ds.indexes["time"].shift(1, "MS")], 1))
    found = pfi.open_fields([ds.isel(time=split) for split in splits])
    same(found, ds[["v"]].isel(time=sorted(set().union(*splits))))


def test_a_file_a_month_without_bounds(clean, tmp_path):
    for n in range(14):
        month = clean.isel(time=[n])
        month.assign_coords(time=month.time + np.timedelta64(30, "m")).to_netcdf(tmp_path / f"M2.{n}.nc4")
    (tmp_path / "README.txt").write_text("notes")
    (tmp_path / "._M2.0.nc4").write_text("left by macOS")
    for paths in (tmp_path, f"{tmp_path}/*.nc4", sorted(tmp_path.glob("M2*"), reverse=True), tmp_path.glob("M2*")):
        same(pfi.open_fields(paths), clean.isel(time=slice(14)))
    same(pfi.open_fields(tmp_path, period=("1990-03", "1990-04")), clean.isel(time=[2, 3]))
    with pytest.raises(pfi.InputError, match=r"no times in the period: .*M2.0.nc4 has 1990-01.*M2.13.nc4 has 1991-02"):
        pfi.open_fields(tmp_path, period=(2000, None))


def test_a_run_that_crosses_the_end_of_datetime64():
    ds = field(np.random.default_rng(0).random((48, 2, 2)), start="2260-01", calendar="julian")
    ds["time"] = xr.date_range("2260-01", periods=48, freq="MS", use_cftime=True)
    found = pfi.open_fields([ds[:12], ds[12:]])
    assert times.span(found.time) == "2260-01 to 2263-12"
    np.testing.assert_array_equal(found.v, ds)


def test_opening_reads_no_field(data, monkeypatch):
    monkeypatch.setattr(values._ChunkReader, "__getitem__", lambda *_: pytest.fail("a field was read"))
    assert pfi.open_fields([data / "pcm-ensemble", data / "forcing/tau*"]).TREFHT.chunks


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("consolidated", [True, False])
@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_zarr(clean, tmp_path, zarr_format, consolidated):
    clean = clean.expand_dims(member=np.array(["r1", "r10"], object))
    clean.chunk(time=5).to_zarr(tmp_path / "runs/store", zarr_format=zarr_format, consolidated=consolidated)
    for path in (tmp_path / "runs/store", tmp_path / "runs", tmp_path / "runs/*"):
        same(pfi.open_fields(path), clean)


@pytest.mark.parametrize("server", ["s3", "gcs"])
def test_files_in_a_bucket_reach_the_workers(clean, tmp_path, server, request, client):
    bucket = request.getfixturevalue(server)
    folder = bucket.url("run")
    for name, form, part in [("a.nc", "NETCDF4", slice(12)), ("b.nc", "NETCDF3_64BIT", slice(12, None))]:
        clean.isel(time=part).to_netcdf(tmp_path / name, format=form)
        bucket.fs.pipe_file(f"{folder}/{name}", (tmp_path / name).read_bytes())
    for path in (folder, f"{folder}/*.nc"):
        same(pfi.open_fields(path, storage_options=bucket.options).compute(), clean)
    with pytest.raises(pfi.StoreError, match=r"c\.nc does not exist"):
        pfi.open_fields(f"{folder}/c.nc", storage_options=bucket.options)


@pytest.mark.parametrize("form", ["NETCDF3_CLASSIC", "NETCDF3_64BIT", "NETCDF3_64BIT_DATA", "NETCDF4"])
def test_a_truncated_file_is_never_read_as_zeros(clean, tmp_path, form):
    path = tmp_path / "cut.nc"
    clean.to_netcdf(path, format=form, engine="netcdf4", unlimited_dims=["time"], encoding={"time": {"dtype": "f8"}})
    same(pfi.open_fields(path).compute(), clean)
    os.truncate(path, path.stat().st_size - 4)
    (tmp_path / "copy.nc").write_bytes(path.read_bytes())
    with pytest.raises(pfi.StoreError, match=r"copy\.nc is .*truncated"):
        pfi.open_fields(tmp_path / "copy.nc")


def test_a_damaged_chunk_names_the_variable_and_file(tmp_path):
    path = tmp_path / "hurt.nc"
    field(np.random.default_rng(0).random((50, 20, 40))).to_netcdf(path, encoding={"v": {"zlib": True}})
    contents = bytearray(path.read_bytes())
    contents[150_000:150_100] = bytes(100)
    path.write_bytes(contents)
    with pytest.raises(pfi.StoreError, match=r"Cannot read 'v' in .*hurt\.nc") as caught:
        pfi.open_fields(path).compute()
    assert caught.value.location == str(path)


def test_what_is_not_there_is_named(clean, tmp_path):
    clean.rename(v="tas").to_netcdf(tmp_path / "a.nc")
    (tmp_path / "login.nc").write_text("<html>Earthdata login</html>")
    for paths, settings, message in [
        ("b.nc", {}, r"b\.nc does not exist"),
        ("*.nc4", {}, r"No NetCDF file or Zarr store is at .*\*\.nc4"),
        ("login.nc", {}, r"login\.nc is not a NetCDF file"),
        ("a.nc", {"variables": ["tass"]}, r"a\.nc: There is no variable 'tass'. Did you mean 'tas'"),
        ("a.nc", {"variables": ["tas", "lat"]}, "There is no variable 'lat'"),
        ("a.nc", {"repeated": "newest"}, "Choose from: error, first, last"),
        ("a.nc", {"members": r"r\d+i"}, "matches nothing in"),
    ]:
        with pytest.raises(pfi.InputError, match=message):
            pfi.open_fields(tmp_path / paths, **settings)


def test_members_by_file_pattern_or_mapping(clean, tmp_path):
    for n in (1, 2, 10):
        for part, cut in (("early", slice(12)), ("late", slice(12, None))):
            (clean + n).isel(time=cut).to_netcdf(tmp_path / f"v_m{n}_{part}.nc")
    with pytest.raises(pfi.InputError, match=r"1990-01 is in both .*members=True"):
        pfi.open_fields(tmp_path)
    expected = xr.DataArray([1, 2, 10], {"member": ["m1", "m2", "m10"]}) + clean
    same(pfi.open_fields(tmp_path, members=r"_(m\d+)_"), expected)
    same(pfi.open_fields(tmp_path / "*early.nc", members=True), expected.isel(time=slice(12)))
    same(pfi.open_fields({f"m{n}": tmp_path / f"v_m{n}_*" for n in (1, 2, 10)}), expected)


def test_open_datasets_are_members_or_serve_every_member(clean):
    ensemble = pfi.open_fields([clean, clean + 1], members=True)
    ds = pfi.open_fields([ensemble, clean.rename(v="observed")])
    assert (ds.v - ds.observed).mean(["time", "lat", "lon"]).values == pytest.approx([0, 1])


@pytest.mark.parametrize("as_dimension", [True, False])
def test_members_that_were_saved_one_to_a_file_in_linked_folders(clean, tmp_path, as_dimension):
    ensemble = xr.DataArray([1, 2], {"member": [5, 12]}) + clean
    (tmp_path / "all").mkdir()
    for n in (5, 12):
        (folder := tmp_path / f"scratch{n}").mkdir()
        ensemble.sel(member=[n] if as_dimension else n).to_netcdf(folder / "v.nc")
        (tmp_path / f"all/{n}").symlink_to(folder)
    (tmp_path / "all/up").symlink_to(tmp_path)
    same(pfi.open_fields(tmp_path / "all"), ensemble)


def test_a_scenario_takes_over_from_history_that_overshoots(clean):
    history, scenario = clean.assign_attrs(experiment_id="historical"), (clean + 1).isel(time=slice(12, None))
    found = pfi.open_fields([scenario.assign_attrs(experiment_id="ssp585"), history])
    np.testing.assert_array_equal(found.v, np.concatenate([clean.v[:12], scenario.v]))


def test_runs_in_different_calendars_line_up_by_month_over_the_times_they_share():
    numbers = np.arange(36.0)[:, None, None] * np.ones((2, 2))
    runs = [
        pfi.open_fields(field(numbers[skip:], start=f"1990-{skip + 1:02}", calendar=calendar, freq=freq))
        for skip, calendar, freq in [(0, "360_day", "ME"), (2, "noleap", "MS"), (1, "standard", "ME")]
    ]
    with pytest.warns(UserWarning, match="Only the 34 times .* 1990-03 to 1992-12: run 1 has 34"):
        ds = stack_runs(runs, [{"member": n} for n in range(3)])
    np.testing.assert_array_equal(ds.v, np.broadcast_to(numbers[2:], (3, 34, 2, 2)))
    daily = [pfi.open_fields(field(numbers, freq="D", calendar=calendar)) for calendar in ("360_day", "noleap")]
    with pytest.raises(pfi.InputError, match=r"calendars .* differ \(360_day, noleap\)"):
        stack_runs(daily, [{"member": n} for n in range(2)])


def test_runs_fill_a_rectangle_or_lie_along_one_dimension(clean):
    labels = [{"model": model, "member": member} for member in (1, 2) for model in "ab"]
    runs = [pfi.open_fields(clean * 0 + n) for n in range(4)]
    assert stack_runs(runs, labels).v.mean(["time", "lat", "lon"]).values.tolist() == [[0, 2], [1, 3]]
    ragged = stack_runs(runs[:3], labels[:3])
    assert (ragged.run.values.tolist(), ragged.model.values.tolist()) == (["a.1", "b.1", "a.2"], ["a", "b", "a"])
    assert ragged.v.notnull().all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda ds: ds.assign_coords(lat=ds.lat + 0.5), r"grids of 'v' differ.*regrid"),
        (lambda ds: ds.assign(v=ds.v.assign_attrs(units="W m-2")), "'W m-2' where 'K' is needed"),
        (lambda ds: ds.assign(w=ds.v), "lacks w"),
        (lambda ds: ds.assign_coords(time=ds.indexes["time"].shift(60, "MS")), "no time in common"),
        (lambda ds: ds.resample(time="YS").mean(), "monthly but .* annual"),
    ],
)
def test_runs_that_do_not_match(clean, change, message):
    with pytest.raises(pfi.InputError, match=message):
        pfi.open_fields({"a": clean, "b": change(clean)})


def test_variables_on_different_grids_keep_their_own(clean, tmp_path):
    coarse = clean.rename(v="w").isel(lat=slice(1, 3))
    ds = pfi.open_fields([clean, coarse, coarse.rename(w="x")])
    assert [grid.space_dims(ds[name]) for name in ds] == [("lat", "lon"), ("lat_w", "lon_w"), ("lat_w", "lon_w")]
    np.testing.assert_array_equal(grid.latitude(ds.x), coarse.lat)
    ds.to_netcdf(tmp_path / "both.nc")
    same(pfi.open_fields(tmp_path / "both.nc"), ds)
    same(combine([ds.isel(time=slice(12)), ds.isel(time=slice(12, None))]), ds)


def test_an_ocean_s_areas_do_not_weigh_the_air(clean):
    land = np.ones((4, 6))
    land[:, :2] = 0
    ocean = clean.rename(v="tos").assign_coords(cell_area=(("lat", "lon"), land))
    ds = pfi.open_fields([ocean, clean])
    assert (grid.cell_area(ds.v) > 0).all()
    np.testing.assert_array_equal(grid.cell_area(ds.tos), land)


def test_sources_survive_and_change_with_the_file(clean, tmp_path):
    for name in "ab":
        clean.to_netcdf(tmp_path / f"{name}.nc")
    ds = pickle.loads(pickle.dumps(pfi.open_fields(tmp_path, members=True)))
    before = sources(pfi.anomalies(ds).sel(time="1990").v)
    assert [(r["location"], r["variable"], r["run"]) for r in before] == [
        (f"{tmp_path}/{name}.nc", "v", {"member": name}) for name in "ab"
    ]
    (clean + 1).to_netcdf(tmp_path / "b.nc")
    after = sources(pfi.open_fields(tmp_path, members=True))
    assert [old["fingerprint"] == new["fingerprint"] for old, new in zip(before, after, strict=True)] == [True, False]


@pytest.mark.parametrize(
    ("have", "want", "expected"),
    [("degC", "K", 274.15), ("kg/m2/s", "mm/day", 86400), ("W/m^2", "W m**-2", 1), ("hPa", "Pa", 100), ("1", "%", 100)],
)
def test_units(have, want, expected):
    found = units.convert(xr.DataArray(1.0, attrs={"units": have}), want)
    assert (float(found), found.units) == (pytest.approx(expected), want)


def test_era5_s_final_and_preliminary_data_are_one_series(clean):
    month = xr.DataArray(np.arange(24), dims="time")
    final, preliminary = clean.where(month < 21), (clean + (month == 20)).where(month >= 20)
    same(pfi.open_fields(xr.concat([preliminary, final], "expver").assign_coords(expver=[5, 1])), clean)


def test_wrf_output(clean, tmp_path):
    dims = ("Time", "south_north", "west_east")
    lon, lat = (np.broadcast_to(values, (24, 4, 6)) for values in np.meshgrid(clean.lon, clean.lat))
    wrf = {
        "Times": ("Time", np.array(clean.indexes["time"].strftime("%Y-%m-%d_%H:%M:%S"), "S19")),
        "XTIME": ("Time", np.arange(24.0), {"units": "minutes since simulation start"}),
        "XLAT": (dims, lat, {"units": "degree_north"}),
        "XLONG": (dims, lon, {"units": "degree_east"}),
        "T2": (dims, clean.v.values),
        "T": (("bottom_top", *dims), np.stack([clean.v, clean.v])),
    }
    xr.Dataset(wrf).to_netcdf(tmp_path / "wrfout.nc")
    ds = pfi.open_fields(tmp_path / "wrfout.nc")
    assert (list(ds), grid.vertical_dims(ds["T"])) == (["T2", "T"], ("bottom_top",))
    for found, expected in [(ds.T2, clean.v), (ds.time, clean.time), (ds.lat, lat[0])]:
        np.testing.assert_array_equal(found, expected)


def test_annual_means_in_a_file_of_months_are_opened_only_by_name(clean):
    ds = clean.assign(mean=("year", [1.0, 2.0])).assign_coords(year=[1990, 1991])
    with pytest.warns(UserWarning, match="for fewer times: mean"):
        same(pfi.open_fields(ds), clean)
    assert times.span(pfi.open_fields(ds, variables="mean").time) == "1990 to 1991"
