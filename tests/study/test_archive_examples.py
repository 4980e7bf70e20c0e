"""The ready CMIP6 studies, as they ship, on a small simulated stand-in for the public catalog."""

import json
import shutil
import tomllib
from pathlib import Path

import pandas as pd
import pytest

import pangeo_fi as pfi
from pangeo_fi.data.catalog.names import SHIPPED
from tests.layouts import field

EXAMPLES = Path(__file__).parents[2] / "examples"
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:Consolidated metadata")]


def run_example(name, stores, own_catalogs, tmp_path):
    """`stores` maps "model experiment table variable" to a Dataset."""
    for labels, ds in stores.items():
        model, experiment, table, variable = labels.split()
        ds.to_zarr(tmp_path / f"CMIP6/{model}/{experiment}/r1i1p1f1/{table}/{variable}/gn/v20190308", zarr_format=2)
    pfi.write_catalog(tmp_path / "CMIP6", tmp_path / "cmip6.json")
    shutil.copy(tmp_path / "cmip6.json", own_catalogs)
    return run_copy(name, tmp_path)


def run_copy(name, tmp_path):
    (tmp_path / name).write_text("report = false\n" + (EXAMPLES / name).read_text())
    return pfi.run_study(tmp_path / name)


def test_pinatubo_on_real_rows_with_the_observed_aerosol(data, own_catalogs, tmp_path):
    rows = pd.read_csv(data / "catalogs/pangeo-gcp-subset.csv.gz", dtype=str)
    study = tomllib.loads((EXAMPLES / "cmip6_pinatubo.toml").read_text())
    everywhere = pfi.selection(data / "catalogs/pangeo-gcp-subset.json", ["tas", "pr"], **study["data"][0]["query"])
    assert everywhere.kept["source_id"].nunique() > 50

    rows = rows.query(
        "source_id in ['E3SM-1-1', 'E3SM-1-1-ECA'] and table_id == 'Amon' and experiment_id == 'historical'"
    )
    rows["zstore"] = rows["zstore"].str.replace("gs:/", str(tmp_path))
    for seed, row in enumerate(rows.itertuples()):
        field(seed, "1955-01", 600, name=row.variable_id).to_zarr(row.zstore, zarr_format=2)
    rows.to_csv(own_catalogs / "rows.csv", index=False)
    descriptor = json.loads((SHIPPED / "cmip6.json").read_text()) | {"catalog_file": "rows.csv"}
    (own_catalogs / "cmip6.json").write_text(json.dumps(descriptor))
    (tmp_path / "data").symlink_to(data)

    results = run_copy("cmip6_pinatubo.toml", tmp_path)["importance"]
    assert {"temperature.E3SM-1-1", "precipitation.E3SM-1-1-ECA"} <= set(results.children)
    assert results["precipitation.E3SM-1-1"]["feature"].values.tolist() == ["AOD", "tas", "pr"]
    assert results["temperature.E3SM-1-1"]["time"].dt.year.max() == 1998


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
