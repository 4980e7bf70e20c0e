"""Which runs of a result are members of one ensemble. Runs of different models or forcings are not."""

from typing import Any

import numpy as np
import xarray as xr

from pangeo_fi.data.cf.labels import MEMBER
from pangeo_fi.errors import unknown
from pangeo_fi.features.fields import Run, coords_over, each_run, run_labels


class Ensembles:
    """The runs of a result of `stzfi` or `pathway`, in sets that differ by their member alone.

    `sizes` and `coords` are those of the sets, and `labels` has an entry for each.
    """

    def __init__(self, result: xr.Dataset, members: str | None = None, required: bool = True) -> None:
        self.result = result
        self.sizes = {str(dim): n for dim, n in result["importance"].sizes.items() if dim not in ("feature", "time")}
        heads = xr.Dataset(coords=coords_over(result, self.sizes))
        along = {str(name): str(c.dims[0]) for name, c in heads.coords.items() if c.ndim == 1}
        along |= {dim: dim for dim in self.sizes}
        if required and members is not None and members not in along:
            raise unknown("run dimension", members, along)
        self._member = next((name for name in (members or "", *MEMBER) if name in along), "")
        self._dim, self._parts = along.get(self._member), []
        if self._dim == self._member:
            del self.sizes[self._member]
        elif self._dim:  # runs that fill no rectangle lie along one dimension, with their labels as coordinates
            heads = heads.drop_vars([self._member, self._dim], errors="ignore")
            others = [heads[name].values for name in heads.coords if along.get(str(name)) == self._dim]
            keys = [tuple(labels[at] for labels in others) for at in range(self.sizes[self._dim])]
            self._parts = [[at for at, other in enumerate(keys) if other == key] for key in dict.fromkeys(keys)]
            heads = heads.isel({self._dim: [part[0] for part in self._parts]}, missing_dims="ignore")
            self.sizes[self._dim] = len(self._parts)
        self.coords, self._runs = coords_over(heads, self.sizes), list(each_run(self.sizes))
        self.labels = [labels_of(heads, run) for run in self._runs]

    def __len__(self) -> int:
        return len(self._runs)

    def values(self, at: int, name: str) -> np.ndarray:
        """A variable of one ensemble, over (member, feature, surrogate, time) as far as it has them."""
        one = self.result.variables[name].isel(self._positions(at))
        values = one.transpose(..., "feature", "surrogate", "time", missing_dims="ignore").values
        return values if self._dim else values[None]

    def members(self, at: int) -> list[Any]:
        """The labels of the members of one ensemble."""
        if not self._dim:
            return [None]
        return self.result[self._member].values[self._positions(at).get(self._dim, slice(None))].tolist()

    def _positions(self, at: int) -> dict[str, Any]:
        return {dim: self._parts[i] if dim == self._dim else i for dim, i in self._runs[at].items()}


def labels_of(obj: xr.Dataset, run: Run) -> dict[str, Any]:
    """What a run is called, without its position along a dimension that other coordinates name."""
    obj = obj.drop_vars("target_units", errors="ignore")
    named = {coord.dims[0] for coord in obj.coords.values() if coord.ndim == 1}
    return {name: label for name, label in run_labels(obj, run).items() if name in obj.coords or name not in named}
