"""The result store: one Zarr 3 hierarchy whose root file says what is whole. `docs/format.md` describes it.

The root's ``zarr.json`` holds the consolidated metadata that readers use, and is replaced in one step. A result is
taken out of it before its files are touched, and put in once they are all there, so a writer may die at any point.
"""

import contextlib
import json
import os
import posixpath
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import xarray as xr

import pangeo_fi
from pangeo_fi.data.storage.stores import zarr_store
from pangeo_fi.errors import InputError, StoreError, unknown
from pangeo_fi.study.store.folder import TEMPORARY, Folder
from pangeo_fi.study.store.groups import METADATA, dataset, join, nestable, read_small, write_groups
from pangeo_fi.study.store.lease import CLAIMS, lease

FORMAT_VERSION = 1
_OWN = ".pangeo-fi/"
_OPEN: dict[str, Any] = {"engine": "zarr", "consolidated": True, "zarr_format": 3, "decode_timedelta": False}
_GROUP = {"zarr_format": 3, "node_type": "group", "attributes": {}}


def versions() -> dict[str, Any]:
    return {"format_version": FORMAT_VERSION, "pangeo_fi_version": pangeo_fi.__version__}


class Store:
    """A result store, or an empty place for one. Anything else at that place is refused."""

    def __init__(self, folder: Folder, allowed: Callable[[], None] = lambda: None) -> None:
        self.folder, self._allowed = folder, allowed
        self.files = folder.sizes()
        try:
            root = json.loads(folder.read(METADATA) or b"{}")
        except ValueError:
            root = {}
        self.attrs: dict[str, Any] = root.get("attributes", {})
        self._nodes: dict[str, Any] = (root.get("consolidated_metadata") or {}).get("metadata", {})
        self.exists = {"format_version", "pangeo_fi_version", "contents"} <= set(self.attrs)
        if not self.exists and (found := self._under("")):
            what = "a file" if found == ["."] else f"a folder with {min(found)} in it"
            message = f"{folder.name} is {what}, not a result of pangeo-fi. It is left alone: give another name."
            raise StoreError(message, folder.name)
        if self.attrs.get("format_version", 0) > FORMAT_VERSION:
            raise StoreError(
                f"{folder.name} has format {self.attrs['format_version']}, from pangeo-fi "
                f"{self.attrs['pangeo_fi_version']}. This release knows formats up to {FORMAT_VERSION}: upgrade it.",
                folder.name,
            )
        self.contents: dict[str, dict[str, Any] | None] = self.attrs.pop("contents", {})
        """For each result its key and the size of its arrays, or None while it is being written."""

    def holds(self, path: str, key: str | None = None) -> bool:
        """Whether the result at `path` is whole, and has the given key."""
        record = self.contents.get(path)
        if not record or key not in (None, record["key"]) or (path and path not in self._nodes):
            return False
        return self._bytes(record["arrays"]) == record["bytes"]

    def attributes(self, path: str) -> dict[str, Any]:
        return self._nodes[path]["attributes"]

    @property
    def is_new(self) -> bool:
        """Whether it held no result, and no piece of one, when it was opened."""
        return all(file.startswith(CLAIMS) for file in self.files)

    @property
    def groups(self) -> list[str]:
        return [node for node, metadata in self._nodes.items() if metadata["node_type"] == "group"]

    def open(self, path: str) -> xr.Dataset:
        """One group, whose values are read when they are first used."""
        return dataset(xr.DataTree(xr.open_dataset(self._reader(), group=path, **_OPEN)))

    def tree(self) -> xr.DataTree:
        """All groups, without the store's own bookkeeping."""
        tree = xr.open_datatree(self._reader(), **_OPEN)
        del tree.attrs["contents"], tree.attrs["complete"]
        read_small(node.to_dataset(inherit=False) for node in tree.subtree)
        return tree

    def _reader(self) -> Any:
        return zarr_store(self.folder.url, self.folder.storage_options, read_only=True, strict=True)

    def require_free(self, path: str) -> None:
        """Refuse to write over a group that somebody else added to the store."""
        if "" in self.contents:
            raise StoreError(f"{self.folder.name} holds a saved result, not a study. Choose another name.")
        if path not in self.contents and self._under(path):
            raise StoreError(
                f"The group {path} in {self.folder.name} was not written by pangeo-fi, and is left alone. "
                "Choose another name for the entry.",
                self.folder.name,
            )

    def require_untouched(self, path: str) -> None:
        """Refuse to replace or delete a result that somebody has added to since."""
        records = {other: record for other, record in self.contents.items() if _within(other, path)}
        ours = [name for other, record in records.items() for name in (record["arrays"] if record else [other])]
        groups = {join(group, METADATA) for name in ours for group in _parents(name)}
        for file in self._under(path):
            if file not in groups and "/." not in file and not any(_within(file, name) for name in ours):
                raise StoreError(
                    f"{self.folder.name}/{file} was not written by pangeo-fi, and replacing {path} would lose it. "
                    "Move it out of that group, or give the entry another name.",
                    self.folder.name,
                )

    def put(self, path: str, groups: Mapping[str, xr.Dataset], key: str, parent: xr.Dataset | None = None) -> None:
        """Commit a result and its child groups, in place of an earlier one. `parent` is the result above it, if any."""
        self._withdraw(path)
        try:
            nodes = write_groups(self.folder, path, nestable(path, groups, parent), self._allowed)
            above = {group for node in nodes for group in _parents(node)} - set(nodes) - set(self._nodes)
            nodes |= dict.fromkeys(above, _GROUP)
            self._allowed()
            for node in sorted(nodes, reverse=True):  # children first, for readers who ignore the root
                if node and nodes[node]["node_type"] == "group":
                    self.folder.write({join(node, METADATA): json.dumps(nodes[node]).encode()})
        except Exception:
            with contextlib.suppress(StoreError):  # what stays behind is not listed as whole
                self.drop(path)
            raise
        self.files |= self.folder.sizes(path)
        self.attrs |= nodes.pop("", _GROUP)["attributes"]
        self._nodes |= nodes
        arrays = sorted(node for node in nodes if nodes[node]["node_type"] == "array")
        self.contents[path] = {"key": key, "arrays": arrays, "bytes": self._bytes(arrays)}
        self.commit(complete=False)

    def drop(self, path: str) -> None:
        """Delete a result. A store left with none goes too."""
        self._withdraw(path)
        del self.contents[path]
        kind = posixpath.dirname(path)
        others = [*self._under(kind), *self.contents]
        if kind and not any(_within(name, kind) and name != join(kind, METADATA) for name in others):
            self._nodes.pop(kind, None)
            self._remove([join(kind, METADATA)])
        if self.contents or set(self._under("")) - {METADATA}:
            self.commit(complete=False)
        else:
            self._remove([METADATA])

    def commit(self, *, complete: bool) -> None:
        """Replace the root file, with `attrs` as they now are."""
        self.attrs |= versions() | {"complete": complete}
        index = {"kind": "inline", "must_understand": False, "metadata": dict(sorted(self._nodes.items()))}
        root = _GROUP | {"attributes": self.attrs | {"contents": self.contents}, "consolidated_metadata": index}
        self._allowed()
        self.folder.write({METADATA: json.dumps(root).encode()})

    def _withdraw(self, path: str) -> None:
        self.contents = {other: record for other, record in self.contents.items() if not _within(other, path)}
        self.contents[path] = None
        self._nodes = {node: meta for node, meta in self._nodes.items() if not _within(node, path)}
        self.commit(complete=False)
        self.files |= self.folder.sizes(path)
        old = [file for file in self.files if _within(file, path) and file != METADATA and not file.startswith(_OWN)]
        metadata = [file for file in old if posixpath.basename(file) == METADATA]
        for depth in sorted({file.count("/") for file in metadata}):  # groups before arrays, arrays before chunks
            self._remove([file for file in metadata if file.count("/") == depth])
        self._remove([file for file in old if file in self.files])

    def _remove(self, files: list[str]) -> None:
        self.folder.remove(files)
        for file in files:
            self.files.pop(file, None)

    def _under(self, path: str) -> list[str]:
        return [f for f in self.files if _within(f, path) and not f.startswith(_OWN) and not f.endswith(TEMPORARY)]

    def _bytes(self, arrays: list[str]) -> int:
        chunks = {f"{array}/c" for array in arrays}
        return sum(size for file, size in self.files.items() if file.rstrip("0123456789/") in chunks)


def _within(name: str, path: str) -> bool:
    return not path or name == path or name.startswith(f"{path}/")


def _parents(node: str) -> Iterator[str]:
    while node := posixpath.dirname(node):
        yield node


@contextlib.contextmanager
def writing(folder: Folder) -> Iterator[Store]:
    """The store in `folder`, once no other run is writing to it."""
    Store(folder)  # not even a claim goes into a place that is somebody else's
    with lease(folder) as still_held:
        store = Store(folder, still_held)
        store._remove([file for file in store.files if file.endswith(TEMPORARY)])
        yield store


def save(
    result: xr.Dataset | xr.DataTree,
    url: str | os.PathLike[str],
    *,
    overwrite: bool = False,
    storage_options: Mapping[str, Any] | None = None,
) -> None:
    """Write a result or a fitted model to a Zarr store, whole or not at all.

    `overwrite` allows replacing what an earlier `save` wrote. Nothing else is ever replaced.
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
    store = Store(Folder(url, storage_options))
    name, group = store.folder.name, (group or "").strip("/")
    if not store.exists:
        raise StoreError(f"There is no result at {name}.", name)
    if not group and not store.attrs["complete"]:
        raise StoreError(f"{name} is not complete: the run that writes it was stopped, or is still going.", name)
    for path in store.contents:
        if (not group or _within(group, path)) and not store.holds(path):
            raise StoreError(f"{join(name, path)} has lost some of its data. Run what made it again.", name)
    if not group:
        return store.tree() if store.groups else dataset(store.tree())
    if group not in store.groups:
        raise InputError(f"{name}: {unknown('group', group, store.groups)}")
    read_small([result := store.open(group)])
    return result
