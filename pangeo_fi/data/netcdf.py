"""Opening one NetCDF file, here or in a bucket, without decoding or reading its fields."""

import dataclasses
import functools
import math
import os
import tempfile
from typing import IO, Any

import numpy as np
import xarray as xr

from pangeo_fi.data.locations import (
    Location,
    Options,
    absolute,
    failure,
    filesystem,
    fingerprint,
    options_for,
    protocol,
    redact,
    retrying,
)
from pangeo_fi.errors import StoreError

RAW: dict[str, Any] = {"decode_times": False, "decode_timedelta": False, "mask_and_scale": False}
"""How `tidy_fields` likes its input opened: it decodes with better messages, and unpacks in fewer passes."""


def open_file(url: Location, storage_options: Options = None) -> xr.Dataset:
    """The lazy, undecoded Dataset in a NetCDF file. A file that is missing, truncated or not NetCDF is an error."""
    where = redact(url, storage_options)
    settings = {**RAW, "decode_coords": False, "cache": False, "create_default_indexes": False}
    try:
        if protocol(url) == "file":
            store = xr.backends.NetCDF4DataStore.open(absolute(url))
            return xr.open_dataset(_whole(store, absolute(url), where), engine="store", **settings)
        fs, path = filesystem(url, storage_options)
        signature = retrying(lambda: fs.cat_file(path, start=0, end=4), url, storage_options)
        if signature == b"\x89HDF":
            file = retrying(lambda: fs.open(path, cache_type="blockcache", block_size=2**21), url, storage_options)
            return retrying(lambda: xr.open_dataset(file, engine="h5netcdf", **settings), url, storage_options)
        if not signature.startswith(b"CDF"):
            raise _unreadable(where, f"it starts with {signature[:4]!r}")
        copy = _Download(absolute(url), fingerprint(url, storage_options), options_for(url, storage_options))
        store = xr.backends.NetCDF4DataStore(xr.backends.CachingFileManager(copy), mode="r", autoclose=True)
        return xr.open_dataset(_whole(store, _downloaded(copy).name, where), engine="store", **settings)
    except (StoreError, FileNotFoundError, PermissionError) as error:
        raise failure(error, url, storage_options) from None
    except (OSError, RuntimeError, ValueError) as error:
        raise _unreadable(where, getattr(error, "strerror", None) or redact(error, storage_options)) from None


@dataclasses.dataclass(frozen=True)
class _Download:
    """Opens a NetCDF-3 file at a URL from a temporary copy, since no reader takes that format in parts."""

    url: str = dataclasses.field(repr=False)
    fingerprint: str
    options: dict[str, Any] = dataclasses.field(repr=False, compare=False)

    def __call__(self, mode: str = "r") -> Any:
        import netCDF4

        copy = _downloaded(self)
        return netCDF4.Dataset(copy.name)


@functools.lru_cache(maxsize=16)
def _downloaded(file: _Download) -> IO[bytes]:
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
