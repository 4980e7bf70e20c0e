"""JupyterHub on one machine, on loopback. `start.py` runs it in the state folder, with the environment read here.

The hub itself generates its cookie secret and the tokens of the proxy and the gateway.
"""

import contextlib
import json
import os
import secrets
import socket
import sys
from pathlib import Path

from jupyterhub.auth import Authenticator

HERE = Path(__file__).parent
HOST = "127.0.0.1"
GATEWAY_SCOPE = "access:services!service=dask-gateway"
IDLE_SECONDS = 3600

c = get_config()  # noqa: F821

url = f"http://{HOST}:{os.environ['PANGEO_FI_HUB_PORT']}"
with contextlib.ExitStack() as held:
    hub, proxy, gateway = (held.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for _ in range(3))
c.JupyterHub.bind_url = url
c.JupyterHub.hub_bind_url = f"http://{HOST}:{hub}"
c.ConfigurableHTTPProxy.api_url = f"http://{HOST}:{proxy}"


class PasswordFiles(Authenticator):
    """Checks a password against the file of that user's name in ``passwords/``."""

    async def authenticate(self, handler, data):
        name = self.normalize_username(data["username"])
        expected = Path("passwords", name).read_bytes().strip() if name in self.allowed_users else b""
        return name if expected and secrets.compare_digest(expected, data["password"].strip().encode()) else None


c.JupyterHub.authenticator_class = PasswordFiles
c.Authenticator.allowed_users = set(json.loads(os.environ["PANGEO_FI_HUB_USERS"]))
c.Authenticator.allow_existing_users = False

c.JupyterHub.spawner_class = "simple"
c.SimpleLocalProcessSpawner.home_dir_template = str(Path.cwd() / "home" / "{username}")
c.Spawner.args = ["--allow-root"] if os.geteuid() == 0 else []
c.Spawner.cmd = [str(HERE.parent / "singleuser.sh")]
c.Spawner.default_url = "/lab/tree/pangeo-fi/notebooks"
c.Spawner.http_timeout = 120
c.Spawner.environment = {
    "PATH": os.environ["PATH"],
    "DASK_GATEWAY__ADDRESS": f"{url}/services/dask-gateway",
    "DASK_GATEWAY__PROXY_ADDRESS": f"gateway://{HOST}:{gateway}",
    "DASK_GATEWAY__AUTH__TYPE": "jupyterhub",
}

c.JupyterHub.services = [
    {
        "name": "dask-gateway",
        "url": f"http://{HOST}:{gateway}",
        "command": ["dask-gateway-server", "--config", str(HERE / "gateway_config.py")],
        "environment": {"PATH": os.environ["PATH"]},
        "display": False,
    },
    {"name": "culler", "command": [sys.executable, "-m", "jupyterhub_idle_culler", f"--timeout={IDLE_SECONDS}"]},
]
c.JupyterHub.load_roles = [
    {"name": "user", "scopes": ["self", GATEWAY_SCOPE]},
    {"name": "server", "scopes": ["users:activity!user", "access:servers!server", GATEWAY_SCOPE]},
    {
        "name": "culler",
        "scopes": ["list:users", "read:users:activity", "read:servers", "delete:servers"],
        "services": ["culler"],
    },
]
