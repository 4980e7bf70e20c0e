"""Starting or joining a cluster, keeping it across a notebook's cells, and closing what was started.

Clients are closed by `close`, never by their own ``with``. That would keep a dead one as dask's default, and fail when
a kernel exits, because it must end in the context where it began.
"""

import atexit
import contextlib
import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import dask.config

from pangeo_fi.cluster.progress import notify, say, show_progress
from pangeo_fi.cluster.settings import Cluster, Kind
from pangeo_fi.errors import InputError

if TYPE_CHECKING:
    from distributed import Client

_LOST = "The cluster was lost: it was stopped, or it shut down after standing idle."

_sessions: list[_Session] = []
"""The clusters that `connect` has started or joined and not yet closed, the newest last."""
_changing = threading.RLock()


class _Session:
    """A cluster that `connect` started or joined. It outlives its client when the cluster is replaced."""

    def __init__(self, settings: Cluster, kind: Kind, progress: bool) -> None:
        self.kind = kind
        self.is_ours = kind in ("local", "gateway") and not settings.name
        self.in_with_block = False
        self._cluster = contextlib.ExitStack()
        with contextlib.ExitStack() as stack:
            if progress:
                stack.enter_context(show_progress())
            stack.enter_context(_unwind_when_terminated())
            stack.enter_context(self._cluster)
            self._start(settings)
            self._everything = stack.pop_all()
        _sessions.append(self)

    def _start(self, settings: Cluster) -> None:
        """The settings are kept only if they worked, so that a mistake is not repeated at the next start."""
        from pangeo_fi.cluster.gateway import gateway_client
        from pangeo_fi.cluster.local import local_client

        open_client = {"local": local_client, "gateway": gateway_client, "scheduler": _join}[self.kind]
        with contextlib.ExitStack() as stack:
            client = stack.enter_context(open_client(settings))
            _make_ready(client, settings)
            self._cluster.enter_context(stack.pop_all())
        self.client: Client = client
        self.settings: Cluster = settings

    def show_progress(self) -> None:
        """The display ends with the cluster, since a connection that a rerun cell has replaced is never closed."""
        self._everything.enter_context(show_progress())

    def restart(self, reason: str, settings: Cluster) -> None:
        notify(f"{reason} Starting a new one.")
        self._cluster.close()
        self._start(settings)

    def is_lost(self) -> bool:
        """Whether the cluster has ended. A gateway knows that some seconds before the client does."""
        from pangeo_fi.cluster.gateway import is_running

        return self.client.status != "running" or (self.kind == "gateway" and not is_running(self.client))

    def answers_to(self, request: Cluster) -> bool:
        """Whether `request` asks for this cluster again, as it does when a notebook's cell is run twice."""
        if not self.is_ours or request.name or self.in_with_block:
            return False
        if request.kind == "auto":
            return _running_client() in (self.client, None)
        return request.address == self.settings.address or (request.address, self.settings.kind) == (self.kind, "auto")

    def change(self, request: Cluster, is_lost: bool) -> None:
        """Give the cluster the settings that `request` names. Workers cannot change size, so that takes a new one."""
        from pangeo_fi.cluster.gateway import resize

        settings = self.settings.model_copy(update=request.model_dump(exclude_defaults=True, exclude={"address"}))
        changed = [name for name, size in request.sizes.items() if size != getattr(self.settings, name)]
        if is_lost:
            self.restart(_LOST, settings)
        elif changed and (self.kind, changed) != ("gateway", ["workers"]):
            self.restart(f"The running cluster has other {' and '.join(changed)}, and is stopped.", settings)
        else:
            say("Using the cluster that is already running")
            if changed:
                resize(self.client, request.workers)
            _make_ready(self.client, request)
            self.settings = settings

    def close(self) -> None:
        with _changing:
            if self in _sessions:
                _sessions.remove(self)
            self._everything.close()


class Connection:
    """What `connect` opened. Use it in a ``with`` statement, or keep it across notebook cells and `close` it."""

    def __init__(
        self, opened: contextlib.ExitStack, client: Client | None = None, session: _Session | None = None
    ) -> None:
        self._opened = opened
        self._client = client
        self._session = session
        atexit.register(self.close)

    @property
    def client(self) -> Client | None:
        """The dask client, or None where work runs on the threads of this process."""
        return self._session.client if self._session else self._client

    def close(self) -> None:
        """Shut down the cluster if `connect` started it, in this call or an earlier one. Any other is left running."""
        self.__exit__()
        if self._session:
            self._session.close()

    def __enter__(self) -> Client | None:
        if session := self._session:
            self._opened.callback(setattr, session, "in_with_block", session.in_with_block)
            session.in_with_block = True
        if self.client is not None and self.client is not default_client_or_none():  # inside a `with Client():`
            self._opened.enter_context(self.client.as_current())
        return self.client

    def __exit__(self, *error: object) -> None:
        """A cluster that was running before the block is left running."""
        atexit.unregister(self.close)
        self._opened.close()

    def __repr__(self) -> str:
        return f"<Connection to {self.client or 'the threads of this process'}>"


def connect(cluster: Any = "auto", *, progress: bool = True, **settings: Any) -> Connection:
    """Start or join a cluster, check its workers, and make it the place where work runs.

    Called again, as when a notebook's cell is run twice, it gives the cluster that it started the settings of the new
    call, or replaces that cluster if it was lost.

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
        request = cluster.override(**settings)
    elif cluster is None or isinstance(cluster, str | Path):
        request = Cluster(**{"address": str(cluster or ("auto" if settings else "none")), **settings})
    else:
        request, handed = Cluster(address="none", **settings), cluster

    with _changing, contextlib.ExitStack() as stack:
        with show_progress() if progress else contextlib.nullcontext():
            session = _session_for(request, progress, stack)
        if session:
            return Connection(stack.pop_all(), session=session)
        if progress:
            stack.enter_context(show_progress())
        client = _live_client() if handed is None else stack.enter_context(_borrow(handed))
        if client is not None:
            _make_ready(client, request)
        return Connection(stack.pop_all(), client=client)


def _session_for(request: Cluster, progress: bool, opened: contextlib.ExitStack) -> _Session | None:
    """The earlier or new session that `request` asks for, or None for the active client. `opened` closes a new one."""
    if request.kind == "none":
        return None
    earlier = _sessions[-1] if _sessions else None
    is_lost = earlier is not None and earlier.is_lost()
    if earlier and earlier.answers_to(request):
        earlier.change(request, is_lost)
        if progress:
            earlier.show_progress()
        if is_lost:
            opened.callback(earlier.close)
        return earlier
    if earlier and is_lost:
        notify(_LOST)
        earlier.close()
    kind = _automatic(request) if request.kind == "auto" else request.kind
    if kind == "none":
        return None
    session = _Session(request, kind, progress)
    opened.callback(session.close)
    return session


def active_client() -> Client | None:
    """The dask client that work goes to, if there is one, once its workers are known to have this package."""
    if client := _live_client():
        from pangeo_fi.cluster.workers import require_same_package

        require_same_package(client)
    return client


def _live_client() -> Client | None:
    """The default client. Work that was meant for a cluster never moves to this process because the cluster ended."""
    with _changing:
        if not _sessions or _running_client() is not None:
            return default_client_or_none()
        session = _sessions[-1]
        if session.client.status != "running":
            if not session.is_ours:
                raise ConnectionError("The connection to the scheduler was lost. Connect again, or close it.")
            session.restart(_LOST, session.settings)
        return session.client


def default_client_or_none() -> Client | None:
    """Dask's default client, unchecked."""
    if "distributed" not in sys.modules:  # it is slow to import, and no client exists without it
        return None
    from distributed import default_client

    try:
        return default_client()
    except ValueError:
        return None


def _running_client() -> Client | None:
    """A client whose scheduler is gone stays the default for half a minute, while it tries to reconnect."""
    client = default_client_or_none()
    return client if client is not None and client.status == "running" else None


def _automatic(request: Cluster) -> Kind:
    """The kind of place that the address "auto" stands for here."""
    from pangeo_fi.cluster.gateway import configured_address

    if _running_client() is not None:
        if request.sizes:
            ignored = " and ".join(request.sizes)
            warnings.warn(
                f"The active client is used as it is, without the {ignored} given. For a new cluster, ask for 'local' "
                "or 'gateway'.",
                stacklevel=4,
            )
        return "none"
    if lost := default_client_or_none():
        notify("The active client has lost its scheduler, and is closed.")
        lost.close()
    if dask.config.get("scheduler-address", None) and not request.workers:
        return "scheduler"
    return "gateway" if configured_address() else "local"


def _make_ready(client: Client, settings: Cluster) -> None:
    from pangeo_fi.cluster.workers import prepare

    say("Dashboard: ", client.dashboard_link)
    prepare(client, settings)


def _join(settings: Cluster) -> contextlib.AbstractContextManager[Client]:
    """A client of a scheduler that is already running."""
    from distributed import Client

    address = settings.address
    if address.endswith(".json") and not Path(address).is_file():  # dask would wait for it for ever
        raise InputError(f"There is no scheduler file {address}. Start the scheduler first.")
    try:
        if address.endswith(".json"):
            return contextlib.closing(Client(scheduler_file=address))
        return contextlib.closing(Client(None if address == "auto" else address.rstrip("/")))
    except (OSError, TypeError, ValueError) as error:
        raise InputError(f"Cannot reach a scheduler at {address}: {error}") from error


@contextlib.contextmanager
def _borrow(handed: Any) -> Iterator[Client | None]:
    """A default client for the user's own client or cluster."""
    from distributed import Client

    if handed is default_client_or_none():
        yield handed
        return
    cluster = (handed.cluster or handed.scheduler.address) if isinstance(handed, Client) else handed
    with contextlib.closing(Client(cluster, security=handed.security)) as client:
        yield client


@contextlib.contextmanager
def _unwind_when_terminated() -> Iterator[None]:
    """Let SIGTERM and SIGHUP, from a batch system or a closed terminal, close the cluster as Ctrl-C does."""
    may_handle = threading.current_thread() is threading.main_thread()
    endings = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]  # Windows has no SIGHUP
    unhandled = [number for number in endings if may_handle and signal.getsignal(number) is signal.SIG_DFL]
    for number in unhandled:
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    try:
        yield
    finally:
        for number in unhandled:
            signal.signal(number, signal.SIG_DFL)
