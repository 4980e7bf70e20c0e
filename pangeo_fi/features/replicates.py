"""How far the members of an ensemble lie from each other at each time. It is the one reduction that mixes runs."""

import numpy as np
import xarray as xr
from dask.delayed import Delayed

from pangeo_fi.cluster.runs import Run, map_runs
from pangeo_fi.features.slabs.field import Field
from pangeo_fi.features.slabs.passes import Slab, Slabs

_VALUES_AT_ONCE = 2**19


def replicate_rmse(field: Field, dim: str, weights: np.ndarray) -> xr.Variable:
    """The RMSE of each member as a forecast of each other, over (…, train, test, time). NaN for a member and itself."""
    members = field.da.sizes[dim]
    ensembles = {name: field.da.sizes[name] for name in field.runs if name != dim}

    def build(ensemble: Run) -> Delayed:
        return field.reduce_pooled(_rmse_of_pairs, members, weights, within=ensemble)

    ensemble_bytes = field.bytes_held(pooled=True) // np.prod([*ensembles.values()], dtype=int)
    results = map_runs(build, ensembles, f"Members of {field.da.name}", run_bytes=int(ensemble_bytes))
    rmse = np.reshape(results, (*ensembles.values(), members, members, -1))
    return xr.Variable((*ensembles, "train", "test", "time"), rmse)


def _rmse_of_pairs(slabs: Slabs, members: int, weights: np.ndarray) -> np.ndarray:
    """From slabs that hold each member's times after the last's."""
    squares, weight = slabs.sum(_sums_of_pairs, members, weights, term_bytes=16 * members * slabs.times)
    rmse = np.sqrt(squares / np.where(weight > 0, weight, np.nan))
    rmse[:, range(members), range(members)] = np.nan
    return np.moveaxis(rmse, 0, -1)


def _sums_of_pairs(slab: Slab, members: int, weights: np.ndarray) -> np.ndarray:
    """Over (time, member, member), and the cells that both members have: the squared differences, and the weights."""
    weight = slab.box.take(weights)
    by_time = slab.values.reshape(members, -1, len(weight)).swapaxes(0, 1)
    sums = np.empty((2, len(by_time), members, members))
    step = max(_VALUES_AT_ONCE // by_time[0].size, 1)
    for start in range(0, len(by_time), step):
        times = slice(start, start + step)
        values = by_time[times].astype(float, order="C")
        known = np.isfinite(values)
        if known.all():
            products = (values * weight) @ values.mT
            squares = np.linalg.diagonal(products)[..., None]
            sums[1, times] = weight.sum()
        else:
            values[~known] = 0
            products = (values * weight) @ values.mT
            squares = (values**2 * weight) @ known.mT
            sums[1, times] = (known * weight) @ known.mT
        sums[0, times] = np.maximum(squares + squares.mT - 2 * products, 0)
    return sums
