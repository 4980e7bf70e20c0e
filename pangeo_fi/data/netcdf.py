"""Opening one NetCDF file, here or in a bucket, without decoding or reading its fields."""

import math
import os
from typing import Any

import numpy as np
import xarray as xr

from pangeo_fi.data.locations import Location, Options, absolute, failure, filesystem, protocol, redact, retrying
from pangeo_fi.errors import StoreError

RAW: dict[str, Any] = {"decode_times": False, "decode_timedelta": False, "mask_and_scale": False}
"""How `tidy` likes its input opened: it decodes with better messages, and unpacks in fewer passes."""


def open_file(url: Location, storage_options: Options = None) -> xr.Dataset:
    """The lazy, undecoded Dataset in a NetCDF file. A file that is missing, truncated or not NetCDF is an error."""
    where = redact(url, storage_options)
    settings = {**RAW, "decode_coords": False, "cache": False, "create_default_indexes": False}
    try:
        if protocol(url) != "file":
            fs, path = filesystem(url, storage_options)
            return retrying(lambda: xr.open_dataset(_remote(fs, path, where), **settings), url, storage_options)
        store = xr.backends.NetCDF4DataStore.open(absolute(url))
        file = store.ds
        with store.lock:
            needed = _classic_size(file) if store.format.startswith("NETCDF3") else 0
        if (size := os.path.getsize(absolute(url))) < needed:  # the library would read zeros past the end
            store.close()
            raise StoreError(f"{where} is truncated: it has {size} of {needed} bytes. Copy it again.", where)
        return xr.open_dataset(store, engine="store", **settings)
    except (StoreError, FileNotFoundError, PermissionError) as error:
        raise failure(error, url, storage_options) from None
    except (OSError, RuntimeError, ValueError) as error:
        raise _unreadable(where, getattr(error, "strerror", None) or redact(error, storage_options)) from None


def _remote(fs: Any, path: str, where: str) -> Any:
    file = fs.open(path, cache_type="blockcache", block_size=2**21)
    signature = file.read(4)
    file.seek(0)
    if signature == b"CDF\x05":
        raise StoreError(f"{where} is in the CDF-5 format, which can be read only from a disk. Download it.", where)
    if signature[:3] != b"CDF" and signature != b"\x89HDF":
        raise _unreadable(where, f"it starts with {signature!r}")
    return file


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
