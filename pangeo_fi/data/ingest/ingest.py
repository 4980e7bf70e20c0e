"""`ingest`: NetCDF files to a Zarr store for each variable of each run, and those into a catalog."""

import hashlib
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import xarray as xr

from pangeo_fi.cluster.progress import say, track
from pangeo_fi.cluster.tasks import stream
from pangeo_fi.data.catalog.descriptor import enter, open_catalog, writable
from pangeo_fi.data.catalog.names import Name, known_names, resolve
from pangeo_fi.data.cf import levels
from pangeo_fi.data.cf.time_axis import Stamps
from pangeo_fi.data.files.facets import FACETS, facets_of, variables_in
from pangeo_fi.data.files.splice import Repeated
from pangeo_fi.data.files.tidy import tidy_fields
from pangeo_fi.data.grid import axes as grid
from pangeo_fi.data.grid import matching
from pangeo_fi.data.ingest import writer
from pangeo_fi.data.ingest.plan import Piece, plan
from pangeo_fi.data.storage.locations import Location, Options, absolute, fingerprint, protocol, redact
from pangeo_fi.data.storage.netcdf import open_file
from pangeo_fi.data.storage.paths import expand
from pangeo_fi.errors import InputError, unknown

if TYPE_CHECKING:
    from intake_esm import esm_datastore


def ingest(
    paths: Location | Iterable[Location],
    to: Location,
    *,
    catalog: Location | None = None,
    variables: str | Sequence[str] | None = None,
    level: levels.Level | Sequence[levels.Level] | None = None,
    labels: Mapping[str, str] | None = None,
    pattern: str | None = None,
    names: Mapping[str, Any] | None = None,
    repeated: Repeated = "error",
    p0: float | None = None,
    time_units: str | None = None,
    stamps: Stamps = None,
    storage_options: Options = None,
) -> esm_datastore:
    """Copy NetCDF files to tidy Zarr stores, on the active cluster, and return the catalog that lists them.

    Run it again to finish an ingest that was stopped, or to add later times. A store is readable, and enters the
    catalog, only once it is complete.

    Args:
        paths: Files, globs or folders: monthly MERRA-2 files, E3SM or CESM history files, a CMIP tree, or any others.
        to: The folder or bucket prefix for the stores.
        catalog: A .json file, or "e3sm" or "merra2". By default, catalog.json in `to`.
        variables: What to copy, by the files' names or by those that `load` takes. By default, every field.
        level: Keep only these pressure levels of fields that have several, each as a variable named as in T050.
        labels: Facets for all the files, such as ``{"experiment_id": "pinatubo"}``, in place of those found in them.
        pattern: A regular expression whose named groups take facets from each path, as in ``ens(?P<member_id>\\\\d+)``.
        names: As in `load`.
        repeated: As in `open_fields`. So are `p0`, `time_units` and `stamps`.
        storage_options: fsspec options for the files, the stores and the catalog. They are not written.
    """
    to = absolute(to)
    catalog = writable(catalog or f"{to}/catalog.json", storage_options)
    wanted = resolve(variables, names) if variables else None
    at = None if level is None else [level] if isinstance(level, str | int | float) else list(level)
    relabel = _relabelling(labels or {}, pattern)
    given = [paths] if isinstance(paths, str | os.PathLike) else paths
    files = list({url: None for path in given for url, kind in expand(path, storage_options) if kind == "netcdf"})
    present: set[str] = set()
    hybrid: set[str] = set()

    def read(url: str) -> list[Piece]:
        raw, where = open_file(url, storage_options), redact(url, storage_options)
        present.update(variables_in(raw))
        facets, mark = facets_of(url, raw) | relabel(where), fingerprint(url, storage_options)
        attrs = {key: value for key, value in raw.attrs.items() if isinstance(value, str)}
        entries, reading = _entries(raw, wanted, at, hybrid), (at, None, p0, time_units, stamps)
        as_they_are = [name for name, entry in entries.items() if entry == Name(variable=name)]
        found: list[tuple[xr.DataArray, Name | None]]
        found = [(field, None) for field in tidy_fields(raw, where, "", as_they_are, *reading)]
        for name in sorted(entries.keys() - as_they_are):
            found += [(field, entries[name]) for field in entries[name].fields(raw, name, where, "", *reading)]
        pieces = []
        for field, entry in found:
            how = [os.path.basename(where), mark, entry and (entry.variable, entry.level, entry.scale), *reading[2:]]
            pieces.append(Piece(facets | {"variable_id": str(field.name)}, field, attrs, _digest(how)))
        if protocol(url) == "file":
            raw.close()  # it opens again when a chunk is read
        if wanted is None and any("time" in piece.field.dims for piece in pieces):
            return [piece for piece in pieces if "time" in piece.field.dims]
        return pieces

    stores: dict[str, list[Piece]] = {}
    opened = map(read, files) if all(protocol(url) == "file" for url in files) else stream(read, files, 16)
    for piece in (piece for pieces in track(opened, "Opening files", len(files)) for piece in pieces):
        earlier = stores.setdefault(f"{to}/{_store_name(piece.facets)}", [])
        earlier.append(piece._replace(field=_sharing_coords(piece.field, earlier[0].field)) if earlier else piece)
    for name, entries in (wanted or {}).items():
        if not present & {entry.variable for entry in entries}:
            raise InputError(f"None of the {len(files)} files holds {name}. {unknown('variable', name, present)}")
    if not stores:
        raise InputError("There is nothing to ingest: no NetCDF file with a field was found.")
    if hybrid:
        say(f"Not copied at every level, since theirs are hybrid: {', '.join(sorted(hybrid))}. `level` chooses some.")

    plans = {url: plan(url, pieces, repeated, storage_options) for url, pieces in stores.items()}  # all faults first
    for url, (ds, stored) in track(plans.items(), "Stores", len(plans)):
        if ds is None:
            writer.tidy_up(url, storage_options)
        else:
            writer.write_field(ds, url, storage_options, _digest([ds.attrs["ingested"], repeated, stored]), stored)
        enter([{**stores[url][0].facets, "zstore": redact(url)}], catalog, storage_options)
    return open_catalog(catalog, storage_options)


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:12]


def _sharing_coords(field: xr.DataArray, other: xr.DataArray) -> xr.DataArray:
    """Thousands of files on a native grid would otherwise each hold a copy of it in memory."""
    ours, theirs = matching.space_coords(field), matching.space_coords(other)
    held = [name for name in ours.keys() & theirs.keys() - {*field.dims} if not ours[name].chunks]
    return field.assign_coords({name: theirs[name] for name in held if ours[name].equals(theirs[name])})


def _relabelling(labels: Mapping[str, str], pattern: str | None) -> Any:
    try:
        compiled = re.compile(pattern or "")
    except re.error as error:
        raise InputError(f"The pattern {pattern!r} is not a regular expression: {error}.") from None
    if pattern and not compiled.groupindex:
        raise InputError(f"The pattern {pattern!r} names no facet. Write it like 'ens(?P<member_id>[0-9]+)'.")
    allowed = [facet for facet in FACETS if facet != "variable_id"]
    for facet in {*labels, *compiled.groupindex} - {*allowed}:
        raise unknown("facet", facet, allowed)

    def relabel(path: str) -> dict[str, str]:
        if not (found := compiled.search(os.path.basename(path)) or compiled.search(path)):
            raise InputError(f"The pattern {pattern!r} matches nothing in {path}.")
        return {facet: str(value) for facet, value in (found.groupdict("") | dict(labels)).items()}

    return relabel


def _store_name(facets: Mapping[str, str]) -> str:
    """A name that is safe in any path, and different for different facets."""
    labels = [facets[facet] for facet in FACETS if facets[facet]]
    safe = [re.sub(r"[^A-Za-z0-9_.+-]", "-", label).lstrip(".") for label in labels]
    return ".".join([*safe, *[_digest(labels)] * (safe != labels), "zarr"])


def _entries(
    raw: xr.Dataset, wanted: Mapping[str, list[Name]] | None, level: object, left_out: set[str]
) -> dict[str, Name]:
    """What to take from a file. A store cannot keep hybrid levels, so those fields need a level, or a name with one."""

    def on_hybrid(entry: Name) -> bool:
        dims = [str(dim) for dim in raw[entry.variable].dims if raw.sizes[dim] > 1]
        vertical = [dim for dim in dims if grid.is_vertical(dim, raw.variables.get(dim))]
        return not (level or entry.level) and any(levels.hybrid_terms(raw.variables, dim) for dim in vertical)

    def first(options: Mapping[str, list[Name]], among: Iterable[Any]) -> dict[str, Name]:
        found = {name: [entry for entry in entries if entry.variable in among] for name, entries in options.items()}
        return {name: entries[0] for name, entries in found.items() if entries}

    if wanted is not None:
        chosen = first(wanted, raw.data_vars)
        for name in (name for name, entry in chosen.items() if on_hybrid(entry)):
            raise InputError(f"{name} is on hybrid levels. Name the pressure levels to keep, such as level=50.")
        return chosen
    every = {name: Name(variable=name) for name in variables_in(raw)}
    hybrid = {name for name, entry in every.items() if on_hybrid(entry)}
    left_out |= hybrid
    named = {name: entry for name, entry in first(known_names(), hybrid).items() if entry.level}
    return named | {name: entry for name, entry in every.items() if name not in hybrid}
