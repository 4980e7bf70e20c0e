"""Intermediate results, such as one run's EOFs, kept as one file each so that a later run need not read the fields."""

import contextlib
import hashlib
import io
import json
import threading
import zipfile
from collections.abc import Callable
from typing import Any

import cftime
import numpy as np
import xarray as xr

import pangeo_fi
from pangeo_fi.study.store.folder import Folder

PIECES = ".pangeo-fi/pieces"
_WRITERS = 32
_UNITS = "seconds since 1970-01-01"


def to_json(value: Any) -> str:
    return json.dumps(
        value, sort_keys=True, default=lambda other: other.tolist() if hasattr(other, "tolist") else str(other)
    )


def key(*depends_on: Any) -> str:
    """A name for whatever this release computes from the given settings and inputs."""
    return hashlib.sha256(to_json([pangeo_fi.__version__, depends_on]).encode()).hexdigest()[:32]


class Pieces:
    """The pieces in one store."""

    def __init__(self, folder: Folder) -> None:
        self._folder, self._keeping = folder, True
        self._writers = threading.Semaphore(_WRITERS)

    def get(self, name: str, make: Callable[[], xr.Dataset]) -> xr.Dataset:
        """The piece with the key `name`: read if it is there and sound, else made and written."""
        path = f"{PIECES}/{name}.npz"
        if content := self._folder.read(path):
            with contextlib.suppress(zipfile.BadZipFile, ValueError, KeyError, EOFError):
                return _decode(content)
        piece = make().compute()
        content = _encode(piece)
        with self._writers:
            if self._keeping:
                self._folder.write({path: content})
        return piece

    def discard(self) -> None:
        """Delete them all, and keep none of those that other threads are still making."""
        self._keeping = False
        for _ in range(_WRITERS):  # wait for the writes that have begun
            self._writers.acquire()
        self._writers.release(_WRITERS)
        self._folder.remove(self._folder.sizes(PIECES))


def _encode(piece: xr.Dataset) -> bytes:
    arrays, variables = [], []
    for name, variable in piece.variables.items():
        values, calendar = variable.values, None
        if values.dtype == object and values.size and isinstance(values.flat[0], cftime.datetime):
            calendar = values.flat[0].calendar
            values = np.asarray(cftime.date2num(values, _UNITS, calendar))
        elif values.dtype.kind in "OT":
            values = np.array(values.tolist(), dtype=str)
        arrays.append(values)
        variables.append([name, variable.dims, variable.attrs, calendar])
    layout = to_json({"variables": variables, "coords": list(piece.coords), "attrs": piece.attrs})
    buffer = io.BytesIO()
    np.savez(buffer, *arrays, layout=np.frombuffer(layout.encode(), np.uint8), allow_pickle=False)
    return buffer.getvalue()


def _decode(content: bytes) -> xr.Dataset:
    with np.load(io.BytesIO(content)) as file:  # a zip archive: each array is checked against its CRC
        layout, variables = json.loads(file["layout"].tobytes()), {}
        for index, (name, dims, attrs, calendar) in enumerate(layout["variables"]):
            values = file[f"arr_{index}"]
            variables[name] = dims, cftime.num2date(values, _UNITS, calendar) if calendar else values, attrs
    return xr.Dataset(variables, attrs=layout["attrs"]).set_coords(layout["coords"])
