"""How far the members of an ensemble lie from each other at each time. It is the one reduction that mixes runs."""

import math

import numpy as np
import xarray as xr
from dask.delayed import Delayed

from pangeo_fi.cluster.runs import Run, map_runs
from pangeo_fi.features.slabs.field import Field
from pangeo_fi.features.slabs.passes import Slab, Slabs

_VALUES_AT_ONCE = 2**19
"""Times are taken in batches of about this many values, which keeps their float64 copies small."""


def replicate_rmse(field: Field, dim: str, weights: np.ndarray) -> xr.Variable:
    """The RMSE of each member as a forecast of each other, over (…, train, test, time). NaN for a member and itself."""
    members = field.da.sizes[dim]
    ensembles = {name: field.da.sizes[name] for name in field.runs if name != dim}

    def build(ensemble: Run) -> Delayed:
        return field.reduce_pooled(_rmse_of_pairs, members, weights, within=ensemble)

    ensemble_bytes = field.bytes_held(pooled=True) // math.prod(ensembles.values())
    results = map_runs(build, ensembles, f"Members of {field.da.name}", run_bytes=int(ensemble_bytes))
    rmse = np.reshape(results, (*ensembles.values(), members, members, -1))
    return xr.Variable((*ensembles, "train", "test", "time"), rmse)


def _rmse_of_pairs(slabs: Slabs, members: int, weights: np.ndarray) -> np.ndarray:
    """The RMSE over (member, member, time), from slabs that hold each member's times after the last's."""
    sums_bytes = 16 * members * slabs.times  # two float64 sums for each pair and time
    squared_differences, shared_weight = slabs.sum(_sums_of_pairs, members, weights, term_bytes=sums_bytes)
    shared_weight = np.where(shared_weight > 0, shared_weight, np.nan)
    rmse = np.sqrt(squared_differences / shared_weight)
    rmse[:, range(members), range(members)] = np.nan
    return np.moveaxis(rmse, 0, -1)


def _sums_of_pairs(slab: Slab, members: int, weights: np.ndarray) -> np.ndarray:
    """Two sums over the cells that both members have: of weighted squared differences, and of weights.

    Each is over (time, member, member). As Σw(a - b)² = Σwa² + Σwb² - 2Σwab, matrix products give all pairs at once.
    """
    weight = slab.box.take(weights)
    by_time = slab.values.reshape(members, -1, len(weight)).swapaxes(0, 1)  # (time, member, cell)
    sums = np.empty((2, len(by_time), members, members))
    squared_differences, shared_weight = sums  # views, which the loop fills
    times_at_once = max(_VALUES_AT_ONCE // by_time[0].size, 1)
    for start in range(0, len(by_time), times_at_once):
        times = slice(start, start + times_at_once)
        values = by_time[times].astype(float, order="C")
        known = np.isfinite(values)
        if known.all():
            products = (values * weight) @ values.mT
            squares = np.linalg.diagonal(products)[..., None]
            shared_weight[times] = weight.sum()
        else:
            values[~known] = 0
            products = (values * weight) @ values.mT
            squares = (values**2 * weight) @ known.mT
            shared_weight[times] = (known * weight) @ known.mT
        squared_differences[times] = np.maximum(squares + squares.mT - 2 * products, 0)  # rounding can go below zero
    return sums
