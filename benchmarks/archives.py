"""Choosing from a large catalog, opening many stores over a slow network, and reading from a bucket."""

import itertools
import json
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import dask.array
import intake
import numpy as np
import pandas as pd
import xarray as xr

import pangeo_fi as pfi
from benchmarks.fields import red
from benchmarks.measure import QUICK, Row, timed
from pangeo_fi.data.catalog import runs as catalog_runs
from pangeo_fi.data.catalog.names import SHIPPED
from pangeo_fi.data.storage.stores import zarr_store
from tests.layouts import field
from tests.proxy import through_proxy
from tests.servers import Bucket, find_weed, start_moto, start_seaweed


def run() -> Iterator[Row]:
    start, server = (start_seaweed, "SeaweedFS") if find_weed() else (start_moto, "moto")
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Consolidated metadata")
        yield choosing(Path(folder))
        with start() as bucket:
            yield opening(Path(folder), bucket, server)
            yield from reading(Path(folder), bucket, server)


def choosing(folder: Path) -> Row:
    """A made-up catalog of the public one's size and shape, in which every seventh row is absent."""
    variables = ["tas", "pr", *(f"v{n}" for n in range(3 if QUICK else 95))]
    experiments = ["historical", "ssp585", *(f"e{n}" for n in range(8))]
    every = itertools.product([f"M{n}" for n in range(60)], experiments, [f"r{n}i1p1f1" for n in range(10)], variables)
    rows = pd.DataFrame(every, columns=["source_id", "experiment_id", "member_id", "variable_id"]).sample(
        frac=0.86, random_state=0
    )
    rows = rows.assign(activity_id="CMIP", institution_id="I", table_id="Amon", grid_label="gn", dcpp_init_year="")
    rows = rows.assign(version="20190308", zstore=["gs://cmip6/CMIP6/" + "/".join(row) for row in rows.to_numpy()])
    rows.to_csv(folder / "rows.csv", index=False)
    path = folder / "large.json"
    path.write_text(json.dumps(json.loads((SHIPPED / "cmip6.json").read_text()) | {"catalog_file": "rows.csv"}))
    query: dict[str, Any] = {"experiment_id": ["historical", "ssp585"], "table_id": "Amon"}
    ours = timed(lambda: pfi.selection(path, ["tas", "pr"], **query).kept)

    def search(**more: Any) -> pd.DataFrame:
        return intake.open_esm_datastore(str(path)).search(variable_id=["tas", "pr"], **query, **more).df

    assert {*ours.value["zstore"]} == {*search(require_all_on=["source_id", "member_id"])["zstore"]}
    work = f"Open a catalog of {len(rows):,} rows and choose complete runs"
    return Row(work, ours, "intake-esm's load and plain search", timed(search), "0.5× or more")


def opening(folder: Path, bucket: Bucket, server: str) -> Row:
    """Zarr 2 stores with bounds, as in the public CMIP6 bucket."""
    ds, count = field(months=1980, shape=(6, 8)), 10 if QUICK else 100
    edges = {
        "time": xr.date_range("2000", periods=1981, freq="MS"),
        "lat": range(-90, 91, 30),
        "lon": range(-22, 339, 45),
    }
    for axis, values in edges.items():
        ds[f"{axis}_bnds"] = ((axis, "bnds"), np.column_stack([values[:-1], values[1:]]))
        ds[axis].attrs["bounds"] = f"{axis}_bnds"
    ds["time"].encoding["units"] = "hours since 1850-01-01"
    rows = [{"zstore": bucket.url("tas"), "member_id": f"r{n}", "variable_id": "tas"} for n in range(count)]
    for row in rows:
        ds.to_zarr(zarr_store(row["zstore"], bucket.options), zarr_format=2)
    cat = pfi.write_catalog(rows, folder / "many.json")
    with through_proxy(bucket) as slow:
        ours = timed(lambda: pfi.load(cat, "tas", storage_options=slow.options))
        with mock.patch.object(catalog_runs, "AT_ONCE", 1):
            in_turn = timed(lambda: pfi.load(cat, "tas", storage_options=slow.options), repeats=1)
    note = f"{server}, through a proxy that adds 50 ms to each request and fails 5%"
    return Row(f"`load` {count} stores", ours, "the same, one store at a time", in_turn, "5× or more", note)


def reading(folder: Path, bucket: Bucket, server: str) -> Iterator[Row]:
    shape = (48, 72) if QUICK else (192, 288)
    ds = red((1980, *shape), (180, -1, -1)).to_dataset(name="tas").compute()
    files = [folder / f"tas_{n}.nc" for n in range(11)]
    xr.save_mfdataset([ds.isel(time=slice(180 * n, 180 * (n + 1))) for n in range(11)], files)
    size = f"1980 × {shape[0]} × {shape[1]}"
    del ds
    for where, options, root in [("a disk", {}, str(folder)), (server, bucket.options, bucket.url())]:
        plain = {"storage_options": options} if options else {}
        ingest = timed(lambda: pfi.ingest(files, f"{root}/ours", storage_options=options), repeats=1)  # noqa: B023
        copy = timed(lambda: xr.open_mfdataset(files).to_zarr(f"{root}/theirs.zarr", **plain), repeats=1)  # noqa: B023
        yield Row(f"`ingest` {size} to {where}", ingest, "xarray `open_mfdataset` and `to_zarr`", copy)
        [url] = ingest.value.df["zstore"]
        ours = timed(lambda: _touch(pfi.open_fields(url, storage_options=options)))  # noqa: B023
        theirs = timed(lambda: _touch(xr.open_zarr(url, **plain)))  # noqa: B023
        assert ours.value == theirs.value
        yield Row(f"Read that store from {where}", ours, "xarray `open_zarr`", theirs)
    whole = timed(lambda: pfi.eofs(pfi.anomalies(pfi.open_fields(url, storage_options=options))["tas"]))
    yield Row(f"Anomalies and 20 EOFs from that store on {server}", whole, "only reading it", theirs)


def _touch(ds: xr.Dataset) -> float:
    """Read every chunk, and do next to nothing with it."""
    return float(dask.array.max(ds["tas"].data).compute())
