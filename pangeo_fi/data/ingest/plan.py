"""What an ingest's files add to one store, worked out before anything is written."""

import warnings
from typing import NamedTuple

import xarray as xr

from pangeo_fi.data.cf import provenance, times
from pangeo_fi.data.files.combine import common_attrs, join
from pangeo_fi.data.files.splice import Repeated
from pangeo_fi.data.files.tidy import tidy_fields
from pangeo_fi.data.ingest import writer
from pangeo_fi.data.storage.locations import Options, redact
from pangeo_fi.data.storage.netcdf import RAW
from pangeo_fi.data.storage.stores import open_store
from pangeo_fi.errors import InputError, StoreError


class Piece(NamedTuple):
    """One variable of one file."""

    facets: dict[str, str]
    field: xr.DataArray
    attrs: dict[str, str]
    mark: str
    """Changes when the file does, or the way it is read."""


def plan(url: str, pieces: list[Piece], repeated: Repeated, storage_options: Options) -> tuple[xr.Dataset | None, int]:
    """What the store at `url` should hold (None if it does), and how many of those times it has."""
    facets, where = pieces[0].facets, redact(url, storage_options)
    keys, old = writer.keys_in(url, storage_options), None
    if "zarr.json" in keys:
        old = open_store(url, storage_options, **RAW)
    ours = writer.UNFINISHED in keys or all(key.startswith(writer.UNFINISHED) for key in keys)
    if not (ours if old is None else "ingested" in old.attrs):
        raise StoreError(f"{where} exists and was not written by ingest. Move it, or choose another place.", where)
    done = set() if old is None else set(old.attrs["ingested"].split())
    if not (fresh := [piece for piece in pieces if piece.mark not in done]):
        return None, 0
    try:
        ds, stored = join([([piece.field], {}) for piece in fresh], repeated), 0
    except InputError as error:
        error.args = (str(error).replace("give members=True", "tell them apart with a `pattern`"),)
        raise
    [name] = ds.data_vars
    if old is not None:
        [before] = tidy_fields(old, where, variables=[str(name)])
        ds, stored = _extended(before, ds[name], where), before.sizes.get("time", 0)
        if ds.sizes.get("time", 0) == stored:
            return None, 0
        ds[name] = ds[name].astype(before.dtype)
        ds[name].encoding = old[name].encoding
    try:
        times.require_regular(ds.get("time", [0]), where)
    except InputError as gap:
        warnings.warn(f"{str(gap).partition('. ')[0]}. A later ingest cannot fill it.", stacklevel=4)
    ds[name].attrs.pop(provenance.KEY, None)
    attrs = common_attrs([*([] if old is None else [old.attrs]), *(piece.attrs for piece in fresh)])
    marks = " ".join(sorted(done | {piece.mark for piece in fresh}))
    return ds.assign_attrs(dict(sorted((attrs | facets | {"ingested": marks}).items()))), stored


def _extended(before: xr.DataArray, new: xr.DataArray, where: str) -> xr.Dataset:
    """What is stored, then what is new. Stored values are being read by others, so they never change."""
    advice = "Ingest adds only later times. To change what is stored, ingest all the files to a new place."
    try:
        ds = join([([before], {}), ([new], {})], "error")
    except StoreError:
        raise
    except InputError as error:
        raise InputError(f"{str(error).partition('. ')[0]}. {advice}") from None
    count = before.sizes.get("time", 0)
    if ds.sizes.get("time", 0) > count and times.seconds(ds["time"])[count] <= times.seconds(before["time"])[-1]:
        raise InputError(f"{where} has {times.span(before['time'])}, and the files add earlier times. {advice}")
    return ds
