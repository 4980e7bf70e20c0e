"""A real JupyterHub and dask-gateway on loopback, from deploy/machine."""

import os
import re
import shutil
import signal
import subprocess
import sys
import traceback
from pathlib import Path

import click
import dask.config
import psutil
import pytest
import requests
import xarray as xr
from dask_gateway import Gateway, JupyterHubAuth

import pangeo_fi as pfi
from pangeo_fi.cluster.gateway import close_gateway
from tests.cluster.hub import START, Server, start_hub
from tests.servers import HOST, wait_until

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", autouse=True)
def _proxy(need):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    need(shutil.which("configurable-http-proxy", path=path), "the hub needs configurable-http-proxy: see `make hub`")


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    with start_hub(tmp_path_factory.mktemp("hub") / "state", "ada", "grace") as running:
        yield running


@pytest.fixture(scope="module")
def server(hub):
    return Server(hub, "ada")


@pytest.fixture(scope="module")
def outside(hub, server):
    """The environment of someone who uses the gateway from outside the hub, as ada."""
    proxy = server.run(["import os; print(os.environ['DASK_GATEWAY__PROXY_ADDRESS'], end='')"])
    return {"JUPYTERHUB_API_TOKEN": hub.token("ada"), "DASK_GATEWAY__PROXY_ADDRESS": proxy}


@pytest.fixture
def gateway(hub, outside, monkeypatch):
    monkeypatch.setenv("JUPYTERHUB_API_TOKEN", outside["JUPYTERHUB_API_TOKEN"])
    with dask.config.set({"gateway.proxy-address": outside["DASK_GATEWAY__PROXY_ADDRESS"]}):
        adas = Gateway(hub.gateway, auth="jupyterhub")
        yield adas
    for cluster in adas.list_clusters():
        adas.stop_cluster(cluster.name)
    close_gateway(adas)


def test_only_a_users_own_password_logs_them_in(hub):
    assert hub.log_in("ada", hub.password("ada"))[1] == 302
    for name, password in [("ada", hub.password("grace")), ("ada", ""), ("nobody", hub.password("ada"))]:
        assert hub.log_in(name, password)[1] in (401, 403)


def test_secrets_are_private(hub):
    for secret in [hub.state, hub.state / "passwords" / "ada", hub.state / "jupyterhub_cookie_secret"]:
        assert secret.stat().st_mode & 0o077 == 0


def test_the_notebooks_are_in_place(server):
    listed = server.http.get(f"{server.url}/contents/pangeo-fi/notebooks").json()["content"]
    shipped = {path.name for path in (Path(__file__).parents[2] / "notebooks").glob("*.ipynb")}
    assert shipped
    assert shipped <= {entry["name"] for entry in listed}


def test_a_notebook_reads_s3_on_a_gateway_cluster_and_gets_the_serial_result(hub, server, gateway, seaweed, data):
    fields = pfi.open_fields(data / "merra2" / "merra2_1986_1995.nc", variables=["TOTEXTTAU", "T050"])
    url, options = seaweed.url("merra2.zarr"), seaweed.options
    fields.chunk(time=30).to_zarr(url, storage_options=options, zarr_format=2)
    settings = {"target": "T050", "inputs": ["TOTEXTTAU", "T050"], "modes": 5, "reservoirs": 3}
    keys = {"AWS_ACCESS_KEY_ID": options["key"], "AWS_SECRET_ACCESS_KEY": options["secret"]}

    shown = server.run(
        [
            f"import os, pangeo_fi as pfi; os.environ.update({keys}, AWS_EC2_METADATA_DISABLED='true')",
            f"connection = pfi.connect(environment={[*keys, 'AWS_EC2_METADATA_DISABLED']})",
            f"ds = pfi.open_fields({url!r}, storage_options={{'endpoint_url': {options['endpoint_url']!r}}})",
            f"pfi.stzfi(pfi.anomalies(ds), pfi.ESN(**{settings}), surrogates=19).to_netcdf('result.nc')",
            "done = connection.client.run(lambda dask_worker: dask_worker.state.executed_count)",
            "assert sum(done.values()) > 1, done",
        ]
    )
    [cluster] = gateway.list_clusters()
    link = f"{hub.gateway}/clusters/{cluster.name}/status"
    assert link in shown
    assert "bokeh" in requests.get(link).text
    assert "━" in shown, "no progress bar was shown"
    sockets = [socket for member in hub.family() for socket in member.net_connections("tcp")]
    assert {socket.laddr.ip for socket in sockets if socket.status == psutil.CONN_LISTEN} == {HOST}

    server.run(["connection.close()"])
    assert gateway.list_clusters() == []
    serial = pfi.stzfi(pfi.anomalies(fields), pfi.ESN(**settings), surrogates=19)
    xr.testing.assert_allclose(xr.load_dataset(hub.state / "home" / "ada" / "result.nc"), serial, rtol=1e-6, atol=1e-9)


def test_the_merra2_example_runs_through_the_gateway(hub, server, gateway, data):
    home = hub.state / "home" / "ada"
    shutil.copy(Path(__file__).parents[2] / "examples" / "merra2.toml", home)
    shutil.copy(data / "merra2" / "merra2_1986_1995.nc", home)
    shown = server.run(["import pangeo_fi as pfi; pfi.run_study('merra2.toml', address='gateway', workers=2);"])
    assert f"{hub.gateway}/clusters/" in shown
    found = pfi.open_result(home / "merra2.zarr", "importance/stratosphere/findings")
    assert found["informative"].sel(feature="TOTEXTTAU")
    assert (home / "merra2_report" / "report.html").exists()


def test_each_plotting_cell_shows_its_figure(server):
    cells = [
        "import pangeo_fi as pfi; z = pfi.anomalies(pfi.simulate_e3sm(None, 48, (4, 6))[['T050']])",
        "pfi.plot.global_means(z);",
        "pfi.plot.zonal_means(z);",
        "import matplotlib.pyplot as plt; plt.plot([1, 2]);",
        "z.T050.mean(['lat', 'lon']).plot();",
    ]
    pictures = [sum("image/png" in sent.get("data", {}) for sent in cell) for cell in server.outputs(cells)]
    assert pictures == [0, 1, 1, 1, 1]


def test_the_clock_of_a_bar_runs_while_nothing_finishes(server):
    start = "import time, pangeo_fi as pfi; from pangeo_fi.cluster.progress import track; c = pfi.connect(None)"
    unfinished = "kept = track('ab', 'abandoned', 2); next(kept)"
    slow = "[time.sleep(3) for _ in track([1], 'waiting', 1)]; c.close()"
    server.run([start, unfinished])
    shown = click.unstyle(server.run([slow]))
    assert "abandoned" not in shown
    assert len(set(re.findall(r"waiting .* (0:\d\d:\d\d) ", shown))) > 1


def running(gateway):
    return [cluster.name for cluster in gateway.list_clusters()]


WORKER_MEMORY = "print({worker['memory_limit'] for worker in connection.client.scheduler_info()['workers'].values()})"


def test_a_second_connect_changes_the_cluster_and_can_close_it(server, gateway):
    shown = server.run(["import pangeo_fi as pfi; connection = pfi.connect(workers=1, memory='1 GiB')"])
    [first] = running(gateway)
    assert re.search(f"(?s)Starting the cluster {first}.*Dashboard.*Waiting for the first worker", shown)

    server.run(["connection = pfi.connect(workers=2)", "connection.client.wait_for_workers(2, timeout=120)"])
    assert running(gateway) == [first]

    shown = server.run(["connection = pfi.connect(workers=1, options={'worker_memory': 0.75})", WORKER_MEMORY])
    assert "has other workers and options" in shown
    assert f"{{{3 * 2**28}}}" in shown
    [second] = running(gateway)
    assert second != first

    server.run(["with pfi.connect(): pass", "connection = pfi.connect()"])
    assert running(gateway) == [second]
    server.run(["connection.close()"])
    assert running(gateway) == []


def test_a_lost_cluster_is_replaced_by_connect_and_by_the_next_analysis(server, gateway):
    server.run(["import time, pangeo_fi as pfi; connection = pfi.connect(workers=1)"])
    [first] = running(gateway)
    gateway.stop_cluster(first)
    shown = server.run(["connection = pfi.connect(workers=1)"])
    [second] = running(gateway)
    assert "The cluster was lost" in shown
    assert first not in shown

    gateway.stop_cluster(second)
    wait_until(lambda: gateway.get_cluster(second).status.name == "STOPPED", "the scheduler to end")
    shown = server.run(
        [
            "while connection.client.status == 'running': time.sleep(0.1)",
            "pfi.eofs(pfi.anomalies(pfi.simulate_e3sm(None, 48, (4, 6))[['T050']])['T050'], 2)",
            "log = connection.client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.transition_log))",
            "assert [key for key, _, end, *_ in log if end == 'memory' and not str(key).startswith('int-')], log",
        ]
    )
    assert "The cluster was lost" in shown
    server.run(["connection.close()"])
    assert running(gateway) == []


def test_a_crashed_kernels_cluster_can_be_joined_and_gives_way_to_a_new_one(server, gateway):
    keep = "import pangeo_fi as pfi, pangeo_fi.cluster.gateway; pfi.cluster.gateway.ABANDONED_SECONDS = {}"
    others = gateway.submit()
    server.run([keep.format(600), "pfi.connect(workers=1)"])
    [left] = set(running(gateway)) - {others}
    server.crash_kernel()

    joining = f"with pfi.connect(name={left!r}) as client: assert client.submit(sum, [1, 2]).result() == 3"
    server.run([keep.format(1), joining])
    assert f"Stopping the cluster {left}" in server.run(["pfi.connect(workers=1)"])
    assert len(set(running(gateway)) - {others, left}) == 1

    server.crash_kernel()
    wait_until(lambda: running(gateway) == [others], "the abandoned cluster to shut down")


def test_stopping_a_server_stops_its_cluster(hub, gateway):
    graces = Gateway(hub.gateway, auth=JupyterHubAuth(hub.token("grace")))
    server = Server(hub, "grace")
    server.run(["import pangeo_fi as pfi; connection = pfi.connect(workers=1)"])
    assert len(running(graces)) == 1
    server.stop()
    wait_until(lambda: not running(graces), "the cluster to shut down")
    close_gateway(graces)


def test_sessions_end_with_a_change_of_password_and_with_removal(tmp_path):
    def is_let_in(hub, session):
        return session.get(f"{hub.url}/hub/home", allow_redirects=False).status_code == 200

    def works(hub, token):
        return requests.get(f"{hub.url}/hub/api/user", headers={"Authorization": f"token {token}"}).ok

    with start_hub(tmp_path / "state", "ada", "grace") as hub:
        old, graces = (hub.log_in(name, hub.password(name))[0] for name in ("ada", "grace"))
        tokens = {name: hub.token(name) for name in ("ada", "grace")}
        Server(hub, "ada")
        [notebook_server] = [member for member in hub.family() if "jupyterhub-singleuser" in str(member.cmdline())]
        assert is_let_in(hub, old)

        (hub.state / "passwords" / "ada").write_text("another\n")
        new, _ = hub.log_in("ada", "another")
        assert [is_let_in(hub, session) for session in (old, new, graces)] == [False, True, True]
        assert [works(hub, token) for token in tokens.values()] == [False, True]
        wait_until(lambda: not notebook_server.is_running(), "the server to stop")

    with start_hub(tmp_path / "state", "ada") as hub:
        assert [is_let_in(hub, session) for session in (new, graces)] == [True, False]
        assert "/hub/login" in graces.get(f"{hub.url}/hub/spawn").url
        assert not works(hub, tokens["grace"])


def test_no_token_is_refused(hub, gateway, monkeypatch):
    monkeypatch.delenv("JUPYTERHUB_API_TOKEN")
    with pytest.raises(pfi.InputError, match=r"401.*JUPYTERHUB_API_TOKEN"):
        pfi.connect(hub.gateway)


@pytest.mark.parametrize("kind", ["wrong", "without the gateway's scope"])
def test_a_bad_token_is_refused_and_not_shown(hub, gateway, monkeypatch, kind):
    token = "0123456789abcdef" * 2 if kind == "wrong" else hub.token("ada", scopes=["read:users!user"])
    monkeypatch.setenv("JUPYTERHUB_API_TOKEN", token)
    with pytest.raises(pfi.InputError, match="current token") as refusal:
        pfi.connect(hub.gateway)
    assert token not in "".join(traceback.format_exception(refusal.value))
    assert gateway.list_clusters() == []


def test_a_cluster_is_its_owners_alone_and_outlives_a_connection_by_name(hub, gateway, monkeypatch):
    name = gateway.submit(worker_memory=1)
    wait_until(lambda: gateway.list_clusters("running"), "the scheduler")
    gateway.scale_cluster(name, 1)
    graces = {"Authorization": f"jupyterhub {hub.token('grace')}"}
    clusters = f"{hub.gateway}/api/v1/clusters/"
    assert requests.get(clusters, headers=graces).json() == {}
    assert requests.get(clusters + name, headers=graces).status_code == 403
    assert requests.post(f"{clusters}{name}/scale", json={"count": 0}, headers=graces).status_code == 403
    assert requests.delete(clusters + name, headers=graces).status_code == 403

    with pfi.connect(hub.gateway, name=name) as client:
        assert client.submit(sum, [1, 2]).result() == 3
    assert [cluster.name for cluster in gateway.list_clusters()] == [name]

    monkeypatch.setenv("JUPYTERHUB_API_TOKEN", hub.token("grace"))
    with pytest.raises(pfi.InputError, match="no running cluster of yours"):
        pfi.connect(hub.gateway, name=name)


def test_a_users_server_is_theirs_alone(hub, server):
    assert (
        requests.get(f"{server.url}/contents", headers={"Authorization": f"token {hub.token('grace')}"}).status_code
        == 403
    )


def test_options_and_limits_are_explained(hub, gateway):
    with pytest.raises(pfi.InputError, match="Did you mean 'worker_memory'"):
        pfi.connect(hub.gateway, options={"worker_memry": 1})
    with pytest.raises(pfi.InputError, match="worker_memory must be <= 32"):
        pfi.connect(hub.gateway, options={"worker_memory": 1000})
    names = [gateway.submit(), gateway.submit()]
    with pytest.raises(pfi.InputError, match=f"may run 2 clusters.*{names[1]}"):
        pfi.connect(hub.gateway)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM], ids=lambda number: number.name)
def test_a_cluster_is_shut_down_with_its_script(hub, gateway, outside, ending):
    script = f"import time, pangeo_fi as pfi\nwith pfi.connect({hub.gateway!r}, workers=1):\n"
    script += "    print(flush=True); time.sleep(300)"
    with subprocess.Popen([sys.executable, "-c", script], env={**os.environ, **outside}, stdout=subprocess.PIPE) as run:
        if ending == signal.SIGINT:  # while the scheduler is still starting
            wait_until(gateway.list_clusters, "the cluster")
        else:
            run.stdout.readline()
            assert len(gateway.list_clusters()) == 1
        run.send_signal(ending)
    assert gateway.list_clusters() == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["ada", "grace"], "--share-account"), (["../ada", "--share-account"], "cannot be a user's name")],
)
def test_start_refuses_users_that_it_cannot_keep_apart(tmp_path, arguments, message):
    refused = subprocess.run([*START, *arguments, f"--state={tmp_path}/state"], capture_output=True, text=True)
    assert message in refused.stderr
    assert not (tmp_path / "state").exists()
