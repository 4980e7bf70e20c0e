"""Worker processes on this machine, reachable from it alone."""

import contextlib
import os
import socket
from collections.abc import Iterator

import dask.config
import loky.backend.context  # ruff: ignore[unused-import]  (importing it registers the start method "loky")
from dask.system import CPU_COUNT
from distributed import Client, LocalCluster

from pangeo_fi.cluster.progress import say
from pangeo_fi.cluster.settings import WORKER_CONFIG, WORKER_VARIABLES, Cluster
from pangeo_fi.cluster.workers import expect_workers

DASHBOARD_PORT = 8787

_VARIABLES_KEY = "distributed.nanny.pre-spawn-environ"
_LOCAL_CONFIG = {
    # Unlike "spawn", loky does not run the user's script again in each worker, so a script needs no `__main__` guard.
    "distributed.worker.multiprocessing-method": "loky",
    # Dask would give up on a worker that is restarting 15 s after a death, and with none left the work waits for ever.
    "distributed.deploy.lost-worker-timeout": "1 day",
}

# A terminal sends Ctrl-C to the workers too. They wait to be closed, in place of each printing a traceback.
_IGNORE_CTRL_C = "import signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)"


@contextlib.contextmanager
def local_client(settings: Cluster) -> Iterator[Client]:
    """A client of a new local cluster. Both are closed on the way out."""
    workers = settings.workers or max(CPU_COUNT // (settings.threads or 1), 1)
    fewest, most = workers if isinstance(workers, tuple) else (workers, workers)
    say("Starting a cluster on this machine")
    with (
        dask.config.set({**WORKER_CONFIG, **_LOCAL_CONFIG, _VARIABLES_KEY: _worker_variables()}),
        LocalCluster(
            n_workers=fewest,
            threads_per_worker=settings.threads or max(CPU_COUNT // most, 1),
            memory_limit=settings.memory or 1 / most,
            preload=[_IGNORE_CTRL_C, *dask.config.get("distributed.worker.preload")],
            host="127.0.0.1",
            dashboard_address=f"127.0.0.1:{_dashboard_port()}",
        ) as cluster,
    ):
        if fewest < most:
            cluster.adapt(minimum=fewest, maximum=most)
        with contextlib.closing(Client(cluster)) as client:
            expect_workers(client, workers)
            yield client


def _worker_variables() -> dict[str, str]:
    """Dask's variables for workers, with ours. One that is set in this process wins, unless dask left it there."""
    usual = dask.config.get(_VARIABLES_KEY)
    for name in WORKER_VARIABLES:
        if os.environ.get(name) == str(usual.get(name)):
            del os.environ[name]
    return usual | WORKER_VARIABLES


def _dashboard_port() -> int:
    """Dask's usual port, which users forward over SSH, or any other if it is taken."""
    try:
        socket.create_server(("127.0.0.1", DASHBOARD_PORT)).close()
    except OSError:
        return 0
    return DASHBOARD_PORT
