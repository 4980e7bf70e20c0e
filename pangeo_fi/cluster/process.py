"""How a process is set up while any of its threads runs one of our tasks. It is put back when the last one ends."""

import contextlib
import ctypes
import functools
import platform
import re
import threading
from collections.abc import Iterator
from pathlib import Path

import threadpoolctl

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # of glibc's mallopt


class _InTask(contextlib.ContextDecorator):
    def __init__(self) -> None:
        self._lock, self._inside, self._settings = threading.Lock(), 0, contextlib.ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                self._settings.enter_context(_one_blas_thread())
                self._settings.enter_context(_reusing_memory())
            self._inside += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                self._settings.close()


in_task = _InTask()
_blas = functools.cache(threadpoolctl.ThreadpoolController)


@contextlib.contextmanager
def _one_blas_thread() -> Iterator[None]:
    """So that tasks do not fight, and their last digits do not depend on the cores."""
    limits = _blas().limit(limits=1, user_api="blas")
    with _blas().limit():  # leaving a block lets another thread lift the limit
        pass
    try:
        yield
    finally:
        with limits:
            pass


@contextlib.contextmanager
def _reusing_memory() -> Iterator[None]:
    """Dask starts workers so that glibc gives back each freed array, and half their time then goes on page faults.

    Arrays of 4 MB or more are still given back: NumPy puts them on huge pages, and keeping them would fragment memory.
    """
    if (trim := _trim_threshold()) is None:
        yield
        return
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_M_MMAP_THRESHOLD, 2**22)
    mallopt(_M_TRIM_THRESHOLD, max(trim, 2**25))
    try:
        yield
    finally:
        mallopt(_M_MMAP_THRESHOLD, 2**17)
        mallopt(_M_TRIM_THRESHOLD, trim)


@functools.cache
def _trim_threshold() -> int | None:
    """The one that this process started with, if it was glibc's only setting. Dask also leaves it in `os.environ`."""
    environment = Path("/proc/self/environ")
    if not environment.exists() or platform.libc_ver()[0] != "glibc":
        return None
    found = dict(re.findall(rb"(?:^|\0)MALLOC_(TRIM|MMAP)_THRESHOLD_=(\d+)", environment.read_bytes()))
    return int(found[b"TRIM"]) if found.keys() == {b"TRIM"} else None
