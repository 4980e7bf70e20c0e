"""What the runs of a pool are called, and how results are laid out over them."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from pangeo_fi.data.cf.labels import EXPERIMENT, MEMBER, MODEL
from pangeo_fi.features.fields import describe_run, run_labels


def names_a_run(coordinate: object) -> bool:
    """Whether a coordinate holds a model, a member or an experiment."""
    return coordinate in (*MODEL, *MEMBER, *EXPERIMENT)


@dataclasses.dataclass(frozen=True)
class RunsAndYears:
    """The two axes of pooled arrays. The runs may have come over several dimensions, which `run` goes through."""

    runs: xr.DataArray
    """An array with the dimensions and coordinates that the runs came with. Its values mean nothing."""
    years: np.ndarray

    @functools.cached_property
    def labels(self) -> list[dict[str, Any]]:
        """The coordinates of each run."""
        found = []
        for position in np.ndindex(self.runs.shape):
            labels = run_labels(self.runs, dict(zip(map(str, self.runs.dims), position, strict=True)))
            if any(map(names_a_run, labels)):
                labels.pop("run", None)  # it only joins the others
            found.append(labels)
        return found

    def names(self, *without: Sequence[str]) -> np.ndarray:
        """Each run's labels as one text. Leave out some kinds, such as `EXPERIMENT`, and related runs share a name."""
        left_out = {key for kind in without for key in kind}
        keys = [key for key in self.labels[0] if key in self.runs.dims or names_a_run(key)]
        keys = [key for key in keys if key not in left_out]
        return np.array([".".join(str(labels[key]) for key in keys) for labels in self.labels])

    @property
    def models(self) -> np.ndarray:
        """The model of each run. Runs that do not name one are told apart by all but member and experiment."""
        for key in self.labels[0]:
            if key in MODEL:
                return np.array([str(labels[key]) for labels in self.labels])
        return self.names(MEMBER, EXPERIMENT)

    def describe(self, variable: str, runs: Sequence[int] | np.ndarray) -> str:
        """A variable and the first of some runs, for messages."""
        first = describe_run(variable, self.labels[runs[0]])
        return first if len(runs) == 1 else f"{first} and {len(runs) - 1} more runs"

    def labelled(self, values: np.ndarray, **attrs: Any) -> xr.DataArray:
        """Values over `(run,)` or `(run, year)`, with the runs laid out as they came."""
        shaped = values.reshape(self.runs.shape + values.shape[1:])
        if values.ndim == 1:
            return xr.DataArray(shaped, self.runs.coords, self.runs.dims, attrs=attrs)
        labelled = xr.DataArray(shaped, self.runs.coords, (*self.runs.dims, "year"), attrs=attrs)
        return labelled.assign_coords(year=self.years)


def unlabelled(array: xr.DataArray) -> tuple[RunsAndYears, np.ndarray]:
    """The reverse of `RunsAndYears.labelled`: the axes of an array, and its `(run, year)` values."""
    array = array.transpose(..., "year")
    axes = RunsAndYears(array.isel(year=0, drop=True), array["year"].values)
    return axes, array.values.reshape(-1, array.sizes["year"])
