"""Opening one NetCDF file, here or in a bucket, without decoding or reading its fields."""

import atexit
import dataclasses
import functools
import math
import os
import tempfile
import threading
from typing import IO, Any
from uuid import uuid4

import numpy as np
import xarray as xr
from xarray.backends.lru_cache import LRUCache

from pangeo_fi.data.storage.locations import (
    Location,
    Options,
    absolute,
    failure,
    filesystem,
    options_for,
    protocol,
    redact,
    retrying,
)
from pangeo_fi.errors import StoreError

RAW: dict[str, Any] = {"decode_times": False, "decode_timedelta": False, "mask_and_scale": False}
"""How `tidy_fields` likes its input opened: it decodes with better messages, and unpacks in fewer passes."""

_OPENING = threading.Lock()  # the NetCDF library is not safe in threads, and xarray guards only the reading of values
_REMOTE_FILES: Any = LRUCache(32, on_evict=lambda _, file: file.close())


@atexit.register
def _close_remote_files() -> None:
    """h5py complains if it is left to close them while the interpreter shuts down."""
    while _REMOTE_FILES:
        _REMOTE_FILES.popitem()[1].close()


def open_file(url: Location, storage_options: Options = None) -> xr.Dataset:
    """The lazy, undecoded Dataset in a NetCDF file. A file that is missing, truncated or not NetCDF is an error."""
    where = redact(url, storage_options)

    def opened(store: Any) -> xr.Dataset:
        return xr.open_dataset(
            store, engine="store", decode_coords=False, cache=False, create_default_indexes=False, **RAW
        )

    try:
        if protocol(url) == "file":
            with _OPENING:
                return opened(_whole(xr.backends.NetCDF4DataStore.open(absolute(url)), absolute(url), where))
        fs, path = filesystem(url, storage_options)
        signature = retrying(lambda: fs.cat_file(path, start=0, end=4), url, storage_options)[:4]
        if signature != b"\x89HDF" and not signature.startswith(b"CDF"):
            raise _unreadable(where, f"it starts with {signature!r}")
        remote = _Remote(absolute(url), signature == b"\x89HDF", uuid4().hex, options_for(url, storage_options))
        copy = None if remote.in_parts else _downloaded(remote)
        with _OPENING:
            if copy is None:
                return opened(xr.backends.H5NetCDFStore(_RemoteManager(remote), mode="r"))
            return opened(_whole(xr.backends.NetCDF4DataStore(_RemoteManager(remote), mode="r"), copy.name, where))
    except (StoreError, FileNotFoundError, PermissionError) as error:
        raise failure(error, url, storage_options) from None
    except (OSError, RuntimeError, ValueError) as error:
        raise _unreadable(where, getattr(error, "strerror", None) or redact(error, storage_options)) from None


@dataclasses.dataclass(frozen=True)
class _Remote:
    """Opens a file at a URL, on any worker: NetCDF-4 in parts, and NetCDF-3, which no library reads so, from a copy."""

    url: str = dataclasses.field(repr=False)
    in_parts: bool
    token: str
    options: dict[str, Any] = dataclasses.field(repr=False, compare=False)

    def __call__(self, mode: str = "r") -> Any:
        import h5netcdf
        import netCDF4

        if not self.in_parts:
            return netCDF4.Dataset(_downloaded(self).name)
        fs, path = filesystem(self.url, self.options)
        blocks = {"cache_type": "blockcache", "block_size": 2**21, "cache_options": {"maxblocks": 4}}
        file = retrying(lambda: fs.open(path, **blocks), self.url, self.options)
        return h5netcdf.File(file, "r", decode_vlen_strings=True, phony_dims="access")


class _RemoteManager(xr.backends.CachingFileManager):
    """Keeps few remote files open, where xarray would keep 128, each with its buffers or its copy."""

    def __init__(self, opener: _Remote, **settings: Any) -> None:
        super().__init__(opener, **{**settings, "mode": "r", "cache": _REMOTE_FILES})


@functools.lru_cache(maxsize=32)
def _downloaded(file: _Remote) -> IO[bytes]:
    """A copy that is deleted when it leaves this cache."""
    fs, path = filesystem(file.url, file.options)
    copy = tempfile.NamedTemporaryFile(suffix=".nc")  # noqa: SIM115
    retrying(lambda: fs.get_file(path, copy.name), file.url, file.options)
    return copy


def _whole(store: Any, path: str, where: str) -> Any:
    """`store`, unless it is a truncated NetCDF-3 file, in which the library would read zeros past the end."""
    file = store.ds
    with store.lock:
        needed = _classic_size(file) if store.format.startswith("NETCDF3") else 0
    if (size := os.path.getsize(path)) < needed:
        store.close()
        raise StoreError(f"{where} is truncated: it has {size} of {needed} bytes. Copy it again.", where)
    return store


def _unreadable(where: str, found: str) -> StoreError:
    return StoreError(f"{where} is not a NetCDF file, or is damaged or truncated ({found}). Copy it again.", where)


def _classic_size(file: Any) -> int:
    """The least size of a complete NetCDF-3 file, from the format's layout of its header and its variables."""
    word = 8 if file.data_model == "NETCDF3_64BIT_DATA" else 4
    offset = 4 if file.data_model == "NETCDF3_CLASSIC" else 8

    def item(size: int) -> int:
        return word + 4 * math.ceil(size / 4)

    def attributes(owner: Any) -> int:
        sizes = {name: len(v) if isinstance(v, str) else np.asarray(v).nbytes for name, v in owner.__dict__.items()}
        return 4 + word + sum(item(len(name)) + 4 + item(size) for name, size in sizes.items())

    size = 4 + word + 2 * (4 + word) + sum(item(len(name)) + word for name in file.dimensions) + attributes(file)
    for name, variable in file.variables.items():
        size += item(len(name)) + word * (2 + variable.ndim) + attributes(variable) + 4 + offset
        size += math.prod(variable.shape) * variable.dtype.itemsize
    return size
