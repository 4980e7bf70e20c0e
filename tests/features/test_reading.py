"""However a run is chunked and wherever it is held, each chunk is read once, in few tasks, for the same answer."""

import gc
import pickle
import time
import tracemalloc

import dask
import dask.array as dsa
import numpy as np
import pytest
import xarray as xr

import pangeo_fi as pfi
from pangeo_fi.cluster import memory
from pangeo_fi.features.fields import in_memory
from pangeo_fi.features.slabs.field import Field
from tests.samples import field

rng = np.random.default_rng(0)
RAW = field(280 + rng.standard_normal((3, 60, 10, 12)), runs=["member"])
CALM = field(279 + rng.standard_normal((3, 48, 10, 12)), start="1850-01", runs=["member"])
BASELINES = {"own": None, "paired": CALM, "shared": CALM.isel(member=0, drop=True)}
LAYOUTS = {
    "whole maps": {"member": 1, "time": 6},
    "all times": {"member": 1, "lat": 3},
    "ragged tiles": {"member": 1, "time": 25, "lat": 7, "lon": 5},
    "members together": {"member": 2, "time": 12},
}
ONE_TASK, SLABS = 2**29, RAW[0].nbytes * 3 // 2


def budget(nbytes):
    return dask.config.set({"pangeo-fi.memory-budget": nbytes})


def counted(da, chunks, marks):
    """A lazy copy that leaves a mark for each read of a chunk, in whichever process, and the reads per chunk."""
    if da is None:
        return None, lambda: 1

    def read(block):
        with marks.open("a") as file:
            file.write(".")
        return block

    lazy = da.chunk({dim: length for dim, length in chunks.items() if dim in da.dims})
    lazy = lazy.copy(data=lazy.data.map_blocks(read, meta=np.empty((0,) * lazy.ndim)))
    return lazy, lambda: len(marks.read_text()) / lazy.data.npartitions


def check_one_read(folder, layout, baseline, nbytes):
    lazy, reads = counted(RAW, LAYOUTS[layout], folder / "run")
    theirs, their_reads = counted(BASELINES[baseline], LAYOUTS[layout], folder / "baseline")
    with budget(nbytes):
        found = pfi.eofs(pfi.anomalies(lazy, theirs), 3)
    assert (reads(), their_reads()) == (1, 1)
    xr.testing.assert_allclose(found, pfi.eofs(pfi.anomalies(RAW, BASELINES[baseline]), 3), atol=1e-7)


@pytest.mark.parametrize("baseline", BASELINES)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_chunk_is_read_once(tmp_path, layout, baseline):
    check_one_read(tmp_path, layout, baseline, SLABS)


@pytest.mark.slow
@pytest.mark.parametrize("nbytes", [ONE_TASK, SLABS], ids=["one task", "slabs"])
@pytest.mark.parametrize(
    ("layout", "baseline"),
    [("whole maps", "own"), ("whole maps", "shared"), ("all times", "paired"), ("ragged tiles", "paired"),
     ("members together", "paired")],
)  # fmt: skip
def test_each_chunk_is_read_once_on_a_cluster(client, tmp_path, layout, baseline, nbytes):
    check_one_read(tmp_path, layout, baseline, nbytes)


@pytest.mark.parametrize("baseline", BASELINES)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_computing_the_anomalies_themselves_reads_each_chunk_once(tmp_path, layout, baseline):
    lazy, reads = counted(RAW, LAYOUTS[layout], tmp_path / "run")
    with budget(SLABS):
        z = pfi.anomalies(lazy, BASELINES[baseline]).compute()
    assert reads() == 1
    xr.testing.assert_allclose(z, pfi.anomalies(RAW, BASELINES[baseline]))


def tasks_for(client, z):
    before = client.cluster.scheduler.n_tasks
    pfi.eofs(z, 3)
    return client.cluster.scheduler.n_tasks - before


@pytest.mark.slow
@pytest.mark.parametrize("baseline", ["own", "paired"])
def test_a_small_run_takes_a_task_or_two_however_many_chunks_it_has(client, baseline):
    theirs = None if baseline == "own" else CALM.chunk(member=1, time=1)
    assert 3 <= tasks_for(client, pfi.anomalies(RAW.chunk(member=1, time=1), theirs)) <= 3 * 2


@pytest.mark.slow
def test_a_large_run_takes_a_few_tasks_for_each_chunk(client):
    run = field(dsa.random.default_rng(0).standard_normal((166, 23, 8), chunks=(2, -1, -1)))
    with budget(6 * run.nbytes // 23):  # 83 chunks become 23 slabs, as in the archive of docs/sizing.md
        assert 83 + 23 < tasks_for(client, pfi.anomalies(run)) <= 4 * 83


@pytest.mark.slow
def test_a_source_that_only_the_cluster_can_compute(client):
    expected = pfi.eofs(pfi.anomalies(RAW), 2)
    lazy = RAW.chunk(member=1, time=12)
    shuffled = lazy.copy(data=lazy.data.rechunk({1: -1, 2: 4}, method="p2p"))
    for nbytes in (ONE_TASK, SLABS):
        with budget(nbytes):
            xr.testing.assert_allclose(pfi.eofs(pfi.anomalies(shuffled), 2), expected, atol=1e-7)


@pytest.mark.slow
def test_with_no_cluster_a_run_too_large_to_hold_gets_one_for_the_while(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "_ALWAYS_FITS", 0)
    lazy, reads = counted(RAW[0], LAYOUTS["whole maps"], tmp_path / "run")
    with budget(RAW[0].nbytes // 3):
        found = pfi.eofs(pfi.anomalies(lazy), 2)
    assert reads() == 1
    assert memory.active_client() is None
    xr.testing.assert_allclose(found, pfi.eofs(pfi.anomalies(RAW[0]), 2), atol=1e-7)


def test_a_period_and_the_first_times_of_a_run_give_what_they_give_in_memory():
    ds = xr.Dataset({"v": RAW.where(RAW.lat < 60)})
    esn = pfi.ESN(target="v", inputs=["v"], modes=3, hidden=5, reservoirs=1)

    def skill(fields):
        return pfi.cross_validate(pfi.anomalies(fields, period=("1990", "1992")), esn, ["1993-05"])

    with budget(SLABS // 6):
        found = skill(ds.chunk(member=2, time=12, lon=6))
    xr.testing.assert_allclose(found, skill(ds), atol=1e-4)


@pytest.mark.parametrize("lazy", [True, False])
def test_the_users_values_are_left_alone(lazy):
    own, calm = RAW[0].copy(), CALM[0].copy()
    given = [da.chunk().persist() if lazy else da for da in (own, calm)]
    z = pfi.anomalies(*given, detrend=1)
    pfi.eofs(z, 2)
    z.compute()
    xr.testing.assert_identical(given[0].compute(), RAW[0])
    xr.testing.assert_identical(given[1].compute(), CALM[0])


def overwritten(z):
    z[:, :5] = 0
    return z


@pytest.mark.parametrize(
    "change",
    [
        lambda z: 2 * z + z.lat,
        lambda z: z.copy(data=2 * z.data),
        lambda z: z.isel(time=slice(None, None, -1)),
        lambda z: z.transpose("lon", "time", "lat", "member"),
        lambda z: z.rename(member="lat", lat="member").drop_vars(["lat", "member"]),
        lambda z: pickle.loads(pickle.dumps(z)),
        overwritten,
    ],
)
def test_anomalies_that_were_changed_are_taken_as_they_are(change):
    z = change(pfi.anomalies(RAW.chunk(time=12)))
    xr.testing.assert_allclose(pfi.eofs(z, 2, None), pfi.eofs(z.compute(), 2, None), atol=1e-9)


def test_persisted_anomalies_are_not_read_again(tmp_path):
    lazy, reads = counted(RAW, LAYOUTS["whole maps"], tmp_path / "run")
    pfi.eofs(pfi.anomalies(lazy).persist(), 2)
    assert reads() == 1


def test_lazy_anomalies_can_be_stored(tmp_path):
    with budget(SLABS):
        z = pfi.anomalies(RAW.chunk(time=12).to_dataset())
    z.to_zarr(tmp_path / "z.zarr", consolidated=False)
    z.to_netcdf(tmp_path / "z.nc")
    with xr.open_dataset(tmp_path / "z.nc") as stored:
        assert not in_memory(stored["v"])
        assert in_memory(stored["v"].load())
        xr.testing.assert_allclose(stored, xr.open_zarr(tmp_path / "z.zarr", consolidated=False))


def test_the_task_of_one_run_carries_no_more_for_a_larger_archive():
    def task_bytes(members):
        archive = field(dsa.zeros((members, 240, 10, 12), chunks=(1, 12, -1, -1)), runs=["member"])
        return len(pickle.dumps(Field(pfi.anomalies(archive)).reduce({"member": 1}, len).dask))

    assert task_bytes(200) < 1.1 * task_bytes(2)


def test_a_run_is_let_go_without_the_garbage_collector():
    values = dsa.random.default_rng(0).standard_normal((5, 120, 60, 100), chunks=(1, 24, -1, -1))

    def peak(runs):
        gc.disable()
        tracemalloc.start()
        try:
            with dask.config.set(num_workers=1):
                pfi.eofs(pfi.anomalies(field(values[:runs], runs=["member"])), 2)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
            gc.enable()

    assert peak(5) < peak(1) + values[0].nbytes


def test_dask_may_be_set_not_to_fuse():
    with dask.config.set({"optimization.fuse.active": False}):
        lazy = pfi.eofs(pfi.anomalies(RAW.chunk(time=12, lon=4).mean("lon")), 2)
    xr.testing.assert_allclose(lazy, pfi.eofs(pfi.anomalies(RAW.mean("lon")), 2), atol=1e-9)


def test_empty_chunks_are_passed_over():
    lazy = RAW[0].chunk(time=(0, 30, 0, 30), lat=(0, 10))
    xr.testing.assert_allclose(pfi.eofs(pfi.anomalies(lazy), 2), pfi.eofs(pfi.anomalies(RAW[0]), 2), atol=1e-9)


@pytest.mark.slow
def test_chunks_that_members_share_are_read_once_by_a_client_that_is_slow_to_submit(client, tmp_path, monkeypatch):
    submit = client.compute

    def slowly(lazy):
        time.sleep(0.3)
        return submit(lazy)

    monkeypatch.setattr(client, "compute", slowly)
    check_one_read(tmp_path, "members together", "paired", ONE_TASK)
