"""A whole analysis on a cluster: it outlives its workers, and its fields stay away from the client."""

import builtins
import io
import os
import select
import socket
import socketserver
import threading
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import dask.config
import numpy as np
import pytest
import xarray as xr
from dask.utils import key_split
from distributed import Status, WorkerPlugin

import pangeo_fi as pfi
from tests.servers import HOST, wait_until

ESN = {"target": "b", "inputs": ["a", "b"], "modes": 3, "hidden": 10, "reservoirs": 2}
STAGES = {
    "1 GB": ["decompose"],  # each run is one task
    "3 MB": ["rechunk-transfer", "anomalies", "own_loadings"],  # each is cut into slabs
}

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def cluster():
    with pfi.connect("local", workers=2, threads=1, progress=False) as client:
        yield client


def store(path, times, lat, lon):
    random = np.random.default_rng(0)
    coordinates = {
        "member": [1, 2],
        "time": xr.date_range("1900", periods=times, freq="MS"),
        "lat": np.linspace(-80, 80, lat),
        "lon": np.arange(lon) * 360 / lon,
    }

    def field():
        signal = random.normal(size=(2, times, 3)) * [4, 2, 1] @ random.normal(size=(3, lat * lon))
        return list(coordinates), (signal + random.normal(0, 0.1, signal.shape)).reshape(2, times, lat, lon)

    encoding = {name: {"chunks": (1, 60, lat, lon)} for name in "ab"}
    xr.Dataset({"a": field(), "b": field()}, coordinates).to_zarr(path, encoding=encoding, consolidated=False)
    return pfi.open_fields(path).chunk(time=60)


def analyse(fields):
    return pfi.stzfi(pfi.anomalies(fields), pfi.ESN(**ESN), surrogates=19)


def killer(stage, mark):
    class Killer(WorkerPlugin):
        """Ends the first worker that starts a task of the stage, as a lost machine ends: with all that it held."""

        name = "killer"

        def transition(self, key, start, finish, **details):
            if finish == "executing" and stage in key_split(key):
                try:
                    mark.touch(exist_ok=False)
                except FileExistsError:
                    return
                os._exit(1)

    return Killer()


def wait_until_whole(client):
    """A nanny does not replace a worker that dies before the nanny has seen it start."""
    nannies = client.cluster.workers.values()
    wait_until(lambda: len(client.nthreads()) == 2 and all(n.process.status == Status.running for n in nannies), "both")


@pytest.mark.parametrize("budget", STAGES)
def test_losing_a_worker_in_any_stage_changes_nothing(cluster, tmp_path, budget):
    fields = store(tmp_path / "fields.zarr", 180, 24, 48).isel(member=0)
    with dask.config.set({"pangeo-fi.memory-budget": budget}):
        calm = analyse(fields)
        for stage in STAGES[budget]:
            wait_until_whole(cluster)
            cluster.register_plugin(killer(stage, mark := tmp_path / stage))
            xr.testing.assert_allclose(analyse(fields), calm, rtol=1e-9, atol=1e-12)
            assert mark.exists(), f"no worker was killed in {stage}"
    wait_until_whole(cluster)
    cluster.unregister_worker_plugin("killer")


def fill_disk(full):
    """In this process, send what a shuffle appends to its files to the device that is always full."""

    def open_file(path, mode="r", *args, **keywords):
        return io.open("/dev/full" if mode == "ab" else path, mode, *args, **keywords)  # noqa: UP020

    builtins.open = open_file if full else io.open


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="only Linux has a device that is always full")
def test_a_full_disk_gives_a_clear_error(cluster, tmp_path):
    fields = store(tmp_path / "fields.zarr", 180, 24, 48).isel(member=0)
    cluster.run(fill_disk, True)
    try:
        with dask.config.set({"pangeo-fi.memory-budget": "3 MB"}), pytest.raises(OSError, match="disk space"):
            analyse(fields)
    finally:
        cluster.run(fill_disk, False)


def test_workers_that_can_neither_spill_nor_go_on_give_a_clear_error(cluster, tmp_path, monkeypatch):
    def pause_above(share, dask_worker):
        dask_worker.memory_manager.memory_pause_fraction = share

    monkeypatch.setattr("pangeo_fi.cluster.runs._STALLED_SECONDS", 1)
    cluster.run(pause_above, 1e-6)
    try:
        wait_until(lambda: not cluster.cluster.scheduler.running, "the pause")
        with pytest.raises(MemoryError, match="Give the workers more memory"):
            analyse(store(tmp_path / "fields.zarr", 180, 4, 6))
    finally:
        cluster.run(pause_above, 0.8)


@contextmanager
def metered(address):
    """Another address for a scheduler, and the sizes of all that passes through it, either way."""
    sizes = []

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection((HOST, urlsplit(address).port)) as scheduler:
                other = {self.request: scheduler, scheduler: self.request}
                while passing := (ready := select.select(list(other), [], [])[0][0]).recv(2**16):
                    sizes.append(len(passing))
                    other[ready].sendall(passing)

    with socketserver.ThreadingTCPServer((HOST, 0), Relay) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"tcp://{HOST}:{server.server_address[1]}", sizes
        finally:
            server.shutdown()


@pytest.mark.parametrize("budget", ["1 GB", "12 MB"], ids=["one task", "slabs"])
def test_no_field_passes_through_the_client(cluster, tmp_path, budget):
    fields, client_process = store(tmp_path / "fields.zarr", 240, 24, 432), os.getpid()

    def only_on_workers(block):
        assert os.getpid() != client_process, "the client read a field"
        return block

    guarded = fields.copy(
        data={name: field.data.map_blocks(only_on_workers, meta=field.data._meta) for name, field in fields.items()}
    )
    with (
        dask.config.set({"pangeo-fi.memory-budget": budget}),
        metered(cluster.scheduler.address) as (address, sizes),
        pfi.connect(address, progress=False),
    ):
        analyse(guarded)
        moved, one_run = sum(sizes), fields["a"][{"member": 0}]
        assert moved < one_run.nbytes / 4  # 6% of the data: graphs, scores and sums by latitude
        guarded["a"][{"member": 0}].compute()
        assert sum(sizes) - moved >= one_run.nbytes, "the meter misses a field that does pass"
