"""Forecast scores as lazy fields: the mean of the reservoirs, and their standard deviation."""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np
import xarray as xr

_BLOCK_VALUES = 2**22


def forecast_fields(scores: xr.Variable, loadings: xr.DataArray, fits: Sequence[str]) -> xr.Dataset:
    """`forecast` and `spread`, from scores over (*runs, reservoir, time, mode) and loadings over (*fits, mode, …)."""
    space = [dim for dim in loadings.dims if dim not in (*fits, "mode")]
    root = np.sqrt(loadings.isel(mode=0, drop=True).count(space)).astype(loadings.dtype)  # which the scores lack
    steps = max(_BLOCK_VALUES // math.prod(loadings.sizes[dim] for dim in space), 1)
    by_run = xr.DataArray(scores).chunk(dict.fromkeys(scores.dims[:-3], 1) | {"time": steps})
    by_fit = (loadings * root).chunk(dict.fromkeys(fits, 1))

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
    apart = (scores - scores.mean(1, keepdims=True)) / math.sqrt(max(scores.shape[1] - 1, 1))
    fields = (one @ loadings for one in apart.astype(loadings.dtype))
    return np.sqrt([np.einsum("rc,rc->c", one, one) for one in fields])
