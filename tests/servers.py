"""Real object stores on loopback, as fixtures: moto (`s3`), gcp-storage-emulator (`gcs`) and SeaweedFS (`seaweed`).

Each gives a `Bucket`. The `start_*` context managers serve the benchmarks too.
"""

import contextlib
import json
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from dataclasses import dataclass
from pathlib import Path

import pytest

from pangeo_fi.data.storage.locations import filesystem

HOST = "127.0.0.1"


@dataclass(frozen=True)
class Bucket:
    root: str
    options: dict

    def url(self, name=""):
        """A URL under a prefix that nothing else uses."""
        return f"{self.root}/{uuid.uuid4().hex[:8]}/{name}".rstrip("/")

    @property
    def fs(self):
        return filesystem(self.root, self.options)[0]


def free_ports(count):
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for _ in range(count)]


def wait_until(ready, what, seconds=120):
    deadline = time.monotonic() + seconds
    while not ready():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


@contextlib.contextmanager
def serving(command, port):
    """Run `command`, in a folder of its own, for as long as the block lasts."""
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process,
    ):
        try:
            wait_until(lambda: process.poll() is not None or listening(port), command)
            assert process.poll() is None, f"{command} stopped at once"
            yield f"http://{HOST}:{port}"
        finally:
            process.kill()


def with_bucket(protocol, options):
    bucket = Bucket(f"{protocol}://archive", options)
    bucket.fs.mkdir("archive")
    return bucket


@contextlib.contextmanager
def start_moto():
    [port] = free_ports(1)
    with serving([sys.executable, "-m", "moto.server", "-H", HOST, "-p", str(port)], port) as endpoint:
        yield with_bucket("s3", {"endpoint_url": endpoint, "key": "moto-key-id", "secret": "moto-secret-value"})


@contextlib.contextmanager
def start_gcs():
    [port] = free_ports(1)
    # Its server queues five connections, and each one beyond them would wait a second to try again.
    launch = "import runpy, socketserver; socketserver.TCPServer.request_queue_size = 256; "
    launch += "runpy.run_module('gcp_storage_emulator', run_name='__main__')"
    command = [sys.executable, "-c", launch, "start", "--host", HOST, "--port", str(port)]
    with serving([*command, "--in-memory", "--default-bucket", "archive"], port) as endpoint:
        yield Bucket("gs://archive", {"endpoint_url": endpoint, "token": "anon"})


def find_weed():
    """SeaweedFS's program: on the path, or where `.ci/run` installs it."""
    return shutil.which("weed") or shutil.which("weed", path=Path(__file__).parents[1] / ".tools/seaweedfs/bin")


@contextlib.contextmanager
def start_seaweed():
    """An S3 server that checks signatures."""
    key, secret = "seaweed-key-id", "seaweed-secret-value"
    identity = {"name": "tests", "credentials": [{"accessKey": key, "secretKey": secret}], "actions": ["Admin"]}
    names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    with tempfile.NamedTemporaryFile("w", suffix=".json") as config:
        json.dump({"identities": [identity]}, config)
        config.flush()
        command = [
            find_weed(),
            "server",
            "-dir=.",
            f"-ip={HOST}",
            f"-ip.bind={HOST}",
            "-s3",
            f"-s3.config={config.name}",
        ]
        command += [
            "-master.volumeSizeLimitMB=1024",
            "-volume.max=16",
            "-master.telemetry=false",
            "-s3.port.iceberg=0",
            "-master.peers=none",
        ]
        with serving([*command, *(f"-{name}={port}" for name, port in ports.items())], ports["s3.port"]) as endpoint:
            yield with_bucket("s3", {"endpoint_url": endpoint, "key": key, "secret": secret})


@pytest.fixture(scope="session")
def s3():
    with start_moto() as bucket:
        yield bucket


@pytest.fixture(scope="session")
def gcs():
    with start_gcs() as bucket:
        yield bucket


@pytest.fixture(scope="session")
def seaweed(need):
    need(find_weed(), "SeaweedFS is not installed: see .ci/run")
    with start_seaweed() as bucket:
        yield bucket
