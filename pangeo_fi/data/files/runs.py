"""Stacking independent runs along new dimensions."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import dask.array
import xarray as xr

from pangeo_fi.data.cf import provenance
from pangeo_fi.data.files.combine import common_attrs, fields_of, shared_times, side_by_side
from pangeo_fi.data.files.splice import like
from pangeo_fi.errors import InputError


def stack_runs(runs: Sequence[xr.Dataset], labels: Sequence[Mapping[str, Any]], squeeze: bool = True) -> xr.Dataset:
    """One Dataset of tidy runs, over the times they share. Nothing is padded.

    Runs that fill a rectangle get a dimension per key of `labels`. Otherwise they lie along `run`, with the keys as
    its coordinates. With `squeeze`, a key that has one value is a scalar coordinate.
    """
    names = [".".join(map(str, label.values())) for label in labels]
    if len(set(names)) < len(names):
        raise InputError(f"Two runs have the label {max(names, key=names.count)!r}. Give each its own.")
    variables = list(dict.fromkeys(name for run in runs for name in run.data_vars))
    for run, name in zip(runs, names, strict=True):
        if absent := [str(variable) for variable in variables if variable not in run]:
            raise InputError(
                f"The run {name} ({provenance.location(run)}) lacks {', '.join(absent)}. Leave it out, or choose "
                "`variables` that every run has."
            )
    values = {key: list(dict.fromkeys(label[key] for label in labels)) for key in labels[0]}
    dims = [key for key in values if len(values[key]) > 1 or not squeeze]
    runs = [run.isel({key: 0 for key in dims if run.sizes.get(key) == 1}, drop=True) for run in runs]
    for key in (key for key in dims if key in runs[0].dims):
        raise InputError(f"{provenance.location(runs[0])} already has a dimension {key!r} to stack runs along.")
    coords: dict[Any, Any] = {key: values[key] if key in dims else values[key][0] for key in values}
    place = {tuple(label[key] for key in dims): index for index, label in enumerate(labels)}
    cells = list(itertools.product(*(values[key] for key in dims)))
    if len(cells) == len(runs):
        order, shape = [place[cell] for cell in cells], [len(values[key]) for key in dims]
    else:
        coords |= {key: ("run", [label[key] for label in labels]) for key in dims}
        coords["run"] = [".".join(str(label[key]) for key in dims) for label in labels]
        order, shape, dims = list(range(len(runs))), [len(runs)], ["run"]
    by_run = [{field.name: field for field in fields_of(run)} for run in runs]
    stacked = []
    for variable in variables:
        fields = shared_times([own[variable] for own in by_run], [f"run {name}" for name in names])
        first = fields[0]
        arrays = [like(fields[index], first).data for index in order]
        for size in reversed(shape):
            arrays = [dask.array.stack(arrays[start : start + size]) for start in range(0, len(arrays), size)]
        attrs = first.attrs | provenance.joined(fields, labels)
        own = {name: coord for name, coord in first.coords.variables.items() if name not in coords}
        stacked.append(xr.DataArray(arrays[0], coords | own, [*dims, *first.dims], variable, attrs))
    return side_by_side(stacked).assign_attrs(common_attrs(run.attrs for run in runs))
