"""Two processes that write to one store, one catalog or one result at the same moment. RACE_TRIALS sets how often."""

import json
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
import xarray as xr

import pangeo_fi as pfi
from pangeo_fi.data.ingest import layout
from pangeo_fi.data.storage.folder import Folder
from pangeo_fi.data.storage.stores import open_store
from tests.layouts import field

pytestmark = pytest.mark.slow

TRIALS = int(os.environ.get("RACE_TRIALS", "2"))
WHOLE = field(months=30)
TEN_MONTHS = 10 * 24 * 4
_start = None


def prepare(barrier):
    global _start
    _start, layout.CHUNK_BYTES = barrier, TEN_MONTHS


def racing(function, *args, **keywords):
    _start.wait(300)
    getattr(pfi, function)(*args, **keywords)


@pytest.fixture(scope="module")
def race():
    """``race(function, first arguments, second arguments, **keywords)`` calls it in two processes at once."""
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(2, context, prepare, (context.Barrier(2),)) as processes:

        def run(function, *arguments, **keywords):
            for future in [processes.submit(racing, function, *own, **keywords) for own in arguments]:
                future.result()

        yield run


@pytest.fixture(params=["disk", "seaweed"])
def place(request, tmp_path):
    if request.param == "disk":
        return str(tmp_path), None
    bucket = request.getfixturevalue(request.param)
    return bucket.url(), bucket.options


def test_two_ingests_to_one_store_leave_all_that_either_had(race, place, tmp_path, monkeypatch):
    root, options = place
    first, second, third = files = [tmp_path / f"{number}.nc" for number in range(3)]
    for file, times in zip(files, [slice(3), slice(3, 14), slice(14, None)], strict=True):
        WHOLE.isel(time=times).to_netcdf(file)
    monkeypatch.setattr(layout, "CHUNK_BYTES", TEN_MONTHS)
    pfi.ingest(first, tmp_path / "start")
    start = Folder(tmp_path / "start/tas.zarr")
    for trial in range(TRIALS):
        to = f"{root}/{trial}"
        Folder(f"{to}/tas.zarr", options).write({name: start.read(name) for name in start.sizes()})
        race("ingest", (second, to), ([second, third], to), storage_options=options)
        np.testing.assert_array_equal(open_store(f"{to}/tas.zarr", options)["tas"], WHOLE["tas"])


def test_two_ingests_to_one_catalog_leave_every_row(race, place, tmp_path):
    root, options = place
    for name in "ab":
        WHOLE.isel(time=slice(3)).rename(tas=name).to_netcdf(tmp_path / f"{name}.nc")
    for trial in range(TRIALS):
        to = f"{root}/{trial}"
        race("ingest", (tmp_path / "a.nc", to), (tmp_path / "b.nc", to), storage_options=options)
        rows = json.loads(Folder(to, options).read("catalog.json"))["catalog_dict"]
        assert [row["variable_id"] for row in rows] == ["a", "b"]


def test_two_saves_to_one_place_leave_one_result_whole(race, place):
    root, options = place
    results = [xr.Dataset({"a": ("x", [value]), name: value}) for value, name in [(1, "one"), (2, "two")]]
    for trial in range(TRIALS):
        url = f"{root}/{trial}.zarr"
        race("save", (results[0], url), (results[1], url), overwrite=True, storage_options=options)
        found = pfi.open_result(url, storage_options=options)
        assert found.equals(results[0]) or found.equals(results[1])
        assert len(Folder(url, options).sizes()) == 5
