"""What an ingest's files add to one store, or mend in it, worked out before anything is written."""

import dataclasses
import warnings

import dask
import numpy as np
import xarray as xr

from pangeo_fi.cluster.runs import compute
from pangeo_fi.data.cf import provenance, times
from pangeo_fi.data.files.combine import common_attrs, join
from pangeo_fi.data.files.splice import Repeated
from pangeo_fi.data.files.tidy import tidy_fields
from pangeo_fi.data.ingest.layout import Blocks
from pangeo_fi.data.ingest.naming import folder_for
from pangeo_fi.data.ingest.reading import FileField
from pangeo_fi.data.ingest.writer import ROOT, UNFINISHED, Update
from pangeo_fi.data.storage.folder import Folder
from pangeo_fi.data.storage.formats import open_raw
from pangeo_fi.data.storage.guarded import has_right_checksum
from pangeo_fi.data.storage.lease import OWN_FOLDER
from pangeo_fi.data.storage.locations import Options, finished_name, options_for
from pangeo_fi.errors import InputError, StoreError

_ONLY_LATER = "Ingest adds only later times. To change what is stored, ingest all the files to a new place."


@dataclasses.dataclass(frozen=True)
class StorePlan:
    """What is to be done to one store."""

    folder: Folder
    root: bytes | None
    """The store's metadata when the plan was made. The plan holds for as long as that stays the same."""
    update: Update | None
    """None if the store has all that the files have."""


def plan(fields: list[FileField], to: str, repeated: Repeated, storage_options: Options) -> StorePlan:
    """What to write to the store of `fields`, which are one variable of one run."""
    facets = fields[0].facets
    folder = folder_for(facets, to, storage_options)
    # In the order in which another ingest, which may be writing just now, cannot make the store look foreign.
    files = [file for file in folder.sizes() if not file.startswith(OWN_FOLDER) and finished_name(file) != UNFINISHED]
    is_unfinished = folder.read(UNFINISHED) is not None
    root = folder.read(ROOT)
    stored = open_raw(folder.url, storage_options, "zarr")[0] if root is not None else None
    is_ours = (is_unfinished or not files) if stored is None else "ingested" in stored.attrs
    if not is_ours:
        message = f"{folder.name} exists and was not written by ingest. Move it, or choose another place."
        raise StoreError(message, folder.name)

    update = Update(_joined(fields, repeated)) if stored is None else _change(stored, folder, fields, repeated)
    if update is None:
        return StorePlan(folder, root, None)
    try:
        times.require_regular(update.ds.get("time", [0]), folder.name)
    except InputError as gap:
        warnings.warn(f"{_first_sentence(gap)}. A later ingest cannot fill it.", stacklevel=3)

    earlier_attrs = [] if stored is None else [stored.attrs]
    marks = {*(own.mark for own in fields), *(mark for attrs in earlier_attrs for mark in attrs["ingested"].split())}
    attrs = common_attrs([*earlier_attrs, *(own.attrs for own in fields)])
    attrs |= facets | {"ingested": " ".join(sorted(marks))}
    update.ds.attrs = dict(sorted(attrs.items()))
    update.ds[facets["variable_id"]].attrs.pop(provenance.KEY, None)
    return StorePlan(folder, root, update)


def _joined(fields: list[FileField], repeated: Repeated) -> xr.Dataset:
    try:
        return join([([own.field], {}) for own in fields], repeated)
    except InputError as error:
        error.args = (str(error).replace("give members=True", "tell them apart with a `pattern`"),)
        raise


def _change(stored: xr.Dataset, folder: Folder, fields: list[FileField], repeated: Repeated) -> Update | None:
    """The stored times and then the new ones. Stored values are being read by others, so they never change.

    A file that the store does not list, with these very settings, is compared with it wherever their times overlap.
    """
    name = fields[0].facets["variable_id"]
    before = _tidy(stored, name, folder)
    blocks = Blocks(stored[name], stored[name].encoding["chunks"])
    damaged = _damaged_blocks(folder, blocks, before, fields)
    marks = set(stored.attrs["ingested"].split())
    unlisted = [own for own in fields if own.mark not in marks]
    if not unlisted and not damaged:
        return None

    # Which of two values `repeated` keeps depends on all the files that have them.
    new = _joined(fields if damaged or repeated != "error" else unlisted, repeated)
    stored_times = before.sizes.get("time", 0)
    intact = np.flatnonzero(~np.isin(np.arange(stored_times) // blocks.steps, damaged))
    if not damaged:
        ds = _after(before, new[name])
    elif intact.size:  # cut before it is tidied, which joins the chunks
        ds = _after(_tidy(stored.isel(time=intact), name, folder), new[name])
    else:
        ds = new
    if stored_times and damaged:
        _require_all_times(ds["time"], before["time"], folder.name)
    if stored_times and (times.seconds(ds["time"])[stored_times:] <= times.seconds(before["time"])[-1]).any():
        span = times.span(before["time"])
        raise InputError(f"{folder.name} has {span}, and the files add earlier times. {_ONLY_LATER}")
    if ds.sizes.get("time", 0) == stored_times and not damaged:
        return None

    if ds[name].dims != stored[name].dims or _shape_of_one_time(ds[name]) != _shape_of_one_time(stored[name]):
        raise InputError(f"The files have other cells than {folder.name}. {_ONLY_LATER}")
    ds[name] = ds[name].astype(stored[name].dtype)
    layouts = {
        str(array): {key: variable.encoding[key] for key in ("chunks", "compressors")}
        for array, variable in stored.variables.items()
    }
    return Update(ds, stored_times, damaged, layouts)


def _damaged_blocks(folder: Folder, blocks: Blocks, before: xr.DataArray, fields: list[FileField]) -> list[int]:
    """The blocks that lack a chunk, and those of the files' times in which a checksum is wrong."""
    files = folder.sizes(str(before.name))
    complete = blocks.complete(files) & set(range(blocks.count))
    to_check = complete
    if "time" in before.dims:
        given = np.concatenate([times.months(own.field["time"]) for own in fields])
        positions = np.flatnonzero(np.isin(times.months(before["time"]), given))
        to_check = complete & set((positions // blocks.steps).tolist())

    chunks = blocks.files_of_each(files)
    on_workers = Folder(folder.url, options_for(folder.url, folder.storage_options))
    checks = {block: dask.delayed(_all_sound)(on_workers, chunks[block]) for block in to_check}
    [is_sound] = compute(checks) if checks else [{}]
    return [block for block in range(blocks.count) if block not in complete or not is_sound.get(block, True)]


def _all_sound(folder: Folder, chunks: list[str]) -> bool:
    return all(has_right_checksum(folder.read(chunk) or b"") for chunk in chunks)


def _after(before: xr.DataArray, new: xr.DataArray) -> xr.Dataset:
    try:
        return join([([before], {}), ([new], {})], "error")
    except StoreError:
        raise
    except InputError as error:
        raise InputError(f"{_first_sentence(error)}. {_ONLY_LATER}") from None


def _tidy(stored: xr.Dataset, name: str, folder: Folder) -> xr.DataArray:
    """The stored field with its values and attributes as they are: what is missing was settled when it was ingested."""
    [field] = tidy_fields(stored, folder.name, variables=[name], missing=[])
    stored_attrs = {key: value for key, value in stored[name].attrs.items() if key in field.attrs}
    field.attrs = stored_attrs | provenance.record(folder.name, "", name)
    return field


def _require_all_times(time: xr.DataArray, stored_time: xr.DataArray, where: str) -> None:
    lost = stored_time[~np.isin(times.seconds(stored_time), times.seconds(time))]
    if lost.size:
        message = f"{where} has lost or damaged chunks within {times.span(lost)}. Give the files of those times too."
        raise StoreError(message, where)


def _shape_of_one_time(field: xr.DataArray) -> list[int]:
    return [size for dim, size in field.sizes.items() if dim != "time"]


def _first_sentence(error: Exception) -> str:
    """What was found, without the advice, which is meant for `open_fields`."""
    return str(error).partition(". ")[0]
