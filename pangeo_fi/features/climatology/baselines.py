"""Pairing each run with its baseline."""

from typing import Any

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
            (partner,) = _partners(field.expand_dims(dim), baseline, dim)
            baseline = baseline.isel({dim: partner})
        else:
            raise InputError(
                f"The baseline of {name} has {baseline.sizes[dim]} runs along {dim!r}, which {name} lacks. Select one, "
                "or give both the same dimension."
            )
    return baseline


def _partners(field: xr.DataArray, baseline: xr.DataArray, dim: str) -> list[int]:
    """For each run of the field along `dim`, the position of the baseline's run that has the same label."""
    coords = _pairing_coords(field, baseline, dim)
    field_labels = _labels(field, dim, coords)
    baseline_labels = _labels(baseline, dim, coords)
    position_of = {label: position for position, label in enumerate(baseline_labels)}

    unpaired = [label for label in field_labels if label not in position_of]
    has_repeats = len(position_of) < len(baseline_labels)
    unlabelled_and_unequal = not coords and len(field_labels) != len(baseline_labels)
    if unpaired or has_repeats or unlabelled_and_unequal:
        verb = "has" if len(unpaired) == 1 else "have"
        raise InputError(
            f"The runs of {field.name or 'the field'} cannot be paired with the baseline along {dim!r}: "
            f"{', '.join(unpaired or field_labels)} {verb} no single partner among the baseline's "
            f"{', '.join(baseline_labels)}. Give both the same members. A baseline without {dim!r} serves all."
        )
    return [position_of[label] for label in field_labels]


def _pairing_coords(field: xr.DataArray, baseline: xr.DataArray, dim: str) -> list[Any]:
    """The coordinates by which runs are paired along `dim`. With none, they are paired in order.

    The labels of `run` may include the experiment, so the others along it, such as model and member, come first.
    """
    shared = [name for name, coord in field.coords.items() if coord.dims == (dim,) and name in baseline.coords]
    if dim == "run":
        descriptive = [name for name in shared if name != "run" and name not in EXPERIMENT]
        if descriptive:
            return descriptive
    return [dim] if dim in shared else []


def _labels(da: xr.DataArray, dim: str, coords: list[Any]) -> list[str]:
    """A label for each run along `dim`: its values of `coords` joined by dots, or else its position."""
    if not coords:
        return [str(position) for position in range(da.sizes[dim])]
    columns = [da[name].values for name in coords]
    return [".".join(map(str, values)) for values in zip(*columns, strict=True)]
