"""The one-machine deployment, started as an operator starts it, and a user at its pages and its API."""

import contextlib
import json
import signal
import subprocess
import sys
import uuid
from pathlib import Path

import psutil
import requests
import websocket

from tests.servers import HOST, free_ports, listening, wait_until

START = [sys.executable, Path(__file__).parents[2] / "deploy" / "machine" / "start.py"]


class Hub:
    def __init__(self, process, port, state):
        self.process, self.state, self.url = process, state, f"http://{HOST}:{port}"
        self.gateway = f"{self.url}/services/dask-gateway"

    def family(self):
        return [self.process, *self.process.children(recursive=True)]

    def password(self, name):
        return (self.state / "passwords" / name).read_text()

    def log_in(self, name, password):
        """A browser's session after the login form was sent, and the form's status."""
        session = requests.Session()
        session.get(f"{self.url}/hub/login")
        form = {"username": name, "password": password, "_xsrf": session.cookies["_xsrf"]}
        return session, session.post(f"{self.url}/hub/login", data=form, allow_redirects=False).status_code

    def token(self, name, **request):
        """What a user gets from the hub's token page."""
        session, _ = self.log_in(name, self.password(name))
        session.get(f"{self.url}/hub/token")
        xsrf = {"X-XSRFToken": session.cookies["_xsrf"]}
        answer = session.post(f"{self.url}/hub/api/users/{name}/tokens", json=request, headers=xsrf)
        answer.raise_for_status()
        return answer.json()["token"]


@contextlib.contextmanager
def start_hub(state, *users):
    [port] = free_ports(1)
    process = psutil.Popen([*START, *users, "--share-account", f"--port={port}", f"--state={state}"])
    hub = Hub(process, port, state)

    def ready():
        assert process.poll() is None, "the hub stopped"
        return listening(port) and requests.get(f"{hub.gateway}/api/health", allow_redirects=False).status_code == 200

    try:
        wait_until(ready, "the hub")
        yield hub
    finally:
        family = hub.family() if process.poll() is None else []
        process.send_signal(signal.SIGINT)
        with contextlib.suppress(subprocess.TimeoutExpired, psutil.TimeoutExpired):
            process.wait(60)
        left = [member for member in psutil.wait_procs(family, timeout=5)[1] if member.status() != "zombie"]
        for member in left:
            member.kill()
    assert not left, "Ctrl-C left processes behind"


class Server:
    """A user's notebook server, with one kernel."""

    def __init__(self, hub, name):
        self.url, self.http = f"{hub.url}/user/{name}/api", requests.Session()
        self.http.headers["Authorization"] = f"token {hub.token(name)}"
        user = f"{hub.url}/hub/api/users/{name}"
        self.http.post(f"{user}/server").raise_for_status()
        wait_until(lambda: self.http.get(user).json()["server"], "the user's server")
        self.kernel = f"{self.url}/kernels/{self.http.post(f'{self.url}/kernels').json()['id']}"

    def run(self, cells):
        """Run the cells in turn, and return everything that they showed, as text."""
        address = f"ws{self.kernel.removeprefix('http')}/channels"
        with contextlib.closing(websocket.create_connection(address, 300, header=dict(self.http.headers))) as channels:
            return "".join(text for cell in cells for text in _execute(channels, cell))


def _execute(channels, code):
    header = {"msg_id": uuid.uuid4().hex, "msg_type": "execute_request", "version": "5.3"}
    request = {"header": header, "parent_header": {}, "metadata": {}, "content": {"code": code, "silent": False}}
    channels.send(json.dumps({**request, "channel": "shell"}))
    while True:
        message = json.loads(channels.recv())
        content = message["content"]
        assert message["msg_type"] != "error", "\n".join(content["traceback"])
        yield content.get("text", "") + content.get("data", {}).get("text/plain", "")
        if content.get("execution_state") == "idle" and message["parent_header"].get("msg_id") == header["msg_id"]:
            return
