"""Putting the variables of one run side by side, over the times they share."""

import functools
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from pangeo_fi.data.cf import provenance, times
from pangeo_fi.data.cf.labels import HISTORICAL
from pangeo_fi.data.cf.values import now
from pangeo_fi.data.files.splice import Repeated, splice
from pangeo_fi.data.grid import axes as grid
from pangeo_fi.data.grid import matching
from pangeo_fi.errors import InputError


def combine(pieces: Sequence[xr.Dataset], repeated: Repeated = "error") -> xr.Dataset:
    """One run from tidy pieces: files or stores that differ in their times, their variables or both."""
    return join([(fields_of(piece), piece.attrs) for piece in pieces], repeated)


def join(pieces: Sequence[tuple[Sequence[xr.DataArray], Mapping[Any, Any]]], repeated: Repeated) -> xr.Dataset:
    """`combine` for pieces given as their fields and their global attributes."""
    by_name: dict[Any, list[tuple[xr.DataArray, bool]]] = {}
    for fields, attrs in pieces:
        for field in fields:
            by_name.setdefault(field.name, []).append((field, str(attrs.get("experiment_id")) in HISTORICAL))
    joined = []
    for name, found in by_name.items():
        timed = [(field, historical) for field, historical in found if field.sizes.get("time")]
        if timed:
            joined.append(splice([field for field, _ in timed], repeated, [historical for _, historical in timed]))
        elif "time" in found[0][0].dims:
            spans = [f"{provenance.location(field)} has {field.attrs.get('outside')}" for field, _ in found]
            raise InputError(f"{name!r} has no times in the period: {'; '.join(dict.fromkeys([spans[0], spans[-1]]))}.")
        else:
            joined.append(_one_of([field for field, _ in found]))
    return side_by_side(joined).assign_attrs(common_attrs(attrs for _, attrs in pieces))


def _one_of(copies: Sequence[xr.DataArray]) -> xr.DataArray:
    for other in copies[1:]:
        if not other.variable.equals(copies[0].variable):
            raise InputError(
                f"{other.name!r} has no time axis and differs between {provenance.location(copies[0])} and "
                f"{provenance.location(other)}. If the files are separate runs, give members=True."
            )
    return copies[0]


def common_attrs(every: Iterable[Mapping[Any, Any]]) -> dict[Any, Any]:
    """The attributes on which all agree."""
    first, *others = every
    return {key: value for key, value in first.items() if all(str(attrs.get(key)) == str(value) for attrs in others)}


def fields_of(ds: xr.Dataset) -> list[xr.DataArray]:
    """The variables of a tidy Dataset, each with the plain names `lat`, `lon` and `cell_area`."""
    fields = []
    for field in ds.data_vars.values():
        lat = grid.axis_name(field, "latitude") or next(iter(grid.space_dims(field)), "")
        if (suffix := lat.removeprefix("lat").removeprefix("region")) != lat and suffix.startswith("_"):
            names = {*field.dims, *field.coords}
            field = field.rename({name: str(name).removesuffix(suffix) for name in names if str(name).endswith(suffix)})
        fields.append(field)
    return fields


def side_by_side(fields: Sequence[xr.DataArray]) -> xr.Dataset:
    """One Dataset of tidy fields. A grid that clashes with an earlier one is named for its variable: `lat_tos`."""
    if len(fields) == 1:
        return _with_areas_read(fields[0]).to_dataset()
    fields = shared_times(_series_to_years(fields), [repr(field.name) for field in fields])
    grids: list[tuple[xr.DataArray, dict[Any, str]]] = []
    taken: set[Any] = set()
    placed = []
    for field in fields:
        for reference, renamed in grids:  # noqa: B007
            matched = matching.on_grid_of(field, reference)
            if matched is not None and _same_areas(matched, reference):
                field = matched.drop_vars(matching.space_coords(matched)).assign_coords(
                    matching.space_coords(reference)
                )
                break
        else:
            field = _with_areas_read(field)
            names = {*grid.space_dims(field), *matching.space_coords(field)}
            renamed = {name: f"{name}_{field.name}" for name in names} if names & taken else {}
            grids.append((field, renamed))
            taken |= names
        placed.append(field.rename(renamed) if renamed else field)
    ds = xr.merge(placed, join="inner", compat="override", combine_attrs="override").drop_attrs(deep=False)
    for dim in (dim for dim, size in ds.sizes.items() if not size and dim != "time"):
        raise InputError(f"The variables {', '.join(map(str, ds))} have no {dim} in common. Open them separately.")
    return ds


def _with_areas_read(field: xr.DataArray) -> xr.DataArray:
    area = field.coords.variables.get("cell_area")
    return field.assign_coords(cell_area=area.copy(data=now(area))) if area is not None and area.chunks else field


def _same_areas(a: xr.DataArray, b: xr.DataArray) -> bool:
    """Whether one `cell_area` serves both. That of an ocean field, which is zero on land, does not serve the air."""
    own = [field.coords.variables.get("cell_area") for field in (a, b)]
    if own[0] is own[1] or (own[0] is not None and own[1] is not None and own[0].equals(own[1])):
        return True
    x, y = (grid.cell_area(field).transpose(*grid.space_dims(b)).values for field in (a, b))
    return np.allclose(x / x.max(), y / y.max(), rtol=0, atol=0.03)


def _series_to_years(fields: Sequence[xr.DataArray]) -> list[xr.DataArray]:
    """Beside annual data, a monthly series becomes the mean of each year of which it has all twelve months."""
    steps = [str(times.frequency(field["time"])) if field.sizes.get("time", 0) > 1 else None for field in fields]
    result = list(fields)
    for index, field in enumerate(fields):
        if "year" in steps and steps[index] == "month" and not grid.space_dims(field):
            years, start, count = np.unique(times.months(field["time"]) // 12, return_index=True, return_counts=True)
            if (count == 12).any():
                whole = field.isel(time=(start[count == 12, None] + np.arange(12)).ravel())
                means = whole.drop_vars("time").coarsen(time=12).reduce(np.mean, keep_attrs=True)
                stamps = times.month_starts(12 * years[count == 12], times.calendar(field["time"]))
                result[index] = means.assign_coords(time=("time", stamps, field["time"].attrs))
    return result


def shared_times(fields: Sequence[xr.DataArray], names: Sequence[str]) -> list[xr.DataArray]:
    """The fields over the periods that all of them have, on one time axis. `names` are for messages."""
    timed = [index for index, field in enumerate(fields) if "time" in field.dims]
    axes = {index: fields[index]["time"].values for index in timed}
    if all(_kind(axes[i]) == _kind(axes[timed[0]]) and (axes[i] == axes[timed[0]]).all() for i in timed):
        return list(fields)
    steps = {times.describe(axis): index for index, axis in axes.items() if axis.size > 1}
    if len(steps) > 1:
        found = (f"{names[index]} ({provenance.location(fields[index])}) is {step}" for step, index in steps.items())
        raise InputError(f"{' but '.join(found)}. Open them separately, and use `annual_means` on the finer.")
    leading = [index for index in timed if grid.space_dims(fields[index])] or timed
    calendars = {times.calendar(axes[index]) for index in leading}
    if len(calendars) == 1 and set(steps) <= {"annual", "seasonal", "monthly"} and steps:
        own = calendars.pop()  # a series takes the calendar of the fields
        axes |= {index: times.month_starts(times.months(axes[index]), own) for index in timed if index not in leading}
    axes = dict(zip(timed, times.one_calendar(list(axes.values()), ", ".join(names[:3])), strict=True))
    shared = functools.reduce(functools.partial(np.intersect1d, assume_unique=True), axes.values())
    latest, earliest = max(timed, key=lambda i: axes[i][0]), min(timed, key=lambda i: axes[i][-1])
    shortest, longest = min(timed, key=lambda i: axes[i].size), max(leading, key=lambda i: axes[i].size)
    limits = "; ".join(
        f"{names[i]} has {axes[i].size} times, {times.span(axes[i])}"
        for i in dict.fromkeys([latest, earliest, shortest, longest])
    )
    if not shared.size:
        raise InputError(
            f"The data have no time in common: {limits}. If they are pieces of one run, say so with `members`."
        )
    if any(axes[index].size > shared.size for index in leading):
        warnings.warn(
            f"Only the {shared.size} times that all the data share are kept, {times.span(shared)}: {limits}.",
            stacklevel=2,
        )
    stamps = times.from_seconds(times.seconds(shared), times.calendar(shared))  # datetime64 again, if it now fits
    result = list(fields)
    for index in timed:
        rows = np.searchsorted(axes[index], shared)
        cut = slice(rows[0], rows[-1] + 1) if rows[-1] - rows[0] == rows.size - 1 else rows
        result[index] = fields[index].isel(time=cut).assign_coords(time=("time", stamps, fields[index]["time"].attrs))
    return result


def _kind(axis: np.ndarray) -> list[str]:
    return [str(axis.size), axis.dtype.kind, times.calendar(axis)]
