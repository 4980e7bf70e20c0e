"""Start JupyterHub and dask-gateway on this machine, reachable from it alone."""

import contextlib
import getpass
import http.client
import json
import os
import re
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

import click
import psutil

LOG = "hub.log"
STOP_SECONDS = 4


@click.command(help=f"{__doc__} USERS may log in: by default, only you. Ctrl-C stops everything.")
@click.argument("users", nargs=-1)
@click.option("--port", type=click.IntRange(1, 65535), default=8000, show_default=True)
@click.option(
    "--state",
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    default=Path.home() / ".pangeo-fi-hub",
    help="The folder for passwords, secrets and the hub's database. [default: ~/.pangeo-fi-hub]",
)
@click.option("--share-account", is_flag=True, help="Allow several users, who all run under your Unix account.")
def start(users: tuple[str, ...], port: int, state: Path, share_account: bool) -> None:
    users = tuple(user.lower() for user in users or [getpass.getuser()])
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    require_users(users, share_account)
    require_machine(port)

    private_folder(state)
    url = f"http://127.0.0.1:{port}/"
    welcome = [f"Log in at {url}"]
    for user in users:
        welcome.append(f"  as {user}, with the password in {password_file(state, user)}")
    os.environ.update(PANGEO_FI_HUB_PORT=str(port), PANGEO_FI_HUB_USERS=json.dumps(users))

    click.echo(f"Starting the hub. Its log is {state / LOG}")
    for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt), running_hub(state) as hub:
        while hub.poll() is None and not is_ready(url):
            time.sleep(0.25)
        if hub.poll() is None:
            click.echo("\n".join([*welcome, "Ctrl-C stops it."]))
        hub.wait()
        last_lines = (state / LOG).read_text(errors="replace").splitlines()[-20:]
        raise click.ClickException("\n".join(["The hub stopped. Its log ends:", *last_lines]))


@contextlib.contextmanager
def running_hub(state: Path) -> Iterator[subprocess.Popen]:
    """Start the hub. On the way out, leave nothing of it running."""
    config = Path(__file__).resolve().with_name("jupyterhub_config.py")
    proxy = state / "jupyterhub-proxy.pid"
    earlier = proxy.exists() and proxy.read_text()
    with (state / LOG).open("a") as log:
        command = ["jupyterhub", "--config", config, "--log-level=WARN"]
        hub = subprocess.Popen(command, cwd=state, stdout=log, stderr=log, start_new_session=True)
    try:
        yield hub
    finally:
        stop(hub)
        with contextlib.suppress(OSError):
            if (pid := proxy.read_text()) != earlier:  # a hub that fails leaves its proxy on the port
                os.kill(int(pid), signal.SIGTERM)


def is_ready(url: str) -> bool:
    """Whether the gateway answers through the hub's proxy, which is the last thing to start."""
    connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=5)
    with contextlib.closing(connection), contextlib.suppress(OSError, http.client.HTTPException):
        connection.request("GET", "/services/dask-gateway/api/health")
        return connection.getresponse().status == 200
    return False


def stop(hub: subprocess.Popen) -> None:
    """Ask the hub and all that it started to end at once. By itself it would wait for each of them in turn."""
    for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.SIG_IGN)
    if hub.poll() is not None:
        return
    family = psutil.Process().children(recursive=True)
    for process in family:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.terminate()
    _, still_running = psutil.wait_procs(family, timeout=STOP_SECONDS)
    for process in still_running:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


def require_users(users: tuple[str, ...], share_account: bool) -> None:
    for user in users:
        if not re.fullmatch(r"\w[\w.-]*", user):
            raise click.UsageError(f"{user!r} cannot be a user's name: use letters, digits, '.', '_' and '-'.")
    if len(users) > 1 and not share_account:
        raise click.UsageError(
            "Every user runs under your Unix account, and so can read your files and each other's. If you trust them "
            "with that, add --share-account. To keep users apart, use deploy/kubernetes."
        )


def require_machine(port: int) -> None:
    for program in ("jupyterhub", "dask-gateway-server", "configurable-http-proxy"):
        if not shutil.which(program):
            raise click.ClickException(f"{program} is not installed. `make hub` installs it and starts the hub.")
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError as error:
        raise click.ClickException(f"Cannot listen on port {port}: {error.strerror}. Choose another --port.") from None


def private_folder(state: Path) -> None:
    state.mkdir(mode=0o700, parents=True, exist_ok=True)
    if state.stat().st_mode & 0o077 or state.stat().st_uid != os.geteuid():
        raise click.ClickException(
            f"{state} will hold secrets, and is open to others. Name a new folder, or chmod 700."
        )


def password_file(state: Path, user: str) -> Path:
    path = state / "passwords" / user
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        path.touch(mode=0o600)
        path.write_text(secrets.token_urlsafe(18) + "\n")
    return path


if __name__ == "__main__":
    start()
