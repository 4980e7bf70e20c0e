"""Empirical orthogonal functions of a field, and the way from fields to scores and back."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
import xarray as xr
from dask.delayed import Delayed

from pangeo_fi.cluster.runs import Run, map_runs
from pangeo_fi.data.grid.matching import at_cells_of
from pangeo_fi.errors import InputError
from pangeo_fi.features.coverage import gaps, is_absent
from pangeo_fi.features.decomposition import TOLERANCE, Basis, decompose, projection
from pangeo_fi.features.fields import coords_over, run_sizes, stack, time_dim
from pangeo_fi.features.slabs.field import Field
from pangeo_fi.features.weights import Weights, cell_weights


def eofs(
    da: xr.DataArray,
    modes: int = 20,
    weights: Weights = "area",
    center: bool = True,
    *,
    pool: bool = False,
    tolerance: float = TOLERANCE,
) -> xr.Dataset:
    """The leading EOFs of each run of a field (Eq. 3 and 4 of Ries et al. 2025), without holding the field in memory.

    They are the SVD of ``(da - mean) * sqrt(weights)``, with the weights scaled to mean 1 over the valid cells. The
    sign of a mode makes its loading of largest magnitude positive. A value that is missing counts as the mean.

    Args:
        da: A field or a series, lazy or in memory.
        modes: How many to find. The result has fewer if fewer exist.
        weights: "area", None or a DataArray over the cells.
        center: Remove each cell's mean.
        pool: Take the times of all runs as samples of one set of EOFs.
        tolerance: The largest residual of a mode, against its variance. Singular values are at least this close.

    Returns:
        `patterns(mode, *space)`, of unit length and NaN where a cell has no values; `scores(time, mode)`, NaN at times
        that are gaps; `singular_values(mode)`; `variance_fraction(mode)`; and the `mean` and `weights` that were used.
        Run dimensions come first. With `pool`, only the scores have them.
    """
    if not isinstance(da, xr.DataArray):
        raise InputError(f"`eofs` takes one variable, such as z['T050'], not a {type(da).__name__}.")
    if not isinstance(modes, Integral) or modes < 1 or not 0 < tolerance < 1:
        raise InputError(
            f"`modes` is a whole number from 1 and `tolerance` is between 0 and 1, not {modes!r} and {tolerance!r}."
        )
    field, sizes = Field(da), run_sizes([da])
    title = f"EOFs of {da.name or 'the field'}"
    statistics = [Basis(field.space)]
    settings = (cell_weights(da, weights), int(modes), statistics, bool(center), tolerance)

    if pool:
        summary, basis = _pooled(field, title, decompose, *settings)
        shared = [as_eofs(summary, basis)]
        _require_values(shared, da)
        scores = xr.Variable((*sizes, "time", "mode"), _pooled_scores(summary, field))
        result = stack(shared, {}).drop_vars("scores").assign(scores=scores)
        return labelled(result, da)

    def build(run: Run) -> Delayed:
        return field.reduce(run, decompose, field.coverage, *settings)

    by_run = map_runs(build, sizes, title, run_bytes=field.bytes_held(), finish=lambda pieces: as_eofs(*pieces))
    _require_values(by_run, da)
    return labelled(stack(by_run, sizes), da)


def _require_values(by_run: Sequence[xr.Dataset | None], da: xr.DataArray) -> None:
    """Refuse a field that gave EOFs in no run."""
    if not any(run is not None and run["weights"].any() for run in by_run):
        raise InputError(f"{da.name or 'The field'} has no values in any cell whose weight is above zero.")


def _pooled(field: Field, title: str, function: Any, *args: Any) -> list[xr.Dataset]:
    """What a function of `decomposition` gives for all the runs of a field as one."""

    def build(_: Run) -> Delayed:
        return field.reduce_pooled(function, field.coverage._replace(month=None), *args)

    return map_runs(build, {}, title, run_bytes=field.bytes_held(pooled=True))[0]


def _pooled_scores(summary: xr.Dataset, field: Field) -> np.ndarray:
    """The scores of pooled runs, taken apart again over (*runs, time, mode), with NaN at times that have no values."""
    has_values = summary["present"].values > 0
    scores = np.where(has_values[:, None], summary["scores"].values, np.nan)
    runs_and_times = [field.da.sizes[dim] for dim in (*field.runs, field.time)]
    return scores.reshape(*runs_and_times, -1)


def as_eofs(summary: xr.Dataset, basis: xr.Dataset) -> xr.Dataset | None:
    """The variables of `eofs`, from what `decompose` gives for one run, or None if the run is absent."""
    if is_absent(summary):
        return None
    loadings, weights = basis["loadings"].variable, basis["weights"].variable
    scores = np.where(gaps(summary)[:, None], np.nan, summary["scores"].values)
    return xr.Dataset(
        {
            "patterns": loadings * np.sqrt(weights).astype(loadings.dtype),
            "scores": (("time", "mode"), scores),
            "singular_values": summary["singular_values"].variable,
            "variance_fraction": summary["variance_fraction"].variable,
            "mean": basis["mean"].variable,
            "weights": weights,
        }
    )


def labelled(result: xr.Dataset, da: xr.DataArray) -> xr.Dataset:
    """Drop the modes that exist in no run, and add the field's coordinates and units."""
    singular_values = result["singular_values"].values.reshape(-1, result.sizes["mode"])
    exists = (singular_values > 0).any(axis=0)
    count = max(int(exists.sum()), 1)
    result = result.isel(mode=slice(count))
    if time_dim(da) != "time":
        result = result.rename_dims(time=time_dim(da))
    units = da.attrs.get("units", "")
    for name, long_name, unit in [
        ("patterns", "EOF pattern", "1"),
        ("scores", "EOF score", units),
        ("singular_values", "singular value", units),
        ("variance_fraction", "fraction of variance explained", "1"),
        ("mean", "mean that was removed", units),
        ("weights", "weight of the cell", "1"),
    ]:
        result[name].attrs = {"long_name": long_name, "units": unit}
    result = result.assign_coords(coords_over(da, da.dims)).assign_coords(mode=np.arange(1, count + 1))
    return result.assign_attrs(variable=str(da.name or ""))


def project(e: xr.Dataset, da: xr.DataArray) -> xr.DataArray:
    """The scores of every run and time of `da` on the one set of EOFs in `e`. A time with no values gets NaN."""
    field = Field(da)
    order = ("mode", *field.space)
    if set(e["patterns"].dims) != set(order):
        raise InputError(f"The EOFs span {e['patterns'].dims}, but {da.name or 'the field'} spans {field.space}.")
    parts = {"loadings": _loadings(e), "weights": e["weights"], "mean": e["mean"]}
    on_grid = {name: at_cells_of(da, part, "The set of EOFs").variable for name, part in parts.items()}
    basis = xr.Dataset(on_grid).transpose(*order).compute()
    title = f"Scores of {da.name or 'the field'}"
    center = True
    (summary,) = _pooled(field, title, projection, basis, [], center)

    dims = (*field.runs, field.time)
    values = _pooled_scores(summary, field)
    scores = xr.DataArray(values, coords=coords_over(da, dims), dims=(*dims, "mode"), name="scores")
    return scores.assign_coords(mode=e["mode"].variable).assign_attrs(e["scores"].attrs)


def reconstruct(e: xr.Dataset, scores: xr.DataArray) -> xr.DataArray:
    """The fields that `scores` stand for, in the input's units. They may hold only the first modes."""
    return xr.dot(scores, _loadings(e), dim="mode", optimize=True) + e["mean"]


def _loadings(e: xr.Dataset) -> xr.DataArray:
    """The patterns without their weighting: the field that one unit of each score stands for."""
    weights = e["weights"].where(e["weights"] > 0)
    return e["patterns"] / np.sqrt(weights)
