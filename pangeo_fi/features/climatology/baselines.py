"""Pairing each run with its baseline."""

from typing import Any

import numpy as np
import xarray as xr

from pangeo_fi.data.cf.labels import EXPERIMENT
from pangeo_fi.data.cf.units import convert
from pangeo_fi.data.grid.axes import run_dims, space_dims
from pangeo_fi.data.grid.matching import at_cells_of
from pangeo_fi.errors import InputError


def paired(field: xr.DataArray, baseline: xr.DataArray) -> xr.DataArray:
    """The baseline in the units, on the grid and with the runs of `field`. Run dimensions that it lacks stay absent.

    A baseline is meant to differ in its experiment, so that label is not paired.
    """
    name = field.name or "the field"
    if set(space_dims(baseline)) != set(space_dims(field)):
        raise InputError(
            f"The baseline of {name} spans {space_dims(baseline)}, and {name} itself {space_dims(field)}. Put both on "
            "one grid, with `regrid` if need be."
        )
    baseline = at_cells_of(field, baseline, "The baseline")
    if field.attrs.get("units") and baseline.attrs.get("units"):
        baseline = convert(baseline, field.attrs["units"])
    for dim in run_dims(baseline):
        if baseline.sizes[dim] == 1 and (dim in EXPERIMENT or dim not in field.dims):
            baseline = baseline.isel({dim: 0})
        elif dim in field.dims:
            baseline = baseline.isel({dim: _partners(field, baseline, dim)})
        elif dim in field.coords:  # one member, taken from an ensemble
            baseline = baseline.isel({dim: _partners(field.expand_dims(dim), baseline, dim)[0]})
        else:
            raise InputError(
                f"The baseline of {name} has {baseline.sizes[dim]} runs along {dim!r}, which {name} lacks. Select one, "
                "or give both the same dimension."
            )
    return baseline


def _partners(field: xr.DataArray, baseline: xr.DataArray, dim: str) -> list[int]:
    along = [name for name, coord in field.coords.items() if coord.dims == (dim,) and name in baseline.coords]
    keys = [name for name in along if name != "run" and name not in EXPERIMENT] if dim == "run" else []
    keys = keys or [name for name in along if name == dim]
    ours, theirs = _labels(field, dim, keys), _labels(baseline, dim, keys)
    position = {label: at for at, label in enumerate(theirs)}
    unpaired = [label for label in ours if label not in position]
    if unpaired or len(position) < len(theirs) or (not keys and len(ours) != len(theirs)):
        raise InputError(
            f"The runs of {field.name or 'the field'} cannot be paired with the baseline along {dim!r}: "
            f"{', '.join(unpaired or ours)} {'has' if len(unpaired) == 1 else 'have'} no single partner among the "
            f"baseline's {', '.join(theirs)}. Give both the same members. A baseline without {dim!r} serves all."
        )
    return [position[label] for label in ours]


def _labels(da: xr.DataArray, dim: str, keys: list[Any]) -> list[str]:
    columns = [da[key].values for key in keys] or [np.arange(da.sizes[dim])]
    return [".".join(map(str, values)) for values in zip(*columns, strict=True)]
