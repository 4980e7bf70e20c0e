"""How much of a field one task may hold, and how much all the runs under way may hold between them."""

import contextlib
from collections.abc import Iterator

import dask
from dask.utils import parse_bytes

from pangeo_fi.cluster.connect import active_client
from pangeo_fi.cluster.settings import Cluster
from pangeo_fi.cluster.tasks import workers_of

CHUNK_COPIES = 3
"""That reading a chunk takes: as it is stored, as it is decoded, and as it is handed on."""

_WORKER_ITSELF = 270_000_000
"""The bytes that a worker keeps for its libraries and for small results."""
_WITHOUT_LIMIT = 2**31
"""The bytes that a thread is taken to have where nothing limits it."""
_ALWAYS_FITS = 2**28
"""Bytes. The processes of a cluster would themselves take more memory than this."""


def worker_memory() -> int | None:
    """The bytes that one thread of the smallest worker may use, or None where no worker has a limit."""
    client = active_client()
    workers = [] if client is None else workers_of(client).values()
    limits = [worker["memory_limit"] // worker["nthreads"] for worker in workers if worker["memory_limit"]]
    return min(limits, default=None)


def memory_budget() -> int:
    """The bytes of a field that one task may hold: a quarter of its thread's memory, unless the user has chosen."""
    return _chosen_budget() or (worker_memory() or _WITHOUT_LIMIT) // 4


def slab_bytes(budget: int) -> int:
    """The largest slab. A task holds it beside its baseline and its anomalies.

    On a small worker, libraries and buffers take much of the memory, so its slabs are smaller still.
    """
    return budget // 3 if budget > 2**28 else budget // 6


def fits_one_task(run_bytes: int, chunk_bytes: int, budget: int) -> bool:
    """Whether one task may hold a whole run, which spares it a rechunk, beside the chunk that it is decoding."""
    memory = 4 * budget
    room = min(memory // 2, memory - _WORKER_ITSELF)
    return run_bytes <= budget // 2 or run_bytes + CHUNK_COPIES * chunk_bytes <= room


def fits_in_process(nbytes: int) -> bool:
    """Whether this process may hold so many bytes of fields: a quarter of its memory, or two chosen budgets."""
    if nbytes <= _ALWAYS_FITS:
        return True
    if budget := _chosen_budget():
        return nbytes <= 2 * budget
    from distributed.system import MEMORY_LIMIT  # slow to import, and it knows a container's limit

    return nbytes <= MEMORY_LIMIT // 4


def runs_at_once(run_bytes: int, most: int) -> int:
    """How many runs of this size may be under way together, up to `most`."""
    client = active_client()
    if client is None:
        return max((count for count in range(1, most + 1) if fits_in_process(count * run_bytes)), default=1)
    cluster_threads = sum(worker["nthreads"] for worker in workers_of(client).values())
    half_of_memory = 2 * memory_budget() * cluster_threads
    # With two, the workers read one run while the other is being analysed. They spill what does not fit.
    return min(max(half_of_memory // max(run_bytes, 1), 2), most)


@contextlib.contextmanager
def room_for(run_bytes: int) -> Iterator[None]:
    """Start a local cluster for the while if there is none and a run is too large to hold. Threads cannot spill."""
    if active_client() or fits_in_process(run_bytes):
        yield
        return
    from distributed.system import MEMORY_LIMIT

    from pangeo_fi.cluster.local import local_client

    budget = _chosen_budget() or MEMORY_LIMIT // 8
    workers = max(min(dask.system.CPU_COUNT, 4 * budget // 2**30), 1)
    megabytes = max(4 * budget // workers // 10**6, 500)
    settings = {"address": "local", "workers": workers, "threads": 1, "memory": f"{megabytes} MB"}
    with local_client(Cluster.model_validate(settings)):
        yield


def _chosen_budget() -> int | None:
    chosen = dask.config.get("pangeo-fi.memory-budget", None)
    return parse_bytes(chosen) if chosen else None
