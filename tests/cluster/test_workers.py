"""Clusters whose image has the libraries, and lacks pangeo-fi or has another copy of it."""

import contextlib
import os
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from distributed import Client

import pangeo_fi as pfi
from pangeo_fi.cluster import workers
from tests.servers import HOST, free_ports, listening, wait_until

pytestmark = pytest.mark.slow


@contextlib.contextmanager
def foreign(folder, *arguments):
    """A dask process that sees `folder` and the libraries. -S keeps it from finding the editable install."""
    path = os.pathsep.join([str(folder), sysconfig.get_path("purelib")])
    command = [sys.executable, "-S", "-m", "dask", *arguments, "--host", HOST, "--no-dashboard"]
    command += ["--dashboard-address", f"{HOST}:0"]
    environment = {**os.environ, "PYTHONPATH": path, "TMPDIR": folder, "PIP_TARGET": folder, "PIP_NO_INDEX": "1"}
    with subprocess.Popen(command, cwd=folder, env=environment) as process:
        try:
            yield
        finally:
            process.kill()


def worker(folder, address):
    return foreign(folder, "worker", address, "--no-nanny", "--nthreads", "1")


@pytest.fixture
def address(tmp_path):
    [port] = free_ports(1)
    with foreign(tmp_path, "scheduler", "--port", str(port)):
        wait_until(lambda: listening(port), "the scheduler")
        yield f"tcp://{HOST}:{port}"


def singular_values():
    time = xr.date_range("2000", periods=24, freq="MS")
    field = xr.DataArray(np.random.default_rng(0).normal(size=(24, 9)), {"time": time}, ("time", "region"), "x")
    return pfi.eofs(field.chunk(time=6), modes=3)["singular_values"].values


def test_a_cluster_without_the_package_is_refused_until_it_is_shipped(address, tmp_path, monkeypatch):
    serial = singular_values()
    monkeypatch.setenv("ARCHIVE_PROFILE", "climate")
    with pytest.raises(pfi.InputError, match=r"No worker joined the cluster in 0\.1 s"):
        pfi.connect(address, timeout=0.1)
    with worker(tmp_path, address):
        with pytest.raises(pfi.InputError, match=r"the scheduler, tcp://.*not installed.*ship=True"):
            pfi.connect(address)
        with Client(address), pytest.raises(pfi.InputError, match="not installed"):
            singular_values()
        with pfi.connect(address, ship=True, environment=["ARCHIVE_PROFILE"]):
            np.testing.assert_allclose(singular_values(), serial)

    with Client(address) as client:
        wait_until(lambda: not client.nthreads(), "the first worker to leave")
    with worker(tmp_path, address), pfi.connect(address) as client:  # one that comes later is served too
        np.testing.assert_allclose(singular_values(), serial)
        assert client.submit(os.getenv, "ARCHIVE_PROFILE").result() == "climate"


@pytest.mark.parametrize(
    ("edit", "message"),
    [((pfi.__version__, "0.0.1"), r"pangeo-fi is 0\.0\.1"), (("import", "stale = 1\nimport"), "other source code")],
    ids=["release", "commit"],
)
def test_another_copy_is_refused_and_replaced(address, tmp_path, edit, message):
    image = tmp_path / "image"
    shutil.copytree(Path(pfi.__file__).parent, image / "pangeo_fi")
    (image / "pangeo_fi" / "__init__.py").write_text(Path(pfi.__file__).read_text().replace(*edit))

    def imported():
        import pangeo_fi

        return Path(pangeo_fi.__file__).read_text()

    with worker(image, address):
        with pytest.raises(pfi.InputError, match=message):
            pfi.connect(address)
        with Client(address) as client:
            assert edit[1] in client.submit(imported, pure=False).result()
        with pfi.connect(address, ship=True) as client:
            assert client.submit(imported, pure=False).result() == imported()


def test_a_missing_library_is_named_and_can_be_installed(address, tmp_path, monkeypatch):
    monkeypatch.setattr(workers, "LIBRARIES", ("numpy", "made_up"))
    wheel = tmp_path / "made_up-1-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as files:
        files.writestr("made_up.py", "")
        files.writestr("made_up-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: made-up\nVersion: 1\n")
        files.writestr("made_up-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        files.writestr("made_up-1.dist-info/RECORD", "")
    with worker(tmp_path, address):
        with pytest.raises(pfi.InputError, match=r"install=\['made_up'\]"):
            pfi.connect(address, ship=True)
        with pfi.connect(address, ship=True, install=[str(wheel)]):
            assert (tmp_path / "made_up.py").exists()


def test_a_variable_that_is_not_set_is_refused(client):
    with pytest.raises(pfi.InputError, match="NOT_SET_HERE cannot be copied"):
        pfi.connect(environment=["NOT_SET_HERE"])
