"""One writer at a time for a store, on storage that has no locks.

A writer puts a claim in the store, then lists the claims, and goes ahead only if its own is alone. Of two that claim at
once, at least one sees the other and steps back. The holder keeps rewriting a pulse file. A claim is void when its
process is gone or, seen from another machine, when its pulse has stood still for `EXPIRY` seconds. No two machines'
clocks are compared.
"""

import contextlib
import json
import logging
import os
import random
import socket
import threading
import time
from collections.abc import Callable, Iterator
from uuid import uuid4

import psutil

from pangeo_fi.errors import StoreError
from pangeo_fi.study.store.folder import Folder

CLAIMS = ".pangeo-fi/claims"
EXPIRY = 45.0
log = logging.getLogger("pangeo_fi")


@contextlib.contextmanager
def lease(folder: Folder) -> Iterator[Callable[[], None]]:
    """Wait for the right to write to `folder`. Yields a check that it is still held, to call before each change."""
    claim = f"{CLAIMS}/{uuid4().hex}.claim"
    done = threading.Event()

    def beat() -> None:
        while not done.wait(EXPIRY / 9):
            with contextlib.suppress(StoreError):  # `still_held` finds out if too many were missed
                folder.write({_pulse(claim): uuid4().bytes})

    def still_held() -> None:
        if folder.read(claim) is None:
            raise StoreError(f"Another run took over {folder.name} while this one was stalled. Run again.", folder.name)

    heart = threading.Thread(target=beat, daemon=True)
    try:
        _acquire(folder, claim)
        heart.start()
        yield still_held
    finally:
        done.set()
        if heart.is_alive():
            heart.join()
        with contextlib.suppress(StoreError):  # a claim that stays behind is void
            folder.remove([_pulse(claim), claim])


def _acquire(folder: Folder, claim: str) -> None:
    me = {"host": socket.gethostname(), "processes": _processes(), "pid": os.getpid(), "born": _born(os.getpid())}
    pulses: dict[str, tuple[bytes | None, float]] = {}
    while True:
        if not (others := _claims(folder)):
            folder.write({claim: json.dumps(me).encode()})
            if _claims(folder) == [claim]:
                return
            folder.remove([claim])
        for other in others:
            if (content := folder.read(other)) is None:
                continue
            holder, pulse = json.loads(content), folder.read(_pulse(other))
            nearby = holder["processes"] == me["processes"]
            if nearby and _born(holder["pid"]) != holder["born"]:
                folder.remove([_pulse(other), other])
                continue
            if not pulses:
                log.warning(f"Waiting for process {holder['pid']} on {holder['host']}, which is writing {folder.name}.")
            if other not in pulses or pulses[other][0] != pulse:
                pulses[other] = pulse, time.monotonic()
            elif not nearby and time.monotonic() - pulses[other][1] > EXPIRY:
                folder.remove([_pulse(other), other])
        time.sleep(random.SystemRandom().uniform(0.02, 1.0 if pulses else 0.1))


def _claims(folder: Folder) -> list[str]:
    return [name for name in folder.sizes(CLAIMS) if name.endswith(".claim")]


def _pulse(claim: str) -> str:
    return claim.removesuffix(".claim") + ".pulse"


def _processes() -> str:
    """Names the table of processes that this one can see: containers on one host may share its name."""
    namespace = "/proc/self/ns/pid"
    return f"{socket.gethostname()} {os.readlink(namespace) if os.path.exists(namespace) else ''}"


def _born(pid: int) -> int | None:
    """When a live process started, in seconds after the machine, which tells it from a later one with its number."""
    with contextlib.suppress(psutil.Error):
        process = psutil.Process(pid)
        if process.status() != psutil.STATUS_ZOMBIE:
            return round(process.create_time() - psutil.boot_time())
    return None
