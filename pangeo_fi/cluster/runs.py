"""Computing dask's lazy objects, on the active cluster or on threads of this process: at once, or run by run."""

import contextlib
import functools
import itertools
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import CancelledError
from typing import TYPE_CHECKING, Any

import dask
import dask.array
import threadpoolctl
from dask.delayed import Delayed
from dask.utils import key_split

from pangeo_fi.cluster.connect import active_client
from pangeo_fi.cluster.memory import room_for, runs_at_once
from pangeo_fi.cluster.progress import track
from pangeo_fi.cluster.tasks import threads, workers_of

if TYPE_CHECKING:
    from distributed import Client, Future

Run = Mapping[str, int]
"""A position along each run dimension, such as ``{"source_id": 3, "member": 0}``."""

_LARGE_GRAPHS = {"distributed.admin.large-graph-warning-threshold": "1GB"}
"""Scores and loadings travel in the graph by design, so dask need not warn of its size."""
_STALLED_SECONDS = 120
"""Long enough for a paused worker to have spilled all that it can."""

_thread_pools = functools.cache(threadpoolctl.ThreadpoolController)


def each_run(sizes: Mapping[str, int]) -> Iterator[Run]:
    """Every position along the run dimensions, with the last dimension changing fastest."""
    for position in itertools.product(*map(range, sizes.values())):
        yield dict(zip(sizes, position, strict=True))


def compute(*lazy: Any) -> tuple[Any, ...]:
    """Like `dask.compute`, but it raises if the scheduler dies, where dask would wait for ever."""
    client = active_client()
    if client is None:
        with one_blas_thread():
            return dask.compute(*lazy)
    future = _submit(client, dask.delayed(tuple)(list(lazy)))
    _wait_for_any(client, [future])
    return future.result()


def map_runs(
    build: Callable[[Run], Delayed],
    sizes: Mapping[str, int],
    title: str,
    *,
    run_bytes: int = 0,
    at_once: int | None = None,
    finish: Callable[[Any], Any] = lambda result: result,
) -> list[Any]:
    """Compute ``build(run)`` for every run, a few at a time, and give the results in the order of `each_run`.

    A run's graph is built only when its turn comes, so the client and the scheduler hold a few runs' tasks however
    large the archive is.

    Args:
        build: Gives the lazy result of one run.
        sizes: The length of each run dimension.
        title: The label of the progress bar.
        run_bytes: The memory that the fields of one run take.
        at_once: The most runs under way together. By default enough to keep every thread busy, if memory allows.
        finish: Called in this process on each result as it arrives. What it returns takes the result's place.
    """
    runs = list(each_run(sizes))
    lazy_results = map(build, runs)
    with room_for(run_bytes):
        at_once = at_once or runs_at_once(run_bytes, most=2 * threads())
        if client := active_client():
            finished = _on_cluster(client, lazy_results, at_once, finish)
        else:
            finished = _on_threads(lazy_results, at_once, finish)
        results = dict(track(finished, title, len(runs)))
    return [results[number] for number in range(len(runs))]


@contextlib.contextmanager
def client_of_task() -> Iterator[Client]:
    """Inside a task on a worker: a client for it to submit more tasks with. Meanwhile its thread is free for them."""
    from distributed import worker_client

    with worker_client() as client, dask.config.set(_LARGE_GRAPHS):
        yield client


def persisted_chunks(array: dask.array.Array) -> dict[Any, Future]:
    """The futures that an array is made from, by key."""
    if active_client() is None:
        return {}
    from distributed import futures_of

    listed = [list(layer.values()) for layer in array.dask.layers.values() if layer.is_materialized()]
    return {future.key: future for future in futures_of(listed)}


def needs_cluster(array: dask.array.Array) -> bool:
    """Whether only the cluster can compute an array: part of it is persisted there, or is rechunked peer to peer."""
    return bool(persisted_chunks(array)) or any(key_split(key) == "shuffle-barrier" for key in array.dask)


def one_blas_thread() -> Any:
    """A context in which tasks do not fight over cores, and last digits do not depend on how many there are.

    Dask starts its worker processes with this setting already.
    """
    return _thread_pools().limit(limits=1, user_api="blas")


def _on_threads(
    lazy_results: Iterator[Delayed], at_once: int, finish: Callable[[Any], Any]
) -> Iterator[tuple[int, Any]]:
    numbers = itertools.count()
    for batch in itertools.batched(lazy_results, at_once, strict=False):
        for result in compute(*map(dask.delayed(finish), batch)):
            yield next(numbers), result


def _on_cluster(
    client: Client, lazy_results: Iterator[Delayed], at_once: int, finish: Callable[[Any], Any]
) -> Iterator[tuple[int, Any]]:
    waiting = enumerate(lazy_results)
    under_way: dict[Future, int] = {}
    try:
        while True:
            for number, lazy in itertools.islice(waiting, at_once - len(under_way)):
                under_way[_submit(client, lazy)] = number
            if not under_way:
                return
            for future in _wait_for_any(client, list(under_way)):
                yield under_way.pop(future), finish(future.result())
    finally:
        for future in under_way:  # after an error, whose traceback would keep them running
            future.release()


def _submit(client: Client, lazy: Delayed) -> Future:
    with dask.config.set(_LARGE_GRAPHS):
        return client.compute(lazy)


def _wait_for_any(client: Client, futures: list[Future]) -> set[Future]:
    """Those of the futures that are done, once there is one. Raise in the two cases where dask would wait for ever."""
    from distributed import wait

    stalled_since: dict[str, float] = {}
    while client.status == "running":
        try:
            return wait(futures, timeout=1, return_when="FIRST_COMPLETED").done
        except CancelledError:
            if client.status == "running":
                raise
            break  # a client that loses its scheduler cancels its futures
        except TimeoutError:
            now = time.monotonic()
        stalled_since = {address: stalled_since.get(address, now) for address in _stalled_workers(client)}
        if now - min(stalled_since.values(), default=now) > _STALLED_SECONDS:
            raise MemoryError(
                "A worker has stopped for lack of memory, and has nothing more that it can spill to disk. Give the "
                "workers more memory, or more free disk in dask's temporary-directory."
            )
    raise ConnectionError("The connection to the scheduler was lost.")


def _stalled_workers(client: Client) -> list[str]:
    """Those that dask has paused, and in which no task is still running that might free memory."""
    return [
        address
        for address, worker in workers_of(client).items()
        if worker["status"] == "paused" and not worker["metrics"]["task_counts"].get("executing")
    ]
