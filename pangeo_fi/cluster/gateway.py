"""Clusters from a dask-gateway. On a hub, its address and the user's token are already in dask's configuration."""

import contextlib
import os
import time
import warnings
from collections.abc import Iterator
from typing import Any

import dask.config
from distributed import Client

from pangeo_fi.cluster import remote
from pangeo_fi.cluster.gateway_options import choose_options
from pangeo_fi.cluster.progress import notify, say
from pangeo_fi.cluster.settings import Cluster
from pangeo_fi.cluster.workers import expect_workers
from pangeo_fi.errors import InputError, unknown

DEFAULT_WORKERS = (1, 8)
ABANDONED_SECONDS = 60.0
"""How long a cluster that we started outlives its last client."""

_closed: list[Any] = []
"""Closed gateways. Each would close again if it were collected, and print a traceback (dask-gateway 2026.3.0)."""


def configured_address() -> str | None:
    """The gateway that the hub's operator set up, if any."""
    address = dask.config.get("gateway.address", None)
    return address.format(**os.environ) if address else None


@contextlib.contextmanager
def gateway_client(settings: Cluster) -> Iterator[Client]:
    """A client of a gateway cluster. A new cluster is shut down on the way out, and a joined one is not."""
    address = configured_address() if settings.address in ("auto", "gateway") else settings.address
    with contextlib.ExitStack() as stack:
        with _explained(address):
            gateway = _gateway(address)
            stack.callback(close_gateway, gateway)
            if name := settings.name:
                _require_running(gateway, name)
            else:
                name = _submit(gateway, settings)
                stack.callback(gateway.stop_cluster, name)
                say(f"Starting the cluster {name} on the gateway")
            _wait_for_scheduler(gateway, name, settings.timeout)
            cluster = gateway.connect(name)
            _closed.append(cluster.gateway)
            stack.callback(cluster.close)
        client = cluster.get_client()
        stack.callback(client.close)
        if not settings.name:
            client.register_plugin(remote.StopWhenAbandoned(client.id, ABANDONED_SECONDS))
            resize(client, settings.workers)
        yield client


def resize(client: Client, workers: int | tuple[int, int] | None) -> None:
    """Ask the gateway for a number of workers, or to follow the load within a range."""
    cluster: Any = client.cluster
    with _explained(cluster.gateway.address):
        if isinstance(workers, int):
            cluster.scale(workers)
        elif workers:
            cluster.adapt(*workers)
        else:
            with warnings.catch_warnings(action="ignore"):  # that the gateway allows fewer than were never asked for
                cluster.adapt(*DEFAULT_WORKERS)
    expect_workers(client, workers or DEFAULT_WORKERS)


def is_running(client: Client) -> bool:
    """Whether the gateway counts this client's cluster as running. One that does not answer has no say."""
    cluster: Any = client.cluster
    with contextlib.suppress(InputError), _explained(cluster.gateway.address):
        return cluster.name in [running.name for running in cluster.gateway.list_clusters("running")]
    return True


def close_gateway(gateway: Any) -> None:
    """Close a ``Gateway`` for good."""
    _closed.append(gateway)
    gateway.close()


def _gateway(address: str | None) -> Any:
    """The gateway's client. A hub's token goes to that hub's gateway alone."""
    from dask_gateway import Gateway

    if address is None:
        raise InputError("No dask-gateway is configured here. Give its https:// address, or use the cluster 'local'.")
    if address.rstrip("/") == (configured_address() or "").rstrip("/"):
        return Gateway()
    auth = dask.config.get("gateway.auth.type")
    on_a_hub = "JUPYTERHUB_API_URL" in os.environ
    if on_a_hub and auth == "jupyterhub":
        raise InputError(
            f"This hub's token is not sent to {address}. Use the cluster 'gateway', which is the hub's own, or set "
            "`gateway.address` and `gateway.auth` in dask's configuration."
        )
    if not on_a_hub and auth == "basic" and "JUPYTERHUB_API_TOKEN" in os.environ:  # it was set for this purpose
        auth = "jupyterhub"
    return Gateway(address, public_address=address, auth=auth)


def _require_running(gateway: Any, name: str) -> None:
    running = [cluster.name for cluster in gateway.list_clusters()]
    if name not in running:
        raise unknown("running cluster of yours named", name, running)


def _submit(gateway: Any, settings: Cluster) -> str:
    """The name of a new cluster. If the gateway refuses, those that crashed kernels left behind may be the cause."""
    from dask_gateway import GatewayClusterError

    options = choose_options(gateway, settings)
    try:
        return gateway.submit(options)
    except GatewayClusterError, ValueError:
        abandoned = [cluster.name for cluster in gateway.list_clusters("running") if _is_abandoned(gateway, cluster)]
        if not abandoned:
            raise
    for name in abandoned:
        notify(f"Stopping the cluster {name}, whose notebook or script has ended.")
        gateway.stop_cluster(name)
    return gateway.submit(options)


def _is_abandoned(gateway: Any, cluster: Any) -> bool:
    report = gateway.get_cluster(cluster.name)  # unlike the list, it has the credentials
    try:
        with Client(report.scheduler_address, security=report.security, set_as_default=False) as client:
            return client.run_on_scheduler(remote.is_abandoned, client.id)
    except Exception:  # a scheduler that cannot say, as with another image, is not ours to stop
        return False


def _wait_for_scheduler(gateway: Any, name: str, timeout: float) -> None:
    """`Gateway.connect` would wait too, but for ever, and it cannot be closed if it is interrupted."""
    deadline = time.monotonic() + timeout
    while (status := gateway.get_cluster(name).status.name) == "PENDING":
        if time.monotonic() > deadline:
            raise InputError(f"The scheduler did not start in {timeout:g} s. Try again, or raise `timeout`.")
        time.sleep(0.5)
    if status != "RUNNING":
        raise InputError(f"The cluster {name} did not start ({status.lower()}). The gateway's log says why.")


@contextlib.contextmanager
def _explained(address: str | None) -> Iterator[None]:
    """Turn a gateway's refusals into errors that say what to do."""
    try:
        import aiohttp
        from dask_gateway import GatewayClusterError, GatewayServerError
    except ImportError:
        raise InputError("A gateway needs its client library: pip install dask-gateway") from None
    token = "Check that JUPYTERHUB_API_TOKEN holds a current token with access to the dask-gateway service."
    # The causes are dropped because aiohttp's errors carry the request's headers, and so the token.
    try:
        yield
    except InputError:
        raise
    except aiohttp.ClientResponseError as error:
        raise InputError(f"The gateway at {address} answered {error.status} {error.message}. {token}") from None
    except GatewayServerError:  # which is also how it answers a token that the hub does not know
        raise InputError(f"The gateway at {address} answered with a server error. {token}") from None
    except aiohttp.ClientError as error:
        raise InputError(f"Cannot reach a gateway at {address}: {error}") from None
    except (GatewayClusterError, TypeError, ValueError) as error:
        raise InputError(f"The gateway at {address} gave no cluster: {error}") from None
