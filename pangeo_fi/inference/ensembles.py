"""The variables of a result, one ensemble at a time."""

from typing import Any

import numpy as np
import xarray as xr

from pangeo_fi.features.ensembles import ensembles_of
from pangeo_fi.features.fields import Run, coords_over, run_labels


class Ensembles:
    """The runs of a result of `stzfi` or `pathway`, in sets that differ by their member alone.

    Each target and each lead is a set of its own. `sizes` and `coords` are those of the sets, and `labels` has an entry
    for each. A member that is absent from an array of models and members is in none.
    """

    def __init__(self, result: xr.Dataset, members: str | None = None) -> None:
        self.result = result
        importance = result["importance"]
        run_sizes = {str(dim): size for dim, size in importance.sizes.items() if dim not in ("feature", "time")}
        heads = xr.Dataset(coords=coords_over(result, run_sizes))
        groups = ensembles_of(heads.drop_vars("target_units", errors="ignore"), run_sizes, members)
        self.labels = [group.labels for group in groups]

        # A set stands where its first run does. What tells its runs apart is left out of the coordinates.
        shared = {*self.labels[0], "target_units"}
        self._own = [name for name, coord in heads.coords.items() if coord.ndim and name not in shared]
        firsts = {dim: sorted({group.runs[0][dim] for group in groups}) for dim in run_sizes}
        heads = heads.drop_vars(self._own)
        self.sizes = {dim: len(firsts[dim]) for dim in run_sizes if len(firsts[dim]) > 1 or dim in heads.dims}
        self.coords = coords_over(heads.isel(firsts, missing_dims="ignore"), self.sizes)

        present = importance.variable.notnull().any(["feature", "time"])
        self._runs = [[run for run in group.runs if present.isel(run).item()] for group in groups]

    def __len__(self) -> int:
        return len(self._runs)

    def count(self, at: int) -> int:
        """The members of one ensemble."""
        return len(self._runs[at])

    def values(self, at: int, name: str) -> np.ndarray:
        """A variable of one ensemble that has members, over (member, feature, ...)."""
        variable = self.result.variables[name].transpose(..., *_inner_dims(self.result.variables[name]))
        return np.stack([variable.isel(run, missing_dims="ignore").values for run in self._runs[at]])

    def members(self, at: int) -> list[Any]:
        """What tells the members of one ensemble apart: their labels, or else their positions."""
        labels = [run_labels(self.result, run) for run in self._runs[at]]
        return [tuple(value for name, value in one.items() if name not in (*self.labels[at], "run")) for one in labels]


def labels_of(obj: xr.Dataset, run: Run) -> dict[str, Any]:
    """What a run is called, without its position along a dimension that other coordinates name."""
    obj = obj.drop_vars("target_units", errors="ignore")
    named = {coord.dims[0] for coord in obj.coords.values() if coord.ndim == 1}
    return {name: label for name, label in run_labels(obj, run).items() if name in obj.coords or name not in named}


def _inner_dims(variable: xr.Variable) -> list[str]:
    order = ("feature", "surrogate", "link_draw", "link_season", "time", "lat", "region")
    return [dim for dim in order if dim in variable.dims]
