"""Start JupyterHub and dask-gateway on this machine, reachable from it alone."""

import contextlib
import getpass
import json
import os
import re
import secrets
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import click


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
    click.echo(f"Log in at http://127.0.0.1:{port}/")
    for user in users:
        click.echo(f"  as {user}, with the password in {password_file(state, user)}")
    os.environ.update(PANGEO_FI_HUB_PORT=str(port), PANGEO_FI_HUB_USERS=json.dumps(users))
    sys.exit(run_hub(state))


def run_hub(state: Path) -> int:
    """Run the hub until it ends or is interrupted, and leave nothing of it running."""
    config = Path(__file__).resolve().with_name("jupyterhub_config.py")
    proxy = state / "jupyterhub-proxy.pid"
    earlier = proxy.exists() and proxy.read_text()
    hub = subprocess.Popen(["jupyterhub", "--config", config, "--log-level=WARN"], cwd=state, start_new_session=True)
    for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, lambda *_: hub.terminate())
    hub.wait()
    with contextlib.suppress(OSError):
        if (pid := proxy.read_text()) != earlier:  # a hub that fails leaves its proxy on the port
            os.kill(int(pid), signal.SIGTERM)
    return hub.returncode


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
