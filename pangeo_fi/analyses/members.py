"""The members of an ensemble: which dimension holds them, and how far they lie from each other."""

from collections.abc import Mapping

import numpy as np
import xarray as xr

from pangeo_fi.cluster.tasks import active_client, waiting_for
from pangeo_fi.data.grid import space_dims
from pangeo_fi.data.labels import MEMBER
from pangeo_fi.errors import InputError
from pangeo_fi.features.fields import in_memory
from pangeo_fi.features.weights import Weights, cell_weights


def member_dim(sizes: Mapping[str, int], what: str) -> str:
    """The run dimension that is named for members, or else the only one with several runs."""
    several = [dim for dim, size in sizes.items() if size > 1]
    found = [dim for dim in several if dim in MEMBER] or several
    if len(found) != 1:
        raise InputError(
            f"{what} needs two or more members along one dimension, such as 'member' or 'member_id'. The runs are "
            f"{dict(sizes) or 'a single one'}."
        )
    return found[0]


def replicate_rmse(da: xr.DataArray, dim: str, weights: Weights) -> xr.Variable:
    """The RMSE of each member as a forecast of each other, over (…, train, test, time). NaN for a member and itself."""
    space = space_dims(da)
    values = da.variable.transpose(..., dim, *space)
    whole = dict.fromkeys([dim, *space], -1)
    if not in_memory(da):
        values = values.chunk(dict.fromkeys(values.dims, 1) | {"time": "auto"} | whole)
    rmse = xr.apply_ufunc(
        _pairs,
        values,
        kwargs={
            "weights": np.broadcast_to(cell_weights(da, weights), [da.sizes[d] for d in space]),
            "axes": len(space),
        },
        input_core_dims=[[dim, *space]],
        output_core_dims=[["train", "test"]],
        dask="parallelized",
        output_dtypes=[float],
        dask_gufunc_kwargs={"output_sizes": dict.fromkeys(["train", "test"], da.sizes[dim])},
    )
    return waiting_for(active_client(), rmse.transpose(..., "train", "test", "time").compute)


def _pairs(values: np.ndarray, weights: np.ndarray, axes: int) -> np.ndarray:
    *lead, members = values.shape[: values.ndim - axes]
    result, weights = np.empty((*lead, members, members)), weights.ravel()
    for at in np.ndindex(*lead):
        rows = values[at].reshape(members, -1).astype(float)
        there = np.isfinite(rows)
        rows[~there] = 0
        squares, shared = (rows**2 * weights) @ there.T, (there * weights) @ there.T
        total = np.maximum(squares + squares.T - 2 * (rows * weights) @ rows.T, 0)
        result[at] = np.sqrt(total / np.where((shared > 0) & ~np.eye(members, dtype=bool), shared, np.nan))
    return result
