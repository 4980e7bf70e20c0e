"""Putting the variables of one run side by side, over the times they share."""

import functools
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from pangeo_fi.data.cf import provenance, times
from pangeo_fi.data.cf.labels import HISTORICAL
from pangeo_fi.data.cf.values import as_slice, read_now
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
        is_historical = str(attrs.get("experiment_id")) in HISTORICAL
        for field in fields:
            by_name.setdefault(field.name, []).append((field, is_historical))
    joined = [_one_variable(parts, repeated) for parts in by_name.values()]
    return side_by_side(joined).assign_attrs(common_attrs(attrs for _, attrs in pieces))


def _one_variable(parts: Sequence[tuple[xr.DataArray, bool]], repeated: Repeated) -> xr.DataArray:
    """A variable from its parts, each with whether it is historical."""
    if with_times := [part for part in parts if part[0].sizes.get("time")]:
        fields, is_historical = zip(*with_times, strict=True)
        return splice(fields, repeated, is_historical)
    first, last = parts[0][0], parts[-1][0]
    if "time" in first.dims:
        spans = dict.fromkeys(f"{provenance.location(own)} has {own.attrs.get('outside')}" for own in (first, last))
        raise InputError(f"{first.name!r} has no times in the period: {'; '.join(spans)}.")
    for other, _ in parts[1:]:
        if not other.variable.equals(first.variable):
            raise InputError(
                f"{other.name!r} has no time axis and differs between {provenance.location(first)} and "
                f"{provenance.location(other)}. If the files are separate runs, give members=True."
            )
    return first


def common_attrs(every: Iterable[Mapping[Any, Any]]) -> dict[Any, Any]:
    """The attributes on which all agree."""
    first, *others = every
    return {key: value for key, value in first.items() if all(str(attrs.get(key)) == str(value) for attrs in others)}


def fields_of(ds: xr.Dataset) -> list[xr.DataArray]:
    """The variables of a tidy Dataset, each with the plain names `lat`, `lon` and `cell_area`."""
    return [_without_suffix(field) for field in ds.data_vars.values()]


def _without_suffix(field: xr.DataArray) -> xr.DataArray:
    """Undo the renaming of `side_by_side`: `lat_tos` is `lat` again."""
    example = grid.axis_name(field, "latitude") or next(iter(grid.space_dims(field)), "")
    plain, separator, variable = example.partition("_")
    if plain not in ("lat", "region") or not separator:
        return field
    suffix = f"_{variable}"
    names = map(str, {*field.dims, *field.coords})
    return field.rename({name: name.removesuffix(suffix) for name in names if name.endswith(suffix)})


def side_by_side(fields: Sequence[xr.DataArray]) -> xr.Dataset:
    """One Dataset of tidy fields. A grid that clashes with an earlier one is named for its variable: `lat_tos`."""
    if len(fields) == 1:
        return _with_areas_read(fields[0]).to_dataset()
    fields = shared_times(_series_to_years(fields), [repr(field.name) for field in fields])
    grids: list[tuple[xr.DataArray, dict[Any, str]]] = []  # the first field on each grid, and that grid's new names
    taken: set[Any] = set()
    placed = []
    for field in fields:
        if (found := _on_known_grid(field, grids)) is not None:
            field, new_names = found
        else:
            field = _with_areas_read(field)
            names = {*grid.space_dims(field), *grid.space_coords(field)}
            new_names = {name: f"{name}_{field.name}" for name in names} if names & taken else {}
            grids.append((field, new_names))
            taken |= names
        placed.append(field.rename(new_names) if new_names else field)

    ds = xr.merge(placed, join="inner", compat="override", combine_attrs="override").drop_attrs(deep=False)
    for dim, size in ds.sizes.items():
        if not size and dim != "time":
            raise InputError(f"The variables {', '.join(map(str, ds))} have no {dim} in common. Open them separately.")
    return ds


def _on_known_grid(
    field: xr.DataArray, grids: Sequence[tuple[xr.DataArray, dict[Any, str]]]
) -> tuple[xr.DataArray, dict[Any, str]] | None:
    """The field with the coordinates of the first of the `grids` that it shares, and that grid's new names."""
    for reference, new_names in grids:
        matched = matching.on_grid_of(field, reference)
        if matched is not None and _same_areas(matched, reference):
            bare = matched.drop_vars(grid.space_coords(matched))
            return bare.assign_coords(grid.space_coords(reference)), new_names
    return None


def _with_areas_read(field: xr.DataArray) -> xr.DataArray:
    area = field.coords.variables.get("cell_area")
    if area is None or not area.chunks:
        return field
    return field.assign_coords(cell_area=area.copy(data=read_now(area)))


def _same_areas(a: xr.DataArray, b: xr.DataArray) -> bool:
    """Whether one `cell_area` serves both. That of an ocean field, which is zero on land, does not serve the air."""
    given_a, given_b = (field.coords.variables.get("cell_area") for field in (a, b))
    if given_a is given_b or (given_a is not None and given_b is not None and given_a.equals(given_b)):
        return True
    area_a, area_b = (grid.cell_area(field).transpose(*grid.space_dims(b)).values for field in (a, b))
    return np.allclose(area_a / area_a.max(), area_b / area_b.max(), rtol=0, atol=0.03)


def _series_to_years(fields: Sequence[xr.DataArray]) -> list[xr.DataArray]:
    """Beside annual data, a monthly series becomes the mean of each year of which it has all twelve months."""
    steps = [str(times.frequency(field["time"])) if field.sizes.get("time", 0) > 1 else None for field in fields]
    if "year" not in steps:
        return list(fields)
    return [
        _means_of_whole_years(field) if step == "month" and not grid.space_dims(field) else field
        for field, step in zip(fields, steps, strict=True)
    ]


def _means_of_whole_years(series: xr.DataArray) -> xr.DataArray:
    years, januaries, counts = np.unique(times.months(series["time"]) // 12, return_index=True, return_counts=True)
    is_whole = counts == 12
    if not is_whole.any():
        return series
    months = (januaries[is_whole, None] + np.arange(12)).ravel()
    means = series.isel(time=months).drop_vars("time").coarsen(time=12).reduce(np.mean, keep_attrs=True)
    stamps = times.month_starts(12 * years[is_whole], times.calendar(series["time"]))
    return means.assign_coords(time=("time", stamps, series["time"].attrs))


def shared_times(fields: Sequence[xr.DataArray], names: Sequence[str]) -> list[xr.DataArray]:
    """The fields over the periods that all of them have, on one time axis. `names` are for messages."""
    axes = {index: field["time"].values for index, field in enumerate(fields) if "time" in field.dims}
    if all(_same_times(axis, axes[min(axes)]) for axis in axes.values()):
        return list(fields)
    example_of = {times.describe(axis): index for index, axis in axes.items() if axis.size > 1}
    if len(example_of) > 1:
        found = (f"{names[i]} ({provenance.location(fields[i])}) is {step}" for step, i in example_of.items())
        raise InputError(f"{' but '.join(found)}. Open them separately, and bring them to one frequency.")

    # Series give way to fields: they take the fields' calendar, and are cut short without a warning.
    leading = [index for index in axes if grid.space_dims(fields[index])] or list(axes)
    calendars = {times.calendar(axes[index]) for index in leading}
    if len(calendars) == 1 and example_of.keys() & {"annual", "seasonal", "monthly"}:
        (calendar,) = calendars
        for index in axes.keys() - leading:
            axes[index] = times.month_starts(times.months(axes[index]), calendar)
    axes = dict(zip(axes, times.one_calendar(list(axes.values()), ", ".join(names[:3])), strict=True))

    shared = functools.reduce(functools.partial(np.intersect1d, assume_unique=True), axes.values())
    if not shared.size:
        raise InputError(
            f"The data have no time in common: {_describe_limits(axes, leading, names)}. If they are pieces of one "
            "run, say so with `members`."
        )
    if any(axes[index].size > shared.size for index in leading):
        warnings.warn(
            f"Only the {shared.size} times that all the data share are kept, {times.span(shared)}: "
            f"{_describe_limits(axes, leading, names)}.",
            stacklevel=2,
        )
    stamps = times.from_seconds(times.seconds(shared), times.calendar(shared))  # datetime64 again, if it now fits
    result = list(fields)
    for index, axis in axes.items():
        cut = fields[index].isel(time=as_slice(np.searchsorted(axis, shared)))
        result[index] = cut.assign_coords(time=("time", stamps, cut["time"].attrs))
    return result


def _same_times(a: np.ndarray, b: np.ndarray) -> bool:
    comparable = a.size == b.size and a.dtype.kind == b.dtype.kind and times.calendar(a) == times.calendar(b)
    return comparable and bool((a == b).all())


def _describe_limits(axes: Mapping[int, np.ndarray], leading: Sequence[int], names: Sequence[str]) -> str:
    """The times of those that start last, end first and are shortest, and of the longest field."""
    notable = [
        max(axes, key=lambda index: axes[index][0]),
        min(axes, key=lambda index: axes[index][-1]),
        min(axes, key=lambda index: axes[index].size),
        max(leading, key=lambda index: axes[index].size),
    ]
    return "; ".join(f"{names[i]} has {axes[i].size} times, {times.span(axes[i])}" for i in dict.fromkeys(notable))
