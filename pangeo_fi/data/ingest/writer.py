"""Writing one field as a Zarr store that can be resumed and extended, and is never seen half-written.

Chunks go first and the metadata last, the root's `zarr.json` last of all. Until that one write, a reader finds no
store, or the store as it was. A chunk that is there is whole, so the chunks themselves record how far the work got.
"""

import collections
import contextlib
import math
import warnings
from typing import Any

import dask.array
import numpy as np
import xarray as xr

from pangeo_fi.cluster.progress import track
from pangeo_fi.cluster.tasks import active_client, stream, waiting_for
from pangeo_fi.data.cf import times
from pangeo_fi.data.grid import axes as grid
from pangeo_fi.data.storage.locations import Options, filesystem, read_bytes, retrying, write_bytes
from pangeo_fi.data.storage.stores import zarr_store

UNFINISHED = "unfinished.txt"
"""The file in a store that is being written. It says which inputs the new chunks come from."""

CHUNK_BYTES = 16e6
BLOCK_BYTES = 256e6


def _new_encoding(field: xr.DataArray) -> dict[str, Any]:
    """Chunks of whole maps, one level at a time, over whole years where they fit. Quick to unpack, and checksummed."""
    from zarr.codecs import BloscCodec, Crc32cCodec

    space = grid.space_dims(field)
    one_map = math.prod(field.sizes[dim] for dim in space) * field.dtype.itemsize
    one_time = field.nbytes // field.sizes.get("time", 1)
    steps = int(np.clip(min(CHUNK_BYTES / one_map, BLOCK_BYTES / one_time), 1, 120))
    along = {**{dim: field.sizes[dim] for dim in space}, "time": steps - steps % 12 or steps}
    packing = [BloscCodec(cname="lz4", shuffle="shuffle", typesize=field.dtype.itemsize), Crc32cCodec()]
    return {"chunks": tuple(along.get(str(dim), 1) for dim in field.dims), "compressors": packing}


def keys_in(url: str, storage_options: Options) -> list[str]:
    """Every object under `url`, relative to it."""
    fs, path = filesystem(url, storage_options)
    return [name.removeprefix(f"{path}/") for name in retrying(lambda: fs.find(path), url, storage_options)]


def write_field(ds: xr.Dataset, url: str, storage_options: Options, inputs: str, stored: int = 0) -> None:
    """Write the one field of `ds`, whose first `stored` times are in the store already, with its `encoding`.

    `inputs` changes whenever the values would: chunks left by an unfinished write of the same inputs are kept.
    """
    import zarr

    [(name, field)] = ds.data_vars.items()
    encoding = {key: field.encoding[key] for key in ("chunks", "compressors")} if stored else _new_encoding(field)
    chunks, axis = encoding["chunks"], field.dims.index("time") if "time" in field.dims else 0
    inputs = f"{inputs} {chunks}"
    skeleton = _skeleton(ds, str(name), encoding)
    metadata: Any = zarr.open_array(skeleton, path=str(name), mode="r").metadata
    place = zarr.storage.StorePath(zarr_store(url, storage_options), str(name))
    target: Any = zarr.Array(zarr.AsyncArray(metadata, place, config={"write_empty_chunks": True}))

    step = chunks[axis]
    blocks = {key: int(key.split("/")[2 + axis]) for key in keys_in(url, storage_options) if _is_chunk(key, str(name))}
    new = {key: block for key, block in blocks.items() if block * step >= stored}
    if read_bytes(f"{url}/{UNFINISHED}", storage_options) != inputs.encode():
        _remove(url, list(new), storage_options)
        write_bytes(f"{url}/{UNFINISHED}", inputs.encode(), storage_options)
        new = {}
    counts, total = collections.Counter(new.values()), target.cdata_shape[axis]
    to_do = [block for block in range(stored // step, total) if counts[block] < target.nchunks // total]

    def write(block: int) -> None:
        region = (*[slice(None)] * axis, slice(block * step, min((block + 1) * step, field.shape[axis])))
        waiting_for(
            active_client(), dask.array.store, field.data[region].rechunk(chunks), target, regions=region, lock=False
        )

    collections.deque(track(stream(write, to_do), f"Writing {name}", len(to_do)), maxlen=0)
    for key in sorted(skeleton, key=lambda key: (key == "zarr.json", key.endswith("zarr.json"))):
        write_bytes(f"{url}/{key}", skeleton[key].to_bytes(), storage_options)
    tidy_up(url, storage_options)


def tidy_up(url: str, storage_options: Options) -> None:
    """Remove what writing leaves behind in a finished store."""
    left = [key for key in keys_in(url, storage_options) if key == UNFINISHED or key.endswith(".partial")]
    _remove(url, left, storage_options)


def _is_chunk(key: str, name: str) -> bool:
    return key.startswith(f"{name}/c/") and key.rpartition("/")[2].isdigit()


def _remove(url: str, keys: list[str], storage_options: Options) -> None:
    fs, path = filesystem(url, storage_options)

    def remove(key: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            fs.rm_file(f"{path}/{key}")

    collections.deque(stream(lambda key: retrying(lambda: remove(key), url, storage_options), keys), maxlen=0)


def _skeleton(ds: xr.Dataset, name: str, own: dict[str, Any]) -> dict[str, Any]:
    """The store's metadata and coordinates, in memory."""
    from zarr.storage import MemoryStore

    encoding: dict[Any, Any] = {coord: {"chunks": ds[coord].shape} for coord in ds.coords}
    encoding[name] = own
    if "time" in ds.dims:  # the same units and chunks however long it grows, so that old metadata still read it
        units = {"units": "hours since 1850-01-01", "calendar": times.calendar(ds["time"])}
        encoding["time"] = {"chunks": (8192,), "dtype": "float64", **units}
    empty = dask.array.empty(ds[name].shape, dtype=ds[name].dtype, chunks=own["chunks"])
    text = {key: coord.astype(object) for key, coord in ds.coords.variables.items() if coord.dtype.kind == "U"}
    blank = ds.copy(data={name: empty}).assign_coords(text).drop_encoding()  # Zarr 3 has no text of fixed width
    objects: dict[str, Any] = {}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Consolidated metadata")
        blank.to_zarr(MemoryStore(objects), encoding=encoding, compute=False, zarr_format=3, write_empty_chunks=True)
    return objects
