"""Worker processes on this machine, reachable from it alone."""

import contextlib
import socket
from collections.abc import Iterator

from dask.system import CPU_COUNT
from distributed import Client, LocalCluster

from pangeo_fi.cluster.settings import Cluster

DASHBOARD_PORT = 8787


@contextlib.contextmanager
def local_client(settings: Cluster) -> Iterator[Client]:
    """A client of a new local cluster. Both are closed on the way out."""
    workers = settings.workers or max(CPU_COUNT // (settings.threads or 1), 1)
    fewest, most = workers if isinstance(workers, tuple) else (workers, workers)
    with LocalCluster(
        n_workers=fewest,
        threads_per_worker=settings.threads or max(CPU_COUNT // most, 1),
        memory_limit=settings.memory or 1 / most,
        host="127.0.0.1",
        dashboard_address=f"127.0.0.1:{_dashboard_port()}",
    ) as cluster:
        if fewest < most:
            cluster.adapt(minimum=fewest, maximum=most)
        with Client(cluster) as client:
            yield client


def _dashboard_port() -> int:
    """Dask's usual port, which users forward over SSH, or any other if it is taken."""
    try:
        socket.create_server(("127.0.0.1", DASHBOARD_PORT)).close()
    except OSError:
        return 0
    return DASHBOARD_PORT
