"""One writer at a time, for results, ingested stores and catalogs, on a disk or in a bucket.

A writer holds the lease once it has created the file `first.claim`. That is a conditional write, which the storage
grants to only one of those who try: ``O_EXCL`` on a disk, ``If-None-Match`` on S3, ``ifGenerationMatch`` on GCS.

The claim of a writer that died is not deleted, since two who saw it dead might then delete each other's. It is
succeeded by a claim that is named after it, and created in the same way. The last claim of that chain holds the lease.

A writer is dead when its process is gone or, seen from another machine, when the pulse that it keeps rewriting has
stood still for `EXPIRY` seconds. No two machines' clocks are compared.
"""

import contextlib
import hashlib
import json
import logging
import os
import random
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from typing import Any

import psutil

from pangeo_fi.data.storage.folder import Folder
from pangeo_fi.data.storage.locations import Location, Options, absolute
from pangeo_fi.errors import StoreError

OWN_FOLDER = ".pangeo-fi"
"""The folder for bookkeeping, in a store or beside a catalog."""

EXPIRY = 45.0
"""Seconds without a pulse after which a writer on another machine counts as dead."""

log = logging.getLogger("pangeo_fi")


@contextlib.contextmanager
def lease(folder: Folder, file: str = "") -> Iterator[Callable[[], None]]:
    """Wait for the right to write to `folder`, or to one `file` in it.

    Yields a check that the lease is still held, to call before each change.
    """
    claims = _Claims(folder, file)
    finished = threading.Event()

    def beat() -> None:
        while not finished.wait(EXPIRY / 9):
            with contextlib.suppress(StoreError):  # `require_held` finds out if too many were missed
                claims.write_pulse()

    heart = threading.Thread(target=beat, daemon=True)
    try:
        claims.acquire()
        heart.start()
        yield claims.require_held
    finally:
        finished.set()
        if heart.is_alive():
            heart.join()
        with contextlib.suppress(StoreError):  # a claim that stays behind is succeeded
            claims.release()


def update_file(url: Location, change: Callable[[bytes | None], bytes], storage_options: Options = None) -> None:
    """Replace a file by ``change(its contents)``, so that of several who do so at once none undoes another's change."""
    parent, _, name = absolute(url).rpartition("/")
    folder = Folder(parent or "/", storage_options)
    with lease(folder, name) as require_held:
        contents = change(folder.read(name))
        require_held()
        folder.write({name: contents})


class _Claims:
    """The chain of claims to one thing, as one writer sees it."""

    def __init__(self, folder: Folder, file: str) -> None:
        self._folder = folder
        self._subject = f"{folder.name}/{file}".removesuffix("/")
        self._place = f"{OWN_FOLDER}/{file}.claims" if file else f"{OWN_FOLDER}/claims"
        self._first = f"{self._place}/first.claim"
        self._machine = _machine()
        writer = {"host": socket.gethostname(), "machine": self._machine, "pid": os.getpid()}
        self._mine = json.dumps(writer | {"started": _started(os.getpid()), "id": uuid.uuid4().hex}).encode()

    def acquire(self) -> None:
        last_sign_of_life, seen_at = None, 0.0
        pause, has_told = 0.02, False
        while (holder := self._holder()) != self._mine:
            if holder is None:
                self._folder.create(self._first, self._mine)
                continue

            sign_of_life = (holder, self._folder.read(self._name_after(holder, "pulse")))
            if sign_of_life != last_sign_of_life:
                last_sign_of_life, seen_at = sign_of_life, time.monotonic()
            writer = _writer_of(holder)
            if writer.get("machine") == self._machine and writer["pid"] != os.getpid():
                is_dead = _started(writer["pid"]) != writer["started"]
            else:  # also a claim that this very process could not take back
                is_dead = time.monotonic() - seen_at > EXPIRY
            if is_dead:
                self._folder.create(self._name_after(holder, "claim"), self._mine)
                continue

            if writer and pause > 0.5 and not has_told:
                log.warning(f"Waiting for process {writer['pid']} on {writer['host']}, which writes {self._subject}.")
                has_told = True
            time.sleep(pause * random.SystemRandom().uniform(0.5, 1.5))
            pause = min(1.5 * pause, 1.0)

    def require_held(self) -> None:
        if self._holder() != self._mine:
            message = f"Another run took over {self._subject} while this one was stalled. Run again."
            raise StoreError(message, self._folder.name)

    def write_pulse(self) -> None:
        self._folder.write({self._name_after(self._mine, "pulse"): uuid.uuid4().bytes})

    def release(self) -> None:
        """Remove the first claim, which frees the lease, and then what is left of the chain."""
        files = self._folder.sizes(self._place)
        if self._holder() == self._mine:
            self._folder.remove([self._first])
            self._folder.remove(files.keys() - {self._first})

    def _holder(self) -> bytes | None:
        """The last claim of the chain."""
        holder = None
        name = self._first
        seen = set()
        while (claim := self._folder.read(name)) is not None and claim not in seen:  # two may be left empty
            seen.add(claim)
            holder = claim
            name = self._name_after(claim, "claim")
        return holder

    def _name_after(self, claim: bytes, ending: str) -> str:
        return f"{self._place}/{hashlib.sha256(claim).hexdigest()[:32]}.{ending}"


def _writer_of(claim: bytes) -> dict[str, Any]:
    """Who made a claim. On a disk a claim is empty for a moment, and stays so if its writer is killed just then."""
    try:
        return json.loads(claim)
    except ValueError:
        return {}


def _machine() -> str:
    """Names the processes that this one can see. Containers may share a host's name, but not their first process."""
    first = min(psutil.pids())
    return f"{socket.gethostname()} {first} {_started(first)}"


def _started(pid: int) -> float | None:
    """When a live process started, in seconds after the machine, which tells it from a later one with its number."""
    with contextlib.suppress(psutil.Error):
        process = psutil.Process(pid)
        if process.status() != psutil.STATUS_ZOMBIE:
            return round(process.create_time() - psutil.boot_time(), 2)
    return None
