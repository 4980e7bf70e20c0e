"""However a run is held or streamed, the answer is the same. What differs is how often it is read."""

import gc
import pickle
import threading
import tracemalloc

import dask
import numpy as np
import pytest
import xarray as xr

import pangeo_fi as pfi
from pangeo_fi.cluster.memory import room_for
from pangeo_fi.features.anomaly_graph import Recipe
from tests.samples import field

RAW = field(280 + np.random.default_rng(0).standard_normal((3, 60, 10, 12)), runs=["member"])
RUN = RAW[0].nbytes
BUDGETS = {"whole": 2**29, "held": RUN * 3 // 4, "strips": RUN * 2 // 5, "bands": RUN // 7}


def counted(da, folder):
    """A lazy copy that leaves a mark for each read of a block, in whichever process."""
    marks = folder / "reads"

    def read(block):
        with marks.open("a") as file:
            file.write(".")
        return block

    lazy = da.chunk(member=1, time=12)
    lazy = lazy.copy(data=lazy.data.map_blocks(read, meta=lazy.data._meta))
    return lazy, lambda: len(marks.read_text()) / lazy.data.npartitions


@pytest.fixture(params=["here", "no_free_disk", "client"])
def _anywhere(request):
    if request.param != "here":
        request.getfixturevalue(request.param)


@pytest.mark.usefixtures("_anywhere")
@pytest.mark.parametrize("budget", ["whole", "held"])
def test_runs_that_fit_one_at_a_time_are_read_once(tmp_path, budget):
    lazy, reads = counted(RAW, tmp_path)
    with dask.config.set({"pangeo-fi.memory-budget": BUDGETS[budget]}):
        pfi.eofs(pfi.anomalies(lazy), 3)
    assert reads() == 1


def test_a_larger_run_is_read_once_into_a_file_that_leaves_no_trace(tmp_path):
    lazy, reads = counted(RAW, tmp_path)
    folder = tmp_path / "scratch"
    with dask.config.set({"pangeo-fi.memory-budget": BUDGETS["bands"], "temporary-directory": str(folder)}):
        pfi.eofs(pfi.anomalies(lazy), 3)
    assert (reads(), list(folder.iterdir())) == (1, [])


@pytest.mark.usefixtures("no_free_disk")
def test_with_no_room_for_that_file_it_is_read_again(tmp_path):
    lazy, reads = counted(RAW, tmp_path)
    with dask.config.set({"pangeo-fi.memory-budget": BUDGETS["strips"]}):
        pfi.eofs(pfi.anomalies(lazy, by=None), 3)
    assert reads() == 1 + 2 * 3  # the climatology, then three strips for the Gram matrix and for the loadings


@pytest.mark.usefixtures("_anywhere")
@pytest.mark.parametrize("budget", BUDGETS)
def test_a_period_and_the_first_times_of_a_run_give_what_they_give_in_memory(budget):
    ds = xr.Dataset({"v": RAW.where(RAW.lat < 60)})
    esn = pfi.ESN(target="v", inputs=["v"], modes=3, hidden=5, reservoirs=1)

    def skill(fields):
        return pfi.cross_validate(pfi.anomalies(fields, period=("1990", "1992")), esn, ["1993-05"])

    with dask.config.set({"pangeo-fi.memory-budget": BUDGETS[budget]}):
        xr.testing.assert_allclose(skill(ds.chunk(member=2, time=12, lon=6)), skill(ds), atol=1e-4)


@pytest.mark.parametrize("budget", BUDGETS)
def test_a_baseline_gives_what_it_gives_in_memory(budget):
    lazy = RAW.chunk(member=1, time=12)
    with dask.config.set({"pangeo-fi.memory-budget": BUDGETS[budget]}):
        found = pfi.eofs(pfi.anomalies(lazy[:2], lazy[2].drop_vars("member")), 2)
    xr.testing.assert_allclose(found, pfi.eofs(pfi.anomalies(RAW[:2], RAW[2].drop_vars("member")), 2), atol=1e-4)


@pytest.mark.parametrize("lazy", [True, False])
def test_the_users_values_are_left_alone(lazy):
    own = RAW[0].copy()
    given = own.chunk().persist() if lazy else own
    pfi.eofs(pfi.anomalies(given), 2)
    xr.testing.assert_identical(given.compute(), RAW[0])


@pytest.mark.parametrize(
    "change",
    [
        lambda z: 2 * z + z.lat,
        lambda z: z.isel(time=slice(None, None, -1)),
        lambda z: z.transpose("lon", "time", "lat", "member"),
        lambda z: z.rename(member="lat", lat="member").drop_vars(["lat", "member"]),
        lambda z: pickle.loads(pickle.dumps(z)),
    ],
)
def test_anomalies_that_were_changed_are_taken_as_they_are(change):
    z = change(pfi.anomalies(RAW.chunk(time=12)))
    xr.testing.assert_allclose(pfi.eofs(z, 2, None), pfi.eofs(z.compute(), 2, None), atol=1e-9)


def test_one_run_is_planned_without_the_tasks_of_the_others(monkeypatch):
    planned, tasks = [], Recipe.tasks
    monkeypatch.setattr(Recipe, "tasks", lambda *args, **more: planned.append(args[2].size) or tasks(*args, **more))
    pfi.eofs(pfi.anomalies(RAW.chunk(member=1, time=12)), 2)
    assert planned == [RAW[0].size] * 3


def test_a_run_is_let_go_without_the_garbage_collector():
    values = dask.array.random.default_rng(0).standard_normal((5, 480, 60, 100), chunks=(1, 24, -1, -1))

    def peak(runs):
        gc.disable()
        tracemalloc.start()
        try:
            with dask.config.set({"pangeo-fi.memory-budget": values[0].nbytes * 3 // 4}):
                pfi.eofs(pfi.anomalies(field(values[:runs], runs=["member"])), 2)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
            gc.enable()

    assert peak(5) < peak(1) + 2 * values[0].nbytes


def test_runs_take_turns_at_the_memory():
    entered = threading.Event()

    def second():
        with room_for(150):
            entered.set()

    with dask.config.set({"pangeo-fi.memory-budget": 100}):
        with room_for(100) as first, room_for(100) as beside, room_for(201) as too_large:
            assert (first, beside, too_large) == (True, True, False)
            threading.Thread(target=second).start()
            assert not entered.wait(0.2)
        assert entered.wait(10)


def test_dask_may_be_set_not_to_fuse():
    with dask.config.set({"optimization.fuse.active": False}):
        lazy = pfi.eofs(pfi.anomalies(RAW.chunk(time=12, lon=4).mean("lon")), 2)
    xr.testing.assert_allclose(lazy, pfi.eofs(pfi.anomalies(RAW.mean("lon")), 2), atol=1e-9)


@pytest.mark.parametrize("budget", BUDGETS)
def test_empty_chunks_are_passed_over(budget):
    lazy = RAW[0].chunk(time=(0, 30, 0, 30), lat=(0, 10))
    with dask.config.set({"pangeo-fi.memory-budget": BUDGETS[budget]}):
        xr.testing.assert_allclose(pfi.eofs(pfi.anomalies(lazy), 2), pfi.eofs(pfi.anomalies(RAW[0]), 2), atol=1e-4)
