"""`open_fields`: a user's files, stores and tables as one tidy Dataset."""

import dataclasses
import os
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import xarray as xr

from pangeo_fi.data.cf.packing import Missing
from pangeo_fi.data.cf.time_axis import Stamps
from pangeo_fi.data.files.combine import fields_of, join, side_by_side
from pangeo_fi.data.files.members import OpenedFile, RunFiles, group_runs, own_labels
from pangeo_fi.data.files.runs import stack_runs
from pangeo_fi.data.files.splice import Repeated
from pangeo_fi.data.files.tables import read_table
from pangeo_fi.data.files.tidy import Levels, tidy_fields, with_area
from pangeo_fi.data.grid import axes as grid
from pangeo_fi.data.storage.fingerprints import file_fingerprint
from pangeo_fi.data.storage.formats import open_raw
from pangeo_fi.data.storage.locations import Location, Options, protocol
from pangeo_fi.data.storage.paths import expand
from pangeo_fi.data.storage.redaction import redact
from pangeo_fi.data.tables.series import Columns
from pangeo_fi.errors import InputError, unknown

Input = Location | xr.Dataset | xr.DataArray
Inputs = Input | Iterable[Input]

REMOTE_FILES_AT_ONCE = 8


def open_fields(
    paths: Inputs | Mapping[Any, Inputs],
    *,
    variables: str | Sequence[str] | None = None,
    level: Levels = None,
    period: Sequence[Any] | None = None,
    members: bool | str | None = None,
    repeated: Repeated = "error",
    columns: Columns = None,
    missing: Missing = None,
    p0: float | None = None,
    time_units: str | None = None,
    stamps: Stamps = None,
    storage_options: Options = None,
) -> xr.Dataset:
    """Open NetCDF files, Zarr stores and text tables as one lazy Dataset over (runs, time, space).

    Args:
        paths: A file, glob, folder, Zarr store, table or open xarray object; a list of them; or a mapping from each
            member's label to its own.
        variables: The variables to keep. By default, all that vary in time.
        level: The level to take from fields that have several: 50 or "50 hPa" or "5000 Pa", or a mapping from variable
            to level. A list gives a variable per level, named as in T050. Hybrid levels are interpolated.
        period: The first and last time to keep, such as ``("1986-01", "1995")``. Either may be None.
        members: True if each file is a run; a regular expression that finds the run's label in each path; or False if
            all are one run. By default the files' CMIP, CESM or E3SM attributes decide.
        repeated: What to do where a time comes twice with different values: "error", or keep the one from the file
            that starts "first" or "last".
        columns: The columns to take from a table, as in `open_series`.
        missing: The stored numbers that mean missing, besides the files' own `_FillValue` and `missing_value`. They
            take the place of the default: values outside a valid range, or markers far outside the other values.
        p0: The reference pressure of hybrid levels in Pa, for files that lack it.
        time_units: In place of the files' own: "years", "YYYYMM", "YYYYMMDD", or a unit since a date.
        stamps: For files with no time bounds: "end" if each mean is stamped at the end of its period, else "inside".
        storage_options: For URLs, as fsspec takes them.
    """
    if stamps not in (None, "inside", "end"):
        raise unknown("choice for `stamps`", stamps, ("inside", "end"))
    if variables is not None:
        variables = [variables] if isinstance(variables, str) else list(dict.fromkeys(variables))
    opener = _Opener(variables, level, period, repeated, columns, missing, p0, time_units, stamps, storage_options)

    if isinstance(paths, Mapping) and not isinstance(paths, xr.Dataset):
        listed = {label: _listed(own, storage_options) for label, own in paths.items()}
        files = opener.open_all([item for own in listed.values() for item in own])
        ds = _stacked(_by_label(files, listed), repeated, squeeze=False)
    else:
        files = opener.open_all(_listed(paths, storage_options))
        of_runs, common = _of_runs_and_common(files, members)
        ds = _stacked(group_runs(of_runs, members), repeated, squeeze=not members)
        if common:
            all_fields = [fields_of(ds), *(file.fields for file in common)]
            ds = join([(fields, ds.attrs) for fields in all_fields], repeated)
    for file in files:
        if file.areas is not None:
            ds = side_by_side(with_area(fields_of(ds), file.areas)).assign_attrs(ds.attrs)
    require_levels(ds, level)
    return ds


class _Item(NamedTuple):
    """One thing to open: a location and its kind, or an xarray object, whose kind is "open"."""

    target: Any
    kind: str


def _listed(paths: Inputs, storage_options: Options) -> list[_Item]:
    """What the paths stand for, each once."""
    given = [paths] if isinstance(paths, str | os.PathLike | xr.Dataset | xr.DataArray) else list(paths)
    items: dict[Any, _Item] = {}
    for path in given:
        if isinstance(path, xr.Dataset | xr.DataArray):
            items[id(path)] = _Item(path, "open")
        else:
            items |= {url: _Item(url, kind) for url, kind in expand(path, storage_options)}
    return list(items.values())


@dataclasses.dataclass(frozen=True)
class _Opener:
    """The keywords of `open_fields` that apply to each file."""

    variables: Sequence[str] | None
    level: Levels
    period: Sequence[Any] | None
    repeated: Repeated
    columns: Columns
    missing: Missing
    p0: float | None
    time_units: str | None
    stamps: Stamps
    storage_options: Options

    def open_all(self, items: Sequence[_Item]) -> list[OpenedFile]:
        """The tidy fields of each item, after checking that together they hold what was asked for."""
        if not items:
            raise InputError("The list of files to open is empty.")
        if any(item.kind != "open" and protocol(item.target) != "file" for item in items):
            with ThreadPoolExecutor(REMOTE_FILES_AT_ONCE) as pool:
                files = list(pool.map(self.open, items))
        else:
            files = [self.open(item) for item in items]

        stored = {name for file in files for name in file.stored_names}
        for name in [*(self.variables or []), *(self.level if isinstance(self.level, Mapping) else [])]:
            if name not in stored:
                choices = dict.fromkeys(choice for file in files for choice in file.field_names)
                raise InputError(f"{_describe(files)}: {unknown('variable', name, choices)}")
        if self.variables is None and any("time" in field.dims for file in files for field in file.fields):
            files = [file._replace(fields=[field for field in file.fields if "time" in field.dims]) for file in files]
        if not any(file.fields for file in files):
            raise InputError(f"{_describe(files)} holds no fields.")
        return files

    def open(self, item: _Item) -> OpenedFile:
        ds, fingerprint = self.read(item)
        location = "" if item.kind == "open" else redact(item.target, self.storage_options)
        names = None if self.variables is None else [name for name in self.variables if name in ds.data_vars]
        if item.kind == "table":  # its times and missing values are settled, and `columns` chooses its series
            fields = tidy_fields(ds, location, fingerprint, names if self.columns is None else None, period=self.period)
        else:
            fields = tidy_fields(
                ds,
                location,
                fingerprint,
                names,
                level=self.level,
                period=self.period,
                p0=self.p0,
                time_units=self.time_units,
                stamps=self.stamps,
                missing=self.missing,
            )
        field_names = grid.field_names(ds)
        holds_areas = not field_names and any(grid.is_area(name, ds.variables[name]) for name in ds.data_vars)
        return OpenedFile(
            fields=fields,
            attrs=ds.attrs,
            location=location,
            kind=item.kind,
            labels=own_labels(ds),
            field_names=field_names,
            stored_names=[str(name) for name in ds.data_vars],
            areas=ds if holds_areas else None,
        )

    def read(self, item: _Item) -> tuple[xr.Dataset, str]:
        """The Dataset as it is stored, and the fingerprint of its file."""
        target, options = item.target, self.storage_options
        if isinstance(target, xr.Dataset):
            return target, ""
        if isinstance(target, xr.DataArray):
            return target.to_dataset(name=target.name or "field"), ""
        if item.kind != "table":
            return open_raw(target, options, item.kind)
        fingerprint = file_fingerprint(target, options)
        return read_table(target, self.columns, self.missing, options, self.repeated != "error"), fingerprint


def _by_label(files: Sequence[OpenedFile], listed: Mapping[Any, Sequence[_Item]]) -> list[RunFiles]:
    """The runs that the user has labelled. `files` are those of `listed`, in its order."""
    remaining = iter(files)
    runs = []
    for label, items in listed.items():
        own = [next(remaining) for _ in items]
        with_fields = [file for file in own if file.fields]
        if not with_fields:
            raise InputError(f"The member {label!r} has none of the variables asked for.")
        runs.append(RunFiles({"member": label}, with_fields))
    return runs


def _of_runs_and_common(
    files: Sequence[OpenedFile], members: bool | str | None
) -> tuple[list[OpenedFile], list[OpenedFile]]:
    """The files that make up runs, and those that serve every run: tables, fixed fields and what is already open."""

    def generality(file: OpenedFile) -> int:
        is_series = file.kind in ("table", "open") and not any(map(grid.space_dims, file.fields))
        is_fixed = all("time" not in field.dims for field in file.fields)
        if is_series or is_fixed:
            return 2
        return 1 if file.kind == "open" and not members else 0

    ranked = [(generality(file), file) for file in files if file.fields]
    lowest = min(rank for rank, _ in ranked)
    of_runs = [file for rank, file in ranked if rank == lowest]
    common = [file for rank, file in ranked if rank > lowest]
    return of_runs, common


def _stacked(runs: Sequence[RunFiles], repeated: Repeated, squeeze: bool) -> xr.Dataset:
    joined = [join([(file.fields, file.attrs) for file in run.files], repeated) for run in runs]
    if not runs[0].labels:
        return joined[0]
    return stack_runs(joined, [run.labels for run in runs], squeeze)


def _describe(files: Sequence[OpenedFile]) -> str:
    first = files[0].location or "The data given"
    return first if len(files) == 1 else f"{first} and {len(files) - 1} more"


def require_levels(ds: xr.Dataset, level: Levels) -> None:
    """A level that was asked for and chose nothing is a mistake."""
    if level is None:
        return
    groups = [[name] for name in level if name in ds] if isinstance(level, Mapping) else [list(ds)]
    for names in groups:
        if not any("level" in ds[name].attrs for name in names):
            listed = ", ".join(map(str, names))
            raise InputError(f"`level` was given, but there are no levels in {listed}. Leave it out.")
