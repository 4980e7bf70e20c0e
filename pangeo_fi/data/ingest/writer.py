"""Writing one field as a Zarr store that can be resumed and extended, and is never seen half-written.

Chunks go first and the metadata last, the root's `zarr.json` last of all. Until that one write, a reader finds no
store, or the store as it was. A chunk that is there is whole, so the chunks themselves record how far the work got.
"""

import dataclasses
import math
import posixpath
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import dask
import dask.array
import xarray as xr
from dask.delayed import Delayed

from pangeo_fi.cluster.runs import map_runs
from pangeo_fi.data.cf import times
from pangeo_fi.data.ingest.layout import Blocks, chunk_shape
from pangeo_fi.data.storage.fingerprints import digest
from pangeo_fi.data.storage.folder import Folder
from pangeo_fi.data.storage.locations import finished_name
from pangeo_fi.data.storage.stores import zarr_store
from pangeo_fi.errors import StoreError

ROOT = "zarr.json"
UNFINISHED = "unfinished.txt"
"""The file in a store that is being written. It says which inputs the new chunks come from."""

_STORE_FILE = re.compile(rf"{re.escape(UNFINISHED)}|([^/]+/)?zarr\.json|[^/]+/c(/\d+)*")


@dataclasses.dataclass(frozen=True)
class Update:
    """What a store should hold, and how much of that it has."""

    ds: xr.Dataset
    """One field, with its coordinates and the store's attributes."""
    stored_times: int = 0
    damaged_blocks: Sequence[int] = ()
    layouts: Mapping[str, dict[str, Any]] = dataclasses.field(default_factory=dict)
    """The chunks and codecs of the arrays that exist. They stay, so that the old metadata read the store throughout."""


def write(folder: Folder, update: Update, require_held: Callable[[], None]) -> None:
    """Bring the store in `folder` up to date, under its lease. What an interrupted call wrote is not written again."""
    import zarr

    [(name, field)] = update.ds.data_vars.items()
    skeleton = _skeleton(update)
    metadata: Any = zarr.open_array(skeleton, path=str(name), mode="r").metadata
    place = zarr.storage.StorePath(zarr_store(folder.url, folder.storage_options), str(name))
    target: Any = zarr.Array(zarr.AsyncArray(metadata, place, config={"write_empty_chunks": True}))
    blocks = Blocks(field, target.chunks)

    first_new = math.ceil(update.stored_times / blocks.steps)  # the first block with no stored time
    inputs = digest([update.ds.attrs, update.stored_times, target.chunks]).encode()
    if folder.read(UNFINISHED) != inputs:
        left_by_others = blocks.files_of_each(folder.sizes(str(name)))
        require_held()
        folder.remove([chunk for block, chunks in left_by_others.items() if block >= first_new for chunk in chunks])
        folder.write({UNFINISHED: inputs})
    to_write = set(range(blocks.count)) - blocks.complete(folder.sizes(str(name)))
    to_write |= set(update.damaged_blocks)
    if update.stored_times % blocks.steps and field.sizes["time"] > update.stored_times:
        to_write.add(first_new - 1)  # it has room for more times
    in_order = sorted(to_write)

    def write_block(run: Mapping[str, int]) -> Delayed:
        require_held()
        first = in_order[run["block"]] * blocks.steps
        region = (*[slice(None)] * blocks.axis, slice(first, min(first + blocks.steps, field.shape[blocks.axis])))
        values = field.data[region].rechunk(target.chunks)
        return dask.delayed(_discard)(dask.array.store(values, target, regions=region, lock=False, compute=False))

    map_runs(write_block, {"block": len(in_order)}, f"Writing {name}")
    if not to_write <= blocks.complete(folder.sizes(str(name))):
        raise StoreError(
            f"The workers wrote {name}, but it did not arrive in {folder.name}: they do not share this disk. Ingest to "
            "a bucket, or to a folder that the workers mount.",
            folder.name,
        )

    files = {file: content.to_bytes() for file, content in skeleton.items()}
    root = files.pop(ROOT)
    require_held()
    folder.write({file: content for file, content in files.items() if posixpath.basename(file) != ROOT})
    folder.write({file: content for file, content in files.items() if posixpath.basename(file) == ROOT})
    require_held()
    folder.write({ROOT: root})


def tidy_up(folder: Folder) -> None:
    """Remove what writing leaves behind in a finished store: its mark, and the drafts of a writer that was killed."""
    files = folder.sizes()
    drafts = [file for file in files if finished_name(file) != file and _STORE_FILE.fullmatch(finished_name(file))]
    folder.remove([*drafts, *files.keys() & {UNFINISHED}])


def _discard(_: object) -> None:
    """Ends a block's graph, so that nothing travels back from the workers."""


def _skeleton(update: Update) -> dict[str, Any]:
    """The store's metadata and coordinates, in memory. Fields are quick to unpack, and every array has checksums."""
    from zarr.codecs import BloscCodec, Crc32cCodec, ZstdCodec
    from zarr.storage import MemoryStore

    ds = update.ds
    [(name, field)] = ds.data_vars.items()
    encoding: dict[Any, dict[str, Any]] = {}
    for coord in ds.coords:
        encoding[coord] = {"chunks": ds[coord].shape, "compressors": [ZstdCodec(), Crc32cCodec()]}
    blosc = BloscCodec(cname="lz4", shuffle="shuffle", typesize=field.dtype.itemsize)
    encoding[name] = {"chunks": chunk_shape(field), "compressors": [blosc, Crc32cCodec()]}
    if "time" in ds.dims:  # the same units and chunks however long it grows, so that old metadata still read it
        units = {"units": "hours since 1850-01-01", "calendar": times.calendar(ds["time"])}
        encoding["time"] |= {"chunks": (8192,), "dtype": "float64", **units}
    for array in encoding.keys() & update.layouts.keys():
        encoding[array] |= update.layouts[array]

    empty = dask.array.empty(field.shape, dtype=field.dtype, chunks=encoding[name]["chunks"])
    text = {key: coord.astype(object) for key, coord in ds.coords.variables.items() if coord.dtype.kind == "U"}
    blank = ds.copy(data={name: empty}).assign_coords(text).drop_encoding()  # Zarr 3 has no text of fixed width
    files: dict[str, Any] = {}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Consolidated metadata")
        blank.to_zarr(MemoryStore(files), encoding=encoding, compute=False, zarr_format=3, write_empty_chunks=True)
    return files
