"""What every reduction of a field asks first: its time dimension, its runs, its precision and where it is."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from pangeo_fi.cluster.runs import Run as Run
from pangeo_fi.cluster.runs import each_run as each_run
from pangeo_fi.data.grid.axes import run_dims
from pangeo_fi.errors import InputError


def time_dim(da: xr.DataArray) -> str:
    for dim in ("time", "year"):
        if da.sizes.get(dim):
            return dim
    raise InputError(
        f"{da.name or 'The field'} has no times: its dimensions are {dict(da.sizes)}. Open it with `open_fields`, "
        "name its time dimension 'time', or select a period that it covers."
    )


def in_memory(da: xr.DataArray) -> bool:
    """Whether the values are loaded. Those that xarray has left in their file are read anew by each selection."""
    if da.chunks is not None:
        return False
    corner = (slice(1),) * da.ndim
    return da.size == 0 or np.shares_memory(da.variable[corner].values, da.variable[corner].values)


def precision(dtype: np.dtype) -> type[np.floating]:
    """float32 stays float32, which halves the memory and the time. Everything else is float64."""
    return np.float32 if dtype.kind == "f" and dtype.itemsize <= 4 else np.float64


def run_sizes(fields: Iterable[xr.DataArray]) -> dict[str, int]:
    """The run dimensions of any of the fields. A field that lacks one serves every run along it."""
    return {dim: field.sizes[dim] for field in fields for dim in run_dims(field)}


def coords_over(obj: xr.DataArray | xr.Dataset, dims: Iterable[Hashable]) -> xr.Coordinates:
    """The coordinates that lie along `dims`, or along none, with their indexes."""
    inside = set(dims)
    variables = {name: coord for name, coord in obj.coords.variables.items() if set(coord.dims) <= inside}
    return xr.Coordinates(variables, {name: index for name, index in obj.xindexes.items() if name in variables})


def run_labels(obj: xr.DataArray | xr.Dataset, run: Run) -> dict[str, Any]:
    """What a run is called: the value of each coordinate along its dimensions, or else its position."""
    along = {str(name): c for name, c in obj.coords.variables.items() if c.ndim == 1 and c.dims[0] in run}
    return {**run, **{name: np.asarray(c.values[run[str(c.dims[0])]]).tolist() for name, c in along.items()}}


def describe_run(name: Hashable, labels: Mapping[str, Any]) -> str:
    listed = ", ".join(f"{dim}={label}" for dim, label in labels.items())
    return f"{name or 'the field'} ({listed})" if listed else str(name or "the field")


def stack(results: Sequence[xr.Dataset | None], sizes: Mapping[str, int]) -> xr.Dataset:
    """The unlabelled results of `each_run` as one, run dimensions first.

    Shorter results are padded with zeros. None stands for an absent run, whose floats are NaN and whose counts are 0.
    """
    if not sizes and results[0] is not None:
        return results[0]
    present = {number: result for number, result in enumerate(results) if result is not None}
    if not present:
        raise InputError("No run has values for all the variables: they are missing at every time and place.")
    absent = [number for number in range(len(results)) if number not in present]
    variables = {}
    for name, first in next(iter(present.values())).variables.items():
        parts = {number: result.variables[name].values for number, result in present.items()}
        shape: tuple[int, ...] = tuple(np.max([part.shape for part in parts.values()], axis=0).astype(int))
        dtype = np.result_type(*{part.dtype for part in parts.values()})
        whole: Any = np.zeros((len(results), *shape), dtype)
        for number, part in parts.items():
            whole[number, *map(slice, part.shape)] = part
        if dtype.kind == "f":
            whole[absent] = np.nan
        variables[name] = xr.Variable((*sizes, *first.dims), whole.reshape((*sizes.values(), *shape)), first.attrs)
    return xr.Dataset(variables)
