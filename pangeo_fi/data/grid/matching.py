"""Matching the cells of one field to those of another, in any order and with longitudes from −180 or from 0."""

import numpy as np
import xarray as xr

from pangeo_fi.data.grid import axes as grid
from pangeo_fi.data.grid.axes import space_coords
from pangeo_fi.errors import InputError

TOLERANCE = 0.006
"""Degrees by which two positions may differ and be the same: enough for a grid that was printed to two decimals."""


def at_cells_of(field: xr.DataArray, other: xr.DataArray, what: str) -> xr.DataArray:
    """`other` at the cells of `field`. It may have more cells, or lack dimensions or positions, as weights may."""
    found = _reordered(other, field)
    if found is None:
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
    own, wanted = space_coords(da), space_coords(reference)
    own.pop("cell_area", None)
    wanted.pop("cell_area", None)
    if own.keys() == wanted.keys() and all(own[name].equals(wanted[name]) for name in own):
        return da
    identifying = wanted.keys() & {"lat", "lon"} or wanted.keys() & set(dims)
    if not identifying <= own.keys():
        return None
    found = _reordered(da, reference)
    return None if found is None else found.assign_coords(wanted)


def _reordered(da: xr.DataArray, reference: xr.DataArray) -> xr.DataArray | None:
    """The cells of `da` that are those of `reference`, in its order, or None if some are absent."""
    if _same_cells(da, reference):
        return da
    for dim in set(grid.space_dims(reference)) & set(da.xindexes) & set(reference.xindexes):
        have, want = da[dim].values, reference[dim].values
        if _are_numbers(have) != _are_numbers(want) or not have.size:
            return None
        is_longitude = dim == grid.axis_name(reference, "longitude")
        if not _close(have, want, is_longitude):
            da = da.isel({dim: _likely_positions(have, want, is_longitude)})
    return da if _same_cells(da, reference) else None


def _likely_positions(have: np.ndarray, want: np.ndarray, is_longitude: bool) -> np.ndarray:
    """Where each wanted label is in `have`, if it is there at all."""
    lowest_match = want - _tolerance(want) if _are_numbers(want) else want
    if is_longitude:
        have, lowest_match = have % 360, lowest_match % 360
    order = np.argsort(have)
    return order[np.searchsorted(have[order], lowest_match) % have.size]


def _same_cells(da: xr.DataArray, reference: xr.DataArray) -> bool:
    """Whether the cells are the same, by their positions or, along dimensions that have none, by their labels."""
    unchecked = set(grid.space_dims(reference)) & set(da.dims)
    if any(da.sizes[dim] != reference.sizes[dim] for dim in unchecked):
        return False
    for axis in grid.AXES:
        have, want = (field.coords.variables.get(grid.axis_name(field, axis)) for field in (da, reference))
        if have is None or want is None:
            continue
        if set(have.dims) != set(want.dims):
            return False
        if not _close(have.transpose(*want.dims).values, want.values, axis == "longitude"):
            return False
        unchecked -= {dim for dim in want.dims if not grid.is_region(dim)}
    labelled = unchecked & set(da.xindexes) & set(reference.xindexes)
    return all(_close(da[dim].values, reference[dim].values, is_longitude=False) for dim in labelled)


def _close(have: np.ndarray, want: np.ndarray, is_longitude: bool) -> bool:
    if np.array_equal(have, want):
        return True
    if have.shape != want.shape or not (_are_numbers(have) and _are_numbers(want)):
        return False
    apart = have.astype(float) - want
    if is_longitude:
        apart = (apart + 180) % 360 - 180
    return not (np.abs(apart) > _tolerance(want)).any()  # a cell with no position matches any


def _tolerance(positions: np.ndarray) -> float:
    """`TOLERANCE`, or less on an axis so fine that it would confuse neighbours."""
    is_axis = positions.ndim == 1 and np.unique(positions).size == positions.size
    spacing = np.diff(np.sort(positions)).min(initial=1) if is_axis else 1
    return float(np.clip(spacing / 10, 1e-4, TOLERANCE))


def _are_numbers(values: np.ndarray) -> bool:
    return values.dtype.kind in "iuf"


def describe_grid(da: xr.DataArray) -> str:
    """A grid in a few words, for messages."""
    dims = grid.space_dims(da)
    sizes = " × ".join(f"{da.sizes[dim]} {dim}" for dim in dims) or "no cells"
    positions = [coord for coord in (grid.latitude(da), grid.longitude(da)) if coord is not None]
    labels = positions or [da[dim] for dim in dims if dim in da.coords]
    first_cell = [coord.values.flat[0] for coord in labels if coord.size]
    if not first_cell:
        return sizes
    listed = ", ".join(f"{value:g}" if isinstance(value, np.number) else str(value) for value in first_cell)
    return f"{sizes}, starting at {listed}"
