"""A folder on a disk or in a bucket, in which a file appears whole or not at all."""

import contextlib
import os
import posixpath
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from pangeo_fi.data.storage import locations
from pangeo_fi.data.storage.locations import Location, Options
from pangeo_fi.errors import StoreError

TEMPORARY = ".partial"
"""How the name of a file ends until it is whole."""


class Folder:
    """Files under `url`, by their relative names. A fault of the storage is a `StoreError` that names the folder."""

    def __init__(self, url: Location, storage_options: Options = None) -> None:
        self.url, self.storage_options = locations.absolute(url), storage_options
        self.name = locations.redact(self.url, storage_options)
        self.is_local = locations.protocol(self.url) == "file"
        self._fs, self._root = locations.filesystem(self.url, storage_options)

    def sizes(self, prefix: str = "") -> dict[str, int]:
        """The size of every file under the subfolder `prefix`."""
        found = self._trying(lambda: self._fs.find(self._path(prefix), detail=True))
        # s3fs lists an empty folder as itself if another run's first file arrives meanwhile.
        files = {path: info for path, info in found.items() if info["type"] != "directory"}
        return {posixpath.relpath(path, self._root): info["size"] for path, info in files.items()}

    def read(self, name: str) -> bytes | None:
        """A file's content, or None if there is no such file."""
        return locations.read_bytes(f"{self.url}/{name}", self.storage_options)

    def write(self, files: Mapping[str, bytes]) -> None:
        """Create or replace files, in no particular order."""
        if not self.is_local:
            self._trying(lambda: self._fs.pipe({self._path(name): content for name, content in files.items()}))
            return
        for name, content in files.items():
            try:
                locations.write_bytes(self._path(name), content)
            except StoreError:  # another run's `remove` may have taken the empty folder just after it was made
                locations.write_bytes(self._path(name), content)

    def remove(self, names: Iterable[str]) -> None:
        """Delete files, if they are there, and the folders that this leaves empty."""
        if paths := [self._path(name) for name in names]:
            self._trying(lambda: self._unlink(paths) if self.is_local else self._delete(paths))

    def _unlink(self, paths: list[str]) -> None:
        for path in map(Path, paths):
            path.unlink(missing_ok=True)
            with contextlib.suppress(OSError):  # the first folder that is not empty ends the climb
                for parent in path.parents[: len(path.parts) - len(Path(self._root).parts)]:
                    os.rmdir(parent)

    def _delete(self, paths: list[str]) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._fs.rm(paths)

    def _path(self, name: str) -> str:
        return posixpath.join(self._root, name).rstrip("/")

    def _trying[T](self, action: Callable[[], T]) -> T:
        return locations.retrying(action, self.url, self.storage_options)
