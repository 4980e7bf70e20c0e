"""What every reduction of a field asks first: its time dimension, its runs, its precision and where it is."""

import itertools
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from pangeo_fi.data.grid import axis_name, run_dims, space_dims
from pangeo_fi.errors import InputError

Run = Mapping[str, int]
"""A position along each run dimension."""

_SAME_PLACE = 1e-3  # degrees


def time_dim(da: xr.DataArray) -> str:
    for dim in ("time", "year"):
        if da.sizes.get(dim):
            return dim
    raise InputError(
        f"{da.name or 'The field'} has no times: its dimensions are {dict(da.sizes)}. Open it with `open_fields`, "
        "name its time dimension 'time', or select a period that it covers."
    )


def in_memory(da: xr.DataArray) -> bool:
    return da.chunks is None and da.variable._in_memory


def precision(dtype: np.dtype) -> type[np.floating]:
    """float32 stays float32, which halves the memory and the time. Everything else is float64."""
    return np.float32 if dtype.kind == "f" and dtype.itemsize <= 4 else np.float64


def run_sizes(fields: Iterable[xr.DataArray]) -> dict[str, int]:
    """The run dimensions of any of the fields. A field that lacks one serves every run along it."""
    return {dim: field.sizes[dim] for field in fields for dim in run_dims(field)}


def each_run(sizes: Mapping[str, int]) -> Iterator[Run]:
    return (dict(zip(sizes, at, strict=True)) for at in itertools.product(*map(range, sizes.values())))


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


def on_grid_of(field: xr.DataArray, other: xr.DataArray, what: str) -> xr.DataArray:
    """`other` with its cells in the order of those of `field`. Positions may differ by rounding."""

    def problem() -> InputError:
        return InputError(
            f"{what} is not on the grid of {field.name or 'the field'}: {_grid(other)} against {_grid(field)}. "
            "Put both on one grid, with `regrid` if need be."
        )

    for dim in set(space_dims(field)) & set(other.dims):
        if dim in field.xindexes and dim in other.xindexes and not other.indexes[dim].equals(field.indexes[dim]):
            near: dict[str, Any] = (
                {"method": "nearest", "tolerance": _SAME_PLACE} if field[dim].dtype.kind == "f" else {}
            )
            try:
                other = (
                    other.sortby(dim).sel({dim: field[dim].values}, **near).assign_coords({dim: field[dim].variable})
                )
            except (KeyError, ValueError, TypeError):
                raise problem() from None
        if other.sizes[dim] != field.sizes[dim]:
            raise problem()
    for axis in ("latitude", "longitude"):
        ours, theirs = (da.coords.variables.get(axis_name(da, axis)) for da in (field, other))
        if ours is not None and theirs is not None:
            if set(ours.dims) != set(theirs.dims):
                raise problem()
            if (np.abs(ours.values - theirs.transpose(*ours.dims).values) > _SAME_PLACE).any():
                raise problem()
    return other


def _grid(da: xr.DataArray) -> str:
    def extent(dim: str) -> str:
        return f" from {da[dim].values[0]} to {da[dim].values[-1]}" if dim in da.coords else ""

    return ", ".join(f"{da.sizes[dim]} {dim}{extent(dim)}" for dim in space_dims(da)) or "no cells"


def stack(results: Sequence[xr.Dataset], sizes: Mapping[str, int]) -> xr.Dataset:
    """The unlabelled results of `each_run` as one, run dimensions first. Shorter ones are padded with zeros."""
    variables = {}
    for name, first in results[0].variables.items():
        parts = [result.variables[name].values for result in results]
        shape = tuple(map(max, zip(*(part.shape for part in parts), strict=True)))
        whole = np.zeros((len(parts), *shape), np.result_type(*{part.dtype for part in parts}))
        for at, part in enumerate(parts):
            whole[at, ...][tuple(map(slice, part.shape))] = part
        variables[name] = xr.Variable((*sizes, *first.dims), whole.reshape((*sizes.values(), *shape)), first.attrs)
    return xr.Dataset(variables)
