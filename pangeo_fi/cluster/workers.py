"""Getting a cluster ready: the same pangeo-fi, and the libraries it needs, on the scheduler and on every worker."""

import functools
import os
import weakref
from collections import defaultdict
from concurrent.futures import CancelledError
from typing import Any

import cloudpickle
from distributed import Client, KilledWorker, LocalCluster, PipInstall
from distributed.comm import CommClosedError
from distributed.scheduler import NoValidWorkerError, NoWorkerError

from pangeo_fi.cluster import remote
from pangeo_fi.cluster.progress import say
from pangeo_fi.cluster.settings import Cluster
from pangeo_fi.errors import InputError

cloudpickle.register_pickle_by_value(remote)

LIBRARIES = (
    "cf_xarray",
    "cftime",
    "fsspec",
    "lazy_loader",
    "numpy",
    "pydantic",
    "scipy",
    "threadpoolctl",
    "xarray",
    "zarr",
)
"""What tasks import."""

CLUSTER_FAILURES = (KilledWorker, NoWorkerError, NoValidWorkerError, CancelledError)
"""What dask raises, besides an `OSError`, when the fault is the cluster's and not the task's."""

_checked: weakref.WeakSet[Client] = weakref.WeakSet()
most_workers: weakref.WeakKeyDictionary[Client, int] = weakref.WeakKeyDictionary()
"""The size that a cluster was asked to reach."""


def prepare(client: Client, settings: Cluster) -> None:
    """Send what `settings` asks for to the cluster, wait for a worker, and check it."""
    if unset := [name for name in settings.environment if name not in os.environ]:
        raise InputError(f"{', '.join(unset)} cannot be copied to the workers: it is not set in this process.")
    if settings.environment:
        client.register_plugin(remote.Environment({name: os.environ[name] for name in settings.environment}))
    if settings.install:
        try:
            client.register_plugin(PipInstall(list(settings.install)))
        except RuntimeError as error:
            raise InputError(f"The cluster cannot install its packages: {error}") from error
    if settings.ship:
        files = remote.source_files()
        client.run_on_scheduler(remote.unpack, files)  # the scheduler unpickles each graph
        client.register_plugin(remote.Ship(files))
    if not client.nthreads():
        say("Waiting for the first worker")
        client.submit(int, pure=False).add_done_callback(id)  # wakes a cluster that adapts from no workers
        try:
            client.wait_for_workers(1, timeout=settings.timeout)
        except TimeoutError:
            raise InputError(
                f"No worker joined the cluster in {settings.timeout:g} s. Add workers, or raise `timeout`."
            ) from None
    require_same_package(client)


def expect_workers(client: Client, workers: int | tuple[int, int]) -> None:
    """Note the size that the cluster may grow to. Work is cut for that size, or the cluster would never fill."""
    most_workers[client] = workers if isinstance(workers, int) else workers[1]


def require_same_package(client: Client) -> None:
    """Raise unless the scheduler and the workers can run this copy of pangeo-fi. A client is checked once."""
    if client in _checked or isinstance(client.cluster, LocalCluster):
        return
    here = remote.describe(())
    scheduler = client.run_on_scheduler(remote.describe, LIBRARIES)
    workers = _describe_workers(client)
    places = defaultdict(list)
    for place, there in {"the scheduler": scheduler, **workers}.items():
        for fault in _faults(there, here):
            places[fault].append(place)
    if places:
        found = "".join(f"\n  {_some(where)}: {fault}" for fault, where in places.items())
        raise InputError(f"This is pangeo-fi {here['version']}, and the cluster cannot run it.{found}")
    if workers:
        _checked.add(client)


def _describe_workers(client: Client) -> dict[str, dict[str, Any]]:
    """A worker that is dying takes no tasks, and is passed over."""
    describe = functools.partial(client.run, remote.describe, LIBRARIES, on_error="ignore")
    try:
        return describe()
    except CommClosedError:  # a gateway's connection sometimes drops at the first call to a new worker
        return describe()


def _faults(there: dict[str, Any], here: dict[str, Any]) -> list[str]:
    """Why a process that `remote.describe` finds as `there` cannot run the tasks of this one."""
    ship = "Send this copy with pfi.connect(ship=True), `ship = true` under [cluster], or --ship."
    faults = []
    if there["version"] is None:
        faults.append(f"pangeo-fi is not installed. {ship}")
    elif there["version"] != here["version"]:
        faults.append(f"pangeo-fi is {there['version']}. {ship}")
    elif there["digest"] != here["digest"]:
        faults.append(f"pangeo-fi {there['version']} has other source code. {ship}")
    if missing := there["missing"]:
        faults.append(f"libraries are missing. Add them to the image, or set install={missing} for the cluster.")
    return faults


def _some(places: list[str]) -> str:
    first = ", ".join(places[:3])
    return f"{first} and {len(places) - 3} more" if len(places) > 3 else first
