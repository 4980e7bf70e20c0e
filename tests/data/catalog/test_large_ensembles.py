"""The real catalogs of the CESM large ensembles, over small simulated stores that are laid out as theirs are."""

import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import pangeo_fi as pfi
from pangeo_fi.data.catalog.names import SHIPPED
from pangeo_fi.data.cf.provenance import sources
from tests.layouts import field

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")

MEMBERS = [1, 2, 10, 101]
A, B = np.array([0.02, 0.04, 0.06, 0.15, 0.1, 0.0]), np.array([0, 0, 0, 0, 0.4, 0.99])
HYBRID = {"units": "level", "positive": "down", "formula_terms": "a: hyam b: hybm p0: P0 ps: PS"}
LEV = ("lev", 1000 * (A + B), HYBRID)
SPLICED = {"experiment": ["20C", "RCP85"], "frequency": "monthly"}


def ensemble(seed, start, members=MEMBERS, months=24):
    runs = xr.concat([field([seed, n], start, months)["tas"] for n in range(len(members))], "member_id")
    time = xr.date_range(start, periods=months, freq="MS", calendar="noleap", use_cftime=True) + pd.Timedelta(days=15)
    return runs.assign_coords(member_id=members, time=time)


def on_hybrid_levels(t050, surface_pressure):
    """Linear in log pressure, so that interpolation is exact."""
    pressure = xr.DataArray(A, dims="lev") * 1e5 + xr.DataArray(B, dims="lev") * surface_pressure
    return (t050 + 10 * np.log(pressure / 5000)).transpose("member_id", "time", "lev", ...).assign_coords(lev=LEV)


@pytest.fixture
def built_in(data, own_catalogs, tmp_path):
    """Point a built-in catalog's real rows at a folder, and write these stores there."""

    def make(number, stores):
        rows = (data / f"catalogs/aws-cesm{number}-le.csv").read_text()
        bucket = {1: "ncar-cesm-lens", 2: "ncar-cesm2-lens"}[number]
        (own_catalogs / "rows.csv").write_text(rows.replace(f"s3://{bucket}", str(tmp_path)))
        descriptor = json.loads((SHIPPED / f"cesm{number}-le.json").read_text()) | {"catalog_file": "rows.csv"}
        (own_catalogs / f"cesm{number}-le.json").write_text(json.dumps(descriptor))
        for path, contents in stores.items():
            assert f"s3://{bucket}/{path}.zarr" in rows
            ds = contents if isinstance(contents, xr.Dataset) else contents.to_dataset(name=path.split("-")[-1])
            ds.to_zarr(tmp_path / f"{path}.zarr", zarr_format=2)
        return f"cesm{number}-le"

    return make


@pytest.mark.parametrize("number", [1, 2])
def test_the_shipped_descriptors_agree_with_ncars(data, number):
    ours = json.loads((SHIPPED / f"cesm{number}-le.json").read_text())
    theirs = json.loads((data / f"catalogs/aws-cesm{number}-le.json").read_text())
    assert (ours["assets"], ours["aggregation_control"]) == (theirs["assets"], theirs["aggregation_control"])
    assert ours["catalog_file"].endswith(theirs["catalog_file"])


def test_members_inside_stores_are_spliced_paired_chosen_and_limited(built_in):
    past, future = ensemble(0, "2004-01"), ensemble(1, "2006-01", [101, 2, 1])
    cat = built_in(1, {"atm/monthly/cesmLE-20C-TREFHT": past, "atm/monthly/cesmLE-RCP85-TREFHT": future})
    expected = xr.concat([past.sel(member_id=[1, 2, 101]), future.sel(member_id=[1, 2, 101])], "time")

    ds = pfi.load(cat, "T2M", **SPLICED)
    assert ds["member_id"].values.tolist() == [1, 2, 101]
    assert ds["experiment"] == "RCP85"
    np.testing.assert_array_equal(ds["T2M"], expected)
    assert json.loads(ds.attrs["left_out"]) == [{"what": "10", "reason": "no RCP85"}]

    np.testing.assert_array_equal(pfi.load(cat, "T2M", max_members=1, **SPLICED)["T2M"], expected[:1])
    np.testing.assert_array_equal(pfi.load(cat, "T2M", member_id=[2, "101"], **SPLICED)["T2M"], expected[1:])
    assert list(pfi.load_each(cat, "T2M", "member_id", **SPLICED)) == ["1", "2", "101"]
    with pytest.raises(pfi.InputError, match=r"no member_id 3\b"):
        pfi.load(cat, "T2M", member_id=3, **SPLICED)
    assert "finds those inside the stores" in repr(pfi.selection(cat, "T2M", member_id=2, max_members=1, **SPLICED))


def test_a_store_without_members_serves_each_or_is_refused_by_member(built_in):
    shared = ensemble(1, "2004-01").isel(member_id=0, drop=True)
    cat = built_in(1, {"atm/monthly/cesmLE-20C-TS": ensemble(0, "2004-01"), "atm/monthly/cesmLE-20C-FLUT": shared})
    query = {"experiment": "20C", "frequency": "monthly"}
    np.testing.assert_array_equal(pfi.load(cat, ["TS", "FLUT"], max_members=2, **query)["FLUT"], [shared] * 2)
    with pytest.raises(pfi.InputError, match="no member_id 1"):
        pfi.load(cat, "FLUT", member_id=1, **query)


@pytest.mark.parametrize("smbb", [["r11i1231p1f2", "r1i1011p1f2"], ["r10i1181p1f1", "r1i1001p1f1"]])
def test_both_forcing_variants_load_together(built_in, smbb):
    halves = {"cmip6": ensemble(0, "2013-01", ["r10i1181p1f1", "r1i1001p1f1"]), "smbb": ensemble(1, "2013-01", smbb)}
    cat = built_in(2, {f"atm/monthly/cesm2LE-historical-{name}-TREFHT": half for name, half in halves.items()})
    query = {"experiment": "historical", "frequency": "monthly"}
    loaded = pfi.load(cat, "TREFHT", **query)["TREFHT"]
    assert loaded.size == 2 * halves["smbb"].size
    for name, half in halves.items():
        if "forcing_variant" in loaded.dims:  # the halves use the same labels
            own = loaded.sel(forcing_variant=name)
        else:
            own = loaded[loaded["forcing_variant"] == name]
        np.testing.assert_array_equal(own.sel(member_id=half["member_id"]), half)
    assert pfi.load(cat, "TREFHT", max_members=1, **query)["TREFHT"].shape == (1, 24, 4, 6)
    assert list(pfi.load_each(cat, "TREFHT", "forcing_variant", **query)) == ["cmip6", "smbb"]


def test_levels_take_coefficients_and_surface_pressure_from_other_stores(built_in):
    past, future = ensemble(0, "2004-01"), ensemble(1, "2006-01")
    surface = 300 * ensemble(2, "2006-01")
    reordered = surface.isel(member_id=[3, 1, 0, 2]).assign_attrs(units="Pa")
    reordered["time"].encoding["units"] = "days since 1920-01-01"
    grid = xr.Dataset(coords={"lev": LEV, "hyam": ("lev", A), "hybm": ("lev", B), "P0": 1e5})
    stores = {"20C-T": on_hybrid_levels(past, 1e5 + 0 * past), "RCP85-T": on_hybrid_levels(future, surface)}
    stores = {f"atm/monthly/cesmLE-{name}": store for name, store in (stores | {"RCP85-PS": reordered}).items()}
    cat = built_in(1, stores | {"atm/static/grid": grid})

    np.testing.assert_allclose(pfi.load(cat, "T050", **SPLICED)["T050"], xr.concat([past, future], "time"), atol=1e-3)
    low = pfi.load(cat, "T", level=500, experiment="RCP85", frequency="monthly", member_id=2)
    np.testing.assert_allclose(low["T"][0], future.sel(member_id=2) + 10 * np.log(10), atol=1e-3)
    assert {source["location"].split("/")[-1] for source in sources(low)} == {
        "cesmLE-RCP85-T.zarr",
        "cesmLE-RCP85-PS.zarr",
        "grid.zarr",
    }
    with pytest.raises(pfi.InputError, match="needs PS"):  # the real catalog has none for 20C
        pfi.load(cat, "T", level=500, **SPLICED)


def test_the_stratosphere_needs_no_coefficients_and_those_of_other_levels_are_not_used(built_in):
    t050 = ensemble(0, "2013-01")
    other_levels = xr.Dataset(coords={"lev": 900 * (A + B), "hyam": ("lev", 0.9 * A), "hybm": ("lev", 0.9 * B)})
    store = on_hybrid_levels(t050, 1e5 + 0 * t050)
    cat = built_in(2, {"atm/monthly/cesm2LE-historical-smbb-T": store, "atm/static/grid": other_levels})
    query = {"experiment": "historical", "frequency": "monthly", "forcing_variant": "smbb"}
    np.testing.assert_allclose(pfi.load(cat, "T050", **query)["T050"], t050, atol=1e-3)
    with pytest.raises(pfi.InputError, match="needs hyam and hybm"):
        pfi.load(cat, "T", level=500, **query)


def test_ocean_cells_get_their_positions_and_areas_from_the_grid(built_in):
    sst = ensemble(0, "2004-01")
    lat, lon = (axis.values for axis in xr.broadcast(sst["lat"], sst["lon"]))
    area = np.random.default_rng(0).uniform(1, 2, lat.shape)
    north, east = {"units": "degrees_north"}, {"units": "degrees_east"}
    cells = {"ULAT": (lat + 9, north), "ULONG": (lon + 9, east), "TLAT": (lat, north), "TLONG": (lon, east)}
    cells |= {"UAREA": (1 / area, {}), "TAREA": (area, {})}
    grid = xr.Dataset(coords={name: (("nlat", "nlon"), *cell) for name, cell in cells.items()})
    native = sst.drop_vars(["lat", "lon"]).rename(lat="nlat", lon="nlon")
    cat = built_in(1, {"ocn/monthly/cesmLE-20C-SST": native, "ocn/static/grid": grid})
    ds = pfi.load(cat, "SST", experiment="20C")
    np.testing.assert_array_equal(ds["lat"], lat)
    np.testing.assert_array_equal(ds["cell_area"], area)


def test_a_stores_own_name_for_members_and_their_coordinates_are_kept(tmp_path):
    store = (
        ensemble(0, "2004-01").rename(member_id="member").assign_coords(entrainment=("member", [0.1, 0.2, 0.3, 0.4]))
    )
    store.to_dataset().to_zarr(tmp_path / "a.zarr")
    ds = pfi.load(pfi.write_catalog([tmp_path / "a.zarr"], tmp_path / "cat.json"), "tas", member_id=[101, 2])
    assert ds["entrainment"].to_series().to_dict() == {2: 0.2, 101: 0.4}
    np.testing.assert_array_equal(ds["tas"], store.sel(member=[2, 101]))


@pytest.mark.slow
def test_a_study_tells_members_apart_and_notices_a_change_in_a_borrowed_store(built_in, tmp_path, capsys):
    surface = (300 * ensemble(2, "2006-01", months=96)).assign_attrs(units="Pa")
    grid = xr.Dataset(coords={"lev": LEV, "hyam": ("lev", A), "hybm": ("lev", B), "P0": 1e5})
    stores = {"T": on_hybrid_levels(ensemble(1, "2006-01", months=96), surface), "PS": surface}
    stores = {f"atm/monthly/cesmLE-RCP85-{name}": store for name, store in stores.items()}
    cat = built_in(1, stores | {"atm/static/grid": grid})
    (tmp_path / "study.toml").write_text(f"""
        output = "result.zarr"
        report = false
        importance = [{{ name = "air", target = "T", inputs = ["T"], modes = 2, reservoirs = 1 }}]
        [data]
        catalog = "{cat}"
        level = 500
        max_members = 2
        query = {{ experiment = "RCP85", frequency = "monthly" }}
    """)

    def importance():
        return pfi.run_study(tmp_path / "study.toml")["importance/air"]["importance"].load()

    first = importance()
    assert first["member_id"].values.tolist() == [1, 2]
    assert not np.allclose(first.sel(member_id=1), first.sel(member_id=2), equal_nan=True)
    importance()
    assert "is up to date" in capsys.readouterr().err
    other = surface.copy(data=surface.values[::-1]).to_dataset(name="PS")
    other.to_zarr(tmp_path / "atm/monthly/cesmLE-RCP85-PS.zarr", mode="w", zarr_format=2)
    assert not np.allclose(importance(), first, equal_nan=True)
