"""JupyterHub on one machine, on loopback. `start.py` runs it in the state folder, with the environment read here.

The hub itself generates its cookie secret and the tokens of the proxy and the gateway.
"""

import contextlib
import functools
import hmac
import json
import os
import secrets
import socket
import sys
from pathlib import Path

from jupyterhub.auth import Authenticator
from jupyterhub.spawner import SimpleLocalProcessSpawner
from tornado.ioloop import PeriodicCallback

HERE = Path(__file__).parent
HOST = "127.0.0.1"
GATEWAY_SCOPE = "access:services!service=dask-gateway"
IDLE_SECONDS = 3600

c = get_config()  # ruff: ignore[undefined-name]

url = f"http://{HOST}:{os.environ['PANGEO_FI_HUB_PORT']}"
with contextlib.ExitStack() as held:
    hub, proxy, gateway = (held.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for _ in range(3))
c.JupyterHub.bind_url = url
c.JupyterHub.hub_bind_url = f"http://{HOST}:{hub}"
c.ConfigurableHTTPProxy.api_url = f"http://{HOST}:{proxy}"


class PasswordFiles(Authenticator):
    """Checks a password against the file of that user's name in ``passwords/``.

    A user who is removed, or whose password changes, loses their browser sessions, their tokens and their server.
    """

    async def authenticate(self, handler, data):
        name = self.normalize_username(data["username"])
        expected = self.password_of(name)
        if not expected or not secrets.compare_digest(expected, data["password"].strip().encode()):
            return None
        await self.end_outdated_sessions(name)  # now, or the session that is about to start would end with them
        return name

    async def refresh_user(self, user, handler=None):
        return not await self.end_outdated_sessions(user.name)

    def add_user(self, user):
        """The hub calls this at its start, for every user that it has ever had."""
        super().add_user(user)
        PeriodicCallback(functools.partial(self.end_outdated_sessions, user.name), 1000).start()

    def password_of(self, name):
        """Empty for someone who may not log in."""
        file = Path("passwords", name)
        return file.read_bytes().strip() if name in self.allowed_users and file.exists() else b""

    async def end_outdated_sessions(self, name):
        """Whether the user's sessions were begun with another password than today's, and so had to end."""
        hub = self.parent
        digest = hmac.digest(hub.cookie_secret, self.password_of(name), "sha256")
        earlier = Path("sessions", name)
        if earlier.exists() and earlier.read_bytes() == digest:
            return False
        user = hub.users[name]
        user.orm_user.cookie_id = secrets.token_hex()
        for token in [*user.api_tokens, *user.oauth_codes]:
            hub.db.delete(token)
        hub.db.commit()
        earlier.parent.mkdir(exist_ok=True)
        earlier.write_bytes(digest)
        if user.active:
            await hub.proxy.delete_user(user)
            await user.stop()
        return True


c.JupyterHub.authenticator_class = PasswordFiles
c.Authenticator.allowed_users = set(json.loads(os.environ["PANGEO_FI_HUB_USERS"]))
c.Authenticator.allow_existing_users = False
c.Authenticator.refresh_pre_spawn = True


class GentleSpawner(SimpleLocalProcessSpawner):
    """Stops a server with SIGTERM, on which it lets its kernels close their clusters. On SIGINT it abandons them."""

    async def stop(self, now=False):
        if not now and self.proc:
            self.proc.terminate()
            await self.wait_for_death(self.interrupt_timeout)
        await super().stop(now)


c.JupyterHub.spawner_class = GentleSpawner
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
