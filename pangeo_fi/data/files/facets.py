"""Which model, experiment, member and table a file or store belongs to, from its path and its attributes."""

import os
import re
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import xarray as xr

from pangeo_fi.cluster.progress import say, track
from pangeo_fi.data.grid import axes as grid
from pangeo_fi.data.ingest.writer import UNFINISHED
from pangeo_fi.data.storage.formats import open_raw
from pangeo_fi.data.storage.locations import AT_ONCE, Location, Options, absolute, read_bytes
from pangeo_fi.data.storage.paths import expand
from pangeo_fi.data.storage.redaction import redact
from pangeo_fi.errors import InputError, StoreError

FACETS = ("source_id", "experiment_id", "member_id", "table_id", "variable_id", "grid_label", "version")

_MEMBER = r"(?P<member_id>(s\d+-)?r\d+i\d+p\d+(f\d+)?)"
_CMIP_FOLDERS = re.compile(
    rf"/(?P<source_id>[^/]+)/(?P<experiment_id>[^/]+)/{_MEMBER}/(?P<table_id>[^/]+)/[^/]+/(?P<grid_label>g[^/.]+)"
    r"(/v(?P<version>\d+))?"
)
_CMIP_FILE = re.compile(
    rf"/[^_/]+_(?P<table_id>[^_/]+)_(?P<source_id>[^_/]+)_(?P<experiment_id>[^_/]+)_{_MEMBER}"
    r"(_(?P<grid_label>g[a-z\d]+))?[^/]*$"
)
_MERRA_FILE = re.compile(r"MERRA2_\d+\.(?P<table_id>\w+)\.\d{6}[^/]*$")
_HISTORY_FILE = re.compile(r"/(?P<case>[^/]+)\.(?P<component>eam|elm|cam|clm2)\.(?P<tape>h\d\w?)\.[^/]*$")
_OTHER_ATTRIBUTES = {"source_id": "model_id", "member_id": "variant_label"}


def facets_of(url: str, ds: xr.Dataset) -> dict[str, str]:
    """Every facet but the variable. One that is unknown is empty."""
    attrs = {key: str(value) for key, value in ds.attrs.items()}
    found = {facet: attrs.get(facet) or attrs.get(_OTHER_ATTRIBUTES.get(facet, ""), "") for facet in FACETS}
    if "ingested" not in attrs:  # the attributes of an ingested store are the labels that it was given
        found = _merra_facets(url, attrs) or _cmip_facets(url, found) or _history_facets(url, attrs, ds) or found
    return {facet: found.get(facet, "") for facet in FACETS if facet != "variable_id"}


def _merra_facets(url: str, attrs: Mapping[str, str]) -> dict[str, str]:
    name = _MERRA_FILE.search(url) or _MERRA_FILE.search(attrs.get("Filename", ""))
    if not name:
        return {}
    return {"source_id": "MERRA-2", "experiment_id": "reanalysis", "table_id": name["table_id"]}


def _cmip_facets(url: str, from_attributes: dict[str, str]) -> dict[str, str]:
    """What CMIP's folders and file names say, over what the attributes say."""
    from_path: dict[str, str] = {}
    for pattern in (_CMIP_FOLDERS, _CMIP_FILE):
        if match := pattern.search(url):
            from_path |= {facet: value for facet, value in match.groupdict().items() if value}
    return from_attributes | from_path if from_path else {}


def _history_facets(url: str, attrs: Mapping[str, str], ds: xr.Dataset) -> dict[str, str]:
    """For the native output of CESM and E3SM, whose case stands for the experiment."""
    name = _HISTORY_FILE.search(url)
    if name:
        case = name["case"]
        table = f"{name['component']}.{name['tape']}"
    elif "case" in attrs and not attrs.get("experiment_id"):
        case = attrs["case"]
        table = ""
    else:
        return {}
    is_e3sm = "E3SM" in attrs.get("source", "") or table.startswith(("eam", "elm"))
    return {
        "source_id": "E3SM" if is_e3sm else "CESM",
        "experiment_id": case,
        "table_id": table,
        "grid_label": "gn" if "ncol" in ds.dims else "gr",
    }


def variables_in(ds: xr.Dataset) -> list[str]:
    """The fields of a file or store or, where it has none, its cell areas."""
    return grid.field_names(ds) or [str(name) for name in ds.data_vars if grid.is_area(name, ds.variables[name])]


def describe_stores(
    stores: Location | Iterable[Location | Mapping[str, Any]], storage_options: Options = None
) -> list[dict[str, Any]]:
    """A catalog row for each variable of each store. `stores` is as in `write_catalog`."""
    given: list[dict[str, Any]] = []
    for item in [stores] if isinstance(stores, str | os.PathLike | Mapping) else stores:
        if not isinstance(item, Mapping):
            given += [{"zstore": url} for url, kind in expand(item, storage_options) if kind == "zarr"]
        elif "zstore" not in item:
            raise InputError(f"A catalog row needs the store's location as zstore. This one has: {', '.join(item)}.")
        else:
            given.append({**item, "zstore": absolute(item["zstore"])})

    def describe(row: dict[str, Any]) -> list[dict[str, Any]]:
        url = row["zstore"]
        row = {**row, "zstore": redact(url)}
        if "variable_id" in row:
            return [row]
        try:
            ds, _ = open_raw(url, storage_options, "zarr")
        except StoreError:
            if read_bytes(f"{url}/{UNFINISHED}", storage_options) is None:
                raise
            say(f"Left out {row['zstore']}: its ingest has not finished.")
            return []
        return [{**facets_of(url, ds), "variable_id": name, **row} for name in variables_in(ds)]

    with ThreadPoolExecutor(AT_ONCE) as pool:
        described = track(pool.map(describe, given), "Reading stores", len(given))
        rows = [row for of_store in described for row in of_store]
    if not rows:
        raise InputError("No Zarr store with fields was found. `ingest` makes stores from NetCDF files.")
    return rows
