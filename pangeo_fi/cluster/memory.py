"""How much of a field one task may hold, and how much all tasks may hold between them."""

import contextlib
import threading
from collections.abc import Iterator

import dask
from dask.utils import parse_bytes

from pangeo_fi.cluster.tasks import active_client, workers_of

_BUDGETS_HERE = 2  # with no cluster. More cores do not mean more memory in a laptop or in a hub's pod.


def worker_memory() -> int | None:
    """The bytes that one thread of the smallest worker may use, or None where no worker has a limit."""
    client = active_client()
    workers = [] if client is None else workers_of(client).values()
    return min((w["memory_limit"] // w["nthreads"] for w in workers if w["memory_limit"]), default=None)


def memory_budget() -> int:
    """The bytes of a field that one task may hold."""
    chosen = dask.config.get("pangeo-fi.memory-budget", None)
    return parse_bytes(chosen) if chosen else (worker_memory() or 2**31) // 4


def capacity() -> int:
    """The bytes of fields that may stay in memory between passes: a budget for each thread that the cluster has now."""
    if (client := active_client()) is None:
        return _BUDGETS_HERE * memory_budget()
    return max(sum(worker["nthreads"] for worker in workers_of(client).values()), 1) * memory_budget()


class _Room:
    """Lets the runs that are in flight take turns at the capacity."""

    def __init__(self) -> None:
        self._changed, self._taken = threading.Condition(), 0

    @contextlib.contextmanager
    def __call__(self, nbytes: int) -> Iterator[bool]:
        """Whether `nbytes` can ever be held. If so, this waits until they can, and keeps the room for the block."""
        if (spare := capacity() - nbytes) < 0:
            yield False
            return
        with self._changed:
            self._changed.wait_for(lambda: self._taken <= spare)
            self._taken += nbytes
        try:
            yield True
        finally:
            with self._changed:
                self._taken -= nbytes
                self._changed.notify_all()


room_for = _Room()
