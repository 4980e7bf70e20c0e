"""The one-machine deployment, started as an operator starts it, and a user at its pages and its API."""

import contextlib
import json
import signal
import subprocess
import sys
import uuid
from pathlib import Path

import click
import psutil
import requests
import websocket

from tests.servers import HOST, free_ports, wait_until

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
    """The hub, from the moment at which it gives its address. It must say no more than that, and leave nothing."""
    [port] = free_ports(1)
    command = [*START, *users, "--share-account", f"--port={port}", f"--state={state}"]
    with psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        hub = Hub(process, port, state)
        try:
            printed = [process.stdout.readline() for _ in range(3 + len(users))]
            assert printed[1] == f"Log in at {hub.url}/\n", printed
            assert requests.get(f"{hub.gateway}/api/health", allow_redirects=False).status_code == 200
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
        assert (process.stdout.read(), process.returncode) == ("", 0)


class Server:
    """A user's notebook server, with one kernel."""

    def __init__(self, hub, name):
        self.url, self.http = f"{hub.url}/user/{name}/api", requests.Session()
        self.http.headers["Authorization"] = f"token {hub.token(name)}"
        self._user = f"{hub.url}/hub/api/users/{name}"
        self.http.post(f"{self._user}/server").raise_for_status()
        wait_until(lambda: self.http.get(self._user).json()["server"], "the user's server")
        self._start_kernel()

    def _start_kernel(self):
        self.kernel = f"{self.url}/kernels/{self.http.post(f'{self.url}/kernels').json()['id']}"

    def crash_kernel(self):
        """Kill the kernel outright, as a lack of memory does, and go on in a new one."""
        psutil.Process(int(self.run(["import os; print(os.getpid())"]))).kill()
        self.http.delete(self.kernel)
        self._start_kernel()

    def stop(self):
        """What the button "Stop My Server" does."""
        self.http.delete(f"{self._user}/server").raise_for_status()
        wait_until(lambda: not self.http.get(self._user).json()["servers"], "the server to stop")

    def outputs(self, cells):
        """Run the cells in turn, and return for each the contents of the messages that it sent."""
        address = f"ws{self.kernel.removeprefix('http')}/channels"
        with contextlib.closing(websocket.create_connection(address, 300, header=dict(self.http.headers))) as channels:
            return [list(_execute(channels, cell)) for cell in cells]

    def run(self, cells):
        """Run the cells in turn, and return everything that they showed, as text."""
        shown = [content for cell in self.outputs(cells) for content in cell]
        return "".join(content.get("text", "") + content.get("data", {}).get("text/plain", "") for content in shown)


def _execute(channels, code):
    header = {"msg_id": uuid.uuid4().hex, "msg_type": "execute_request", "version": "5.3"}
    request = {"header": header, "parent_header": {}, "metadata": {}, "content": {"code": code, "silent": False}}
    channels.send(json.dumps({**request, "channel": "shell"}))
    while True:
        message = json.loads(channels.recv())
        content = message["content"]
        assert message["msg_type"] != "error", click.unstyle("\n".join([code, *content["traceback"]]))
        yield content
        if content.get("execution_state") == "idle" and message["parent_header"].get("msg_id") == header["msg_id"]:
            return
