"""One way to open a file or store of any format, as it is."""

import re
from typing import TYPE_CHECKING, Literal

import xarray as xr

from pangeo_fi.data.storage.fingerprints import UNCHECKED, file_fingerprint
from pangeo_fi.data.storage.locations import Location, Options, absolute, filesystem, protocol
from pangeo_fi.data.storage.netcdf import RAW, open_file
from pangeo_fi.data.storage.retries import retrying
from pangeo_fi.data.storage.stores import NoStoreError, dataset_in, open_store
from pangeo_fi.errors import unknown

if TYPE_CHECKING:
    from pangeo_fi.data.storage.guarded import GuardedStore

Format = Literal["netcdf", "zarr", "reference", "icechunk"]

_SYNONYMS = {"zarr2": "zarr", "zarr3": "zarr", "kerchunk": "reference"}
_ENDINGS: dict[Format, str] = {
    "netcdf": r"\.(nc\d?|cdf|netcdf)$",
    "zarr": r"\.zarr$",
    "reference": r"\.(json|parq|parquet)$",
    "icechunk": r"\.icechunk$",
}


def open_raw(url: Location, storage_options: Options = None, format: str | None = None) -> tuple[xr.Dataset, str]:
    """The lazy, undecoded Dataset at `url`, and a fingerprint of its contents. Only metadata is read.

    `format` is as in an Intake-ESM catalog. By default the name tells it, and a name that does not is a Zarr store's.
    """
    url = absolute(url)
    format = _SYNONYMS.get(str(format), format) or format_by_name(url) or "zarr"
    if format == "netcdf":
        fingerprint = file_fingerprint(url, storage_options)  # first, so that a change in between is a change
        return open_file(url, storage_options), fingerprint
    if format == "zarr":
        try:
            return open_store(url, storage_options, create_default_indexes=False, **RAW), UNCHECKED["zarr"]
        except NoStoreError:
            if not is_icechunk(url, storage_options):  # these are often named .zarr too
                raise
            format = "icechunk"

    from pangeo_fi.data.storage import extras

    if format == "reference":
        return _raw(extras.reference_store(url, storage_options)), UNCHECKED["reference"]
    if format == "icechunk":
        store = extras.icechunk_store(url, storage_options)
        return _raw(store), extras.icechunk_fingerprint(store)
    raise unknown("format of stores", format, _ENDINGS)


def format_by_name(url: str) -> Format | None:
    name = name_of(url)
    for format, ending in _ENDINGS.items():
        if re.search(ending, name):
            return format
    return None


def name_of(url: str) -> str:
    """The location in lower case and without a query, to look at its ending."""
    return (url.partition("?")[0] if protocol(url) == "http" else url).lower()


def is_icechunk(url: str, storage_options: Options) -> bool:
    """Whether a folder has the file by which versions 2 or 1 of Icechunk find their branches."""
    fs, path = filesystem(url, storage_options)
    marks = [f"{path}/repo", f"{path}/refs/branch.main/ref.json"]
    return retrying(lambda: any(map(fs.isfile, marks)), url, storage_options)


def _raw(store: GuardedStore) -> xr.Dataset:
    return dataset_in(store, create_default_indexes=False, **RAW)
