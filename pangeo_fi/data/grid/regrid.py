"""Conservative regridding to a latitude-longitude grid, lazily and a chunk at a time."""

import math
from collections.abc import Sequence
from typing import Any

import dask.array
import numpy as np
import xarray as xr

from pangeo_fi.data.grid import areas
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
    if isinstance(to, xr.Dataset | xr.DataArray):
        lat, lon = (to.coords.variables.get(grid.axis_name(to, axis)) for axis in ("latitude", "longitude"))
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
    from_lat, from_lon, space = grid.latitude(da), grid.longitude(da), grid.space_dims(da)
    if not space or "region" in space:
        return da
    if from_lat is None or from_lon is None or from_lat.size < 2 or from_lon.size < 2:
        raise InputError(f"{da.name!r} cannot be regridded: it needs at least two latitudes and two longitudes.")
    rows, columns = _rows(lat), areas.edges(areas.unwrapped(lon))
    if from_lat.ndim == 1 and from_lat.dims != from_lon.dims:
        space = (str(from_lat.dims[0]), str(from_lon.dims[0]))
        new, old = (np.sin(np.deg2rad(bounds)) for bounds in (rows, _rows(from_lat.values.astype(float))))
        own_columns = areas.edges(areas.unwrapped(from_lon.values.astype(float)))
        weights = [_shares(new, old), _shares(columns, own_columns, turn=360)]
    else:
        centres = (coord.transpose(*space).values.astype(float) for coord in (from_lat, from_lon))
        weights = [_nearest_shares(rows, columns, *centres)]
    others = [dim for dim in da.dims if dim not in space]
    data, shape = da.transpose(*others, *space).data, (lat.size, lon.size)
    dtype = np.result_type(da.dtype, np.float32)
    if isinstance(data, dask.array.Array):
        # Whole maps per task, in about the bytes of a stored chunk, whether the new maps are the larger or the old.
        per_map = max(math.prod(data.shape[len(others) :]), math.prod(shape)) * dtype.itemsize
        steps = max(int(max(math.prod(data.chunksize) * dtype.itemsize, 32e6) // per_map), 1)
        chunks = dict.fromkeys(range(len(others), data.ndim), -1)
        for axis in reversed(range(len(others))):
            chunks |= {axis: steps} if data.chunksize[axis] > steps else {}
            steps = max(steps // int(data.chunksize[axis]), 1)
        data = data.rechunk(chunks)
        index = tuple(f"axis{axis}" for axis in range(data.ndim))
        data = dask.array.blockwise(
            _means,
            (*index[: len(others)], "lat", "lon"),
            *(data, index, dask.delayed(weights, traverse=False), None),
            new_axes=dict(zip(("lat", "lon"), shape, strict=True)),
            concatenate=True,
            meta=np.empty((0,) * (len(others) + 2), dtype),
            lead=len(others),
            shape=shape,
            coverage=coverage,
        )
    else:
        data = _means(data, weights, len(others), shape, coverage)
    coords = {name: coord for name, coord in da.coords.variables.items() if not set(coord.dims) & set(space)}
    coords |= {"lat": xr.Variable("lat", lat, ATTRS["lat"]), "lon": xr.Variable("lon", lon, ATTRS["lon"])}
    return xr.DataArray(data, coords, [*others, "lat", "lon"], da.name, da.attrs)


def _rows(lat: np.ndarray) -> np.ndarray:
    """The bounds of rows. Those of a global grid reach the poles, though a Gaussian grid's centres stop short."""
    bounds = areas.edges(lat)
    short = 90 - np.abs(bounds) < 0.45 * np.diff(bounds)
    return np.where(short & np.isin(bounds, (bounds.min(), bounds.max())), 90 * np.sign(bounds), bounds).clip(-90, 90)


def _shares(new: np.ndarray, old: np.ndarray, turn: float = 0) -> Any:
    """The sparse (new, old) share of each new interval that each old one covers. `turn` is the length of a circle."""
    from scipy import sparse

    if turn:
        old = old - turn * np.floor((old[:, :1] - new.min()) / turn)
    order = np.argsort(new[:, 0])
    total = sparse.csr_array((len(new), len(old)))
    for low, high in [old.T, old.T - turn] if turn else [old.T]:
        first: Any = np.searchsorted(new[order, 1], low, "right")
        count = (np.searchsorted(new[order, 0], high) - first).clip(0)
        column = np.repeat(np.arange(count.size), count)
        row = order[first[column] + np.arange(column.size) - (np.cumsum(count) - count)[column]]
        overlap = np.minimum(new[row, 1], high[column]) - np.maximum(new[row, 0], low[column])
        total += sparse.csr_array((overlap / np.diff(new)[row, 0], (row, column)), total.shape)
    return total


def _nearest_shares(rows: np.ndarray, columns: np.ndarray, lat: np.ndarray, lon: np.ndarray) -> Any:
    """`_shares` for cells known by their centres: the share of points in each new cell that are nearest to each."""
    from scipy import sparse
    from scipy.spatial import KDTree

    size = np.sqrt((areas.scattered_areas if lat.ndim == 1 else areas.curvilinear_areas)(lat, lon)).ravel()
    placed = np.flatnonzero(np.isfinite(size + (lat + lon).ravel()))
    tree, typical = KDTree(areas.unit_vectors(lat.ravel()[placed], lon.ravel()[placed])), np.median(size[placed])
    reach = np.append(0.9 * size[placed].clip(typical), -1)  # a point farther than this from its cell is off the grid

    def points(bounds: np.ndarray) -> np.ndarray:
        count = max(math.ceil(3 * np.deg2rad(np.diff(bounds).max()) / typical), 3)
        return bounds[..., :1] + np.diff(bounds) * (np.arange(count) + 0.5) / count

    blocks, lons = [], points(columns)
    for lats in points(rows):
        y, x = np.broadcast_arrays(lats[:, None, None], lons)
        distance, cell = tree.query(areas.unit_vectors(y, x), distance_upper_bound=reach.max())
        on = distance <= reach[cell]
        share = np.cos(np.deg2rad(y)) / np.cos(np.deg2rad(lats)).sum() / lons.shape[1]
        blocks.append(sparse.csr_array((share[on], (on.nonzero()[1], placed[cell[on]])), (len(columns), size.size)))
    return sparse.vstack(blocks, "csr")


def _means(values: np.ndarray, weights: list[Any], lead: int, shape: tuple[int, int], coverage: float) -> np.ndarray:
    def spread(maps: np.ndarray) -> np.ndarray:
        if len(weights) == 1:
            return np.array([weights[0] @ one.ravel() for one in maps]).reshape(-1, *shape)
        return np.array([(weights[1] @ (weights[0] @ one).T).T for one in maps]).reshape(-1, *shape)

    maps = values.reshape(-1, *values.shape[lead:])
    valid = ~np.isnan(maps)
    covered = spread(valid[:1] if (valid == valid[:1]).all() else valid)
    total = spread(maps if valid.all() else np.where(valid, maps, 0))
    means = total / np.where(covered > max(coverage - 1e-6, 1e-9), covered, np.nan)
    return means.reshape(*values.shape[:lead], *shape).astype(np.result_type(values.dtype, np.float32))
