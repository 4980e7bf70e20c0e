"""Code for schedulers and workers that may lack pangeo-fi. It travels by value, so it imports none of the package."""

import asyncio
import hashlib
import importlib
import importlib.util
import os
import re
import sys
import tempfile
from pathlib import Path
from typing import Any

from distributed import SchedulerPlugin, WorkerPlugin

PACKAGE = "pangeo_fi"


def source_files() -> dict[str, bytes]:
    """The source of the copy of the package that an import would find here, or nothing."""
    spec = importlib.util.find_spec(PACKAGE)
    if spec is None or spec.origin is None:
        return {}
    root = Path(spec.origin).parent
    return {
        path.relative_to(root).as_posix(): path.read_bytes()
        for path in sorted([*root.rglob("*.py"), *root.rglob("*.pyi")])
    }


def describe(libraries: tuple[str, ...]) -> dict[str, Any]:
    """The package's version and the digest of its source here, and which of `libraries` are missing."""
    importlib.invalidate_caches()
    files = source_files()
    version = re.search(rb'__version__ = "(.+)"', files.get("__init__.py", b""))
    return {
        "version": version and version[1].decode(),
        "digest": hashlib.sha256(b"".join(files.values()).replace(b"\r\n", b"\n")).hexdigest()[:7],
        "missing": [name for name in libraries if importlib.util.find_spec(name) is None],
    }


def unpack(files: dict[str, bytes], scratch: str | None = None) -> None:
    """Make `files` the copy of the package that this process imports."""
    if files == source_files():
        return
    folder = tempfile.mkdtemp(prefix="pangeo-fi-", dir=scratch)
    for name, content in files.items():
        path = Path(folder, PACKAGE, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    sys.path.insert(0, folder)
    for name in [name for name in sys.modules if name.partition(".")[0] == PACKAGE]:
        del sys.modules[name]


class Ship(WorkerPlugin):
    """Puts the package on each worker before it takes a task."""

    name = "pangeo-fi-ship"

    def __init__(self, files: dict[str, bytes]) -> None:
        self.files = files

    def setup(self, worker: Any) -> None:
        unpack(self.files, worker.local_directory)


class Environment(WorkerPlugin):
    """Sets environment variables on each worker before it takes a task."""

    name = "pangeo-fi-environment"

    def __init__(self, variables: dict[str, str]) -> None:
        self.variables = variables

    def setup(self, worker: Any) -> None:
        os.environ.update(self.variables)


class StopWhenAbandoned(SchedulerPlugin):
    """Shuts a gateway's cluster down once it has had no client for some time, as after the crash of a kernel."""

    name = "pangeo-fi-stop-when-abandoned"

    def __init__(self, owner: str, seconds: float) -> None:
        self.clients = {owner}
        self.seconds = seconds
        self._countdown: asyncio.Task[None] | None = None

    def add_client(self, scheduler: Any, client: str) -> None:
        if client.startswith("Client-worker"):  # that of a task, which would keep its own cluster alive
            return
        self.clients.add(client)
        if self._countdown:
            self._countdown.cancel()

    def remove_client(self, scheduler: Any, client: str) -> None:
        if self.clients == {client}:
            self._countdown = asyncio.create_task(self._shut_down_later())
        self.clients.discard(client)

    async def _shut_down_later(self) -> None:
        from dask_gateway.scheduler_preload import make_gateway_client

        await asyncio.sleep(self.seconds)
        await make_gateway_client().shutdown()


def is_abandoned(asking: str, dask_scheduler: Any) -> bool:
    """Whether pangeo-fi started this cluster, and it has no client but the one that is `asking`."""
    watch = dask_scheduler.plugins.get(StopWhenAbandoned.name)
    return watch is not None and watch.clients == {asking}
