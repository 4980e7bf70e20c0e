"""Joining the pieces of one variable of one run into one series."""

import itertools
from collections.abc import Sequence
from typing import Literal

import dask.array
import numpy as np
import xarray as xr

from pangeo_fi.cluster.tasks import active_client, waiting_for
from pangeo_fi.data.cf import provenance, times, units
from pangeo_fi.data.grid import axes as grid
from pangeo_fi.data.grid import matching
from pangeo_fi.errors import InputError, unknown

Repeated = Literal["error", "first", "last"]


def splice(
    pieces: Sequence[xr.DataArray], repeated: Repeated = "error", gives_way: Sequence[bool] | None = None
) -> xr.DataArray:
    """One series from pieces in any order, with each period once.

    A piece that `gives_way` (a historical run) ends where the others (its scenario) start. Any other repeat must have
    equal values, unless `repeated` chooses the piece that starts first or last.
    """
    if repeated not in ("error", "first", "last"):
        raise unknown("choice for `repeated`", repeated, ("error", "first", "last"))
    axes = [piece["time"].values for piece in pieces]
    if len(pieces) == 1 and (axes[0][1:] > axes[0][:-1]).all():
        return pieces[0]
    axes = _one_axis(pieces, axes)
    ranked = sorted(range(len(pieces)), key=lambda index: axes[index].min())
    first = pieces[ranked[0]]
    parts = [like(pieces[index], first) for index in ranked]
    stamps = np.concatenate([axes[index] for index in ranked])
    part = np.repeat(np.arange(len(parts)), [axes[index].size for index in ranked])
    row = np.concatenate([np.arange(axes[index].size) for index in ranked])
    order = np.argsort(stamps, kind="stable")
    yielding = np.array(gives_way or [False] * len(pieces))[ranked][part]
    if not yielding.all():
        order = order[~(yielding & (stamps >= stamps[~yielding].min()))[order]]
    again = stamps[order][1:] == stamps[order][:-1]
    if repeated == "error" and again.any():
        _require_equal(parts, part, row, stamps, order[:-1][again], order[1:][again])
    order = order[~np.append(again, False) if repeated == "last" else ~np.insert(again, 0, False)]
    coords = {**first.coords.variables, "time": xr.Variable("time", stamps[order], first["time"].attrs)}
    attrs = first.attrs | provenance.joined(parts)
    return xr.DataArray(_take(parts, part[order], row[order]), coords, first.dims, first.name, attrs)


def _one_axis(pieces: Sequence[xr.DataArray], axes: list[np.ndarray]) -> list[np.ndarray]:
    """The pieces' stamps in one calendar, with lone stamps moved to the start of the period that now shows."""
    known = {str(times.frequency(axis)): index for index, axis in enumerate(axes) if axis.size > 2}
    if len(known) > 1:
        found = (f"{times.describe(axes[i])} in {provenance.location(pieces[i])}" for i in known.values())
        raise InputError(f"{pieces[0].name!r} is {' but '.join(found)}. Open files of one frequency.")
    axes = times.one_calendar(axes, f"the pieces of {pieces[0].name!r}")
    stamps = np.concatenate(axes)
    if all(axis.size > 1 for axis in axes) or (stamps == stamps[0]).all():
        return axes
    step = times.frequency(stamps)
    if "month" in known or (isinstance(step, str) and (times.days(stamps) == 1).all()):
        step = "month"
    stamps = times.period_starts(stamps, step, times.calendar(stamps))
    return np.split(stamps, np.cumsum([axis.size for axis in axes])[:-1])


def like(da: xr.DataArray, reference: xr.DataArray) -> xr.DataArray:
    """`da` on the cells, in the units and in the dimension order of `reference`, or an error that says what differs."""
    if da is reference:
        return da

    def differ(what: str, ours: object, theirs: object, advice: str) -> InputError:
        places = provenance.location(reference), provenance.location(da)
        return InputError(
            f"The {what} of {da.name!r} differ: {theirs} in {places[0]}, but {ours} in {places[1]}. {advice}"
        )

    matched = matching.on_grid_of(da, reference)
    if matched is None:
        found = matching.describe_grid(da), matching.describe_grid(reference)
        raise differ("grids", *found, "Open them separately and bring them to one grid with `regrid`.")
    if set(da.dims) != set(reference.dims):
        raise differ("dimensions", da.dims, reference.dims, "Open them separately.")
    if len({field.attrs["level"] for field in (da, reference) if "hPa" in str(field.attrs.get("level"))}) > 1:
        raise differ("levels", da.attrs["level"], reference.attrs["level"], "Open them separately.")
    for dim in set(da.dims) - {"time", *grid.space_dims(reference)}:
        ours, theirs = matched[dim].values, reference[dim].values
        numbers = ours.dtype.kind == theirs.dtype.kind == "f" and ours.shape == theirs.shape
        if not (np.allclose(ours, theirs, rtol=1e-4) if numbers else np.array_equal(ours, theirs)):
            advice = "Choose one with `level=`." if dim in grid.vertical_dims(da) else "Open them separately."
            raise differ(f"labels along {dim!r}", grid.list_levels(da[dim]), grid.list_levels(reference[dim]), advice)
    if matched.dims != reference.dims:
        matched = matched.transpose(*reference.dims)
    if matched.attrs.get("units") == reference.attrs.get("units"):
        return matched
    return units.convert(matched, reference.attrs.get("units"), f"{da.name!r} in {provenance.location(da)}")


def _take(parts: Sequence[xr.DataArray], part: np.ndarray, row: np.ndarray) -> dask.array.Array:
    """Record ``row[i]`` of ``parts[part[i]]`` for each i, by slices where it can."""
    axis = parts[0].dims.index("time")
    cuts = [0, *(np.flatnonzero(np.diff(part)) + 1), part.size]
    blocks = []
    for start, end in itertools.pairwise(cuts):
        data, rows = dask.array.asarray(parts[part[start]].data), row[start:end]
        if (np.diff(rows) != 1).any():
            data = dask.array.take(data, rows, axis)
        elif rows.size < data.shape[axis]:
            data = data[(slice(None),) * axis + (slice(rows[0], rows[-1] + 1),)]
        blocks.append(data)
    return dask.array.concatenate(blocks, axis)


def _require_equal(
    parts: Sequence[xr.DataArray], part: np.ndarray, row: np.ndarray, stamps: np.ndarray, a: np.ndarray, b: np.ndarray
) -> None:
    """Read the repeated records `a` and `b`, a few at a time, and raise at the first pair that differs."""
    others = tuple(axis for axis, dim in enumerate(parts[0].dims) if dim != "time")
    for batch in np.split(np.arange(a.size), [1, 13]):
        if not batch.size:
            continue
        x, y = (_take(parts, part[side[batch]], row[side[batch]]) for side in (a, b))
        equal = waiting_for(
            active_client(), dask.array.isclose(x, y, rtol=2e-7, atol=0, equal_nan=True).all(others).compute
        )
        if not equal.all():
            at = batch[equal.argmin()]
            places = [provenance.location(parts[part[side[at]]]) for side in (a, b)]
            where = f"twice in {places[0]}" if part[a[at]] == part[b[at]] else f"in both {places[0]} and {places[1]}"
            raise InputError(
                f"{parts[0].name!r} for {times.label(stamps[a[at]], times.frequency(stamps))} is {where}, with "
                'different values. Choose with repeated="first" or repeated="last". If the files are separate runs, '
                "give members=True."
            )
