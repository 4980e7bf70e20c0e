"""The ready CMIP6 studies, as they ship, on a small simulated stand-in for the public catalog."""

import shutil
from pathlib import Path

import pytest
import xarray as xr

import pangeo_fi as pfi
from tests.layouts import field

EXAMPLES = Path(__file__).parents[2] / "examples"
pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")


def run_example(name, stores, own_catalogs, tmp_path):
    """`stores` maps "model experiment table variable" to a Dataset."""
    for labels, ds in stores.items():
        model, experiment, table, variable = labels.split()
        ds.to_zarr(tmp_path / f"CMIP6/{model}/{experiment}/r1i1p1f1/{table}/{variable}/gn/v20190308", zarr_format=2)
    pfi.write_catalog(tmp_path / "CMIP6", tmp_path / "cmip6.json")
    shutil.copy(tmp_path / "cmip6.json", own_catalogs)
    (tmp_path / name).write_text("report = false\n" + (EXAMPLES / name).read_text())
    return pfi.run_study(tmp_path / name)


def test_pinatubo(own_catalogs, tmp_path):
    held = ["Emon od550aerso", "Amon ta", "Amon tas", "Amon rlut", "Amon rsdscs"]
    stores = {
        f"{model} historical {labels}": field(seed, "1985-01", 180, name=labels.split()[1])
        for model in ("Whole", "NoAerosol")
        for seed, labels in enumerate(held)
        if (model, seed) != ("NoAerosol", 0)
    }
    levels = xr.DataArray([10000.0, 5000.0], dims="plev", attrs={"units": "Pa"})
    stores["Whole historical Amon ta"] = (
        stores["Whole historical Amon ta"].expand_dims(plev=2, axis=1).assign_coords(plev=levels)
    )
    tree = run_example("cmip6_pinatubo.toml", stores, own_catalogs, tmp_path)
    assert set(tree["importance"].children) == {"stratosphere.Whole", "surface.Whole"}
    assert tree["importance/surface.Whole"]["feature"].values.tolist() == ["AOD", "SWGDNCLR", "T2M"]
    assert "no AOD" in tree.attrs["left_out"]


def test_years(own_catalogs, tmp_path):
    stores = {}
    for seed, model in enumerate("ABC"):
        for variable in ("tas", "pr"):
            ds = field(seed, "1850-01", 251 * 12, (4 + seed, 6), variable)
            ds[variable] += (ds["time"].dt.year - 1850) / 10
            stores[f"{model} historical Amon {variable}"] = ds.sel(time=slice("2014"))
            stores[f"{model} ssp585 Amon {variable}"] = ds.sel(time=slice("2015", None))
    maps = run_example("cmip6_years.toml", stores, own_catalogs, tmp_path)["years/ssp585/maps"]
    assert maps["tas"].shape == (5, 120, 240)
    assert maps["tas"].mean(["lat", "lon"]).to_series().is_monotonic_increasing
