import json
import os
import subprocess
import sys

import dask.config
import psutil
import pytest
from distributed import Client

import pangeo_fi as pfi
from pangeo_fi.cluster.connect import active_client
from pangeo_fi.cluster.settings import WORKER_CONFIG, WORKER_VARIABLES
from pangeo_fi.cluster.tasks import threads
from tests.servers import HOST, free_ports, wait_until

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
def test_a_local_cluster_is_private_and_closed_whatever_happens(error, capsys):
    with pytest.raises(error), pfi.connect(workers=1, threads=3, memory="700 MB") as client:  # noqa: PT012
        [worker] = client.scheduler_info()["workers"].values()
        assert (worker["nthreads"], worker["memory_limit"]) == (3, 700e6)
        assert active_client() is client
        assert client.submit(os.getenv, "MALLOC_MMAP_THRESHOLD_").result() is None, "too small to keep freed memory"
        assert f"http://{HOST}:" in capsys.readouterr().err
        [pid] = client.run(lambda: psutil.Process().pid).values()
        sockets = psutil.Process().net_connections("tcp") + psutil.Process(pid).net_connections("tcp")
        assert {socket.laddr.ip for socket in sockets if socket.status == psutil.CONN_LISTEN} == {HOST}
        raise error
    assert active_client() is None
    wait_until(lambda: not psutil.pid_exists(pid), "the worker to end", 20)


def test_a_local_cluster_is_resized_replaced_when_lost_and_closed_by_a_later_connection(capsys, request, monkeypatch):
    monkeypatch.setenv("MALLOC_TRIM_THRESHOLD_", "65536")  # as any earlier LocalCluster leaves it
    first = pfi.connect("local", workers=1, threads=1, memory="2 GB")
    request.addfinalizer(first.close)
    again = pfi.connect("local", workers=1)
    assert again.client is first.client

    with pytest.raises(pfi.InputError, match="is not set"):
        pfi.connect(environment=["PANGEO_FI_NEVER_SET"])
    again = pfi.connect(threads=2)
    assert list(again.client.nthreads().values()) == [2]
    again.client.shutdown()
    assert active_client().submit(sum, [1, 2]).result() == 3
    assert "The cluster was lost" in capsys.readouterr().err

    def settings_here():
        return {key: dask.config.get(key) for key in WORKER_CONFIG} | {n: os.environ[n] for n in WORKER_VARIABLES}

    assert again.client.submit(settings_here).result() == WORKER_CONFIG | WORKER_VARIABLES
    again.close()
    assert active_client() is None


def test_a_worker_that_hangs_is_killed_at_the_end():
    with pfi.connect("local", workers=1) as client:
        [pid] = client.run(os.getpid).values()
        psutil.Process(pid).suspend()
    wait_until(lambda: not psutil.pid_exists(pid), "the worker to end", 20)


def test_a_script_needs_no_main_guard(tmp_path):
    lines = ["import pangeo_fi as pfi", "print('once')", "def double(n): return 2 * n"]
    lines += ["with pfi.connect(workers=2) as client: print(client.submit(double, 2).result(), __spec__)"]
    (tmp_path / "script.py").write_text("\n".join(lines))
    assert subprocess.check_output([sys.executable, tmp_path / "script.py"], text=True, timeout=120) == "once\n4 None\n"


def test_work_is_cut_for_the_size_that_an_adaptive_cluster_may_reach():
    with pfi.connect("local", workers=(1, 3), threads=1):
        assert threads() == 3


@pytest.mark.parametrize("form", ["address", "cluster", "file", "configuration"])
def test_a_running_scheduler_is_joined_and_left_running(two_workers, tmp_path, form):
    address, file = two_workers.scheduler_address, tmp_path / "scheduler.json"
    file.write_text(json.dumps({"address": address}))
    given = {"address": address, "cluster": two_workers, "file": file, "configuration": "auto"}[form]
    with dask.config.set({"scheduler-address": address} if given == "auto" else {}), pfi.connect(given) as client:
        assert client.scheduler.address == address
    assert active_client() is None
    with Client(address) as other:
        assert len(other.nthreads()) == 2


def test_the_active_client_is_used_and_left_open(client):
    for given in ("auto", None, client):
        with pfi.connect(given) as used:
            assert used is client
    with pytest.warns(UserWarning, match="without the workers given"), pfi.connect(workers=7) as used:
        assert used is client
    assert client.submit(sum, [1, 2]).result() == 3


def test_a_connection_inside_the_block_of_another_client_gets_the_work(client, two_workers):
    with pfi.connect(two_workers.scheduler_address) as inner:
        assert active_client() is inner is not client
    assert active_client() is client


def test_work_does_not_move_to_this_process_when_a_joined_cluster_is_lost(two_workers):
    with pfi.connect(two_workers.scheduler_address) as client:
        client.close()
        with pytest.raises(ConnectionError, match="Connect again"):
            active_client()
    assert active_client() is None


def test_what_cannot_be_reached_is_named(tmp_path):
    [port] = free_ports(1)
    with dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        for address, message in [
            (f"tcp://{HOST}:{port}", "Cannot reach a scheduler"),
            (f"http://{HOST}:{port}", "Cannot reach a gateway"),
            (tmp_path / "scheduler.json", "no scheduler file"),
            ("gateway", "No dask-gateway is configured"),
        ]:
            with pytest.raises(pfi.InputError, match=message):
                pfi.connect(address)


def test_a_hubs_token_goes_only_to_its_own_gateway(monkeypatch):
    monkeypatch.setenv("JUPYTERHUB_API_URL", f"http://{HOST}/hub/api")
    [port] = free_ports(1)
    with dask.config.set({"gateway.auth.type": "jupyterhub"}), pytest.raises(pfi.InputError, match="is not sent to"):
        pfi.connect(f"http://{HOST}:{port}")
