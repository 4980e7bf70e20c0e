"""Code for schedulers and workers that may lack pangeo-fi. It travels by value, so it imports none of the package."""

import hashlib
import importlib
import importlib.util
import os
import re
import sys
import tempfile
from pathlib import Path
from typing import Any

from distributed import WorkerPlugin

PACKAGE = "pangeo_fi"


def source_files() -> dict[str, bytes]:
    """The source of the copy of the package that an import would find here, or nothing."""
    spec = importlib.util.find_spec(PACKAGE)
    if spec is None or spec.origin is None:
        return {}
    root = Path(spec.origin).parent
    return {
        path.relative_to(root).as_posix(): path.read_bytes()
        for path in sorted([*root.rglob("*.py"), *root.rglob("*.pyi")])
    }


def describe(libraries: tuple[str, ...]) -> dict[str, Any]:
    """The package's version and the digest of its source here, and which of `libraries` are missing."""
    importlib.invalidate_caches()
    files = source_files()
    version = re.search(rb'__version__ = "(.+)"', files.get("__init__.py", b""))
    return {
        "version": version and version[1].decode(),
        "digest": hashlib.sha256(b"".join(files.values()).replace(b"\r\n", b"\n")).hexdigest()[:7],
        "missing": [name for name in libraries if importlib.util.find_spec(name) is None],
    }


def unpack(files: dict[str, bytes], scratch: str | None = None) -> None:
    """Make `files` the copy of the package that this process imports."""
    if files == source_files():
        return
    folder = tempfile.mkdtemp(prefix="pangeo-fi-", dir=scratch)
    for name, content in files.items():
        path = Path(folder, PACKAGE, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    sys.path.insert(0, folder)
    for name in [name for name in sys.modules if name.partition(".")[0] == PACKAGE]:
        del sys.modules[name]


class Ship(WorkerPlugin):
    """Puts the package on each worker before it takes a task."""

    name = "pangeo-fi-ship"

    def __init__(self, files: dict[str, bytes]) -> None:
        self.files = files

    def setup(self, worker: Any) -> None:
        unpack(self.files, worker.local_directory)


class Environment(WorkerPlugin):
    """Sets environment variables on each worker before it takes a task."""

    name = "pangeo-fi-environment"

    def __init__(self, variables: dict[str, str]) -> None:
        self.variables = variables

    def setup(self, worker: Any) -> None:
        os.environ.update(self.variables)
