"""dask-gateway on one machine. The hub starts it as a service, and gives it the environment that is read here."""

import os
import sys
from pathlib import Path
from urllib.parse import urlsplit

from dask.system import CPU_COUNT
from distributed.system import MEMORY_LIMIT

c = get_config()  # ruff: ignore[undefined-name]

c.DaskGateway.log_level = "WARN"
c.DaskGateway.address = "127.0.0.1:0"
c.Proxy.address = urlsplit(os.environ["JUPYTERHUB_SERVICE_URL"]).netloc
c.Proxy.prefix = os.environ["JUPYTERHUB_SERVICE_PREFIX"]
c.DaskGateway.authenticator_class = "dask_gateway_server.auth.JupyterHubAuthenticator"

# Clusters run under the operator's account. Do not switch to LocalBackend, which runs as root: in release 2026.3.0 it
# makes the user who starts a cluster the owner of "/".
c.DaskGateway.backend_class = "dask_gateway_server.backends.local.UnsafeLocalBackend"
# A scheduler or worker that is asked to stop has nothing to save, so it gets 2 s and not 10.
c.LocalBackend.sigint_timeout = 2
# On a busy machine, a scheduler that is importing the libraries of its first task can be silent for a minute.
c.LocalBackend.cluster_heartbeat_timeout = 300
c.LocalBackend.cluster_start_timeout = c.LocalBackend.worker_start_timeout = 300
c.ClusterConfig.scheduler_cmd = [sys.executable, "-m", "dask", "scheduler"]
c.ClusterConfig.worker_cmd = [sys.executable, "-m", "dask", "worker", "--host", "127.0.0.1"]
c.ClusterConfig.scheduler_memory = "1 G"
c.ClusterConfig.cluster_max_cores = CPU_COUNT + 1  # the scheduler counts as one, and uses little of it
c.ClusterConfig.cluster_max_memory = MEMORY_LIMIT

exec((Path(__file__).parents[1] / "gateway_policy.py").read_text())  # in place, as the Helm chart includes it
