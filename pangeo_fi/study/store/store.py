"""The result store: one Zarr 3 hierarchy whose root file says what is whole. `docs/format.md` describes it.

The root's ``zarr.json`` holds the consolidated metadata that readers use, and is replaced in one step. A result is
taken out of it before its files are touched, and put in once they are all there, so a writer may die at any point.
The root also names every group and array that pangeo-fi wrote or is about to. No other file is ever removed.
"""

import contextlib
import json
import posixpath
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import xarray as xr

import pangeo_fi
from pangeo_fi.data.storage.folder import Folder
from pangeo_fi.data.storage.guarded import GuardedStore, has_right_checksum
from pangeo_fi.data.storage.lease import OWN_FOLDER, lease
from pangeo_fi.data.storage.locations import at_once, finished_name
from pangeo_fi.data.storage.stores import zarr_store
from pangeo_fi.errors import StoreError
from pangeo_fi.study.store.groups import METADATA, dataset, encode, join, read_small, write_arrays

FORMAT_VERSION = 1

_OPEN: dict[str, Any] = {"engine": "zarr", "consolidated": True, "zarr_format": 3, "decode_timedelta": False}
_EMPTY_GROUP: dict[str, Any] = {"zarr_format": 3, "node_type": "group", "attributes": {}}
_FILE_OF_NODE = re.compile(r"(?P<node>.+?)/(zarr\.json|(?P<chunk>c(/\d+)*))")
_SMALL_CHUNK = 4e6  # bytes; many of these are checked at once


def versions() -> dict[str, Any]:
    return {"format_version": FORMAT_VERSION, "pangeo_fi_version": pangeo_fi.__version__}


@contextlib.contextmanager
def writing(folder: Folder) -> Iterator[Store]:
    """The store in `folder`, once no other run is writing to it."""
    Store(folder)  # not even a claim goes into a place that is somebody else's
    with lease(folder) as require_held:
        store = Store(folder, require_held)
        store.remove_drafts()
        yield store


class Store:
    """A result store, or an empty place for one. Anything else at that place is refused.

    A result is a group and the groups below it. Its `path` is "" if `save` wrote it, or else like "importance/name".
    """

    def __init__(self, folder: Folder, require_held: Callable[[], None] = lambda: None) -> None:
        self.folder = folder
        self._require_held = require_held
        names = folder.names()  # before the root is read, since a writer makes the root before all else
        try:
            root = json.loads(folder.read(METADATA) or b"{}")
        except ValueError:
            message = (
                f"{folder.name}/{METADATA} is damaged, so the store is left alone. Delete it, or give another name."
            )
            raise StoreError(message, folder.name) from None

        self.attrs: dict[str, Any] = root.get("attributes", {})
        self.exists = {"format_version", "pangeo_fi_version", "contents"} <= set(self.attrs)
        if not self.exists:
            self._require_empty(names)
        if self.attrs.get("format_version", 0) > FORMAT_VERSION:
            raise StoreError(
                f"{folder.name} has format {self.attrs['format_version']}, from pangeo-fi "
                f"{self.attrs['pangeo_fi_version']}. This release knows formats up to {FORMAT_VERSION}: upgrade it.",
                folder.name,
            )
        self.contents: dict[str, dict[str, Any] | None] = self.attrs.pop("contents", {})
        """For each result its key, its groups, its arrays and their size, or None while it is being written."""
        self._unfinished: dict[str, list[str]] = self.attrs.pop("unfinished_nodes", {})
        self._nodes: dict[str, Any] = (root.get("consolidated_metadata") or {}).get("metadata", {})
        self._known_sound: set[str] = set()

    def _require_empty(self, names: list[str]) -> None:
        for name in sorted(names):
            is_draft_of_root = name != METADATA and finished_name(name) == METADATA
            if name == OWN_FOLDER or is_draft_of_root:
                continue
            if name == "." or self.folder.sizes(name):
                what = "a file" if name == "." else f"a folder with {name} in it"
                message = (
                    f"{self.folder.name} is {what}, not a result of pangeo-fi. It is left alone: give another name."
                )
                raise StoreError(message, self.folder.name)

    # Reading

    @property
    def groups(self) -> list[str]:
        return [node for node, metadata in self._nodes.items() if metadata["node_type"] == "group"]

    def attributes(self, path: str) -> dict[str, Any]:
        return self._nodes[path]["attributes"]

    def lists(self, path: str, key: str | None = None) -> bool:
        """Whether the result at `path` was finished with the given key, and its chunks have the size that they had."""
        record = self.contents.get(path)
        if not record or key not in (None, record["key"]) or (path and path not in self._nodes):
            return False
        return path in self._known_sound or sum(self._chunks(path, record["arrays"]).values()) == record["bytes"]

    def holds(self, path: str, key: str | None = None) -> bool:
        """Whether it `lists` the result, and no file of that is damaged. This reads all of it."""
        record = self.contents.get(path)
        if not record or not self.lists(path, key):
            return False
        if path not in self._known_sound and self._is_sound(path, record):
            self._known_sound.add(path)
        return path in self._known_sound

    def open(self, path: str) -> xr.Dataset:
        """One group, whose values are read when they are first used."""
        return dataset(xr.DataTree(xr.open_dataset(self._reader(), group=path, **_OPEN)))

    def tree(self) -> xr.DataTree:
        """All groups, without the store's own bookkeeping."""
        tree = xr.open_datatree(self._reader(), **_OPEN)
        del tree.attrs["contents"], tree.attrs["complete"]
        read_small(node.to_dataset(inherit=False) for node in tree.subtree)
        return tree

    def _reader(self) -> GuardedStore:
        reader = zarr_store(self.folder.url, self.folder.storage_options, read_only=True)
        arrays = [array for record in self.contents.values() if record for array in record["arrays"]]
        reader.complete_arrays = frozenset(arrays)
        reader.checked_arrays = frozenset(filter(self._has_checksums, arrays))
        reader.advice = "Run what made it again."
        return reader

    def _has_checksums(self, array: str) -> bool:
        """Release 0.1.1 wrote none."""
        return array in self._nodes and self._nodes[array]["codecs"][-1]["name"] == "crc32c"

    def _chunks(self, path: str, arrays: Collection[str]) -> dict[str, int]:
        """The size of each chunk that `arrays` have."""
        sizes = {}
        for file, size in self.folder.sizes(path).items():
            found = _FILE_OF_NODE.fullmatch(file)
            if found and found["chunk"] and found["node"] in arrays:
                sizes[file] = size
        return sizes

    def _is_sound(self, path: str, record: Mapping[str, Any]) -> bool:
        def is_sound(file: str) -> bool:
            content = self.folder.read(file) or b""
            return _is_json(content) if file.endswith(METADATA) else has_right_checksum(content)

        chunks = self._chunks(path, set(filter(self._has_checksums, record["arrays"])))
        small = [join(node, METADATA) for node in _nodes_in(path, record)]
        small += [chunk for chunk, size in chunks.items() if size <= _SMALL_CHUNK]
        large = [chunk for chunk, size in chunks.items() if size > _SMALL_CHUNK]
        return all(at_once(is_sound, small)) and all(map(is_sound, large))

    # What is ours

    def require_free(self, path: str) -> None:
        """Refuse to write over a group that somebody else added to the store."""
        if "" in self.contents:
            raise StoreError(f"{self.folder.name} holds a saved result, not a study. Choose another name.")
        if path not in self.contents:
            self.require_untouched(path)

    def require_untouched(self, path: str, new_nodes: Collection[str] = ()) -> None:
        """Refuse to replace or delete a result to which somebody has added groups or variables, which rely on it.

        Other files, such as notes, stay where they are, unless they are in the way of `new_nodes`.
        """
        _, theirs = self._files_by_owner(path)
        for file in sorted(theirs):
            is_zarr = posixpath.basename(file) in (METADATA, ".zgroup", ".zarray")
            if is_zarr or file in new_nodes or _node_of(file) in new_nodes:
                raise StoreError(
                    f"{self.folder.name}/{file} was not written by pangeo-fi, and replacing {path or 'the result'} "
                    "would lose it. It is left alone: move it, or choose another name.",
                    self.folder.name,
                )

    def _files_by_owner(self, path: str) -> tuple[list[str], list[str]]:
        """The files under `path` that belong to our results there, and the others. The root's own are in neither."""
        nodes = self._own_nodes(path)
        # Release 0.1.1 did not note what it was about to write.
        unnoted = [other for other, record in self.contents.items() if not record and other not in self._unfinished]
        ours, theirs = [], []
        for file in self.folder.sizes(path):
            if finished_name(file) == METADATA or file.startswith(f"{OWN_FOLDER}/"):
                continue
            node = _node_of(file)
            if node is not None and (node in nodes or any(is_within(node, other) for other in unnoted)):
                ours.append(file)
            else:
                theirs.append(file)
        return ours, theirs

    def _own_nodes(self, path: str) -> set[str]:
        nodes = set()
        for other, record in self.contents.items():
            if is_within(other, path):
                nodes |= _nodes_in(other, record) if record else set(self._unfinished.get(other, ()))
        return nodes

    # Writing

    def put(self, path: str, groups: Mapping[str, xr.Dataset], key: str, parent: xr.Dataset | None = None) -> None:
        """Commit a result and its child groups, in place of an earlier one. `parent` is the result above it, if any."""
        encoded = encode(path, groups, parent)
        nodes = encoded.nodes
        self._require_held()
        self.require_untouched(path, nodes)
        self._withdraw(path, nodes)
        try:
            self._require_held()
            write_arrays(self.folder, encoded)
            self._require_held()
            for group in reversed(encoded.names("group")):  # children first, for readers who ignore the root
                if group:
                    self.folder.write({join(group, METADATA): json.dumps(nodes[group]).encode()})
            self._make_parents(path)
        except Exception:
            with contextlib.suppress(StoreError):  # what stays behind is not listed as whole
                self.drop(path)
            raise

        arrays = encoded.names("array")
        size = sum(self._chunks(path, arrays).values())
        self.contents[path] = {"key": key, "groups": encoded.names("group"), "arrays": arrays, "bytes": size}
        del self._unfinished[path]
        self.attrs |= nodes.pop("", _EMPTY_GROUP)["attributes"]
        self._nodes |= nodes
        self.commit(complete=False)
        self._known_sound.add(path)

    def drop(self, path: str) -> None:
        """Delete a result. A store left with nothing goes too."""
        self._withdraw(path)
        del self.contents[path], self._unfinished[path]
        kind = posixpath.dirname(path)
        kind_file = join(kind, METADATA)
        if kind and not any(is_within(other, kind) for other in self.contents):
            is_empty = self.folder.sizes(kind).keys() == {kind_file}
            if is_empty and self.folder.read(kind_file) == json.dumps(_EMPTY_GROUP).encode():
                self._nodes.pop(kind, None)
                self.folder.remove([kind_file])
        if self.contents or any(self._files_by_owner("")):
            self.commit(complete=False)
        else:
            self.folder.remove([METADATA])

    def commit(self, *, complete: bool) -> None:
        """Replace the root file, with `attrs` as they now are."""
        self.attrs |= versions() | {"complete": complete}
        attributes = self.attrs | {"contents": self.contents}
        if self._unfinished:
            attributes["unfinished_nodes"] = self._unfinished
        index = {"kind": "inline", "must_understand": False, "metadata": dict(sorted(self._nodes.items()))}
        root = _EMPTY_GROUP | {"attributes": attributes, "consolidated_metadata": index}
        self._require_held()
        self.folder.write({METADATA: json.dumps(root).encode()})

    def remove_drafts(self) -> None:
        """Remove what a killed writer left outside its results. Drafts inside one go when that is replaced."""
        metadata = {METADATA, *(join(posixpath.dirname(path), METADATA) for path in self.contents)}
        drafts = [file for file in self.folder.sizes() if finished_name(file) != file]
        self.folder.remove(
            [draft for draft in drafts if finished_name(draft) in metadata or draft.startswith(f"{OWN_FOLDER}/")]
        )

    def _withdraw(self, path: str, new_nodes: Collection[str] = ()) -> None:
        """Take the results at and under `path` out of the root, and then delete their files."""
        ours, _ = self._files_by_owner(path)
        old_nodes = {node for node in map(_node_of, ours) if node}
        self.contents = {other: record for other, record in self.contents.items() if not is_within(other, path)}
        self._unfinished = {other: nodes for other, nodes in self._unfinished.items() if other in self.contents}
        self._known_sound &= self.contents.keys()
        self._nodes = {node: metadata for node, metadata in self._nodes.items() if not is_within(node, path)}
        self.contents[path] = None
        self._unfinished[path] = sorted({*old_nodes, *new_nodes})
        self.commit(complete=False)

        metadata = [file for file in ours if posixpath.basename(file) == METADATA]
        for depth in sorted({file.count("/") for file in metadata}):  # groups before arrays, arrays before chunks
            self.folder.remove([file for file in metadata if file.count("/") == depth])
        self.folder.remove(sorted(set(ours) - set(metadata)))

    def _make_parents(self, path: str) -> None:
        """Enter the groups above `path` in the root, and create those that are not there."""
        for group in _parents(path):
            if group in self._nodes:
                continue
            if existing := self.folder.read(join(group, METADATA)):
                self._nodes[group] = json.loads(existing)
            else:
                self.folder.write({join(group, METADATA): json.dumps(_EMPTY_GROUP).encode()})
                self._nodes[group] = _EMPTY_GROUP


def is_within(name: str, path: str) -> bool:
    return not path or name == path or name.startswith(f"{path}/")


def _nodes_in(path: str, record: Mapping[str, Any]) -> set[str]:
    """The groups and arrays of a finished result. Release 0.1.1 named only the arrays."""
    holders = {group for array in record["arrays"] for group in _parents(array) if is_within(group, path)}
    return {path, *holders, *record.get("groups", ()), *record["arrays"]}


def _node_of(file: str) -> str | None:
    """The group or array of which `file` is the metadata or a chunk, or a draft of either."""
    found = _FILE_OF_NODE.fullmatch(finished_name(file))
    return found["node"] if found else None


def _parents(node: str) -> Iterator[str]:
    while node := posixpath.dirname(node):
        yield node


def _is_json(content: bytes) -> bool:
    try:
        json.loads(content)
    except ValueError:
        return False
    return True
