"""Forecast scores as lazy fields: the mean of the reservoirs, and their standard deviation."""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np
import xarray as xr

_VALUES_IN_A_CHUNK = 2**22


def forecast_fields(scores: xr.Variable, loadings: xr.DataArray, fit_dims: Sequence[str]) -> xr.Dataset:
    """`forecast` and `spread`, from scores (*runs, reservoir, time, mode) and loadings (*fit_dims, mode, *space)."""
    space = [dim for dim in loadings.dims if dim not in (*fit_dims, "mode")]
    valid_cells = loadings.isel(mode=0, drop=True).count(space)
    root = np.sqrt(valid_cells).astype(loadings.dtype)  # the scores were divided by it
    by_fit = (loadings * root).chunk(dict.fromkeys(fit_dims, 1))

    cells = math.prod(loadings.sizes[dim] for dim in space)
    run_dims = scores.dims[:-3]
    by_run = xr.DataArray(scores).chunk(dict.fromkeys(run_dims, 1) | {"time": max(_VALUES_IN_A_CHUNK // cells, 1)})

    def field(function: Callable[..., np.ndarray]) -> xr.DataArray:
        return xr.apply_ufunc(
            functools.partial(_on_cells, function, len(space)),
            by_run,
            by_fit,
            input_core_dims=[["reservoir", "mode"], ["mode", *space]],
            output_core_dims=[space],
            dask="parallelized",
            output_dtypes=[loadings.dtype],
        )

    return xr.Dataset({"forecast": field(_mean), "spread": field(_spread)})


def _on_cells(function: Callable[..., np.ndarray], axes: int, scores: np.ndarray, loadings: np.ndarray) -> np.ndarray:
    """`function` of scores over (time, reservoir, mode) and loadings over (mode, cell), for a block of one run."""
    space = loadings.shape[loadings.ndim - axes :]
    flat = function(scores.reshape(-1, *scores.shape[-2:]), loadings.reshape(scores.shape[-1], -1))
    return flat.reshape(*scores.shape[:-2], *space)


def _mean(scores: np.ndarray, loadings: np.ndarray) -> np.ndarray:
    return scores.mean(1).astype(loadings.dtype) @ loadings


def _spread(scores: np.ndarray, loadings: np.ndarray) -> np.ndarray:
    degrees_of_freedom = max(scores.shape[1] - 1, 1)
    departures = (scores - scores.mean(axis=1, keepdims=True)) / math.sqrt(degrees_of_freedom)
    variances = []
    for at_one_time in departures.astype(loadings.dtype):  # all times together would hold a field for each reservoir
        fields = at_one_time @ loadings
        variances.append(np.einsum("rc,rc->c", fields, fields))
    return np.sqrt(variances)
