"""Opening one NetCDF file, here or in a bucket, without decoding or reading its fields.

No file is held open: each read opens it and closes it again. HDF5 locks a file for as long as it is open, which would
keep users from changing their own data while a notebook or a worker lives.
"""

import contextlib
import dataclasses
import functools
import math
import os
import tempfile
import uuid
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import BackendArray, NetCDF4DataStore
from xarray.core import indexing  # noqa: TID251 (xarray's documented way to make a backend's arrays lazy)

from pangeo_fi.data.storage.locations import Location, Options, absolute, filesystem, options_for, protocol
from pangeo_fi.data.storage.redaction import describe, redact
from pangeo_fi.data.storage.retries import failure, retrying
from pangeo_fi.data.storage.signatures import HDF5, first_bytes, refuse_other_formats
from pangeo_fi.errors import StoreError

RAW: dict[str, Any] = {"decode_times": False, "decode_timedelta": False, "mask_and_scale": False}
"""How `tidy_fields` likes its input opened: it decodes with better messages, and unpacks in fewer passes."""

_OPEN: dict[str, Any] = {"decode_coords": False, "cache": False, "create_default_indexes": False, **RAW}
_BLOCKS = {"cache_type": "blockcache", "block_size": 2**21, "cache_options": {"maxblocks": 4}}


def open_file(url: Location, storage_options: Options = None) -> xr.Dataset:
    """The lazy, undecoded Dataset in a NetCDF file. A file that is missing, truncated or not NetCDF is an error."""
    url = absolute(url)
    where = redact(url, storage_options)
    start = first_bytes(url, storage_options)
    refuse_other_formats(start, where)
    try:
        if protocol(url) == "file":
            _require_whole(url, start, where)
            return _open_on_disk(url)
        remote = _RemoteFile(url, start.startswith(HDF5), options_for(url, storage_options))
        if not remote.is_hdf5:
            copy = _downloaded(remote)
            _require_whole(copy.name, start, where)
        return retrying(remote.open, url, storage_options)
    except (StoreError, FileNotFoundError, PermissionError) as error:
        raise failure(error, url, storage_options) from None
    except (OSError, RuntimeError, ValueError) as error:
        found = getattr(error, "strerror", None) or describe(error, url, storage_options)
        message = f"{where} is not a NetCDF file, or is damaged or truncated ({found}). Copy it again."
        raise StoreError(message, where) from None


class _LazyValues(BackendArray):
    """The values of one variable, of which ``read(key)`` gives a part."""

    def __init__(self, variable: xr.Variable, read: Callable[[Any], np.ndarray]) -> None:
        self.shape = variable.shape
        self.dtype = variable.dtype
        self.read = read

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.OUTER_1VECTOR, self.read)


def _detached(opened: xr.Dataset, reader_of: Callable[[Any], Callable[[Any], np.ndarray]]) -> xr.Dataset:
    """A Dataset that no longer needs the open file. Axes, bounds and text are read now, and fields by their reader."""
    variables = {}
    for name, variable in opened.variables.items():
        is_bounds = variable.ndim == 2 and variable.shape[1] == 2
        values: Any
        if variable.ndim < 2 or is_bounds or variable.dtype.kind not in "iuf":
            values = variable.values
        else:
            values = indexing.LazilyIndexedArray(_LazyValues(variable, reader_of(name)))
        variables[name] = xr.Variable(variable.dims, values, variable.attrs, variable.encoding)
    coords = xr.Coordinates({name: variables.pop(name) for name in opened.coords}, indexes={})
    return xr.Dataset(variables, coords, opened.attrs)


def _open_on_disk(path: str) -> xr.Dataset:
    """xarray's variables open their file again when they are read, which is much quicker than a new Dataset."""
    with contextlib.closing(NetCDF4DataStore.open(path)) as file:
        opened = xr.open_dataset(file, engine="store", **_OPEN)
        return _detached(opened, lambda name: functools.partial(_read_and_close, opened.variables[name], file))


def _read_and_close(variable: xr.Variable, file: NetCDF4DataStore, key: Any) -> np.ndarray:
    with contextlib.closing(file):
        return variable[key].values


@dataclasses.dataclass(frozen=True)
class _RemoteFile:
    """A file at a URL. NetCDF-4 is read in parts. No library reads NetCDF-3 so, and each process downloads a copy."""

    url: str = dataclasses.field(repr=False)
    is_hdf5: bool
    options: dict[str, Any] = dataclasses.field(repr=False, compare=False)
    opening: str = dataclasses.field(default_factory=lambda: uuid.uuid4().hex)

    def open(self) -> xr.Dataset:
        with self._dataset() as opened:
            return _detached(opened, lambda name: functools.partial(self.read, name))

    def read(self, name: str, key: Any) -> np.ndarray:
        def read_once() -> np.ndarray:
            if not self.is_hdf5:
                with self._dataset() as opened:
                    return opened.variables[name][key].values
            import h5netcdf

            with self._stream() as stream, h5netcdf.File(stream, "r", phony_dims="access") as file:
                return np.asarray(file.variables[name][key])  # xarray would first fetch every variable's attributes

        return retrying(read_once, self.url, self.options)

    @contextlib.contextmanager
    def _dataset(self) -> Iterator[xr.Dataset]:
        if self.is_hdf5:
            with (
                self._stream() as stream,
                xr.open_dataset(stream, engine="h5netcdf", phony_dims="access", **_OPEN) as ds,
            ):
                yield ds
        else:
            copy = _downloaded(self)
            with xr.open_dataset(copy.name, engine="netcdf4", **_OPEN) as ds:
                yield ds

    def _stream(self) -> Any:
        fs, path = filesystem(self.url, self.options)
        return fs.open(path, **_BLOCKS)


class _TemporaryCopy:
    """An empty file that is deleted once nothing refers to this, or else at exit."""

    def __init__(self) -> None:
        descriptor, self.name = tempfile.mkstemp(suffix=".nc")
        os.close(descriptor)
        weakref.finalize(self, Path(self.name).unlink, missing_ok=True)


@functools.lru_cache(maxsize=32)
def _downloaded(file: _RemoteFile) -> _TemporaryCopy:
    fs, path = filesystem(file.url, file.options)
    copy = _TemporaryCopy()
    retrying(lambda: fs.get_file(path, copy.name), file.url, file.options)
    return copy


def _require_whole(path: str, start: bytes, where: str) -> None:
    """Refuse a truncated NetCDF-3 file, in which the library would read zeros past the end."""
    if not start.startswith(b"CDF"):
        return
    with xr.open_dataset(path, engine="netcdf4", decode_cf=False, create_default_indexes=False) as ds:
        needed = _classic_size(ds, version=start[3])
    if (size := os.path.getsize(path)) < needed:
        raise StoreError(f"{where} is truncated: it has {size} of {needed} bytes. Copy it again.", where)


def _classic_size(ds: xr.Dataset, version: int) -> int:
    """The least size of a complete NetCDF-3 file, from the format's layout of its header and its variables."""
    count = 8 if version == 5 else 4  # the bytes of a length
    offset = 4 if version == 1 else 8  # of a position in the file
    tag = 4  # of a type, or of the start of a list

    def padded(length: int) -> int:
        return count + 4 * math.ceil(length / 4)

    def attributes(attrs: dict[Any, Any]) -> int:
        size = tag + count
        for name, value in attrs.items():
            length = len(value) if isinstance(value, str) else np.asarray(value).nbytes
            size += padded(len(name)) + tag + padded(length)
        return size

    size = 4 + count  # the signature, and the number of records
    size += tag + count + sum(padded(len(str(dim))) + count for dim in ds.dims)
    size += attributes(ds.attrs)
    size += tag + count
    for name, variable in ds.variables.items():
        size += padded(len(str(name))) + count * (2 + variable.ndim) + attributes(variable.attrs) + tag + offset
        size += variable.size * variable.dtype.itemsize
    return size
