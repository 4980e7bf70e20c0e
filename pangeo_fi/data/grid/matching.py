"""Matching the cells of one field to those of another, in any order and with longitudes from −180 or from 0."""

from typing import Any

import numpy as np
import xarray as xr

from pangeo_fi.data.grid import axes as grid
from pangeo_fi.errors import InputError

TOLERANCE = 0.006
"""Degrees by which two positions may differ and be the same: enough for a grid that was printed to two decimals."""

_AXES = ("latitude", "longitude")


def at_cells_of(field: xr.DataArray, other: xr.DataArray, what: str) -> xr.DataArray:
    """`other` at the cells of `field`. It may have more cells, or lack dimensions or positions, as weights may."""
    if (found := _picked(other, field)) is None:
        raise InputError(
            f"{what} is not on the grid of {field.name or 'the field'}: {describe_grid(other)} against "
            f"{describe_grid(field)}. Put both on one grid, with `regrid` if need be."
        )
    shared = set(grid.space_dims(field)) & set(found.dims)
    return found.assign_coords({dim: field[dim].variable for dim in shared if dim in field.coords})


def on_grid_of(da: xr.DataArray, reference: xr.DataArray) -> xr.DataArray | None:
    """`da` with the order and coordinates of `reference`, or None unless the two have just the same cells."""
    dims = grid.space_dims(reference)
    if {dim: da.sizes[dim] for dim in grid.space_dims(da)} != {dim: reference.sizes[dim] for dim in dims}:
        return None
    ours, theirs = (space_coords(field) for field in (da, reference))
    if ours.keys() == theirs.keys() and all(ours[name].equals(theirs[name]) for name in ours if name != "cell_area"):
        return da
    if not (theirs.keys() & {"lat", "lon"} or theirs.keys() & set(dims)) <= ours.keys():
        return None
    found, coords = _picked(da, reference), {name: coord for name, coord in theirs.items() if name != "cell_area"}
    return None if found is None else found.assign_coords(coords)


def _picked(da: xr.DataArray, reference: xr.DataArray) -> xr.DataArray | None:
    if _agree(da, reference):
        return da
    for dim in set(grid.space_dims(reference)) & set(da.xindexes) & set(reference.xindexes):
        have, want = da[dim].values, reference[dim].values
        if _is_number(have) != _is_number(want) or not have.size:
            return None
        if not _close(have, want, circular := dim == grid.axis_name(reference, "longitude")):
            lowest = want - _tolerance(want) if _is_number(want) else want
            have, lowest = (have % 360, lowest % 360) if circular else (have, lowest)
            order = np.argsort(have)
            da = da.isel({dim: order[np.searchsorted(have[order], lowest) % have.size]})
    return da if _agree(da, reference) else None


def _agree(da: xr.DataArray, reference: xr.DataArray) -> bool:
    """Whether the cells are the same, by their positions or, along dimensions that have none, by their labels."""
    dims = set(grid.space_dims(reference)) & set(da.dims)
    if any(da.sizes[dim] != reference.sizes[dim] for dim in dims):
        return False
    for axis in _AXES:
        have, want = (own.coords.variables.get(grid.axis_name(own, axis)) for own in (da, reference))
        if have is not None and want is not None:
            if set(have.dims) != set(want.dims):
                return False
            if not _close(have.transpose(*want.dims).values, want.values, axis == "longitude"):
                return False
            dims -= {dim for dim in want.dims if not grid.is_region(dim)}
    labelled = dims & set(da.xindexes) & set(reference.xindexes)
    return all(_close(da[dim].values, reference[dim].values, False) for dim in labelled)


def _close(have: np.ndarray, want: np.ndarray, circular: bool) -> bool:
    if np.array_equal(have, want):
        return True
    if have.shape != want.shape or not (_is_number(have) and _is_number(want)):
        return False
    apart = have.astype(float) - want
    return not (np.abs((apart + 180) % 360 - 180 if circular else apart) > _tolerance(want)).any()


def _tolerance(want: np.ndarray) -> float:
    spacing = np.diff(np.sort(want)).min(initial=1) if want.ndim == 1 and np.unique(want).size == want.size else 1
    return max(min(TOLERANCE, spacing / 10), 1e-4)


def _is_number(values: np.ndarray) -> bool:
    return values.dtype.kind in "iuf"


def space_coords(da: xr.DataArray) -> dict[Any, xr.Variable]:
    dims = set(grid.space_dims(da))
    return {name: coord for name, coord in da.coords.variables.items() if coord.ndim and set(coord.dims) <= dims}


def describe_grid(da: xr.DataArray) -> str:
    """A grid in a few words, for messages."""
    dims = grid.space_dims(da)
    sizes = " × ".join(f"{da.sizes[dim]} {dim}" for dim in dims) or "no cells"
    placed = [coord for coord in (grid.latitude(da), grid.longitude(da)) if coord is not None]
    first = [own.values.flat[0] for own in placed or (da[dim] for dim in dims if dim in da.coords) if own.size]
    listed = ", ".join(f"{value:g}" if isinstance(value, np.number) else str(value) for value in first)
    return f"{sizes}, starting at {listed}" if first else sizes
