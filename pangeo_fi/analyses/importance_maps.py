"""Importance in every cell. A cell is a region of its own, so its RMSE is an absolute error."""

import numpy as np
import xarray as xr

from pangeo_fi.features.fields import coords_over


def importance_map(result: xr.Dataset, target: xr.DataArray, shares: np.ndarray) -> xr.Dataset:
    """Turn the `forecasts` and `loadings` in `result` into a lazy `importance_map`, in the chunks of the target."""
    space = {
        str(dim): str(dim).removeprefix("cells_") for dim in result["loadings"].dims if str(dim).startswith("cells_")
    }
    values = (target if target.chunks else target.chunk("auto")).variable
    forecasts, loadings = result["forecasts"].variable, result["loadings"].rename(space).variable
    forecasts, loadings = (
        part.chunk({dim: values.chunksizes.get(dim, -1) for dim in part.dims}) for part in (forecasts, loadings)
    )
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
    total = 0
    for replay, share in enumerate(shares.T.astype(loadings.dtype)):
        forecast = np.einsum(
            "...k,...k->...", forecasts[..., replay, :].astype(loadings.dtype), loadings, optimize=True
        )
        total = total + np.abs(values - forecast)[..., None] * share
    return np.asarray(total, loadings.dtype)
