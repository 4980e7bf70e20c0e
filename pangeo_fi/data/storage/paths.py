"""From what a user types (a file, a glob, a folder, a store) to the files and stores that it means."""

import glob
import os
import posixpath
import re
from pathlib import Path
from typing import Literal

from pangeo_fi.data.storage.formats import Format, format_by_name, is_icechunk, name_of
from pangeo_fi.data.storage.locations import Location, Options, absolute, filesystem, protocol
from pangeo_fi.data.storage.redaction import redact
from pangeo_fi.data.storage.retries import retrying
from pangeo_fi.data.storage.signatures import first_bytes, is_text
from pangeo_fi.errors import InputError, StoreError

Kind = Format | Literal["table"]
_TABLE_ENDINGS = (".csv", ".tsv", ".txt")
_ZARR_METADATA = ("zarr.json", ".zgroup", ".zmetadata")


def expand(path: Location, storage_options: Options = None) -> list[tuple[str, Kind]]:
    """The absolute locations that `path` stands for, in natural order. A folder is searched at every depth."""
    if not os.fspath(path):
        raise InputError("The path is empty.")
    url = absolute(path)
    if found := retrying(_Search(url, storage_options).run, url, storage_options):
        return found
    where = redact(path, storage_options)
    raise StoreError(f"No NetCDF file or Zarr store is at {where}. Check the path.", where)


def natural(name: object) -> list[str]:
    """A sort key that puts r2 before r10."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", str(name))]


class _Search:
    """The search behind one typed location. Its `path`s are those within the file system, as fsspec lists them."""

    def __init__(self, url: str, storage_options: Options) -> None:
        self.url = url
        self.storage_options = storage_options
        self.fs, self.typed = filesystem(url, storage_options)
        self.is_local = protocol(url) == "file"
        self.is_web = protocol(url) == "http"

    def run(self) -> list[tuple[str, Kind]]:
        paths = [self.typed]
        if not self.is_web and re.search(r"[*?\[]", self.typed) and not self.fs.exists(self.typed):
            paths = [path for path in self.fs.glob(self._pattern()) if not _is_hidden(path)]
        found = [item for path in sorted(paths, key=natural) for item in self._contents(path)]
        return list(dict.fromkeys(found))

    def _pattern(self) -> str:
        """The typed glob. Brackets in the name of a folder that exists, as in "runs [old]", stand for themselves."""
        if not self.is_local:
            return self.typed
        existing = next(folder for folder in Path(self.typed).parents if folder.is_dir()).as_posix()
        return glob.escape(existing) + self.typed.removeprefix(existing)

    def _contents(self, path: str) -> list[tuple[str, Kind]]:
        url = self._url_of(path)
        if kind := self._kind(path, url):
            return [(url, kind)]
        inside = []
        for entry in self.fs.ls(path, detail=True):
            name = entry["name"].rstrip("/")
            is_folder = entry["type"] == "directory" or (self.is_local and _links_to_folder_elsewhere(name))
            if name != path and not _is_hidden(name) and (is_folder or format_by_name(name) == "netcdf"):
                inside.append(name)
        return [item for name in sorted(inside, key=natural) for item in self._contents(name)]

    def _kind(self, path: str, url: str) -> Kind | None:
        """What is at `path`, or None for a folder to search. The name decides where it can, which saves requests."""
        if name_of(url).endswith(_TABLE_ENDINGS):
            return "table"
        named = format_by_name(url)
        if named and not (named == "netcdf" and self.is_local and os.path.isdir(path)):
            return named
        if "?" not in path or not self.is_web:  # nothing lies under a URL with a query
            if any(self.fs.exists(f"{path}/{file}") for file in _ZARR_METADATA):
                return "zarr"
            if is_icechunk(url, self.storage_options):
                return "icechunk"
        if not self.is_web and self.fs.isdir(path):
            return None
        return "table" if is_text(first_bytes(url, self.storage_options)) else "netcdf"

    def _url_of(self, path: str) -> str:
        if self.is_local:
            return path
        if self.typed in self.url:
            return self.url[: self.url.rindex(self.typed)] + path
        return self.fs.unstrip_protocol(path)


def _is_hidden(path: str) -> bool:
    return posixpath.basename(path).startswith(".")


def _links_to_folder_elsewhere(path: str) -> bool:
    """CMIP's `latest` links to a folder beside it, which is searched anyway."""
    target = Path(path).resolve()
    here = Path(path).parent.resolve()
    return target.is_dir() and not (target.is_relative_to(here) or here.is_relative_to(target))
