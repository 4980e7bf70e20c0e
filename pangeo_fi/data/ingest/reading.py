"""The fields of the files to ingest, tidy and lazy, each labelled with the run that it belongs to."""

import dataclasses
import os
import re
from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import xarray as xr

from pangeo_fi.cluster.progress import say, track
from pangeo_fi.data.catalog.names import Name, known_names
from pangeo_fi.data.cf.levels import Level, hybrid_terms
from pangeo_fi.data.files.facets import FACETS, facets_of, variables_in
from pangeo_fi.data.files.splice import Repeated
from pangeo_fi.data.files.tidy import tidy_fields
from pangeo_fi.data.grid import axes as grid
from pangeo_fi.data.storage.fingerprints import digest
from pangeo_fi.data.storage.formats import open_raw
from pangeo_fi.data.storage.locations import Options, protocol
from pangeo_fi.data.storage.redaction import redact
from pangeo_fi.errors import InputError, unknown

_REMOTE_FILES_AT_ONCE = 16


class FileField(NamedTuple):
    """One variable of one file."""

    facets: dict[str, str]
    field: xr.DataArray
    attrs: dict[str, str]
    mark: str
    """Changes when the file does, or the way it is read. A store lists the marks of what it holds."""


class Labeller:
    """The facets that the user gives: `labels` for all files, and those that `pattern` finds in each path."""

    def __init__(self, labels: Mapping[str, str], pattern: str | None) -> None:
        self._labels = labels
        try:
            self._pattern = re.compile(pattern or "")
        except re.error as error:
            raise InputError(f"The pattern {pattern!r} is not a regular expression: {error}.") from None
        if pattern and not self._pattern.groupindex:
            raise InputError(f"The pattern {pattern!r} names no facet. Write it like 'ens(?P<member_id>[0-9]+)'.")
        allowed = [facet for facet in FACETS if facet != "variable_id"]
        for facet in [*labels, *self._pattern.groupindex]:
            if facet not in allowed:
                raise unknown("facet", facet, allowed)

    def facets_of(self, path: str) -> dict[str, str]:
        found = self._pattern.search(os.path.basename(path)) or self._pattern.search(path)
        if not found:
            raise InputError(f"The pattern {self._pattern.pattern!r} matches nothing in {path}.")
        return {facet: str(value) for facet, value in (found.groupdict("") | dict(self._labels)).items()}


@dataclasses.dataclass
class FileReader:
    """How the files of one ingest are read. The fields are as in `ingest`."""

    wanted: Mapping[str, list[Name]] | None
    levels: list[Level] | None
    labeller: Labeller
    settings: dict[str, Any]
    """Further keywords of `tidy_fields`."""
    repeated: Repeated
    storage_options: Options = dataclasses.field(repr=False)
    _variables_seen: set[str] = dataclasses.field(default_factory=set)
    _on_hybrid_levels: set[str] = dataclasses.field(default_factory=set)

    def fields_by_store(self, files: list[str]) -> list[list[FileField]]:
        """The fields of all the files, with those of the same variable and run together."""
        stores: dict[tuple[str, ...], list[FileField]] = {}
        is_remote = any(protocol(url) != "file" for url in files)
        with ThreadPoolExecutor(_REMOTE_FILES_AT_ONCE if is_remote else 1) as threads:
            opened = threads.map(self._read, files, buffersize=2 * _REMOTE_FILES_AT_ONCE)
            for fields in track(opened, "Opening files", len(files)):
                for own in fields:
                    earlier = stores.setdefault(tuple(own.facets[facet] for facet in FACETS), [])
                    earlier.append(own._replace(field=_sharing_coords(own.field, earlier[0].field)) if earlier else own)

        for name, meanings in (self.wanted or {}).items():
            if self._variables_seen.isdisjoint(meaning.variable for meaning in meanings):
                nearest = unknown("variable", name, self._variables_seen)
                raise InputError(f"None of the {len(files)} files holds {name}. {nearest}")
        if not stores:
            raise InputError("There is nothing to ingest: no NetCDF file with a field was found.")
        if self._on_hybrid_levels:
            names = ", ".join(sorted(self._on_hybrid_levels))
            say(f"Not copied at every level, since theirs are hybrid: {names}. `level` chooses some.")
        return list(stores.values())

    def _read(self, url: str) -> list[FileField]:
        raw, fingerprint = open_raw(url, self.storage_options, "netcdf")
        where = redact(url, self.storage_options)
        self._variables_seen.update(variables_in(raw))
        facets = facets_of(url, raw) | self.labeller.facets_of(where)
        attrs = {key: value for key, value in raw.attrs.items() if isinstance(value, str)}

        def labelled(field: xr.DataArray, meaning: Name | None = None) -> FileField:
            derivation = meaning and (meaning.variable, meaning.level, meaning.scale)
            mark = digest([where, fingerprint, derivation, field.attrs.get("level"), self.settings, self.repeated])
            return FileField(facets | {"variable_id": str(field.name)}, field, attrs, mark)

        chosen = self._choose(raw)
        as_they_are = [name for name, meaning in chosen.items() if meaning == Name(variable=name)]
        fields = [labelled(field) for field in tidy_fields(raw, where, "", as_they_are, self.levels, **self.settings)]
        for name in sorted(chosen.keys() - as_they_are):
            derived = chosen[name].fields(raw, name, where, "", self.levels, **self.settings)
            fields += [labelled(field, chosen[name]) for field in derived]
        in_time = [own for own in fields if "time" in own.field.dims]
        return in_time if self.wanted is None and in_time else fields

    def _choose(self, raw: xr.Dataset) -> dict[str, Name]:
        """What to take from a file. A store cannot keep hybrid levels, so those fields need a level."""
        if self.wanted is not None:
            chosen = _first_meanings(self.wanted, raw.data_vars)
            for name, meaning in chosen.items():
                if self._needs_level(raw, meaning):
                    raise InputError(f"{name} is on hybrid levels. Name the pressure levels to keep, such as level=50.")
            return chosen

        every = {name: Name(variable=name) for name in variables_in(raw)}
        hybrid = {name for name, meaning in every.items() if self._needs_level(raw, meaning)}
        self._on_hybrid_levels |= hybrid
        at_one_level = {name: own for name, own in _first_meanings(known_names(), hybrid).items() if own.level}
        return at_one_level | {name: meaning for name, meaning in every.items() if name not in hybrid}

    def _needs_level(self, raw: xr.Dataset, meaning: Name) -> bool:
        if self.levels or meaning.level:
            return False
        dims = [str(dim) for dim in raw[meaning.variable].dims if raw.sizes[dim] > 1]
        vertical = [dim for dim in dims if grid.is_vertical(dim, raw.variables.get(dim))]
        return any(hybrid_terms(raw.variables, dim) for dim in vertical)


def _first_meanings(names: Mapping[str, list[Name]], variables: Collection[Any]) -> dict[str, Name]:
    """For each name that has one, the first of its meanings that is made from one of `variables`."""
    chosen: dict[str, Name] = {}
    for name, meanings in names.items():
        for meaning in meanings:
            if meaning.variable in variables:
                chosen.setdefault(name, meaning)
    return chosen


def _sharing_coords(field: xr.DataArray, other: xr.DataArray) -> xr.DataArray:
    """Thousands of files on a native grid would otherwise each hold a copy of it in memory."""
    ours = grid.space_coords(field)
    theirs = grid.space_coords(other)
    in_memory = [name for name in ours.keys() & theirs.keys() - {*field.dims} if not ours[name].chunks]
    return field.assign_coords({name: theirs[name] for name in in_memory if ours[name].equals(theirs[name])})
