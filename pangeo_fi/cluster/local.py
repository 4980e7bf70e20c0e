"""Worker processes on this machine, reachable from it alone."""

import contextlib
import os
import signal
import socket
import sys
from collections.abc import Iterator
from typing import Any

import dask.config
import loky.backend.context  # ruff: ignore[unused-import]  (importing it registers the start method "loky")
from dask.system import CPU_COUNT
from dask.utils import parse_bytes
from distributed import Client, LocalCluster
from distributed.system import MEMORY_LIMIT

from pangeo_fi.cluster.progress import say
from pangeo_fi.cluster.settings import ROOMY_THREAD, WORKER_CONFIG, WORKER_VARIABLES, Cluster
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


def _kill(process: Any) -> None:
    if process.poll() is None:
        os.kill(process.pid, signal.SIGKILL)


if sys.platform != "win32":
    from loky.backend.popen_loky_posix import Popen

    Popen.kill = _kill  # loky 3.7 lacks this method of multiprocessing's, which dask calls on a worker that hangs


@contextlib.contextmanager
def local_client(settings: Cluster) -> Iterator[Client]:
    """A client of a new local cluster. Both are closed on the way out."""
    workers = settings.workers or max(CPU_COUNT // (settings.threads or 1), 1)
    fewest, most = workers if isinstance(workers, tuple) else (workers, workers)
    threads = settings.threads or max(CPU_COUNT // most, 1)
    memory = parse_bytes(settings.memory) if settings.memory else MEMORY_LIMIT // most
    say("Starting a cluster on this machine")
    with (
        dask.config.set({**WORKER_CONFIG, **_LOCAL_CONFIG, _VARIABLES_KEY: _worker_variables(memory / threads)}),
        LocalCluster(
            n_workers=fewest,
            threads_per_worker=threads,
            memory_limit=memory,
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


def _worker_variables(bytes_per_thread: float) -> dict[str, str]:
    """The variables that workers start with. One set in this process wins, unless an earlier cluster left it there."""
    usual = dask.config.get(_VARIABLES_KEY)
    for name, ours in WORKER_VARIABLES.items():
        if os.environ.get(name) in (ours, str(usual.get(name))):
            del os.environ[name]
    return usual | WORKER_VARIABLES if bytes_per_thread >= ROOMY_THREAD else usual


def _dashboard_port() -> int:
    """Dask's usual port, which users forward over SSH, or any other if it is taken."""
    try:
        socket.create_server(("127.0.0.1", DASHBOARD_PORT)).close()
    except OSError:
        return 0
    return DASHBOARD_PORT
