"""Worker processes on this machine, reachable from it alone."""

import contextlib
import socket
import sys
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from typing import Any

import dask.config
from dask.system import CPU_COUNT
from distributed import Client, LocalCluster, Nanny

from pangeo_fi.cluster.settings import Cluster
from pangeo_fi.cluster.workers import expect_workers

DASHBOARD_PORT = 8787

# A terminal sends Ctrl-C to the workers too. They wait to be closed, in place of each printing a traceback.
_IGNORE_CTRL_C = "import signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)"


class _Nanny(Nanny):
    """Starts its worker without running the user's script again, so a script needs no ``__main__`` guard."""

    _starting = 0
    _spec: ModuleSpec | None = None

    async def instantiate(self) -> Any:
        script = sys.modules["__main__"]
        if not _Nanny._starting:
            _Nanny._spec = getattr(script, "__spec__", None)
            script.__spec__ = ModuleSpec("__main__", None)  # the one name that multiprocessing does not import
        _Nanny._starting += 1
        try:
            return await super().instantiate()
        finally:
            _Nanny._starting -= 1
            if not _Nanny._starting:
                script.__spec__ = _Nanny._spec


@contextlib.contextmanager
def local_client(settings: Cluster) -> Iterator[Client]:
    """A client of a new local cluster. Both are closed on the way out."""
    workers = settings.workers or max(CPU_COUNT // (settings.threads or 1), 1)
    fewest, most = workers if isinstance(workers, tuple) else (workers, workers)
    cluster = LocalCluster(
        n_workers=fewest,
        threads_per_worker=settings.threads or max(CPU_COUNT // most, 1),
        memory_limit=settings.memory or 1 / most,
        worker_class=_Nanny,
        preload=[_IGNORE_CTRL_C, *dask.config.get("distributed.worker.preload")],
        host="127.0.0.1",
        dashboard_address=f"127.0.0.1:{_dashboard_port()}",
    )
    # Dask would give up on a worker that is restarting 15 s after a death, and with none left the work waits for ever.
    with cluster, dask.config.set({"distributed.deploy.lost-worker-timeout": "1 day"}):
        if fewest < most:
            cluster.adapt(minimum=fewest, maximum=most)
        with Client(cluster) as client:
            expect_workers(client, workers)
            yield client


def _dashboard_port() -> int:
    """Dask's usual port, which users forward over SSH, or any other if it is taken."""
    try:
        socket.create_server(("127.0.0.1", DASHBOARD_PORT)).close()
    except OSError:
        return 0
    return DASHBOARD_PORT
