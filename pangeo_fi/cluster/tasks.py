"""How many tasks can run at once, and on which workers."""

import time
import weakref
from typing import TYPE_CHECKING, Any

from dask.system import CPU_COUNT

from pangeo_fi.cluster.connect import active_client

if TYPE_CHECKING:
    from distributed import Client

_FRESH_SECONDS = 1.0
"""For how long the scheduler's answer is used. Each run asks several times, and the answer can be long."""

_answers: weakref.WeakKeyDictionary[Client, tuple[float, Any]] = weakref.WeakKeyDictionary()


def workers_of(client: Client) -> dict[str, dict[str, Any]]:
    """What the scheduler says of each worker, such as its `nthreads` and `memory_limit`, by its address."""
    asked, workers = _answers.get(client, (0.0, {}))
    if not workers or time.monotonic() - asked > _FRESH_SECONDS:
        workers = client.scheduler_info(n_workers=-1).get("workers", {})
        _answers[client] = time.monotonic(), workers
    return workers


def threads() -> int:
    """How many tasks can run at once. For a cluster that adapts, it is as many as it may grow to, or it never would."""
    client = active_client()
    if client is None:
        return CPU_COUNT
    from pangeo_fi.cluster.workers import most_workers

    of_each_worker = [worker["nthreads"] for worker in workers_of(client).values()]
    at_full_size = most_workers.get(client, 1) * max(of_each_worker, default=1)
    return max(sum(of_each_worker), at_full_size)
