"""Opening Zarr stores at any URL, lazily, so that a lost or damaged chunk is an error that names the store."""

import math
import os
from typing import Any

import dask.array
import numpy as np
import xarray as xr
from dask.base import tokenize

from pangeo_fi.data.locations import Location, Options, absolute, filesystem, fingerprint, redact
from pangeo_fi.errors import InputError, StoreError

__all__ = ["filesystem", "fingerprint", "open_store", "redact", "zarr_store"]

TASK_BYTES = 16e6
"""Stored chunks smaller than this are read several to a task, at once."""


def zarr_store(url: Location, storage_options: Options = None, read_only: bool = False, strict: bool = False) -> Any:
    """A store for `zarr` and `xarray` that retries, carries its options to the workers and never shows them.

    With `strict`, for reading, a chunk that is not there is an error and not the array's fill value.
    """
    from pangeo_fi.data.guarded import GuardedStore

    return GuardedStore(url, storage_options, read_only=read_only, strict=strict)


def open_store(url: Location, storage_options: Options = None, **decoding: Any) -> xr.Dataset:
    """The Dataset in a Zarr 2 or 3 store, as dask arrays. `decoding` goes to `xarray.open_dataset`."""
    import zarr

    where = redact(url, storage_options)
    store = zarr_store(url, storage_options, read_only=True, strict=True)
    try:
        group = zarr.open_group(store, mode="r")
        ds = xr.open_dataset(xr.backends.ZarrStore(group), cache=False, **{"decode_timedelta": False, **decoding})
    except InputError:
        raise
    except FileNotFoundError:
        raise StoreError(f"There is no Zarr store at {where}: it is missing, or was never finished.", where) from None
    except Exception as error:
        raise _damaged("the metadata or coordinates", where, error, storage_options) from None
    token = tokenize(absolute(url), decoding, os.urandom(8))  # a store may have changed since it was last opened
    for name, variable in ds.variables.items():
        if name not in ds.xindexes:
            reader = _Reader(variable.copy(deep=False), str(name), where)
            empty = np.empty((0,) * variable.ndim, variable.dtype)
            variable.data = dask.array.from_array(reader, _chunks(variable), name=f"read-{name}-{token}", meta=empty)
    ds.encoding["source"] = where
    return ds


def _chunks(variable: xr.Variable) -> tuple[int, ...]:
    """The stored chunks, joined along time while they are small."""
    stored = variable.encoding.get("chunks") or variable.shape
    chunks = [max(min(chunk, size), 1) for chunk, size in zip(stored, variable.shape, strict=False)]
    if chunks:
        axis = variable.dims.index("time") if "time" in variable.dims else 0
        chunks[axis] *= max(int(TASK_BYTES // (math.prod(chunks) * variable.dtype.itemsize)), 1)
    return tuple(chunks)


class _Reader:
    """What dask slices: one lazily decoded variable, whose faults name it and its store."""

    def __init__(self, variable: xr.Variable, name: str, where: str) -> None:
        self.variable, self.name, self.where = variable, name, where
        self.shape, self.dtype, self.ndim = variable.shape, variable.dtype, variable.ndim

    def __getitem__(self, key: Any) -> np.ndarray:
        try:
            return self.variable[key].values
        except (InputError, MemoryError):
            raise
        except Exception as error:
            raise _damaged(f"a chunk of {self.name!r}", self.where, error) from None


def _damaged(what: str, where: str, error: Exception, storage_options: Options = None) -> StoreError:
    found = f"{type(error).__name__}: {redact(error, storage_options)[:300]}"
    return StoreError(f"Cannot read {what} in {where} ({found}). If the store is truncated, copy it again.", where)
