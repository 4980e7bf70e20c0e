"""Conservative regridding to a latitude-longitude grid, lazily and a chunk at a time."""

from collections.abc import Sequence
from typing import Any, TypeVar

import dask.array
import numpy as np
import xarray as xr

from pangeo_fi.data import areas, grid
from pangeo_fi.data.horizontal import ATTRS
from pangeo_fi.errors import InputError

Fields = TypeVar("Fields", xr.Dataset, xr.DataArray)
Grid = Sequence[int] | xr.Dataset | xr.DataArray


def regrid(fields: Fields, to: Grid, *, coverage: float = 0.5) -> Fields:
    """Area-weighted means of `fields` over the cells of another grid.

    From a latitude-longitude grid the weights are the exact overlaps of the cells. A curvilinear or unstructured cell
    is taken as a square of its size about its centre. Series and regions pass through.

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
    return (np.arange(shape[0]) + 0.5) * 180 / shape[0] - 90, (np.arange(shape[1]) + 0.5) * 360 / shape[1]


def _regrid(da: xr.DataArray, lat: np.ndarray, lon: np.ndarray, coverage: float) -> xr.DataArray:
    from_lat, from_lon, space = grid.latitude(da), grid.longitude(da), grid.space_dims(da)
    if not space or "region" in space:
        return da
    if from_lat is None or from_lon is None or from_lat.size < 2 or from_lon.size < 2:
        raise InputError(f"{da.name!r} cannot be regridded: it needs at least two latitudes and two longitudes.")
    rows, columns = np.sin(np.deg2rad(areas.edges(lat).clip(-90, 90))), areas.edges(areas.unwrapped(lon))
    if from_lat.ndim == 1 and from_lat.dims != from_lon.dims:
        space = (str(from_lat.dims[0]), str(from_lon.dims[0]))
        own_rows = np.sin(np.deg2rad(_rows(from_lat.values.astype(float)).clip(-90, 90)))
        own_columns = areas.edges(areas.unwrapped(from_lon.values.astype(float)))
        weights = [_shares(rows, own_rows), _shares(columns, own_columns, turn=360)]
    else:
        centres = (coord.transpose(*space).values.astype(float) for coord in (from_lat, from_lon))
        weights = [_scattered_shares(rows, columns, *centres)]
    others = [dim for dim in da.dims if dim not in space]
    data, shape = da.transpose(*others, *space).data, (lat.size, lon.size)
    dtype = np.result_type(da.dtype, np.float32)
    if isinstance(data, dask.array.Array):
        # Whole maps per task, in about the bytes of a stored chunk, whether the new maps are the larger or the old.
        per_map = max(np.prod(data.shape[len(others) :]), np.prod(shape)) * dtype.itemsize
        steps = max(int(max(np.prod(data.chunksize) * dtype.itemsize, 32e6) // per_map), 1)
        chunks: dict[int, Any] = dict.fromkeys(range(len(others), data.ndim), -1)
        for axis in reversed(range(len(others))):
            chunks |= {axis: steps} if data.chunksize[axis] > steps else {}
            steps = max(steps // data.chunksize[axis], 1)
        data = data.rechunk(chunks)
        index = tuple(range(data.ndim))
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
    return np.where(short & np.isin(bounds, (bounds.min(), bounds.max())), 90 * np.sign(bounds), bounds)


def _shares(new: np.ndarray, old: np.ndarray, turn: float = 0) -> Any:
    """The sparse (new, old) share of each new interval that each old one covers. `turn` is the length of a circle."""
    from scipy import sparse

    if turn:
        old = old - turn * np.floor((old[:, :1] - new.min()) / turn)
    order = np.argsort(new[:, 0])
    total = sparse.csr_array((len(new), len(old)))
    for low, high in [old.T, old.T - turn] if turn else [old.T]:
        first = np.searchsorted(new[order, 1], low, "right")
        count = (np.searchsorted(new[order, 0], high) - first).clip(0)
        column, within = _expand(count)
        row = order[first[column] + within]
        overlap = np.minimum(new[row, 1], high[column]) - np.maximum(new[row, 0], low[column])
        total += sparse.csr_array((overlap / np.diff(new)[row, 0], (row, column)), total.shape)
    return total


def _expand(count: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every pair (i, k) with ``k < count[i]``."""
    owner = np.repeat(np.arange(count.size), count)
    return owner, np.arange(owner.size) - (np.cumsum(count) - count)[owner]


def _scattered_shares(rows: np.ndarray, columns: np.ndarray, lat: np.ndarray, lon: np.ndarray) -> Any:
    """`_shares` in two dimensions, for cells that are known by their centres."""
    from scipy import sparse

    size = (areas.scattered_areas if lat.ndim == 1 else areas.curvilinear_areas)(lat, lon).ravel()
    placed = np.isfinite(size) & (size > 0)
    lat, lon, size = (np.where(placed, values, 0) for values in (lat.ravel(), lon.ravel(), size))
    south_north = np.sin((np.deg2rad(lat)[:, None] + np.sqrt(size)[:, None] * [-0.5, 0.5]).clip(-np.pi / 2, np.pi / 2))
    width = np.rad2deg(size / np.diff(south_north)[:, 0].clip(1e-30)).clip(max=360)
    a = _shares(rows, south_north).tocsc()
    b = _shares(columns, lon[:, None] + width[:, None] * [-0.5, 0.5], turn=360).tocsc()
    across = np.diff(b.indptr)
    cell, within = _expand(np.diff(a.indptr) * across)
    i, j = a.indptr[cell] + within // across[cell], b.indptr[cell] + within % across[cell]
    target = a.indices[i].astype(np.int64) * len(columns) + b.indices[j]
    return sparse.csr_array((a.data[i] * b.data[j], (target, cell)), (len(rows) * len(columns), size.size))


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
