"""Conservative regridding to a latitude-longitude grid, lazily and a chunk at a time."""

import math
from collections.abc import Sequence
from typing import Any

import dask.array
import numpy as np
import xarray as xr

from pangeo_fi.data.cf.values import CHUNK_BYTES
from pangeo_fi.data.grid import areas, overlaps
from pangeo_fi.data.grid import axes as grid
from pangeo_fi.data.grid.horizontal import ATTRS
from pangeo_fi.errors import InputError

Grid = Sequence[int] | xr.Dataset | xr.DataArray

COMMON_GRID = (120, 240)
"""Where models on different grids meet, unless the user names a grid."""


def regrid[Fields: (xr.Dataset, xr.DataArray)](fields: Fields, to: Grid, *, coverage: float = 0.5) -> Fields:
    """Area-weighted means of `fields` over the cells of another grid.

    From a latitude-longitude grid the weights are the exact overlaps of the cells. A curvilinear or unstructured cell
    is taken as the points nearest its centre, sampled three to a side. Series and regions pass through.

    Args:
        fields: Fields on any grid. Lazy fields give a lazy result.
        to: The numbers of latitudes and longitudes of a global grid, such as ``(36, 72)`` for 5°, or a field on the
            latitude-longitude grid to match.
        coverage: A new cell is NaN unless this share of it has data. The mean is over the part that has.
    """
    if not 0 <= coverage <= 1:
        raise InputError(f"`coverage` is a share of a cell, from 0 to 1, not {coverage!r}.")
    lat, lon = _target(to)
    if isinstance(fields, xr.DataArray):
        return _regrid(fields, lat, lon, coverage)
    names = grid.field_names(fields)
    return xr.Dataset({name: _regrid(fields[name], lat, lon, coverage) for name in names}, attrs=fields.attrs)


def _target(to: Grid) -> tuple[np.ndarray, np.ndarray]:
    """The latitudes and longitudes of the new grid."""
    if isinstance(to, xr.Dataset | xr.DataArray):
        lat, lon = (to.coords.variables.get(grid.axis_name(to, axis)) for axis in grid.AXES)
        if lat is None or lon is None or lat.ndim > 1 or lat.dims == lon.dims or min(lat.size, lon.size) < 2:
            raise InputError("The grid to match needs at least two latitudes and longitudes, each along its own axis.")
        return lat.values.astype(float), lon.values.astype(float)
    shape = np.ravel(to)
    if shape.size != 2 or shape.dtype.kind not in "iu" or shape.min() < 2 or shape.max() > 20_000:
        raise InputError(
            f"A grid is its numbers of latitudes and longitudes (2 to 20,000), as in (36, 72), not {to!r}."
        )
    return areas.global_axes(*shape)


def _regrid(da: xr.DataArray, lat: np.ndarray, lon: np.ndarray, coverage: float) -> xr.DataArray:
    space = grid.space_dims(da)
    if not space or "region" in space:
        return da
    old_lat, old_lon = grid.latitude(da), grid.longitude(da)
    if old_lat is None or old_lon is None or old_lat.size < 2 or old_lon.size < 2:
        raise InputError(f"{da.name!r} cannot be regridded: it needs at least two latitudes and two longitudes.")
    if old_lat.ndim == 1 and old_lat.dims != old_lon.dims:
        space = (str(old_lat.dims[0]), str(old_lon.dims[0]))
        weights = overlaps.of_rows_and_columns(lat, lon, old_lat.values.astype(float), old_lon.values.astype(float))
    else:
        old_centres = (coord.transpose(*space).values.astype(float) for coord in (old_lat, old_lon))
        weights = overlaps.of_nearest_cells(lat, lon, *old_centres)

    others = [dim for dim in da.dims if dim not in space]
    values = da.transpose(*others, *space).data
    means = _lazy_means if isinstance(values, dask.array.Array) else _means
    new_values = means(values, weights, len(others), (lat.size, lon.size), coverage)
    coords = {name: coord for name, coord in da.coords.variables.items() if not set(coord.dims) & set(space)}
    coords |= {"lat": xr.Variable("lat", lat, ATTRS["lat"]), "lon": xr.Variable("lon", lon, ATTRS["lon"])}
    return xr.DataArray(new_values, coords, [*others, "lat", "lon"], da.name, da.attrs)


def _lazy_means(
    values: dask.array.Array, weights: list[Any], leading: int, shape: tuple[int, int], coverage: float
) -> dask.array.Array:
    """`_means` of a dask array. A task takes whole maps, in about the bytes of a stored chunk, old or new."""
    dtype = np.result_type(values.dtype, np.float32)
    map_bytes = max(math.prod(values.shape[leading:]), math.prod(shape)) * dtype.itemsize
    task_bytes = max(math.prod(values.chunksize) * dtype.itemsize, CHUNK_BYTES)
    maps_left = max(int(task_bytes // map_bytes), 1)
    chunks = dict.fromkeys(range(leading, values.ndim), -1)
    for axis in reversed(range(leading)):
        if values.chunksize[axis] > maps_left:
            chunks[axis] = maps_left
        maps_left = max(maps_left // int(values.chunksize[axis]), 1)

    axes = tuple(f"axis{axis}" for axis in range(values.ndim))
    shared_weights = dask.delayed(weights, traverse=False)  # sent to each worker once, and not with every task
    return dask.array.blockwise(
        _means,
        (*axes[:leading], "lat", "lon"),
        *(values.rechunk(chunks), axes),
        *(shared_weights, None),
        new_axes={"lat": shape[0], "lon": shape[1]},
        concatenate=True,
        meta=np.empty((0,) * (leading + 2), dtype),
        leading=leading,
        shape=shape,
        coverage=coverage,
    )


def _means(values: np.ndarray, weights: list[Any], leading: int, shape: tuple[int, int], coverage: float) -> np.ndarray:
    """The maps of `values`, whose first `leading` axes are not space, on the new grid of this `shape`."""
    maps = values.reshape(-1, *values.shape[leading:])
    has_data = ~np.isnan(maps)
    mask_is_fixed = (has_data == has_data[:1]).all()
    covered = _weighted_sums(has_data[:1] if mask_is_fixed else has_data, weights, shape)
    total = _weighted_sums(maps if has_data.all() else np.where(has_data, maps, 0), weights, shape)
    is_covered = covered > max(coverage - 1e-6, 1e-9)
    means = total / np.where(is_covered, covered, np.nan)
    return means.reshape(*values.shape[:leading], *shape).astype(np.result_type(values.dtype, np.float32))


def _weighted_sums(maps: np.ndarray, weights: list[Any], shape: tuple[int, int]) -> np.ndarray:
    if len(weights) == 1:
        (of_cells,) = weights
        sums = [of_cells @ one.ravel() for one in maps]
    else:
        of_rows, of_columns = weights
        sums = [(of_columns @ (of_rows @ one).T).T for one in maps]
    return np.array(sums).reshape(-1, *shape)
