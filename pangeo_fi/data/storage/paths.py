"""From what a user types (a file, a glob, a folder, a store) to the files and stores that it means."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from pangeo_fi.data.files.tables import SUFFIXES
from pangeo_fi.data.storage.locations import Location, Options, absolute, filesystem, protocol, redact, retrying
from pangeo_fi.errors import InputError, StoreError

Kind = Literal["netcdf", "zarr", "table"]
_NETCDF = (".nc", ".nc4", ".nc3", ".cdf", ".netcdf")
_ZARR_METADATA = ("zarr.json", ".zgroup", ".zmetadata")


def expand(path: Location, storage_options: Options = None) -> list[tuple[str, Kind]]:
    """The absolute locations that `path` stands for, in natural order. A folder is searched at every depth."""
    if not os.fspath(path):
        raise InputError("The path is empty.")
    url, where = absolute(path), redact(path, storage_options)
    fs, inner = filesystem(url, storage_options)
    local = protocol(url) == "file"

    def full(name: str) -> str:
        return name if local else url[: url.rindex(inner)] + name if inner in url else fs.unstrip_protocol(name)

    def linked_folder(name: str) -> bool:
        """Whether it links to a folder elsewhere. CMIP's `latest` links to one that is searched anyway."""
        target, here = Path(name).resolve(), Path(name).parent.resolve()
        return local and target.is_dir() and not (target.is_relative_to(here) or here.is_relative_to(target))

    def contents(name: str) -> list[tuple[str, Kind]]:
        ending = name.partition("?")[0].lower() if protocol(url) == "http" else name.lower()
        if ending.endswith(SUFFIXES):
            return [(full(name), "table")]
        if ending.endswith(_NETCDF) and not (local and os.path.isdir(name)):
            return [(full(name), "netcdf")]
        if ending.endswith(".zarr") or any(fs.exists(f"{name}/{file}") for file in _ZARR_METADATA):
            return [(full(name), "zarr")]
        if protocol(url) == "http" or not fs.isdir(name):
            return [(full(name), "netcdf")]
        entries = [entry for entry in fs.ls(name, detail=True) if entry["name"].rstrip("/") != name]
        inside = [
            entry["name"].rstrip("/")
            for entry in entries
            if not os.path.basename(entry["name"].rstrip("/")).startswith(".")
            and (
                entry["name"].lower().endswith(_NETCDF) or entry["type"] == "directory" or linked_folder(entry["name"])
            )
        ]
        return [found for entry in _in_order(inside) for found in contents(entry)]

    def search() -> list[tuple[str, Kind]]:
        is_glob = protocol(url) != "http" and re.search(r"[*?\[]", inner) and not fs.exists(inner)
        names = fs.glob(inner) if is_glob else [inner]
        visible = [name for name in names if not is_glob or not os.path.basename(name).startswith(".")]
        return list(dict.fromkeys(found for name in _in_order(visible) for found in contents(name)))

    if found := retrying(search, url, storage_options):
        return found
    raise StoreError(f"No NetCDF file or Zarr store is at {where}. Check the path.", where)


def _in_order(names: Iterable[str]) -> list[str]:
    return sorted(names, key=natural)


def natural(name: object) -> list[str]:
    """A sort key that puts r2 before r10."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", str(name))]
