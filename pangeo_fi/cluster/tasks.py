"""Sending work to the active dask client or, with none, to threads of this process."""

import contextlib
import functools
import itertools
import random
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import TYPE_CHECKING, Any
from uuid import uuid4

import dask
from dask.system import CPU_COUNT

from pangeo_fi.cluster.connect import active_client
from pangeo_fi.cluster.process import in_task

if TYPE_CHECKING:
    from distributed import Client


_CONFIG_LOCK = threading.Lock()
_workers: weakref.WeakKeyDictionary[Client, tuple[float, Any]] = weakref.WeakKeyDictionary()


def workers_of(client: Client) -> dict[str, dict[str, Any]]:
    """What the scheduler says of each worker, such as its `nthreads` and `memory_limit`, by its address."""
    asked, workers = _workers.get(client, (0.0, {}))
    if not workers or time.monotonic() - asked > 1:  # each run asks several times, and the answer can be long
        workers = waiting_for(client, client.scheduler_info, n_workers=-1).get("workers", {})
        _workers[client] = time.monotonic(), workers
    return workers


def threads() -> int:
    """How many tasks can run at once."""
    if (client := active_client()) is None:
        return CPU_COUNT
    from pangeo_fi.cluster.workers import most_workers

    # Work is cut for the size that the cluster may grow to, or it would never fill.
    each = [worker["nthreads"] for worker in workers_of(client).values()]
    return max(sum(each), most_workers.get(client, 1) * max(each, default=1))


def call[R](function: Callable[..., R], *args: Any) -> R:
    """The body of every task: ``function(*args)``, with the process set up for it."""
    with in_task:
        return function(*args)


def stream[T, R](function: Callable[[T], R], items: Iterable[T], width: int | None = None) -> Iterator[R]:
    """Yield ``function(item)`` in order, with at most `width` in flight on threads of this process.

    `function` may itself send work to the cluster: this is how runs pass through it a few at a time.
    """
    if isinstance(items, Sequence) and len(items) == 1:
        yield function(items[0])
        return
    width = width or threads() + (active_client() is not None)  # one more, to cover the round trips
    pending: deque[Future[R]] = deque()
    pool = ThreadPoolExecutor(width, thread_name_prefix="pangeo-fi")
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) >= 2 * width:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


@contextlib.contextmanager
def sending_on_purpose() -> Iterator[None]:
    """Scores and loadings travel in the graph by design, so dask need not warn of its size."""
    with _CONFIG_LOCK, dask.config.set({"distributed.admin.large-graph-warning-threshold": "1GB"}):
        yield


def map_tasks[R](
    function: Callable[..., R],
    jobs: Sequence[tuple[Any, ...]],
    shared: Any,
    prepare: Callable[[Any], Any] | None = None,
) -> list[R]:
    """``[function(prepare(shared), *job) for job in jobs]``, each as a future. `shared` goes to the cluster once."""
    client, prepare = active_client(), prepare or _identity
    if client is None:
        with in_task:
            prepared = prepare(shared)
            return list(stream(lambda job: function(prepared, *job), jobs))
    # A task's result, unlike scattered data, is made again when its worker dies.
    with sending_on_purpose():
        handle = client.submit(functools.partial(call, prepare, shared), key=f"shared-{uuid4().hex}")
    name, token = function.__name__.strip("_"), uuid4().hex
    workers = list(workers_of(client))
    random.shuffle(workers)
    # The scheduler leaves a few tasks with the worker that holds their input, so the first are dealt out.
    hints = itertools.chain(
        ({"workers": [worker], "allow_other_workers": True} for worker in workers), itertools.repeat({})
    )
    futures = [
        client.submit(call, function, handle, *job, key=(f"{name}-{token}", number), **hint)
        for number, (job, hint) in enumerate(zip(jobs, hints, strict=False))
    ]
    return waiting_for(client, client.gather, futures)


def waiting_for[R](client: Client | None, function: Callable[..., R], *args: Any, **keywords: Any) -> R:
    """A call that waits for the cluster. By itself, dask waits for ever on work submitted as the scheduler died."""
    if client is None:
        return function(*args, **keywords)
    outcome: Future[R] = Future()

    def attempt() -> None:
        try:
            outcome.set_result(function(*args, **keywords))
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=attempt, daemon=True).start()
    while not wait([outcome], timeout=1).done:
        if client.status != "running":
            raise ConnectionError("The connection to the scheduler was lost.")
    return outcome.result()


def _identity[T](value: T) -> T:
    return value
