"""A folder on a disk or in a bucket, in which a file appears whole or not at all."""

import contextlib
import posixpath
from collections.abc import Callable, Iterable, Mapping
from http import HTTPStatus
from pathlib import Path

from pangeo_fi.data.storage import locations
from pangeo_fi.data.storage.locations import Location, Options, at_once
from pangeo_fi.data.storage.redaction import redact
from pangeo_fi.data.storage.retries import http_status, retrying


class Folder:
    """Files under `url`, by their relative names. A fault of the storage is a `StoreError` that names the folder."""

    def __init__(self, url: Location, storage_options: Options = None) -> None:
        self.url = locations.absolute(url)
        self.storage_options = storage_options
        self.name: str = redact(self.url, storage_options)
        self.is_local = locations.protocol(self.url) == "file"
        self._fs, self._root = locations.filesystem(self.url, storage_options)
        self._was_there = self.is_local and Path(self._root).exists()

    def names(self) -> list[str]:
        """The files and folders directly inside. If it is itself a file, the one name is "."."""

        def listing() -> list[str]:
            with contextlib.suppress(FileNotFoundError):
                return self._fs.ls(self._root, detail=False)
            return []

        paths = [path for path in self._retrying(listing) if path != f"{self._root}/"]  # a bucket's mark for a folder
        return [posixpath.relpath(path, self._root) for path in paths]

    def sizes(self, prefix: str = "") -> dict[str, int]:
        """The size of every file under the subfolder `prefix`."""
        found = self._retrying(lambda: self._fs.find(self._path(prefix), detail=True))
        # s3fs lists an empty folder as itself if another run's first file arrives meanwhile.
        files = {path: info for path, info in found.items() if info["type"] != "directory"}
        return {posixpath.relpath(path, self._root): info["size"] for path, info in files.items()}

    def read(self, name: str) -> bytes | None:
        """A file's content, or None if there is no such file."""
        return locations.read_bytes(f"{self.url}/{name}", self.storage_options)

    def write(self, files: Mapping[str, bytes]) -> None:
        """Create or replace files, in no particular order. They are durable when this returns."""
        at_once(lambda name: locations.write_bytes(f"{self.url}/{name}", files[name], self.storage_options), files)

    def create(self, name: str, content: bytes) -> None:
        """Write a file unless it exists, as one step of the storage: of several who try at once, one succeeds.

        Read the file to learn who did. A request may have succeeded although its answer was lost.
        """

        def create() -> None:
            try:
                if self.is_local:
                    _create_on_disk(Path(self._path(name)), content)
                else:
                    self._fs.pipe_file(self._path(name), content, mode="create")
            except OSError as error:
                # s3fs translates the refusal only in AWS's own wording.
                if not isinstance(error, FileExistsError) and http_status(error) != HTTPStatus.PRECONDITION_FAILED:
                    raise

        self._retrying(create)

    def remove(self, names: Iterable[str]) -> None:
        """Delete these very files, if they are there, and the folders that this leaves empty."""
        paths = [self._path(name) for name in names]
        if self.is_local:
            self._retrying(lambda: self._remove_from_disk(paths))
        else:
            at_once(self._remove_from_bucket, paths)

    def _remove_from_disk(self, paths: list[str]) -> None:
        root = Path(self._root)
        first_to_stay = root if self._was_there else root.parent
        for path in map(Path, paths):
            path.unlink(missing_ok=True)
            with contextlib.suppress(OSError):  # the first folder that is not empty ends the climb
                for parent in path.parents[: path.parents.index(first_to_stay)]:
                    parent.rmdir()

    def _remove_from_bucket(self, path: str) -> None:
        def remove() -> None:
            with contextlib.suppress(FileNotFoundError):
                self._fs.rm_file(path)  # `rm` would take a * or [ in the name for a wildcard

        self._retrying(remove)

    def _path(self, name: str) -> str:
        return posixpath.join(self._root, name).rstrip("/")

    def _retrying[T](self, action: Callable[[], T]) -> T:
        return retrying(action, self.url, self.storage_options)


def _create_on_disk(path: Path, content: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        file = path.open("xb")
    except FileNotFoundError:  # another run has just removed the empty folder, so the caller finds no file
        return
    try:
        with file:
            file.write(content)
    except OSError:  # the disk is full
        path.unlink()
        raise
