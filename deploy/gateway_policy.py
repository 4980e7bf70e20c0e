"""What users may ask of the gateway. Both deployments run this after they have chosen a backend."""

from dask_gateway_server.backends.base import PublicException
from dask_gateway_server.options import Float, Integer, Options
from traitlets.utils.importstring import import_item

CLUSTERS_PER_USER = 2
IDLE_SECONDS = 1800

# What pangeo-fi's workers need before they start. Only those with 1 GB for each thread can afford the second.
SMALL_BUFFERS = {"DASK_DISTRIBUTED__P2P__COMM__BUFFER": "16 MiB", "DASK_DISTRIBUTED__P2P__STORAGE__BUFFER": "16 MiB"}
KEEP_FREED_MEMORY = {"MALLOC_TRIM_THRESHOLD_": "33554432", "MALLOC_MMAP_THRESHOLD_": "4194304"}

c = get_config()  # ruff: ignore[undefined-name]

# Without a service name the gateway accepts any token of the hub's, whatever its scopes.
c.JupyterHubAuthenticator.jupyterhub_service_name = "dask-gateway"
c.JupyterHubAuthenticator.cache_max_age = 30  # the seconds for which a revoked token may still work
c.ClusterConfig.idle_timeout = IDLE_SECONDS


def size_workers(options):
    memory = int(options.worker_memory * 2**30)
    is_roomy = memory / options.worker_cores >= 10**9
    return {
        "environment": SMALL_BUFFERS | KEEP_FREED_MEMORY if is_roomy else SMALL_BUFFERS,
        "worker_cores": options.worker_cores,
        "worker_threads": options.worker_cores,
        "worker_memory": memory,
    }


c.Backend.cluster_options = Options(
    Integer("worker_cores", default=1, min=1, max=8, label="Cores per worker"),
    Float("worker_memory", default=4, min=0.5, max=32, label="Memory per worker (GiB)"),
    handler=size_workers,
)


class BackendWithUserLimit(import_item(c.DaskGateway.backend_class)):
    """The gateway limits the size of a cluster. Limiting their number too makes that a limit per user."""

    async def start_cluster(self, user, cluster_options):
        running = [cluster.name for cluster in await self.list_clusters(username=user.name)]
        if len(running) >= CLUSTERS_PER_USER:
            raise PublicException(
                f"Each user may run {CLUSTERS_PER_USER} clusters, and you have {', '.join(running)}. "
                "Join one with pfi.connect(name=name), or stop it with dask_gateway.Gateway().stop_cluster(name)."
            )
        return await super().start_cluster(user, cluster_options)


c.DaskGateway.backend_class = BackendWithUserLimit
