import json
import shutil

import dask
import numpy as np
import pytest
import xarray as xr

import pangeo_fi as pfi
from pangeo_fi.data.cf.provenance import sources
from tests.layouts import field

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")


@pytest.fixture
def archive(tmp_path):
    """A catalog of stores, given as {"model experiment member": Dataset}."""

    def make(runs):
        rows = []
        for run, ds in runs.items():
            ds.to_zarr(url := tmp_path / f"{run}.zarr")
            rows.append(
                {"zstore": url, **dict(zip(["source_id", "experiment_id", "member_id"], run.split(), strict=True))}
            )
        return pfi.write_catalog(rows, tmp_path / "cat.json")

    return make


def left_out(ds):
    return {item["what"]: item["reason"] for item in json.loads(ds.attrs["left_out"])}


def test_real_runs_are_spliced_per_member(data, tmp_path):
    rows = [
        dict(
            zip(
                ["variable_id", "table_id", "source_id", "experiment_id", "member_id"],
                path.name.split("_"),
                strict=False,
            ),
            zstore=path,
        )
        for path in (data / "cmip6-ipsl").glob("*.nc")
    ]
    cat = pfi.write_catalog(rows, tmp_path / "cat.json")
    ds = pfi.load(cat, ["tas", "hfds"], experiment_id=["historical", "ssp585"], table_id="ann")
    assert ds["tas"].dims == ("member_id", "time", "lat", "lon")
    assert ds["time"].dt.year.values.tolist() == list(range(1850, 2101))
    for member in ("r1i1p1f1", "r2i1p1f1"):
        files = [f"hfds_ann_IPSL-CM6A-LR_{experiment}_{member}_g025.nc" for experiment in ("historical", "ssp585")]
        expected = np.concatenate([xr.load_dataset(data / "cmip6-ipsl" / file)["hfds"] for file in files])
        np.testing.assert_array_equal(ds["hfds"].sel(member_id=member), expected)

    every = {"experiment_id": ["historical", "ssp126", "ssp585"], "table_id": "ann"}
    paired = pfi.load(cat, "tas", **every)
    assert dict(paired.sizes) == {"member_id": 1, "experiment_id": 2, "time": 251, "lat": 20, "lon": 20}
    assert left_out(paired) == {"IPSL-CM6A-LR r2i1p1f1": "no ssp126"}
    ragged = pfi.load(cat, "tas", paired=False, **every)
    assert ragged["experiment_id"].values.tolist() == ["ssp126", "ssp585", "ssp585"]
    assert ragged["tas"].dims[0] == "run"
    assert ragged["tas"].notnull().all()


def test_a_historical_run_that_overshoots_gives_way(archive):
    past, future = field(0, "2013-01", 48), field(1, "2015-01", 36)
    cat = archive({"A historical r1": past, "A ssp585 r1": future})
    ds = pfi.load(cat, "tas", experiment_id=["historical", "ssp585"])
    np.testing.assert_array_equal(ds["tas"][0], np.concatenate([past["tas"][:24], future["tas"]]))
    assert ds["experiment_id"] == "ssp585"


@pytest.mark.slow
def test_models_in_other_calendars_at_a_level_and_over_a_period(data, tmp_path):
    cat = pfi.ingest([data / "cmip6-calendars" / model for model in ("KACE-1-0-G", "MIROC6", "BCC-CSM2-MR")], tmp_path)
    models = pfi.load_each(cat, "ta", level=925, period=("1999-07", "2000"))
    assert list(models) == ["BCC-CSM2-MR", "KACE-1-0-G", "MIROC6"]
    for model, ds in models.items():
        dates = xr.coders.CFDatetimeCoder(use_cftime=True)
        files = [
            xr.load_dataset(file, decode_times=dates)
            for file in sorted((data / "cmip6-calendars" / model).glob("*.nc"))
        ]
        expected = xr.concat([file["ta"] for file in files], "time").sel(plev=92500, time=slice("1999-07", "2000"))
        np.testing.assert_array_equal(ds["ta"][0], expected)
    with pytest.raises(pfi.InputError, match=r"no level at 50 hPa. Its levels are .*925"):
        pfi.load(cat, "T050", source_id="MIROC6")


def test_a_level_and_a_period_are_cut_before_anything_is_read(archive, tmp_path):
    levels = xr.DataArray([10000.0, 5000.0], dims="plev", attrs={"units": "Pa"})
    ta = (field(name="ta") + levels).assign_coords(plev=levels).transpose("time", "plev", ...)
    cat = archive({"A historical r1": ta.chunk(time=6, plev=1)})
    for chunk in (tmp_path / "A historical r1.zarr/ta/c").glob("*/*"):
        if chunk.parts[-2:] != ("1", "1"):
            shutil.rmtree(chunk)
    with dask.config.set(scheduler=lambda *args, **kwargs: pytest.fail("load computed something")):
        ds = pfi.load(cat, "T050", period=("2000-07", "2000-12"))
    np.testing.assert_array_equal(ds["T050"][0], ta["ta"][6:12, 1])


def test_a_run_that_covers_less_of_the_period_is_left_out(archive):
    runs = {"A x r1": field(0, "2000-01", 48), "A x r2": field(1, "2001-01", 36), "A x r3": field(2, "2000-01", 96)}
    cat = archive(runs | {"A x r4": field(3, "1990-01"), "A x r5": field(4, "2000-01", 48).drop_isel(time=9)})
    ds = pfi.load(cat, "tas", period=("2000", "2003"))
    assert ds["tas"].shape[:2] == (2, 48)
    assert left_out(ds) == {
        "A x r2": "has 36 of the period's 48 times (2001-01 to 2003-12)",
        "A x r5": "has 47 of the period's 48 times (2000-01 to 2003-12)",
        "A x r4": "tas has no times in the period",
    }


def test_models_on_different_grids(archive):
    fine = field(1, shape=(8, 12))
    cat = archive({"A x r1": field(0), "A x r2": field(2), "B x r1": fine})
    assert pfi.load(cat, "tas")["tas"].shape == (3, 24, 120, 240)
    assert pfi.load(cat, "tas", source_id="A")["tas"].shape == (2, 24, 4, 6)
    assert {model: ds["tas"].shape for model, ds in pfi.load_each(cat, "tas").items()} == {
        "A": (2, 24, 4, 6),
        "B": (1, 24, 8, 12),
    }
    ds = pfi.load(cat, "tas", grid=(2, 3))
    assert ds["source_id"].values.tolist() == ["A", "A", "B"]
    means = [da.weighted(np.cos(np.deg2rad(da.lat))).mean(["lat", "lon"]) for da in (ds["tas"][2], fine["tas"])]
    np.testing.assert_allclose(*means, rtol=1e-6)


def test_cell_areas_come_from_the_catalog_whatever_their_experiment(archive):
    area = field(5, months=1).isel(time=0, drop=True).rename(tas="areacella")
    area["areacella"].attrs = {"units": "m2", "standard_name": "cell_area"}
    ds = pfi.load(archive({"A historical r1": field(), "A piControl r2": area}), "tas", experiment_id="historical")
    np.testing.assert_allclose(ds["cell_area"], area["areacella"])


def test_a_bad_store_is_an_error_or_with_skip_bad_a_record(archive, tmp_path):
    runs = [f"A {experiment} {member}" for experiment in ("forced", "calm") for member in ("r1", "r2", "r3")]
    cat = archive({run: field(seed) for seed, run in enumerate(runs)})
    shutil.rmtree(tmp_path / "A calm r2.zarr")
    query = {"experiment_id": ["forced", "calm"]}
    with pytest.raises(pfi.StoreError, match=r"A calm r2\.zarr"):
        pfi.load(cat, "tas", **query)
    ds = pfi.load(cat, "tas", skip_bad=True, exclude={str(tmp_path / "A forced r3.zarr"): "it lost a chunk"}, **query)
    assert ds["member_id"].values.tolist() == ["r1"]
    np.testing.assert_array_equal(ds["tas"].sel(experiment_id="calm")[0], field(3)["tas"])
    reasons = left_out(ds)
    assert "A calm r2.zarr" in reasons["A calm r2"]
    assert reasons["A forced r2"] == "its partner A calm r2 was left out"
    assert reasons["A forced r3"] == "it lost a chunk"


def test_names_of_ones_own(archive, own_catalogs):
    cat = archive({"A x r1": field(name="net_down")})
    flipped = pfi.load(cat, "OLR", names={"OLR": {"variable": "net_down", "scale": -1, "units": "W m-2"}})
    np.testing.assert_array_equal(flipped["OLR"][0], -field()["tas"])
    assert flipped["OLR"].attrs["units"] == "W m-2"
    (own_catalogs / "names.toml").write_text('OLR = "net_down"\r\n', encoding="utf-8-sig")
    plain = pfi.load(cat, "OLR")
    np.testing.assert_array_equal(plain["OLR"][0], field()["tas"])
    assert sources(plain)[0]["fingerprint"] != sources(flipped)[0]["fingerprint"]
    with pytest.raises(pfi.InputError, match=r"OLR in names: .*Did you mean 'scale'"):
        pfi.load(cat, "OLR", names={"OLR": {"variable": "net_down", "scal": -1}})


def test_a_field_without_levels_is_not_taken_for_t050(archive):
    cat = archive({"A x r1": field(name="T")})
    with pytest.raises(pfi.InputError, match="has no levels"):
        pfi.load(cat, "T050")
    with pytest.raises(pfi.InputError, match="no levels in T"):
        pfi.load(cat, "T", level=50)


def test_numbers_that_mean_missing_can_be_named(archive):
    marked = field()
    marked["tas"][3, 1, 1] = 270
    loaded = pfi.load(archive({"A x r1": marked}), "tas", missing=[270])
    np.testing.assert_array_equal(loaded["tas"][0], marked["tas"].where(marked["tas"] != 270))
