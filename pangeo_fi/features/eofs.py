"""Empirical orthogonal functions of a field, and the way from fields to scores and back."""

import functools
from collections.abc import Callable, Mapping, Sequence
from numbers import Integral

import numpy as np
import xarray as xr

from pangeo_fi.cluster.progress import track
from pangeo_fi.cluster.tasks import call, stream
from pangeo_fi.data.grid.matching import at_cells_of
from pangeo_fi.errors import InputError
from pangeo_fi.features.decomposition import Basis, decompose, projection
from pangeo_fi.features.fields import Run, coords_over, each_run, run_sizes, stack
from pangeo_fi.features.reading import Field
from pangeo_fi.features.weights import Weights, cell_weights

TOLERANCE = 1e-5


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
        with no values; `singular_values(mode)`; `variance_fraction(mode)`; and the `mean` and `weights` that were used.
        Run dimensions come first. With `pool`, only the scores have them.
    """
    if not isinstance(da, xr.DataArray):
        raise InputError(f"`eofs` takes one variable, such as z['T050'], not a {type(da).__name__}.")
    if not isinstance(modes, Integral) or modes < 1 or not 0 < tolerance < 1:
        raise InputError(
            f"`modes` is a whole number from 1 and `tolerance` is between 0 and 1, not {modes!r} and {tolerance!r}."
        )
    field, values = Field(da), cell_weights(da, weights)
    sizes = run_sizes([da])

    def one(run: Run | None) -> xr.Dataset:
        summary, basis = field.reduce(run, decompose, values, bool(center), int(modes), tolerance, [Basis(field.space)])
        return as_eofs(summary, basis)

    if pool:
        pooled = call(one, None)
        scores = pooled["scores"].values.reshape(*sizes.values(), da.sizes[field.time], -1)
        result = pooled.drop_vars("scores").assign(scores=((*sizes, "time", "mode"), scores))
    else:
        result = stack(over_runs(one, sizes, f"EOFs of {da.name or 'the field'}"), sizes)
    if not result["weights"].any():
        raise InputError(f"{da.name or 'The field'} has no values in any cell whose weight is above zero.")
    return labelled(result, field)


def over_runs(function: Callable[[Run], xr.Dataset], sizes: Mapping[str, int], label: str) -> Sequence[xr.Dataset]:
    """`function` of each run, with a few runs in flight at a time."""
    runs = list(each_run(sizes))
    return list(track(stream(functools.partial(call, function), runs), label, len(runs)))


def as_eofs(summary: xr.Dataset, basis: xr.Dataset) -> xr.Dataset:
    """The variables of `eofs`, from what `decompose` gives for one run."""
    loadings, weights = basis["loadings"].variable, basis["weights"].variable
    return xr.Dataset(
        {
            "patterns": loadings * np.sqrt(weights).astype(loadings.dtype),
            "scores": summary["scores"].variable.where(summary["present"].variable > 0),
            **{name: summary[name].variable for name in ("singular_values", "variance_fraction")},
            "mean": basis["mean"].variable,
            "weights": weights,
        }
    )


def labelled(result: xr.Dataset, field: Field) -> xr.Dataset:
    """Drop the modes that exist in no run, and add the field's coordinates and units."""
    exists = (result["singular_values"] > 0).any([dim for dim in result["singular_values"].dims if dim != "mode"])
    count = max(int(exists.sum()), 1)
    result = result.isel(mode=slice(count)).rename_dims({"time": field.time} if field.time != "time" else {})
    units = field.da.attrs.get("units", "")
    for name, long_name, unit in [
        ("patterns", "EOF pattern", "1"),
        ("scores", "EOF score", units),
        ("singular_values", "singular value", units),
        ("variance_fraction", "fraction of variance explained", "1"),
        ("mean", "mean that was removed", units),
        ("weights", "weight of the cell", "1"),
    ]:
        result[name].attrs = {"long_name": long_name, "units": unit}
    result = result.assign_coords(coords_over(field.da, field.da.dims)).assign_coords(mode=np.arange(1, count + 1))
    return result.assign_attrs(variable=str(field.da.name or ""))


def project(e: xr.Dataset, da: xr.DataArray) -> xr.DataArray:
    """The scores of every run and time of `da` on the one set of EOFs in `e`. A time with no values gets NaN."""
    field = Field(da)
    order = ("mode", *field.space)
    if set(e["patterns"].dims) != set(order):
        raise InputError(f"The EOFs span {e['patterns'].dims}, but {da.name or 'the field'} spans {field.space}.")
    loadings, weights, mean = (
        at_cells_of(da, part, "The set of EOFs").transpose(*order, missing_dims="ignore").values
        for part in (_loadings(e), e["weights"], e["mean"])
    )
    (summary,) = field.reduce(None, projection, loadings, weights, mean, [])
    dims = (*field.runs, field.time)
    scores = summary["scores"].where(summary["present"] > 0).values.reshape(*(da.sizes[dim] for dim in dims), -1)
    return xr.DataArray(scores, coords_over(da, dims), (*dims, "mode"), "scores", e["scores"].attrs).assign_coords(
        mode=e["mode"].variable
    )


def reconstruct(e: xr.Dataset, scores: xr.DataArray) -> xr.DataArray:
    """The fields that `scores` stand for, in the input's units. They may hold only the first modes."""
    return xr.dot(scores, _loadings(e), dim="mode", optimize=True) + e["mean"]


def _loadings(e: xr.Dataset) -> xr.DataArray:
    return e["patterns"] / np.sqrt(e["weights"].where(e["weights"] > 0))
