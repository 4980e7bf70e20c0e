"""One pass over a pooled variable: which years each run has, how large its values are, and its baseline."""

import dataclasses
import itertools
import math
from typing import Any

import dask
import dask.array
import numpy as np
import xarray as xr
from dask.system import CPU_COUNT

from pangeo_fi.cluster.memory import capacity
from pangeo_fi.cluster.tasks import active_client, stream, waiting_for
from pangeo_fi.data.cf.labels import EXPERIMENT
from pangeo_fi.errors import InputError
from pangeo_fi.features.eofs import project
from pangeo_fi.features.fields import precision
from pangeo_fi.years.pooling.consistency import (
    Measures,
    Typical,
    require_same_cells,
    require_same_scale,
    require_same_zero,
)
from pangeo_fi.years.pooling.pool import Pool

_BLOCK_BYTES = 2**25
_COPY_BYTES = 2**28
_CACHED_VALUES = 2**18
_SAMPLED_CELLS = 1000  # enough to measure the change from year to year


@dataclasses.dataclass(frozen=True)
class Survey:
    """A variable, and what one pass showed of it."""

    field: xr.DataArray
    baseline: np.ndarray | None
    """Over `(run, *space)`."""
    measures: Measures

    def departures(self, runs: np.ndarray, years: slice = slice(None)) -> xr.DataArray:
        """The `runs` at those positions, less their baselines."""
        adjacent = runs[-1] - runs[0] == len(runs) - 1  # so that a slice can spare a copy
        field = self.field.isel(year=years).isel(run=slice(runs[0], runs[-1] + 1) if adjacent else runs)
        return field if self.baseline is None else field.copy(deep=False, data=field.data - self.baseline[runs, None])

    def scores(self, e: xr.Dataset) -> np.ndarray:
        """The scores `(run, year, mode)` of the departures. A field in memory is copied a few runs at a time."""
        runs = np.arange(self.field.sizes["run"])
        batches = 1 if self.field.chunks else min(self.field.nbytes // _COPY_BYTES + 1, len(runs))
        return np.concatenate([project(e, self.departures(own)).values for own in np.array_split(runs, batches)])


def survey(pool: Pool, name: str, baseline: tuple[int, int] | None, expected: Typical | None = None) -> Survey:
    """Read a variable once, and raise unless its runs are like each other, or like the `expected` ones."""
    field, inside = pool.fields[name], require_baseline(pool.years, baseline)
    early = slice(inside.argmax(), inside.argmax() + inside.sum()) if baseline else slice(1)
    if field.chunks is None:
        parts = stream(lambda run: (_sums(run[None]), _mean(run[None, early])), field.values, CPU_COUNT)
        sums, own = map(np.concatenate, zip(*parts, strict=True))
    else:
        field = field.copy(deep=False, data=_kept(field.data, pool.reduced))
        values = field.data
        chunks = (*values.chunks[:2], *((1,) * blocks for blocks in values.numblocks[2:]), (5,))
        sums = values.map_blocks(_sums, chunks=chunks, new_axis=values.ndim, meta=np.empty((0,) * len(chunks)))
        sums, own = waiting_for(active_client(), dask.compute, sums, _mean(values[:, early]))
    sums = sums.sum(axis=tuple(range(2, field.ndim)))
    cells, total, squares, pairs, changes = np.moveaxis(sums, -1, 0)
    if not cells.any():
        raise InputError(f"{name} is missing everywhere, in every run and year.")
    cells = np.where(cells, cells, np.nan)
    found = Measures(total / cells, np.sqrt(squares / cells), np.sqrt(changes / np.where(pairs, pairs, np.nan)), cells)
    expected = expected or found.typical
    require_same_cells(pool, name, found, expected)
    require_same_scale(pool, name, found, expected)
    if baseline is None:
        require_same_zero(pool, name, found.mean, np.full((len(cells), 1), expected.mean))
        return Survey(field, None, found)
    donors = _donors(pool, name, cells > 0, inside, baseline)
    levels = [np.nanmean(found.mean[runs][:, inside]) if len(runs) else np.nan for runs in donors]
    require_same_zero(pool, name, found.mean, np.array(levels)[:, None])
    means = [own[runs if len(runs) else [run]].mean(axis=0) for run, runs in enumerate(donors)]
    return Survey(field, np.array(means, precision(field.dtype)), found)


def require_baseline(years: np.ndarray, baseline: tuple[int, int] | None) -> np.ndarray:
    """Which of `years` are in the baseline. Raise if there is one and none is."""
    inside = (baseline[0] <= years) & (years <= baseline[1]) if baseline else np.zeros(len(years), bool)
    if baseline and not inside.any():
        raise InputError(
            f"The data cover {years[0]}-{years[-1]} and have no year in the baseline {baseline[0]}-{baseline[1]}. Add "
            "the historical runs, or fit with a `baseline` that they cover."
        )
    return inside


def _kept(values: dask.array.Array, dear: bool) -> dask.array.Array:
    """`values` with enough years in a chunk to be worth a task and to show a change, and held if that is wise."""
    runs, years, *space = values.chunksize
    wanted = max(_BLOCK_BYTES // (values.itemsize * runs * math.prod(space)), 2)
    if wanted >= 2 * years:
        values = values.rechunk({1: wanted // years * years}, method="tasks")
    fits = values.nbytes <= capacity()
    return values.persist() if fits or (dear and active_client()) else values  # workers spill to disk


def _mean(values: Any) -> Any:
    """Over the years that have a value, and NaN without a warning where there are none."""
    known = ~np.isnan(values)
    count = known.sum(axis=1)
    return np.where(known, values, 0).sum(axis=1, dtype=float) / np.where(count > 0, count, np.nan)


def _sums(block: np.ndarray) -> np.ndarray:
    """For each run and year: the valid cells, their sum and their squares; the changes since last year and theirs."""
    (runs, years), cells = block.shape[:2], math.prod(block.shape[2:])
    sums, batch = np.zeros((runs, years, 5)), max(_CACHED_VALUES // cells, 4)
    for run, start in itertools.product(range(runs), range(0, years, batch)):
        rows = slice(max(start - 1, 0), start + batch)
        values = block[run, rows].reshape(-1, cells).astype(float)
        sums[run, rows, :3] = _moments(values)
        sums[run, rows.start + 1 : rows.stop, 3:] = _moments(
            np.diff(values[:, :: cells // _SAMPLED_CELLS or 1], axis=0)
        )[:, ::2]
    return sums.reshape(runs, years, *(1,) * (block.ndim - 2), 5)


def _moments(rows: np.ndarray) -> np.ndarray:
    count, total = np.full(len(rows), rows.shape[1]), rows.sum(axis=1)
    if np.isnan(total).any():
        valid = ~np.isnan(rows)
        rows = np.where(valid, rows, 0)
        count, total = valid.sum(axis=1), rows.sum(axis=1)
    return np.stack([count, total, np.einsum("ij,ij->i", rows, rows)], axis=1)


def _donors(
    pool: Pool, name: str, present: np.ndarray, inside: np.ndarray, baseline: tuple[int, int]
) -> list[np.ndarray]:
    """The runs that give each run its baseline: itself, else its other experiments, else the rest of its model."""
    able = present[:, inside].sum(axis=1) > 0
    kin = np.arange(len(able)), pool.names(EXPERIMENT), pool.models
    choices = ([np.flatnonzero(able & (names == names[run])) for names in kin] for run in range(len(able)))
    donors = [next((runs for runs in own if runs.size), own[0]) for own in choices]
    if lacking := [run for run, runs in enumerate(donors) if present[run].any() and not runs.size]:
        years = pool.years[present[lacking[0]]]
        raise InputError(
            f"{pool.describe(name, lacking)} has no year in the baseline {baseline[0]}-{baseline[1]}, nor has another "
            f"run of its model: it covers {years[0]}-{years[-1]}. Add its historical run, leave it out, or fit with a "
            "`baseline` that it covers."
        )
    return donors
