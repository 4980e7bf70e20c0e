"""Intermediate results, such as one run's EOFs, kept as one file each so that a later run need not read the fields."""

import contextlib
import hashlib
import io
import json
import re
import threading
import zipfile
from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr

import pangeo_fi
from pangeo_fi.data.storage.folder import Folder

PIECES = ".pangeo-fi/pieces"
_OWN_FILE = re.compile(r"/[0-9a-f]{32}\.npz$")


def to_json(value: Any) -> str:
    """The same text for the same settings, whatever the order of their keys."""
    return json.dumps(value, sort_keys=True, default=_plain)


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


def key(*depends_on: Any) -> str:
    """A name for whatever this release computes from the given settings and inputs."""
    return hashlib.sha256(to_json([pangeo_fi.__version__, depends_on]).encode()).hexdigest()[:32]


class Pieces:
    """The pieces in one store."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._keeping = True
        self._writing = threading.Lock()

    def get(self, name: str, make: Callable[[], xr.Dataset]) -> xr.Dataset:
        """The piece with the key `name`: read if it is there and sound, else made and written."""
        path = f"{PIECES}/{name}.npz"
        if content := self._folder.read(path):
            with contextlib.suppress(zipfile.BadZipFile, ValueError, KeyError, EOFError):
                return _decode(content)
        piece = make()
        content = _encode(piece)
        with self._writing:
            if self._keeping:
                self._folder.write({path: content})
        return piece

    def discard(self) -> None:
        """Delete them all, and keep none from tasks that are still running after an error."""
        with self._writing:
            self._keeping = False
        self._folder.remove([path for path in self._folder.sizes(PIECES) if _OWN_FILE.search(path)])


def _encode(piece: xr.Dataset) -> bytes:
    """A zip archive of the arrays, with their names and dimensions as JSON. Pieces hold only numbers."""
    layout = to_json([(name, variable.dims) for name, variable in piece.variables.items()])
    arrays = [variable.values for variable in piece.variables.values()]
    buffer = io.BytesIO()
    np.savez(buffer, *arrays, dimensions=np.frombuffer(layout.encode(), np.uint8), allow_pickle=False)
    return buffer.getvalue()


def _decode(content: bytes) -> xr.Dataset:
    with np.load(io.BytesIO(content)) as file:  # each array is checked against its CRC as it is read
        layout = json.loads(file["dimensions"].tobytes())
        return xr.Dataset({name: (dims, file[f"arr_{number}"]) for number, (name, dims) in enumerate(layout)})
