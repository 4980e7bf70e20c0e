"""Datasets as Zarr groups with checksums, written so that a group appears only after all its arrays."""

import dataclasses
import json
import posixpath
import warnings
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import dask.array
import xarray as xr
import zarr
from zarr.codecs import Crc32cCodec, ZstdCodec

from pangeo_fi.cluster.runs import compute
from pangeo_fi.data.storage.folder import Folder
from pangeo_fi.data.storage.locations import at_once
from pangeo_fi.data.storage.stores import zarr_store
from pangeo_fi.errors import StoreError

METADATA = "zarr.json"
GATHERED = 16e6
"""Lazy arrays of more bytes than this are written by the workers, and never pass through the client."""

_RENAMED = "renamed_dimensions"


@dataclasses.dataclass
class EncodedGroups:
    """Groups that are ready to be written. All names start from the root of the store."""

    nodes: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)
    """The metadata of every group and array."""
    array_files: dict[str, bytes] = dataclasses.field(default_factory=dict)
    """The metadata of the arrays, and the chunks of the small ones."""
    large_arrays: dict[str, dask.array.Array] = dataclasses.field(default_factory=dict)

    def names(self, node_type: str) -> list[str]:
        return sorted(name for name, metadata in self.nodes.items() if metadata["node_type"] == node_type)


def dataset(node: xr.DataTree) -> xr.Dataset:
    """A node of a stored result as the Dataset that was computed, with nothing of its parents'."""
    own = node.to_dataset(inherit=False)
    whole = node.to_dataset()
    plain = whole.drop_dims(set(whole.dims) - set(own.dims))
    plain.attrs = dict(plain.attrs)
    return plain.rename(json.loads(plain.attrs.pop(_RENAMED, "{}")))


def join(*names: str) -> str:
    """A path in the store, in which the root is ""."""
    return "/".join(filter(None, names))


def encode(path: str, groups: Mapping[str, xr.Dataset], parent: xr.Dataset | None) -> EncodedGroups:
    """The files of `groups` under `path`, in memory. What cannot be stored fails here, before the store is touched."""
    encoded = EncodedGroups()
    for name, ds in _nestable(path, groups, parent).items():
        group = join(path, name)
        ds = _storable(ds)
        checksummed = {variable: {"compressors": [ZstdCodec(), Crc32cCodec()]} for variable in ds.variables}
        files: dict[str, Any] = {}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", xr.SerializationWarning)  # about the calendar of dates before 1678
            ds.to_zarr(
                zarr.storage.MemoryStore(files),
                encoding=checksummed,
                zarr_format=3,
                consolidated=False,
                compute=False,
                write_empty_chunks=True,
            )
        for file, content in files.items():
            node, basename = posixpath.split(join(group, file))
            if basename == METADATA:
                encoded.nodes[node] = json.loads(content.to_bytes())
            if file != METADATA:
                encoded.array_files[join(group, file)] = content.to_bytes()
        for variable, array in ds.data_vars.items():
            if array.chunks:
                encoded.large_arrays[join(group, str(variable))] = array.data
    return encoded


def write_arrays(folder: Folder, encoded: EncodedGroups) -> None:
    """Write all but the groups' own metadata: small arrays from here, and large ones from the workers."""
    folder.write(encoded.array_files)
    if not encoded.large_arrays:
        return
    store = zarr_store(folder.url, folder.storage_options)
    arrays = [zarr.open_array(store, path=path) for path in encoded.large_arrays]
    targets: Any = [array.with_config({"write_empty_chunks": True}) for array in arrays]
    compute(dask.array.store(list(encoded.large_arrays.values()), targets, lock=False, compute=False))
    for path, array in encoded.large_arrays.items():
        if len(folder.sizes(f"{path}/c")) < array.npartitions:
            raise StoreError(
                f"The workers wrote {path}, but it did not arrive in {folder.name}: they do not share this disk. "
                "Set `output` to a bucket, or to a folder that the workers mount.",
                folder.name,
            )


def read_small(groups: Iterable[xr.Dataset]) -> None:
    """Read all but the large arrays now, so that they stay what they were if the study is run again."""
    small = [array for ds in groups for array in ds.variables.values() if array.nbytes <= GATHERED]
    at_once(lambda array: array.load(), small)


def _nestable(path: str, groups: Mapping[str, xr.Dataset], above: xr.Dataset | None) -> dict[str, xr.Dataset]:
    """A DataTree refuses a child whose coordinates differ from its parents', so such a dimension gets another name."""
    nested: dict[str, xr.Dataset] = {}
    for name in sorted(groups):
        ds = groups[name]
        parents = [parent for other, parent in nested.items() if not other or name.startswith(f"{other}/")]
        if above is not None:
            parents.append(above)
        suffix = posixpath.basename(join(path, name))
        clashing = [dim for dim in ds.dims if any(_differs(ds, parent, dim) for parent in parents)]
        if clashing:
            ds = ds.rename({dim: f"{dim}_{suffix}" for dim in clashing})
            ds = ds.assign_attrs({_RENAMED: json.dumps({f"{dim}_{suffix}": dim for dim in clashing})})
        nested[name] = ds
    return nested


def _differs(child: xr.Dataset, parent: xr.Dataset, dim: Hashable) -> bool:
    if dim not in parent.dims:
        return False
    return (dim in child.coords) != (dim in parent.coords) or not child[dim].variable.equals(parent[dim].variable)


def _storable(ds: xr.Dataset) -> xr.Dataset:
    """`ds` with only what the Zarr 3 specification defines: text of any length, and chunks of one size."""
    variables = {name: array.to_base_variable().drop_encoding() for name, array in ds.variables.items()}
    large = [name for name, array in ds.data_vars.items() if array.dtype.kind == "f" and array.nbytes > GATHERED]
    if small_and_lazy := [name for name, array in variables.items() if array.chunks and name not in large]:
        computed = compute(*(variables[name].data for name in small_and_lazy))
        for name, values in zip(small_and_lazy, computed, strict=True):
            variables[name] = variables[name].copy(data=values)

    for name, array in variables.items():
        if array.chunks:
            variables[name] = array.chunk({dim: max(lengths) for dim, lengths in array.chunksizes.items()})
        else:
            variables[name] = array.astype(object) if array.dtype.kind == "U" else array.load()
    return xr.Dataset(variables, attrs=ds.attrs).set_coords(list(ds.coords))
