"""Importance in every cell. A cell is a region of its own, so its RMSE is an absolute error."""

import math

import numpy as np
import xarray as xr

from pangeo_fi.features.fields import coords_over

_BLOCK_VALUES = 2**21


def importance_map(result: xr.Dataset, target: xr.DataArray, shares: np.ndarray) -> xr.Dataset:
    """Turn the `forecasts` and `loadings` in `result` into a lazy `importance_map`, in chunks of one run."""
    space = {
        str(dim): str(dim).removeprefix("cells_") for dim in result["loadings"].dims if str(dim).startswith("cells_")
    }
    forecasts, loadings = result["forecasts"].variable, result["loadings"].rename(space).variable
    one_run = {dim: 1 for dim in forecasts.dims if dim in loadings.dims and dim != "mode"}
    count = math.prod(target.sizes[dim] for dim in space.values())
    steps = {} if target.chunks else {"time": max(_BLOCK_VALUES // count, 1)}
    values = target.variable.chunk({dim: n for dim, n in (one_run | steps).items() if dim in target.dims})
    sizes = one_run | dict(values.chunksizes)
    forecasts, loadings = (part.chunk({dim: sizes.get(dim, -1) for dim in part.dims}) for part in (forecasts, loadings))
    cells = xr.apply_ufunc(
        _in_cells,
        values,
        forecasts,
        loadings,
        kwargs={"shares": shares},
        input_core_dims=[[], ["replay", "mode"], ["mode"]],
        output_core_dims=[["feature"]],
        dask="parallelized",
        output_dtypes=[loadings.dtype],
        dask_gufunc_kwargs={"output_sizes": {"feature": len(shares)}},
    ).transpose(..., "feature", "time", *space.values())
    # The result's own `lat` and `region` are bands and regions. Cells that differ from them need another name.
    grid = xr.DataArray(cells, coords_over(target, space.values()))
    clashing = [name for name in ("lat", "region") if name in result.coords and name in grid.coords]
    renamed = {name: f"cell_{name}" for name in clashing if not grid[name].variable.equals(result[name].variable)}
    grid.attrs = {}
    return result.drop_vars(["forecasts", "loadings"]).assign(importance_map=grid.rename(renamed))


def _in_cells(values: np.ndarray, forecasts: np.ndarray, loadings: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """For a block of one run. Along each of its axes, the forecasts or the loadings have length 1."""
    shape = np.broadcast_shapes(values.shape, forecasts.shape[:-2], loadings.shape[:-1])
    forecasts, loadings = (
        np.array(a, loadings.dtype, ndmin=len(shape) + n) for a, n in [(forecasts, 2), (loadings, 1)]
    )
    paired = [axis + side for axis in range(len(shape)) for side in (0, len(shape))]
    total = np.zeros((len(shares), *shape), loadings.dtype)
    for replay, share in enumerate(shares.T.tolist()):
        error = np.tensordot(forecasts[..., replay, :], loadings, (-1, -1)).transpose(paired).reshape(shape)
        error -= values
        np.abs(error, out=error)
        for feature in np.flatnonzero(share):
            total[feature] += share[feature] * error
    return np.moveaxis(total, 0, -1)
