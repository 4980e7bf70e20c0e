"""Sending work to the active dask client or, with none, to threads of this process."""

import contextlib
import functools
import itertools
import random
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import TYPE_CHECKING, Any, TypeVar
from uuid import uuid4

import dask
import threadpoolctl
from dask.system import CPU_COUNT
from dask.utils import parse_bytes

if TYPE_CHECKING:
    from distributed import Client

T = TypeVar("T")
R = TypeVar("R")

_CONFIG_LOCK = threading.Lock()


def active_client() -> "Client | None":
    """The dask client that work goes to, if there is one, once its workers are known to have this package."""
    if client := default_client_or_none():
        from pangeo_fi.cluster.workers import require_same_package

        require_same_package(client)
    return client


def default_client_or_none() -> "Client | None":
    if "distributed" not in sys.modules:  # it is slow to import, and no client exists without it
        return None
    from distributed import default_client

    try:
        return default_client()
    except ValueError:
        return None


def threads() -> int:
    """How many tasks can run at once."""
    if (client := active_client()) is None:
        return CPU_COUNT
    from pangeo_fi.cluster.workers import expected_threads

    return expected_threads(client)


def worker_memory() -> int | None:
    """The bytes that one thread of the smallest worker may use, or None where no worker has a limit."""
    client = active_client()
    workers = [] if client is None else client.scheduler_info(n_workers=-1).get("workers", {}).values()
    return min((w["memory_limit"] // w["nthreads"] for w in workers if w["memory_limit"]), default=None)


def memory_budget() -> int:
    """The bytes of a field that one reduction may hold at once. Larger fields are read again for each pass."""
    chosen = dask.config.get("pangeo-fi.memory-budget", None)
    return parse_bytes(chosen) if chosen else (worker_memory() or 2**31) // 4


class _OneBlasThread(contextlib.ContextDecorator):
    """Holds BLAS to one thread for as long as any thread of this process is inside, so that tasks do not fight."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._inside = 0

    @functools.cached_property
    def _controller(self) -> threadpoolctl.ThreadpoolController:
        return threadpoolctl.ThreadpoolController()

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                self._limits = self._controller.limit(limits=1, user_api="blas")
                with self._controller.limit():  # leaving a block lets another thread lift the limit
                    pass
            self._inside += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                with self._limits:
                    pass


one_blas_thread = _OneBlasThread()


def call(function: Callable[..., R], *args: Any) -> R:
    """The body of every task: ``function(*args)`` on one BLAS thread."""
    with one_blas_thread:
        return function(*args)


def stream(function: Callable[[T], R], items: Iterable[T], width: int | None = None) -> Iterator[R]:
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


def map_tasks(
    function: Callable[..., R],
    jobs: Sequence[tuple[Any, ...]],
    shared: Any,
    prepare: Callable[[Any], Any] | None = None,
) -> list[R]:
    """``[function(prepare(shared), *job) for job in jobs]``, each as a future. `shared` goes to the cluster once."""
    client, prepare = active_client(), prepare or _identity
    if client is None:
        with one_blas_thread:
            prepared = prepare(shared)
            return list(stream(lambda job: function(prepared, *job), jobs))
    # A task's result, unlike scattered data, is made again when its worker dies.
    with sending_on_purpose():
        handle = client.submit(functools.partial(call, prepare, shared), key=f"shared-{uuid4().hex}")
    name, token = function.__name__.strip("_"), uuid4().hex
    workers = list(client.nthreads())
    random.shuffle(workers)
    # The scheduler leaves a few tasks with the worker that holds their input, so the first are dealt out.
    hints = itertools.chain(
        ({"workers": [worker], "allow_other_workers": True} for worker in workers), itertools.repeat({})
    )
    futures = [
        client.submit(call, function, handle, *job, key=(f"{name}-{token}", number), **hint)
        for number, (job, hint) in enumerate(zip(jobs, hints, strict=False))
    ]
    return gather(client, futures)


def gather(client: "Client", futures: list[Any]) -> list[Any]:
    """`client.gather`, which by itself waits for ever on futures that were submitted as the scheduler died."""
    outcome: Future[list[Any]] = Future()

    def fetch() -> None:
        try:
            outcome.set_result(client.gather(futures))
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=fetch, daemon=True).start()
    while not wait([outcome], timeout=1).done:
        if client.status != "running":
            raise ConnectionError("The connection to the scheduler was lost.")
    return outcome.result()


def _identity(value: T) -> T:
    return value
