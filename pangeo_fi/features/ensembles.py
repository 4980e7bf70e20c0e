"""Which runs are members of one ensemble. Runs of different models or forcings are not."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import xarray as xr

from pangeo_fi.data.cf.labels import MEMBER
from pangeo_fi.errors import unknown
from pangeo_fi.features.fields import Run, each_run, run_labels


class Ensemble(NamedTuple):
    """Runs that differ in nothing but their member."""

    labels: dict[str, Any]
    """What they share, such as the model and the experiment."""
    runs: list[Run]


def ensembles_of(obj: xr.Dataset, sizes: Mapping[str, int], members: str | None = None) -> list[Ensemble]:
    """Group the runs along the dimensions `sizes`, by the coordinates of `obj`.

    `members` names the members' dimension, or a coordinate where runs that fill no rectangle lie along one dimension.
    Any usual name is found without it.
    """
    dim_of = {str(name): str(coord.dims[0]) for name, coord in obj.coords.items() if coord.ndim == 1}
    dim_of = {name: dim for name, dim in dim_of.items() if dim in sizes} | {dim: dim for dim in sizes}
    if members is not None and members not in dim_of:
        raise unknown("run dimension", members, dim_of)
    member = members or next((name for name in MEMBER if name in dim_of), None)

    # A dimension without labels only counts the runs, so it tells them apart only if nothing else lies along it.
    described = {dim for name, dim in dim_of.items() if name != dim}
    ignored = {dim for dim in described if dim not in obj.coords}
    if member in sizes:
        ignored |= {name for name, dim in dim_of.items() if dim == member}
    elif member is not None:
        ignored |= {member}
        dim = dim_of[member]
        if dim == "run" or obj[dim].dtype.kind in "iu":  # it names single runs, where another would name models
            ignored |= {dim}

    groups: dict[tuple[Any, ...], Ensemble] = {}
    for run in each_run(sizes):
        labels = {name: label for name, label in run_labels(obj, run).items() if name not in ignored}
        key = tuple(run.values()) if member is None else tuple(map(str, labels.values()))
        groups.setdefault(key, Ensemble(labels, [])).runs.append(run)
    return list(groups.values())
