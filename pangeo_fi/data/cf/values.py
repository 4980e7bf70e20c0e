"""Reading variables: fields lazily and in chunks, and coordinates at once."""

import functools
import itertools
import math
from typing import Any
from uuid import uuid4

import dask.array
import numpy as np
import xarray as xr

from pangeo_fi.data.cf import packing
from pangeo_fi.data.cf.missing import extremes, without, without_undeclared
from pangeo_fi.data.cf.packing import Missing, Packing
from pangeo_fi.data.grid.axes import is_horizontal
from pangeo_fi.data.storage.redaction import redact
from pangeo_fi.errors import InputError, StoreError

CHUNK_BYTES = 16e6


def read_now(variable: xr.Variable) -> np.ndarray:
    """The values of a small variable, read in this process even where a cluster is active."""
    return variable.compute(scheduler="synchronous").values if variable.chunks else variable.values


def read_coordinate(variable: xr.Variable) -> np.ndarray:
    """The values of a numeric coordinate, as float64 with NaN for missing.

    A valid range is ignored, since longitudes are often shifted out of theirs. Of undeclared markers only the large
    ones count: −9.9 and 99 are ordinary positions.
    """
    values = Packing.of(variable, missing=[]).unpack(np.atleast_1d(read_now(variable)))
    _, markers = without_undeclared(values, *extremes(values))
    large = [marker for marker in markers if marker <= -999 or marker >= 1e14]
    return without(values, large).reshape(variable.shape).astype(float)


def as_slice(positions: np.ndarray) -> slice | np.ndarray:
    """Positions as a slice if each follows the one before, since that costs dask and the file libraries less."""
    if not positions.size:
        return slice(0)
    if (np.diff(positions) == 1).all():
        return slice(int(positions[0]), int(positions[-1]) + 1)
    return positions


def lazy_field(variable: xr.Variable, name: str, source: str, missing: Missing = None) -> xr.Variable:
    """`variable` as a dask array of physical values. A fault in reading a chunk names the variable and `source`.

    Undeclared markers are judged against the other values of their run in the same chunk, so that nothing is read
    twice. Small chunks are joined first, which makes a run of up to `CHUNK_BYTES` one chunk however it is stored.
    """
    stored_as = Packing.of(variable, name, missing)
    unpack = functools.partial(_unpack_runs, stored_as, _count_run_dims(variable))
    meta = np.empty((0,) * variable.ndim, stored_as.dtype)
    if variable.chunks:
        data = variable.data
        if stored_as.find_markers and variable.size:
            data = data.rechunk(_joined_dask_chunks(variable), method="tasks")
        data = data.map_blocks(unpack, meta=meta, name=f"unpack-{uuid4().hex}")
    else:
        reader = _ChunkReader(variable, unpack, stored_as.dtype, name, source)
        chunks = _chunk_shape(variable, variable.encoding.get("preferred_chunks", {}))
        data = dask.array.from_array(reader, chunks, name=f"read-{name}-{uuid4().hex}", meta=meta)
    attrs = {key: value for key, value in variable.attrs.items() if key not in packing.ATTRIBUTES}
    if missing is not None or packing.MASKED not in attrs:
        attrs[packing.MASKED] = stored_as.describe()
    return xr.Variable(variable.dims, data, attrs)


def _count_run_dims(variable: xr.Variable) -> int:
    """How many leading dimensions hold separate runs or levels: those before time, unless they are horizontal."""
    if "time" not in variable.dims:
        return 0
    leading = variable.dims[: variable.dims.index("time")]
    return len(list(itertools.takewhile(lambda dim: not is_horizontal(dim), leading)))


def _unpack_runs(stored_as: Packing, run_dims: int, chunk: np.ndarray) -> np.ndarray:
    """Unpack each run on its own, so that it does not matter which runs share a chunk."""
    runs = chunk.shape[:run_dims]
    if math.prod(runs) <= 1 or not stored_as.find_markers:
        return stored_as.unpack(chunk)
    values = np.empty(chunk.shape, stored_as.dtype)
    for run in np.ndindex(runs):
        values[run] = stored_as.unpack(chunk[run])
    return values


def _chunk_shape(variable: xr.Variable, stored_chunks: dict[Any, int]) -> tuple[int, ...]:
    """Whole stored chunks, joined up to `CHUNK_BYTES`: across space first, then along time.

    Runs of fields stay apart, so that each can be read alone. Runs of mere series are too small for that.
    """
    sizes = {dim: max(size, 1) for dim, size in variable.sizes.items()}
    chunks = {dim: min(stored_chunks.get(dim, 1), size) for dim, size in sizes.items()}
    is_series = variable.dims[-1:] == ("time",)
    joinable = variable.dims if is_series else variable.dims[_count_run_dims(variable) :]
    for dim in reversed(joinable):
        chunk_bytes = math.prod(chunks.values()) * variable.dtype.itemsize
        factor = max(int(CHUNK_BYTES // chunk_bytes), 1)
        chunks[dim] = min(chunks[dim] * factor, sizes[dim])
    return tuple(chunks.values())


def _joined_dask_chunks(variable: xr.Variable) -> tuple[tuple[int, ...], ...]:
    """`_chunk_shape` for a dask array, whose chunks may be ragged. None of them is split."""
    largest = {dim: max(sizes) for dim, sizes in variable.chunksizes.items()}
    joined = []
    for sizes, limit in zip(variable.chunksizes.values(), _chunk_shape(variable, largest), strict=True):
        along = [0]
        for size in sizes:
            if along[-1] + size > limit:
                along.append(0)
            along[-1] += size
        joined.append(tuple(along))
    return tuple(joined)


class _ChunkReader:
    """The array that dask slices: it reads, unpacks, and turns a library's failure into one that names the file."""

    def __init__(self, variable: xr.Variable, unpack: Any, dtype: np.dtype, name: str, source: str) -> None:
        self.variable = variable
        self.unpack = unpack
        self.name = name
        self.source = source
        self.shape = variable.shape
        self.ndim = variable.ndim
        self.dtype = dtype

    def __getitem__(self, key: Any) -> np.ndarray:
        try:
            stored = self.variable[key].values
        except InputError, MemoryError:
            raise
        except Exception as error:
            found = f"{type(error).__name__}: {redact(error)[:300]}"
            message = f"Cannot read {self.name!r} in {self.source} ({found}). If it is damaged, copy it again."
            raise StoreError(message, self.source) from None
        return self.unpack(stored)
