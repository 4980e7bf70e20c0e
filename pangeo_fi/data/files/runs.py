"""Stacking independent runs along new dimensions."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import dask.array
import xarray as xr

from pangeo_fi.data.cf import provenance
from pangeo_fi.data.files.combine import common_attrs, fields_of, shared_times, side_by_side
from pangeo_fi.data.files.splice import conformed
from pangeo_fi.errors import InputError

Labels = Mapping[str, Any]


class _Arrangement(NamedTuple):
    """Where the runs go along the new dimensions."""

    sizes: dict[str, int]
    coords: dict[Any, Any]
    order: list[int]
    """Which run comes at each position, with the last dimension changing fastest."""


def stack_runs(runs: Sequence[xr.Dataset], labels: Sequence[Labels], squeeze: bool = True) -> xr.Dataset:
    """One Dataset of tidy runs, over the times they share. Nothing is padded.

    Runs that fill a rectangle get a dimension per key of `labels`. Otherwise they lie along `run`, with the keys as
    its coordinates. With `squeeze`, a key that has one value is a scalar coordinate.
    """
    names = [".".join(map(str, label.values())) for label in labels]
    if len(set(names)) < len(names):
        raise InputError(f"Two runs have the label {max(names, key=names.count)!r}. Give each its own.")
    variables = _common_variables(runs, names)
    values = {key: list(dict.fromkeys(label[key] for label in labels)) for key in labels[0]}
    keys = [key for key in values if len(values[key]) > 1 or not squeeze]
    runs = [run.isel({key: 0 for key in keys if run.sizes.get(key) == 1}, drop=True) for run in runs]
    for key in keys:
        if key in runs[0].dims:
            raise InputError(f"{provenance.location(runs[0])} already has a dimension {key!r} to stack runs along.")
    arrangement = _arrange(labels, values, keys)

    fields_by_run = [{field.name: field for field in fields_of(run)} for run in runs]
    stacked = []
    for variable in variables:
        fields = shared_times([own[variable] for own in fields_by_run], [f"run {name}" for name in names])
        stacked.append(_stack(fields, arrangement).assign_attrs(provenance.joined(fields, labels)))
    return side_by_side(stacked).assign_attrs(common_attrs(run.attrs for run in runs))


def _common_variables(runs: Sequence[xr.Dataset], names: Sequence[str]) -> list[Any]:
    variables = list(dict.fromkeys(variable for run in runs for variable in run.data_vars))
    for run, name in zip(runs, names, strict=True):
        if absent := [str(variable) for variable in variables if variable not in run]:
            raise InputError(
                f"The run {name} ({provenance.location(run)}) lacks {', '.join(absent)}. Leave it out, or choose "
                "`variables` that every run has."
            )
    return variables


def _arrange(labels: Sequence[Labels], values: Mapping[str, list[Any]], keys: Sequence[str]) -> _Arrangement:
    """`values` are the distinct values of each label, and `keys` the labels that are to span dimensions."""
    coords: dict[Any, Any] = {key: values[key] if key in keys else values[key][0] for key in values}
    combinations = list(itertools.product(*(values[key] for key in keys)))
    if len(combinations) == len(labels):
        run_with = {tuple(label[key] for key in keys): index for index, label in enumerate(labels)}
        order = [run_with[combination] for combination in combinations]
        return _Arrangement({key: len(values[key]) for key in keys}, coords, order)
    coords |= {key: ("run", [label[key] for label in labels]) for key in keys}
    coords["run"] = [".".join(str(label[key]) for key in keys) for label in labels]
    return _Arrangement({"run": len(labels)}, coords, list(range(len(labels))))


def _stack(fields: Sequence[xr.DataArray], arrangement: _Arrangement) -> xr.DataArray:
    first = fields[0]
    arrays = [conformed(fields[index], first).data for index in arrangement.order]
    for size in reversed(arrangement.sizes.values()):
        arrays = [dask.array.stack(group) for group in itertools.batched(arrays, size, strict=True)]
    own_coords = {name: coord for name, coord in first.coords.variables.items() if name not in arrangement.coords}
    dims = [*arrangement.sizes, *first.dims]
    return xr.DataArray(arrays[0], arrangement.coords | own_coords, dims, first.name, first.attrs)
