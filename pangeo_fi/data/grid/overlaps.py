"""How much of each cell of a new latitude-longitude grid each old cell covers, as sparse (new, old) matrices."""

import math
from typing import Any

import numpy as np

from pangeo_fi.data.grid import areas


def of_rows_and_columns(lat: np.ndarray, lon: np.ndarray, old_lat: np.ndarray, old_lon: np.ndarray) -> list[Any]:
    """From another latitude-longitude grid: the exact overlaps, as one matrix for rows and one for columns."""
    new_sines, old_sines = (np.sin(np.deg2rad(_row_bounds(centres))) for centres in (lat, old_lat))
    new_columns, old_columns = _column_bounds(lon), _column_bounds(old_lon)
    # With its western edge within one turn east of the new grid's, a column overlaps as it is or a turn to the west.
    turns = np.floor((old_columns[:, :1] - new_columns.min()) / 360)
    old_columns = old_columns - 360 * turns
    of_columns = _shares(new_columns, old_columns) + _shares(new_columns, old_columns - 360)
    return [_shares(new_sines, old_sines), of_columns]


def of_nearest_cells(lat: np.ndarray, lon: np.ndarray, old_lat: np.ndarray, old_lon: np.ndarray) -> list[Any]:
    """From cells known by their centres: the share of sample points in each new cell that are nearest to each."""
    from scipy import sparse
    from scipy.spatial import KDTree

    measure = areas.scattered_areas if old_lat.ndim == 1 else areas.curvilinear_areas
    old_size = np.sqrt(measure(old_lat, old_lon)).ravel()
    usable = np.isfinite(old_size + (old_lat + old_lon).ravel())
    if old_lat.ndim == 2:
        usable &= ~areas.halo_cells(old_lat, old_lon).ravel()
    cells = np.flatnonzero(usable)
    tree = KDTree(areas.unit_vectors(old_lat.ravel()[cells], old_lon.ravel()[cells]))
    typical_size = np.median(old_size[cells])
    # A point farther than this from its nearest cell is off the old grid. The last entry is for points with none.
    reach = np.append(0.9 * old_size[cells].clip(typical_size), -1)

    def sample_points(bounds: np.ndarray) -> np.ndarray:
        count = max(math.ceil(3 * np.deg2rad(np.diff(bounds).max()) / typical_size), 3)
        return bounds[:, :1] + np.diff(bounds) * (np.arange(count) + 0.5) / count

    sample_lons = sample_points(_column_bounds(lon))
    rows = []
    for sample_lats in sample_points(_row_bounds(lat)):
        y, x = np.broadcast_arrays(sample_lats[:, None, None], sample_lons)  # (point's row, column, point's column)
        distance, nearest = tree.query(areas.unit_vectors(y, x), distance_upper_bound=reach.max())
        on_grid = distance <= reach[nearest]
        share = np.cos(np.deg2rad(y)) / np.cos(np.deg2rad(sample_lats)).sum() / sample_lons.shape[1]
        _, column, _ = on_grid.nonzero()
        rows.append(sparse.csr_array((share[on_grid], (column, cells[nearest[on_grid]])), (lon.size, old_size.size)))
    return [sparse.vstack(rows, "csr")]


def _row_bounds(lat: np.ndarray) -> np.ndarray:
    """Those of a global grid reach the poles, though a Gaussian grid's centres stop short."""
    bounds = areas.edges(lat)
    is_outermost = np.isin(bounds, (bounds.min(), bounds.max()))
    is_near_pole = 90 - np.abs(bounds) < 0.45 * np.diff(bounds)
    return np.where(is_outermost & is_near_pole, 90 * np.sign(bounds), bounds).clip(-90, 90)


def _column_bounds(lon: np.ndarray) -> np.ndarray:
    return areas.edges(areas.unwrapped(lon))


def _shares(new: np.ndarray, old: np.ndarray) -> Any:
    """The share of each new interval that each old one covers. Both are (interval, 2) bounds."""
    from scipy import sparse

    ascending = np.argsort(new[:, 0])
    first = np.searchsorted(new[ascending, 1], old[:, 0], "right")
    count = (np.searchsorted(new[ascending, 0], old[:, 1]) - first).clip(0)

    # Each old interval meets `count` new ones in a row, from its `first`. List all those pairs.
    old_index = np.repeat(np.arange(len(old)), count)
    place_in_row = np.arange(old_index.size) - (np.cumsum(count) - count)[old_index]
    new_index = ascending[first[old_index] + place_in_row]
    start = np.maximum(new[new_index, 0], old[old_index, 0])
    end = np.minimum(new[new_index, 1], old[old_index, 1])
    share = (end - start) / np.diff(new)[new_index, 0]
    return sparse.csr_array((share, (new_index, old_index)), (len(new), len(old)))
