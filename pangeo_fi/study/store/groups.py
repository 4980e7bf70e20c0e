"""Datasets as Zarr groups, written so that a group appears only after all its arrays."""

import json
import posixpath
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import dask.array
import xarray as xr
import zarr

from pangeo_fi.cluster.tasks import active_client, sending_on_purpose, stream, waiting_for
from pangeo_fi.data.storage.stores import zarr_store
from pangeo_fi.errors import StoreError
from pangeo_fi.study.store.folder import Folder

METADATA = "zarr.json"
GATHERED = 16e6
"""Lazy arrays of more bytes than this are written by the workers, and never pass through the client."""
_RENAMED = "renamed_dimensions"


def dataset(node: xr.DataTree) -> xr.Dataset:
    """A node of a stored result as the Dataset that was computed, with nothing of its parents'."""
    own, whole = node.to_dataset(inherit=False), node.to_dataset()
    plain = whole.drop_dims(set(whole.dims) - set(own.dims))
    plain.attrs = dict(plain.attrs)
    return plain.rename(json.loads(plain.attrs.pop(_RENAMED, "{}")))


def write_groups(
    folder: Folder, path: str, groups: Mapping[str, xr.Dataset], allowed: Callable[[], None]
) -> dict[str, dict[str, Any]]:
    """Write the arrays of `groups` under `path`, and return every node's metadata. No group's own is written yet."""
    files: dict[str, Any] = {}
    lazy: dict[str, dask.array.Array] = {}
    for name, ds in groups.items():
        where, ds = join(path, name), _storable(ds)
        memory: dict[str, Any] = {}
        store = zarr.storage.MemoryStore(memory)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", xr.SerializationWarning)  # about the calendar of dates before 1678
            ds.to_zarr(store, zarr_format=3, consolidated=False, compute=False, write_empty_chunks=True)
        files |= {join(where, file): content.to_bytes() for file, content in memory.items()}
        lazy |= {join(where, str(name)): array.data for name, array in ds.data_vars.items() if array.chunks}
    nodes = {posixpath.dirname(file): json.loads(files[file]) for file in files if posixpath.basename(file) == METADATA}
    held_back = {join(node, METADATA) for node, metadata in nodes.items() if metadata["node_type"] == "group"}
    allowed()
    folder.write({file: content for file, content in files.items() if file not in held_back})
    if lazy:
        _write_from_workers(folder, lazy)
    return nodes


def join(*names: str) -> str:
    return "/".join(filter(None, names))


def nestable(path: str, groups: Mapping[str, xr.Dataset], above: xr.Dataset | None) -> dict[str, xr.Dataset]:
    """A DataTree refuses a child whose coordinates differ from its parents', so such a dimension gets another name."""
    nested: dict[str, xr.Dataset] = {}
    for name in sorted(groups):
        ds = groups[name]
        parents = [parent for other, parent in nested.items() if not other or name.startswith(f"{other}/")]
        parents += [] if above is None else [above]
        clashing = {dim for dim in ds.dims for parent in parents if dim in parent.dims and not _same(ds, parent, dim)}
        renamed = {f"{dim}_{posixpath.basename(join(path, name))}": dim for dim in clashing}
        if renamed:
            ds = ds.rename({dim: new for new, dim in renamed.items()}).assign_attrs({_RENAMED: json.dumps(renamed)})
        nested[name] = ds
    return nested


def read_small(groups: Iterable[xr.Dataset]) -> None:
    """Read all but the large arrays now, so that they stay what they were if the study is run again."""
    small = [array for ds in groups for array in ds.variables.values() if array.nbytes <= GATHERED]
    list(stream(lambda array: array.load(), small, width=8))


def _same(one: xr.Dataset, other: xr.Dataset, dim: Any) -> bool:
    return (dim in one.coords) == (dim in other.coords) and one[dim].variable.equals(other[dim].variable)


def _storable(ds: xr.Dataset) -> xr.Dataset:
    """`ds` with only what the Zarr 3 specification defines: text of any length, and chunks of one size."""
    variables = {}
    for name, array in ds.variables.items():
        array = array.to_base_variable().drop_encoding()
        if name in ds.data_vars and array.chunks and array.dtype.kind == "f" and array.nbytes > GATHERED:
            variables[name] = array.chunk({dim: max(lengths) for dim, lengths in array.chunksizes.items()})
        else:
            array = waiting_for(active_client(), array.load) if array.chunks else array.load()
            variables[name] = array.astype(object) if array.dtype.kind == "U" else array
    return xr.Dataset(variables, attrs=ds.attrs).set_coords(list(ds.coords))


def _write_from_workers(folder: Folder, arrays: dict[str, dask.array.Array]) -> None:
    store = zarr_store(folder.url, folder.storage_options)
    targets: Any = [zarr.open_array(store, path=path).with_config({"write_empty_chunks": True}) for path in arrays]
    with sending_on_purpose():
        waiting_for(active_client(), dask.array.store, list(arrays.values()), targets, lock=False)
    for path, array in arrays.items():
        if len(folder.sizes(f"{path}/c")) < array.npartitions:
            raise StoreError(
                f"The workers wrote {path}, but it did not arrive in {folder.name}: they do not share this disk. "
                "Set `output` to a bucket, or to a folder that the workers mount.",
                folder.name,
            )
