"""Clusters from a dask-gateway. On a hub, its address and the user's token are already in dask's configuration."""

import contextlib
import os
import warnings
from collections.abc import Iterator
from typing import Any

import dask.config
from distributed import Client

from pangeo_fi.cluster.settings import Cluster
from pangeo_fi.cluster.workers import expect_workers
from pangeo_fi.errors import InputError, unknown

DEFAULT_WORKERS = (1, 8)


def configured_address() -> str | None:
    """The gateway that the hub's operator set up, if any."""
    address = dask.config.get("gateway.address", None)
    return address.format(**os.environ) if address else None


@contextlib.contextmanager
def gateway_client(settings: Cluster) -> Iterator[Client]:
    """A client of a gateway cluster. A new cluster is shut down on the way out, and a joined one is not."""
    with contextlib.ExitStack() as stack:
        address = configured_address() if settings.address in ("auto", "gateway") else settings.address
        with _explained(address):
            gateway = _gateway(address)
            stack.callback(close_gateway, gateway)
            name = settings.name or _submit(gateway, settings.options)
            if not settings.name:
                stack.callback(gateway.stop_cluster, name)
            elif name not in (running := [cluster.name for cluster in gateway.list_clusters()]):
                raise unknown("running cluster of yours named", name, running)
            cluster = gateway.connect(name)
            stack.callback(close_gateway, cluster.gateway)
            stack.callback(cluster.close)
            if not settings.name:
                _resize(cluster, settings.workers)
        client = stack.enter_context(cluster.get_client())
        if not settings.name:
            expect_workers(client, settings.workers or DEFAULT_WORKERS)
        yield client


def close_gateway(gateway: Any) -> None:
    """Close a ``Gateway`` for good. Left as it is, it closes again when collected, and prints a traceback."""
    with contextlib.suppress(RuntimeError):  # closed already
        gateway.close()
    vars(gateway).pop("_loop_runner", None)


def _gateway(address: str | None) -> Any:
    from dask_gateway import Gateway

    if address is None:
        raise InputError("No dask-gateway is configured here. Give its https:// address, or use the cluster 'local'.")
    if address.rstrip("/") == (configured_address() or "").rstrip("/"):
        return Gateway()
    auth = dask.config.get("gateway.auth.type")
    if "JUPYTERHUB_API_URL" not in os.environ:  # not on a hub, so a token was set for this purpose
        auth = "jupyterhub" if auth == "basic" and "JUPYTERHUB_API_TOKEN" in os.environ else auth
    elif auth == "jupyterhub":
        raise InputError(
            f"This hub's token is not sent to {address}. Use the cluster 'gateway', which is the hub's own, or set "
            "`gateway.address` and `gateway.auth` in dask's configuration."
        )
    return Gateway(address, public_address=address, auth=auth)


def _submit(gateway: Any, chosen: dict[str, Any]) -> str:
    options = gateway.cluster_options()
    for name in chosen:
        if name not in options:
            raise unknown("gateway option", name, options)
    options.update(chosen)
    return gateway.submit(options)


def _resize(cluster: Any, workers: int | tuple[int, int] | None) -> None:
    if isinstance(workers, int):
        cluster.scale(workers)
    elif workers:
        cluster.adapt(*workers)
    else:
        with warnings.catch_warnings(action="ignore"):  # that the gateway allows fewer, when no number was asked for
            cluster.adapt(*DEFAULT_WORKERS)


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
