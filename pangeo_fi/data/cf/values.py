"""From stored numbers to a lazy field: chunked, unpacked, and with NaN for every kind of missing value."""

import dataclasses
import math
from typing import Any
from uuid import uuid4

import dask.array
import numpy as np
import xarray as xr

from pangeo_fi.data.storage.locations import redact
from pangeo_fi.errors import InputError, StoreError

CHUNK_BYTES = 32e6

UNDECLARED = (1e20, -1e20, 1e15, -1e15, -9.99e8, -99999.0, -9999.0, -999.0)
"""Fill values that files use without saying so. Only these very numbers count: a heat transport may well be 2e15."""

HUGE = 9.9e29
"""Nothing real is this large. NetCDF's own default fill is 9.97e36."""

_BLOCK = 2**17  # values that stay in the processor's cache while they are searched and mended
_PACKING = ("_FillValue", "missing_value", "scale_factor", "add_offset", "_Unsigned")


def now(variable: xr.Variable) -> np.ndarray:
    """The values of a small variable, read in this process even where a cluster is active."""
    return variable.compute(scheduler="synchronous").values if variable.chunks else variable.values


def unpacked_now(variable: xr.Variable) -> np.ndarray:
    """`now`, as float64 with NaN for missing."""
    return _Unpack.of(variable)(np.atleast_1d(now(variable))).reshape(variable.shape).astype(float)


def lazy_field(variable: xr.Variable, name: str, source: str) -> xr.Variable:
    """`variable` as a dask array of floats. A fault in reading a chunk names the variable and `source`."""
    unpack = _Unpack.of(variable)
    meta = np.empty((0,) * variable.ndim, unpack.dtype)
    if variable.chunks:
        data = variable.data.map_blocks(unpack, meta=meta, name=f"unpack-{uuid4().hex}")
    else:
        reader = _Reader(variable, unpack, name, source)
        data = dask.array.from_array(reader, _chunks(variable), name=f"read-{name}-{uuid4().hex}", meta=meta)
    return xr.Variable(variable.dims, data, {k: v for k, v in variable.attrs.items() if k not in _PACKING})


def _chunks(variable: xr.Variable) -> tuple[int, ...]:
    """Whole stored chunks, joined up to `CHUNK_BYTES`: across space first, then along time, and never across runs."""
    stored = variable.encoding.get("preferred_chunks", {})
    sizes = {dim: max(size, 1) for dim, size in variable.sizes.items()}
    chunks = {dim: min(stored.get(dim, 1), size) for dim, size in sizes.items()}
    for dim in reversed(variable.dims):
        room = int(CHUNK_BYTES // (math.prod(chunks.values()) * variable.dtype.itemsize))
        chunks[dim] = min(chunks[dim] * max(room, 1), sizes[dim])
        if dim == "time" and dim != variable.dims[-1]:
            break
    return tuple(chunks.values())


@dataclasses.dataclass(frozen=True)
class _Unpack:
    """Stored numbers to floats. A chunk with nothing to mend costs a minimum and a maximum, and is not copied."""

    stored: np.dtype
    dtype: np.dtype
    fills: np.ndarray
    scale: float
    offset: float

    @classmethod
    def of(cls, variable: xr.Variable) -> _Unpack:
        attrs, stored = variable.attrs, variable.dtype.newbyteorder("=")
        declared = [np.ravel(attrs[key]) for key in _PACKING[:2] if attrs.get(key) is not None]
        fills = [float(value) for values in declared for value in values if _is_number(value)]
        scale, offset = (
            float(np.ravel(attrs.get(key, unset))[0]) for key, unset in zip(_PACKING[2:4], (1, 0), strict=True)
        )
        packed = (scale, offset) != (1, 0)
        if stored.kind == "f":
            fills += UNDECLARED
            with np.errstate(over="ignore"):  # a float32 fill may have been widened to float64, or the reverse
                known = np.concatenate([fills, np.array(fills, np.float32)]).astype(stored)
        else:
            limits = np.iinfo(stored)
            fills += [limits.min + 1] if stored.kind == "i" and stored.itemsize > 1 and not fills else []
            known = np.array([int(fill) for fill in fills if limits.min <= fill <= limits.max], stored)
            if str(attrs.get("_Unsigned")).lower() == "true":
                stored = np.dtype(f"u{stored.itemsize}")
        dtype = np.result_type(stored, np.float64 if packed else np.float32)
        return cls(stored, dtype, np.unique(known.astype(stored)), scale, offset)

    def __call__(self, chunk: np.ndarray) -> np.ndarray:
        raw = np.asarray(chunk).astype(self.stored, copy=False)
        values = raw.astype(self.dtype, order="C", copy=False)
        stored, mended = raw.reshape(-1), values.reshape(-1)
        for start in range(0, raw.size, _BLOCK):
            block = stored[start : start + _BLOCK]
            while (missing := self._missing(block)) is not None:
                if values is raw:
                    mended = (values := raw.copy()).reshape(-1)
                block = mended[start : start + _BLOCK]
                np.copyto(block, np.nan, where=missing)
        return values if (self.scale, self.offset) == (1, 0) else values * self.scale + self.offset

    def _missing(self, values: np.ndarray) -> np.ndarray | None:
        """Where some of the fills are. Fills are nearly always the extremes, so those are tried first."""
        low, high = np.fmin.reduce(values, axis=None), np.fmax.reduce(values, axis=None)
        if float(high) >= HUGE or float(low) <= -HUGE:
            return values >= min(high, HUGE) if float(high) >= HUGE else values <= max(low, -HUGE)
        inside = self.fills[(low <= self.fills) & (self.fills <= high)]
        found = (values == fill for fill in sorted(inside, key=lambda fill: fill not in (low, high)))
        return next((missing for missing in found if missing.any()), None)


def _is_number(value: Any) -> bool:
    try:
        float(value)
    except ValueError:
        return False
    return True


class _Reader:
    """What dask slices."""

    def __init__(self, variable: xr.Variable, unpack: _Unpack, name: str, source: str) -> None:
        self.variable, self.unpack, self.name, self.source = variable, unpack, name, source
        self.shape, self.ndim, self.dtype = variable.shape, variable.ndim, unpack.dtype

    def __getitem__(self, key: Any) -> np.ndarray:
        try:
            return self.unpack(self.variable[key].values)
        except InputError, MemoryError:
            raise
        except Exception as error:
            found = f"{type(error).__name__}: {redact(error)[:300]}"
            message = f"Cannot read {self.name!r} in {self.source} ({found}). If it is damaged, copy it again."
            raise StoreError(message, self.source) from None
