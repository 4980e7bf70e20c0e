"""The one read of a pooled variable: which years each run has, how large its values are, and then its EOFs."""

import dataclasses
import itertools
import math
from typing import Any

import dask
import dask.array as dsa
import numpy as np
import xarray as xr

from pangeo_fi.cluster.runs import compute
from pangeo_fi.errors import InputError
from pangeo_fi.features.coverage import LEAST_COVERAGE, Coverage, share_of_usual
from pangeo_fi.features.eofs import eofs, project
from pangeo_fi.features.fields import precision
from pangeo_fi.features.slabs.layout import persisted_slabs
from pangeo_fi.features.weights import Weights
from pangeo_fi.years.pooling.consistency import Measures
from pangeo_fi.years.pooling.pool import Pool

_BLOCK_BYTES = 2**25
_COPY_BYTES = 2**28
"""Of a field in memory, the most that is copied at once to take its origins out."""
_CACHED_VALUES = 2**18
_SAMPLED_CELLS = 1000
"""Enough to measure the change from year to year."""


@dataclasses.dataclass(frozen=True)
class PooledField:
    """A variable over (run, year, *space) that has been read, and what that showed of it."""

    field: xr.DataArray
    measures: Measures
    gaps: np.ndarray
    """Over (run, year): the years that have values, but lack most of their run's usual area. They count as missing."""

    def means(self, years: np.ndarray) -> np.ndarray:
        """Over (run, *space): each run's mean over the years marked for it in `years`, or NaN where it has none."""
        marked = years & ~self.gaps
        some = np.flatnonzero(marked.any(axis=0))
        span = slice(some[0], some[-1] + 1) if some.size else slice(1)
        values = self.field.data[:, span]
        known = np.isfinite(values) & self._over_cells(marked[:, span])
        total, count = compute(np.where(known, values, 0).sum(axis=1, dtype=float), known.sum(axis=1))
        return total / np.where(count > 0, count, np.nan)

    def eofs(
        self, origins: np.ndarray | None, runs: np.ndarray, years: slice, modes: int, weights: Weights, tolerance: float
    ) -> xr.Dataset:
        """The pooled EOFs of some runs and years, less their `origins` over (run, *space)."""
        return eofs(self._departures(origins, runs, years), modes, weights, pool=True, tolerance=tolerance)

    def scores(self, origins: np.ndarray | None, e: xr.Dataset) -> np.ndarray:
        """Over (run, year, mode): the scores of all runs, less their `origins`, on the EOFs `e`."""
        runs = np.arange(self.field.sizes["run"])
        batches = 1 if self.field.chunks else min(self.field.nbytes // _COPY_BYTES + 1, len(runs))
        parts = [project(e, self._departures(origins, own, slice(None))) for own in np.array_split(runs, batches)]
        return np.concatenate([part.values for part in parts])

    def _departures(self, origins: np.ndarray | None, runs: np.ndarray, years: slice) -> xr.DataArray:
        adjacent = runs[-1] - runs[0] == len(runs) - 1  # so that a slice can spare a copy
        field = self.field.isel(year=years).isel(run=slice(runs[0], runs[-1] + 1) if adjacent else runs)
        values = field.data
        if origins is not None:
            values = values - origins[runs, None].astype(precision(field.dtype))
        if (gaps := self.gaps[runs, years]).any():
            values = np.where(self._over_cells(gaps), np.nan, values)
        return field.copy(deep=False, data=values)

    def _over_cells(self, by_run_and_year: np.ndarray) -> np.ndarray:
        return np.expand_dims(by_run_and_year, tuple(range(2, self.field.ndim)))


def read_once(pool: Pool, name: str) -> PooledField:
    """Read a variable, hold it for the passes that follow, and measure each of its years."""
    field = pool.fields[name]
    areas = np.broadcast_to(Coverage.of(field).areas, field.shape[2:])
    if field.chunks is None:
        sums = np.concatenate(compute(*(dask.delayed(_sums)(run[None], areas) for run in field.values)))
    else:
        field = field.copy(deep=False, data=persisted_slabs(_with_several_years(field.data), leading=2))
        (sums,) = compute(_lazy_sums(field.data, areas))
    area, cells, total, squares, pairs, changes = np.moveaxis(sums.sum(axis=tuple(range(2, field.ndim))), -1, 0)
    if not cells.any():
        raise InputError(f"{name} is missing everywhere, in every run and year.")

    gaps = (cells > 0) & (np.array([share_of_usual(run) for run in area]) < LEAST_COVERAGE)
    cells = np.where((cells > 0) & ~gaps, cells, np.nan)
    pairs = np.where((pairs > 0) & ~gaps, pairs, np.nan)
    return PooledField(field, Measures(total / cells, np.sqrt(squares / cells), np.sqrt(changes / pairs), cells), gaps)


def _with_several_years(values: dsa.Array) -> dsa.Array:
    """`values` with enough years in a chunk to be worth a task, and to show a change."""
    runs, years, *space = values.chunksize
    wanted = max(_BLOCK_BYTES // (values.itemsize * runs * math.prod(space)), 2)
    return values.rechunk({1: wanted // years * years}, method="tasks") if wanted >= 2 * years else values


def _lazy_sums(values: dsa.Array, areas: np.ndarray) -> dsa.Array:
    axes = tuple(range(values.ndim))
    lazy_areas = dsa.from_array(areas, chunks=values.chunks[2:])
    return dsa.blockwise(
        _sums, (*axes, values.ndim), values, axes, lazy_areas, axes[2:],
        new_axes={values.ndim: 6}, adjust_chunks=dict.fromkeys(axes[2:], 1), meta=np.empty((0,) * (values.ndim + 1)),
    )  # fmt: skip


def _sums(block: np.ndarray, areas: np.ndarray) -> np.ndarray:
    """Six sums for each run and year, with length 1 along each axis of space.

    They are the area and the number of the cells that have a value, the sum of those values and of their squares, and
    the number and the sum of squares of the changes since the year before.
    """
    (runs, years), cells = block.shape[:2], math.prod(block.shape[2:])
    sums = np.zeros((runs, years, 6))
    batch, sample = max(_CACHED_VALUES // cells, 4), slice(None, None, cells // _SAMPLED_CELLS or 1)
    for run, start in itertools.product(range(runs), range(0, years, batch)):
        rows = slice(max(start - 1, 0), start + batch)  # with the year before, to take a change from
        values = block[run, rows].reshape(-1, cells).astype(float)
        sums[run, rows, :4] = np.transpose(_moments(values, areas.ravel()))
        _, pairs, _, changes = _moments(np.diff(values[:, sample], axis=0), areas.ravel()[sample])
        sums[run, rows.start + 1 : rows.stop, 4:] = np.transpose([pairs, changes])
    return np.expand_dims(sums, tuple(range(2, block.ndim)))


def _moments(rows: np.ndarray, areas: np.ndarray) -> tuple[Any, ...]:
    """Of each row's values: their area, their number, their sum and the sum of their squares."""
    area, count, total = np.full(len(rows), areas.sum()), np.full(len(rows), rows.shape[1]), rows.sum(axis=1)
    if np.isnan(total).any():
        known = ~np.isnan(rows)
        rows = np.where(known, rows, 0)
        area, count, total = known @ areas, known.sum(axis=1), rows.sum(axis=1)
    return area, count, total, np.vecdot(rows, rows)
