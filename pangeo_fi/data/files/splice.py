"""Joining the pieces of one variable of one run into one series."""

import itertools
from collections.abc import Sequence
from typing import Literal

import dask.array
import numpy as np
import xarray as xr

from pangeo_fi.cluster.runs import compute
from pangeo_fi.data.cf import provenance, times, units
from pangeo_fi.data.cf.values import as_slice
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
    axes = _comparable_times(pieces, axes)
    by_start = sorted(range(len(pieces)), key=lambda index: axes[index].min())
    first = pieces[by_start[0]]
    records = _Records([conformed(pieces[index], first) for index in by_start], [axes[index] for index in by_start])

    order = np.argsort(records.time, kind="stable")
    if gives_way is not None:
        is_historical = np.array(gives_way)[by_start][records.piece]
        if not is_historical.all():
            overshoots = is_historical & (records.time >= records.time[~is_historical].min())
            order = order[~overshoots[order]]

    comes_again = records.time[order][:-1] == records.time[order][1:]
    if repeated == "error" and comes_again.any():
        _require_equal(records, order[:-1][comes_again], order[1:][comes_again])
    is_dropped = np.append(comes_again, False) if repeated == "last" else np.insert(comes_again, 0, False)
    order = order[~is_dropped]

    coords = {**first.coords.variables, "time": xr.Variable("time", records.time[order], first["time"].attrs)}
    attrs = first.attrs | provenance.joined(records.pieces)
    return xr.DataArray(records.take(order), coords, first.dims, first.name, attrs)


class _Records:
    """The records of several pieces, numbered from the first piece's first to the last piece's last."""

    def __init__(self, pieces: Sequence[xr.DataArray], axes: Sequence[np.ndarray]) -> None:
        self.pieces = pieces
        self.time = np.concatenate(axes)
        self.piece = np.repeat(np.arange(len(pieces)), [axis.size for axis in axes])
        self.position_in_piece = np.concatenate([np.arange(axis.size) for axis in axes])
        self.time_axis = pieces[0].dims.index("time")

    def take(self, numbers: np.ndarray) -> dask.array.Array:
        """The values of these records, lazily."""
        changes_piece = np.flatnonzero(np.diff(self.piece[numbers])) + 1
        blocks = []
        for start, end in itertools.pairwise([0, *changes_piece, numbers.size]):
            data = dask.array.asarray(self.pieces[self.piece[numbers[start]]].data)
            selection = as_slice(self.position_in_piece[numbers[start:end]])
            if not (isinstance(selection, slice) and end - start == data.shape[self.time_axis]):
                data = data[(slice(None),) * self.time_axis + (selection,)]
            blocks.append(data)
        return dask.array.concatenate(blocks, self.time_axis)


def _comparable_times(pieces: Sequence[xr.DataArray], axes: list[np.ndarray]) -> list[np.ndarray]:
    """The pieces' stamps in one calendar, with lone stamps moved to the start of the period that now shows."""
    example_of = {str(times.frequency(axis)): index for index, axis in enumerate(axes) if axis.size > 2}
    if len(example_of) > 1:
        found = (f"{times.describe(axes[i])} in {provenance.location(pieces[i])}" for i in example_of.values())
        raise InputError(f"{pieces[0].name!r} is {' but '.join(found)}. Open files of one frequency.")
    calendars = {times.calendar(axis) for axis in axes}
    if len(calendars) > 1 and not calendars <= set(times.STANDARD):
        axes = _in_standard_calendar(axes)
    axes = times.one_calendar(axes, f"the pieces of {pieces[0].name!r}")
    stamps = np.concatenate(axes)
    if all(axis.size > 1 for axis in axes) or (stamps == stamps[0]).all():
        return axes
    step = times.frequency(stamps)
    if "month" in example_of or (isinstance(step, str) and (times.days(stamps) == 1).all()):
        step = "month"
    return times.split_like(times.period_starts(stamps, step, times.calendar(stamps)), axes)


def _in_standard_calendar(axes: list[np.ndarray]) -> list[np.ndarray]:
    """The same dates in the standard calendar, for a record whose calendar changes; unchanged if that lacks some."""
    month = np.concatenate([times.months(axis) for axis in axes])
    day = np.concatenate([times.days(axis) for axis in axes])
    clock = np.concatenate([times.seconds(axis) % times.DAY for axis in axes])
    if np.unique(month).size == month.size:  # one stamp a month, which may be on the 30th of February
        day = day.clip(max=28)
    elapsed = times.seconds(times.month_starts(month)) + (day - 1) * times.DAY + clock
    stamps = times.from_seconds(elapsed, "proleptic_gregorian")
    return times.split_like(stamps, axes) if (times.months(stamps) == month).all() else axes


def conformed(da: xr.DataArray, reference: xr.DataArray) -> xr.DataArray:
    """`da` on the cells, in the units and in the dimension order of `reference`, or an error that says what differs."""
    if da is reference:
        return da

    def differ(what: str, own: object, expected: object, advice: str = "Open them separately.") -> InputError:
        return InputError(
            f"The {what} of {da.name!r} differ: {expected} in {provenance.location(reference)}, but {own} in "
            f"{provenance.location(da)}. {advice}"
        )

    matched = matching.on_grid_of(da, reference)
    if matched is None:
        advice = "Open them separately and bring them to one grid with `regrid`."
        raise differ("grids", matching.describe_grid(da), matching.describe_grid(reference), advice)
    if set(da.dims) != set(reference.dims):
        raise differ("dimensions", da.dims, reference.dims)
    level, expected_level = (str(field.attrs.get("level")) for field in (da, reference))
    if level != expected_level and "hPa" in level and "hPa" in expected_level:
        raise differ("levels", level, expected_level)
    for dim in set(da.dims) - {"time", *grid.space_dims(reference)}:
        if not _same_labels(matched[dim].values, reference[dim].values):
            advice = "Choose one with `level=`." if dim in grid.vertical_dims(da) else "Open them separately."
            raise differ(f"labels along {dim!r}", grid.list_levels(da[dim]), grid.list_levels(reference[dim]), advice)

    if matched.dims != reference.dims:
        matched = matched.transpose(*reference.dims)
    if matched.attrs.get("units") == reference.attrs.get("units"):
        return matched
    return units.convert(matched, reference.attrs.get("units"), f"{da.name!r} in {provenance.location(da)}")


def _same_labels(a: np.ndarray, b: np.ndarray) -> bool:
    if a.dtype.kind == b.dtype.kind == "f" and a.shape == b.shape:
        return np.allclose(a, b, rtol=1e-4)
    return np.array_equal(a, b)


def _require_equal(records: _Records, earlier: np.ndarray, later: np.ndarray) -> None:
    """Read the pairs of records that have the same time, and raise at the first that differs.

    The first pair is read alone, and then a year's worth, so that files of different runs are refused quickly.
    """
    other_axes = tuple(axis for axis in range(records.pieces[0].ndim) if axis != records.time_axis)
    for pairs in np.split(np.arange(earlier.size), [1, 13]):
        if not pairs.size:
            continue
        a, b = records.take(earlier[pairs]), records.take(later[pairs])
        (is_equal,) = compute(dask.array.isclose(a, b, rtol=2e-7, atol=0, equal_nan=True).all(other_axes))
        if not is_equal.all():
            pair = pairs[is_equal.argmin()]
            raise _repeat_differs(records, int(earlier[pair]), int(later[pair]))


def _repeat_differs(records: _Records, earlier: int, later: int) -> InputError:
    first, second = (records.pieces[int(records.piece[number])] for number in (earlier, later))
    what = f"{first.name!r} for {times.label(records.time[earlier], times.frequency(records.time))}"
    choose = 'If one corrects the other, choose with repeated="first" or repeated="last".'
    if records.piece[earlier] == records.piece[later]:
        return InputError(f"{what} is twice in {provenance.location(first)}, with different values. {choose}")
    return InputError(
        f"{what} is in both {provenance.location(first)} and {provenance.location(second)}, with different values. "
        f"{choose} If the files are separate runs, give members=True."
    )
