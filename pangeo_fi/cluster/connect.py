"""Starting or joining a cluster, and closing what was started."""

import atexit
import contextlib
import signal
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pangeo_fi.cluster.progress import say, show_progress
from pangeo_fi.cluster.settings import Cluster, Kind
from pangeo_fi.cluster.tasks import default_client_or_none
from pangeo_fi.errors import InputError

if TYPE_CHECKING:
    from distributed import Client


class Connection:
    """What `connect` opened. Use it in a ``with`` statement, or keep it across notebook cells and `close` it."""

    def __init__(self, client: Client | None, opened: contextlib.ExitStack) -> None:
        self.client = client
        self._opened = opened
        atexit.register(self.close)

    def close(self) -> None:
        """Shut down the cluster if `connect` started it, and leave it running if not."""
        atexit.unregister(self.close)
        self._opened.close()

    def __enter__(self) -> Client | None:
        return self.client

    def __exit__(self, *error: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Connection to {self.client or 'the threads of this process'}>"


def connect(cluster: Any = "auto", *, progress: bool = True, **settings: Any) -> Connection:
    """Start or join a cluster, check its workers, and make it the place where work runs.

    Args:
        cluster: A `Cluster`, or its address alone, or a dask client or cluster of your own (which is left running).
            None starts nothing unless `settings` are given.
        progress: Show the dashboard's link and the progress of the work.
        **settings: Settings of `Cluster`, laid over `cluster`.

    Returns:
        A connection. ``with pfi.connect("local", workers=4) as client:`` closes it on an error and on Ctrl-C too.
    """
    handed = None
    if isinstance(cluster, Cluster):
        chosen = cluster.override(**settings)
    elif cluster is None or isinstance(cluster, str | Path):
        chosen = Cluster(**{"address": str(cluster or ("auto" if settings else "none")), **settings})
    else:
        chosen, handed = Cluster(address="none", **settings), cluster
    with contextlib.ExitStack() as stack:
        if progress:
            stack.enter_context(show_progress())
        client = stack.enter_context(_open(chosen) if handed is None else _borrow(handed))
        if client is not None:
            from pangeo_fi.cluster.workers import prepare

            if progress:
                say("Dashboard: ", client.dashboard_link)
            prepare(client, chosen)
        return Connection(client, stack.pop_all())


@contextlib.contextmanager
def _open(settings: Cluster) -> Iterator[Client | None]:
    kind = _automatic(settings) if settings.kind == "auto" else settings.kind
    if kind == "none":
        yield default_client_or_none()
        return
    from pangeo_fi.cluster.gateway import gateway_client
    from pangeo_fi.cluster.local import local_client

    opener = {"local": local_client, "gateway": gateway_client, "scheduler": _join}[kind]
    with _unwind_when_terminated(), opener(settings) as client:
        yield client


def _automatic(settings: Cluster) -> Kind:
    if default_client_or_none() is not None:
        return "none"
    import dask.config

    from pangeo_fi.cluster.gateway import configured_address

    if dask.config.get("scheduler-address", None) and not settings.workers:
        return "scheduler"
    return "gateway" if configured_address() else "local"


def _join(settings: Cluster) -> Client:
    from distributed import Client

    address = settings.address
    if address.endswith(".json") and not Path(address).is_file():  # dask would wait for it for ever
        raise InputError(f"There is no scheduler file {address}. Start the scheduler first.")
    try:
        if address.endswith(".json"):
            return Client(scheduler_file=address)
        return Client(None if address == "auto" else address.rstrip("/"))
    except (OSError, TypeError, ValueError) as error:
        raise InputError(f"Cannot reach a scheduler at {address}: {error}") from error


@contextlib.contextmanager
def _borrow(handed: Any) -> Iterator[Client | None]:
    from distributed import Client

    cluster = (handed.cluster or handed.scheduler.address) if isinstance(handed, Client) else handed
    if handed is default_client_or_none():
        yield handed
    else:
        with Client(cluster, security=handed.security) as client:
            yield client


@contextlib.contextmanager
def _unwind_when_terminated() -> Iterator[None]:
    """Let SIGTERM and SIGHUP, from a batch system or a closed terminal, close the cluster as Ctrl-C does."""
    ours = [
        number
        for number in signal.Signals
        if number.name in ("SIGTERM", "SIGHUP")
        and signal.getsignal(number) is signal.SIG_DFL
        and threading.current_thread() is threading.main_thread()
    ]
    for number in ours:
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    try:
        yield
    finally:
        for number in ours:
            signal.signal(number, signal.SIG_DFL)
