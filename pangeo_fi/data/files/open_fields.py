"""`open_fields`: a user's files, stores and tables as one tidy Dataset."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import xarray as xr

from pangeo_fi.cluster.tasks import stream
from pangeo_fi.data.cf.time_axis import Stamps
from pangeo_fi.data.files.combine import fields_of, join, side_by_side
from pangeo_fi.data.files.members import Piece, Run, group_runs, own_labels
from pangeo_fi.data.files.runs import stack_runs
from pangeo_fi.data.files.splice import Repeated
from pangeo_fi.data.files.tables import Columns, read_table
from pangeo_fi.data.files.tidy import Levels, tidy_fields, with_area
from pangeo_fi.data.grid import axes as grid
from pangeo_fi.data.storage.locations import Location, Options, fingerprint, protocol, redact
from pangeo_fi.data.storage.netcdf import RAW, open_file
from pangeo_fi.data.storage.paths import expand
from pangeo_fi.data.storage.stores import open_store
from pangeo_fi.errors import InputError, unknown

Input = Location | xr.Dataset | xr.DataArray
Inputs = Input | Iterable[Input]


def open_fields(
    paths: Inputs | Mapping[Any, Inputs],
    *,
    variables: str | Sequence[str] | None = None,
    level: Levels = None,
    period: Sequence[Any] | None = None,
    members: bool | str | None = None,
    repeated: Repeated = "error",
    columns: Columns = None,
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
        p0: The reference pressure of hybrid levels in Pa, for files that lack it.
        time_units: Units such as "days since 1850-01-01", in place of those in the files.
        stamps: For files with no time bounds: "end" if each mean is stamped at the end of its period, else "inside".
        storage_options: For URLs, as fsspec takes them.
    """
    if stamps not in (None, "inside", "end"):
        raise unknown("choice for `stamps`", stamps, ("inside", "end"))
    wanted = (
        [variables] if isinstance(variables, str) else None if variables is None else list(dict.fromkeys(variables))
    )
    labelled = isinstance(paths, Mapping) and not isinstance(paths, xr.Dataset)
    groups: Mapping[Any, Any] = paths if labelled else {None: paths}  # type: ignore[assignment]
    items = [(label, *item) for label, own in groups.items() for item in _listed(own, storage_options)]
    if not items:
        raise InputError("The list of files to open is empty.")
    present: dict[str, None] = {}
    stored: set[str] = set()
    areas: list[xr.Dataset] = []

    def read(item: tuple[Any, Any, str]) -> Piece:
        _, url, kind = item
        where, mark = ("", "") if kind == "open" else (redact(url, storage_options), fingerprint(url, storage_options))
        ds = _open(url, kind, columns, storage_options)
        own = grid.field_names(ds)
        present.update(dict.fromkeys(own))
        stored.update(map(str, ds.data_vars))
        if not own and any(grid.is_area(name, ds.variables[name]) for name in ds.data_vars):
            areas.append(ds)
        names = None if wanted is None else [name for name in wanted if name in ds.data_vars]
        if kind == "table" and columns is not None:
            names = None
        clock = (None, None) if kind == "table" else (time_units, stamps)
        fields = tidy_fields(ds, where, mark, names, level, period, p0, *clock)
        labels = own_labels(ds)
        if kind == "netcdf" and protocol(url) == "file":
            ds.close()  # it opens again when a chunk is read
        return Piece(fields, ds.attrs, where, labels)

    remote = any(kind != "open" and protocol(url) != "file" for _, url, kind in items)
    pieces = list(stream(read, items, width=8) if remote else map(read, items))
    for name in (
        name for name in [*(wanted or []), *(level if isinstance(level, Mapping) else [])] if name not in stored
    ):
        raise InputError(f"{_describe(pieces)}: {unknown('variable', name, present)}")
    if wanted is None and any("time" in field.dims for piece in pieces for field in piece.fields):
        pieces = [piece._replace(fields=[field for field in piece.fields if "time" in field.dims]) for piece in pieces]
    if not any(piece.fields for piece in pieces):
        raise InputError(f"{_describe(pieces)} holds no fields.")

    if labelled:
        ds = _stacked(_by_label(pieces, [label for label, _, _ in items], groups), repeated, squeeze=False)
    else:
        own, common = _own_and_common(pieces, [kind for _, _, kind in items], members)
        ds = _stacked(group_runs(own, members), repeated, squeeze=not members)
        if common:
            ds = join([(fields, ds.attrs) for fields in (fields_of(ds), *(p.fields for p in common))], repeated)
    for area in areas:
        ds = side_by_side(with_area(fields_of(ds), area)).assign_attrs(ds.attrs)
    require_levels(ds, level)
    return ds


def _listed(paths: Inputs, storage_options: Options) -> list[tuple[Any, str]]:
    given = [paths] if isinstance(paths, str | os.PathLike | xr.Dataset | xr.DataArray) else list(paths)
    found: dict[Any, tuple[Any, str]] = {}
    for path in given:
        if isinstance(path, xr.Dataset | xr.DataArray):
            found[id(path)] = (path, "open")
        else:
            found |= {item[0]: item for item in expand(path, storage_options)}
    return list(found.values())


def _open(url: Any, kind: str, columns: Columns, storage_options: Options) -> xr.Dataset:
    if kind == "open":
        return url if isinstance(url, xr.Dataset) else url.to_dataset(name=url.name or "field")
    if kind == "table":
        return read_table(url, columns, storage_options)
    return open_store(url, storage_options, **RAW) if kind == "zarr" else open_file(url, storage_options)


def _by_label(pieces: Sequence[Piece], labels: Sequence[Any], members: Iterable[Any]) -> list[Run]:
    runs: dict[Any, list[Piece]] = {label: [] for label in members}
    for label, piece in zip(labels, pieces, strict=True):
        runs[label] += [piece] if piece.fields else []
    for label in (label for label, own in runs.items() if not own):
        raise InputError(f"The member {label!r} has none of the variables asked for.")
    return [({"member": label}, own) for label, own in runs.items()]


def _own_and_common(
    pieces: Sequence[Piece], kinds: Sequence[str], members: bool | str | None
) -> tuple[list[Piece], list[Piece]]:
    """The pieces that make up runs, and those that serve every run: tables, fixed fields and what is already open."""

    def rank(piece: Piece, kind: str) -> int:
        series = kind in ("table", "open") and not any(map(grid.space_dims, piece.fields))
        if series or all("time" not in field.dims for field in piece.fields):
            return 2
        return int(kind == "open" and not members)

    ranked = [(rank(piece, kind), piece) for piece, kind in zip(pieces, kinds, strict=True) if piece.fields]
    lowest = min(rank for rank, _ in ranked)
    return [piece for rank, piece in ranked if rank == lowest], [piece for rank, piece in ranked if rank > lowest]


def _stacked(runs: Sequence[Run], repeated: Repeated, squeeze: bool) -> xr.Dataset:
    joined = [join([(piece.fields, piece.attrs) for piece in own], repeated) for _, own in runs]
    return stack_runs(joined, [labels for labels, _ in runs], squeeze) if runs[0][0] else joined[0]


def _describe(pieces: Sequence[Piece]) -> str:
    return (pieces[0].location or "The data given") + (f" and {len(pieces) - 1} more" if len(pieces) > 1 else "")


def require_levels(ds: xr.Dataset, level: Levels) -> None:
    """A level that was asked for and chose nothing is a mistake."""
    asked = [[name] for name in level if name in ds] if isinstance(level, Mapping) else [list(ds)] * (level is not None)
    for names in asked:
        if not any("level" in ds[name].attrs for name in names):
            raise InputError(
                f"`level` was given, but there are no levels in {', '.join(map(str, names))}. Leave it out."
            )
