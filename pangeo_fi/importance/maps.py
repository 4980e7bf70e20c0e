"""Importance in every cell. A cell is a region of its own, so its RMSE is an absolute error."""

import math

import numpy as np
import xarray as xr

from pangeo_fi.features.fields import coords_over

_VALUES_IN_A_CHUNK = 2**21


def importance_map(result: xr.Dataset, target: xr.DataArray, shares: np.ndarray) -> xr.Dataset:
    """Turn the `forecasts` and `loadings` in `result` into a lazy `importance_map`, in chunks of one run and lead.

    Args:
        result: The dimensions of its loadings' cells start with "cells_", since its own `lat` is of bands.
        target: The field at the times of the result.
        shares: The matrix that turns the errors of the replays into importances.
    """
    dims = [str(dim) for dim in result["loadings"].dims]
    space = {dim: dim.removeprefix("cells_") for dim in dims if dim.startswith("cells_")}
    loadings = result["loadings"].rename(space).variable
    forecasts = result["forecasts"].variable

    chunks: dict = {dim: 1 for dim in forecasts.dims if dim not in ("replay", "time", "mode")}
    if not target.chunks:
        cells = math.prod(target.sizes[dim] for dim in space.values())
        chunks["time"] = max(_VALUES_IN_A_CHUNK // cells, 1)
    values = target.variable.chunk({dim: size for dim, size in chunks.items() if dim in target.dims})
    chunks.update(values.chunksizes)

    importance = xr.apply_ufunc(
        _in_cells,
        values,
        forecasts.chunk({dim: chunks.get(dim, -1) for dim in forecasts.dims}),
        loadings.chunk({dim: chunks.get(dim, -1) for dim in loadings.dims}),
        kwargs={"shares": shares},
        input_core_dims=[[], ["replay", "mode"], ["mode"]],
        output_core_dims=[["feature"]],
        dask="parallelized",
        output_dtypes=[loadings.dtype],
        dask_gufunc_kwargs={"output_sizes": {"feature": len(shares)}},
    )
    importance = importance.transpose(*result["importance"].dims, *space.values())
    labelled = xr.DataArray(importance, coords_over(target, space.values()), attrs={})

    # The result's own `lat` and `region` are bands and regions. Cells that differ from them need another name.
    for name in ("lat", "region"):
        in_both = name in result.coords and name in labelled.coords
        if in_both and not labelled[name].variable.equals(result[name].variable):
            labelled = labelled.rename({name: f"cell_{name}"})
    return result.drop_vars(["forecasts", "loadings"]).assign(importance_map=labelled)


def _in_cells(values: np.ndarray, forecasts: np.ndarray, loadings: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """For a chunk of one run. Along each of its axes, the forecasts or the loadings have length 1."""
    shape = np.broadcast_shapes(values.shape, forecasts.shape[:-2], loadings.shape[:-1])
    axes = len(shape)
    forecasts = np.array(forecasts, loadings.dtype, ndmin=axes + 2)
    loadings = np.array(loadings, ndmin=axes + 1)
    each_beside_its_twin = [axis + side for axis in range(axes) for side in (0, axes)]

    total = np.zeros((len(shares), *shape), loadings.dtype)
    for replay, share in enumerate(shares.T.tolist()):
        product = np.tensordot(forecasts[..., replay, :], loadings, (-1, -1))
        error = product.transpose(each_beside_its_twin).reshape(shape)
        error -= values
        np.abs(error, out=error)
        for feature in np.flatnonzero(share):
            total[feature] += share[feature] * error
    return np.moveaxis(total, 0, -1)
