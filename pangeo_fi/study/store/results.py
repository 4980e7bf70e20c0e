"""`save` and `open_result`: results in and out of a store, from Python."""

import os
from collections.abc import Mapping
from typing import Any

import xarray as xr

from pangeo_fi.data.storage.folder import Folder
from pangeo_fi.errors import InputError, StoreError, unknown
from pangeo_fi.study.store.groups import dataset, join, read_small
from pangeo_fi.study.store.store import Store, is_within, writing


def save(
    result: xr.Dataset | xr.DataTree,
    url: str | os.PathLike[str],
    *,
    overwrite: bool = False,
    storage_options: Mapping[str, Any] | None = None,
) -> None:
    """Write a result or a fitted model to a Zarr store, whole or not at all.

    `overwrite` allows replacing what an earlier `save` wrote. Nothing else is ever replaced: other files in the store
    stay, and if groups or variables were added to it, it is refused.
    """
    if isinstance(result, xr.DataTree):
        groups = {node.relative_to(result).removeprefix("."): dataset(node) for node in result.subtree}
    else:
        groups = {"": result}
    with writing(Folder(url, storage_options)) as store:
        if set(store.contents) - {""}:
            raise StoreError(f"{store.folder.name} holds a study, and is left alone. Choose another name.")
        if store.attrs.get("complete"):
            if not overwrite:
                raise StoreError(f"{store.folder.name} holds a result. Choose another name, or pass overwrite=True.")
            groups = {name: ds.compute() for name, ds in groups.items()}  # it may be read from the store it replaces
        store.attrs = {}
        store.put("", groups, key="saved")
        store.commit(complete=True)


def open_result(
    url: str | os.PathLike[str], group: str | None = None, *, storage_options: Mapping[str, Any] | None = None
) -> xr.Dataset | xr.DataTree:
    """Open what `save` or a study wrote, after checking that it is whole. Large fields are read when first used.

    A study opens as a DataTree. A saved Dataset, or one `group` such as ``"importance/stratosphere"``, opens as a
    Dataset. The finished groups of an interrupted study can be opened one by one.
    """
    return read(Store(Folder(url, storage_options)), (group or "").strip("/"))


def read(store: Store, group: str = "") -> xr.Dataset | xr.DataTree:
    """`open_result` for a store that is open already."""
    name = store.folder.name
    if not store.exists:
        raise StoreError(f"There is no result at {name}.", name)
    if not group and not store.attrs["complete"]:
        raise StoreError(f"{name} is not complete: the run that writes it was stopped, or is still going.", name)
    for path in store.contents:
        if (not group or is_within(group, path)) and not store.lists(path):
            raise StoreError(f"{join(name, path)} has lost some of its data. Run what made it again.", name)
    if not group:
        return store.tree() if store.groups else dataset(store.tree())
    if group not in store.groups:
        raise InputError(f"{name}: {unknown('group', group, store.groups)}")
    result = store.open(group)
    read_small([result])
    return result
