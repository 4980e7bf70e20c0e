"""Which runs of a result are members of one ensemble. Runs of different models or forcings are not."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import xarray as xr

from pangeo_fi.analyses.members import MEMBER_DIMS
from pangeo_fi.errors import unknown
from pangeo_fi.features.fields import coords_over, each_run, run_labels


class Ensembles:
    """The runs of a result of `stzfi` or `pathway`, in sets that differ by their member alone."""

    def __init__(self, result: xr.Dataset, members: str | None = None) -> None:
        dims = [str(dim) for dim in result["importance"].dims if dim not in ("feature", "time")]
        along = {str(name): str(c.dims[0]) for name, c in result.coords.items() if c.ndim == 1 and c.dims[0] in dims}
        along |= {dim: dim for dim in dims}
        if members is not None and members not in along:
            raise unknown("run dimension", members, along)
        self._member = members or next((name for name in MEMBER_DIMS if name in along), None)
        self._dim = along.get(self._member or "")
        self._parts: list[Any] = []
        heads = result.drop_dims(["feature", "time"]).coords.to_dataset()
        if self._dim and self._dim == self._member:
            heads = heads.drop_dims(self._dim, errors="ignore")
        elif self._dim:  # runs that fill no rectangle lie along one dimension, with their labels as coordinates
            heads = heads.drop_vars([self._member, self._dim], errors="ignore")
            others = [heads[name].values.tolist() for name in heads.coords if along.get(str(name)) == self._dim]
            keys = [tuple(labels[at] for labels in others) for at in range(result.sizes[self._dim])]
            self._parts = [[at for at, other in enumerate(keys) if other == key] for key in dict.fromkeys(keys)]
            heads = heads.isel({self._dim: [part[0] for part in self._parts]}, missing_dims="ignore")
        self.sizes = {dim: result.sizes[dim] for dim in dims if dim != self._dim or self._parts}
        if self._dim and self._parts:
            self.sizes[self._dim] = len(self._parts)
        self.coords = coords_over(heads, self.sizes)
        self._result, self._runs = result, list(each_run(self.sizes))
        self.labels = [labels_of(heads, run) for run in self._runs]

    def values(self, at: int, name: str) -> np.ndarray:
        """A variable of one ensemble, over (feature, member, …, time)."""
        variable = self._result.variables[name]
        variable = variable.isel(self._positions(at))
        if self._dim is None:
            return variable.transpose("feature", ..., "time").values[:, None]
        return variable.transpose("feature", self._dim, ..., "time").values

    def members(self, at: int) -> list[Any]:
        """The labels of the members of one ensemble."""
        if self._dim is None:
            return [None]
        return self._result[self._member].values[self._positions(at).get(self._dim, slice(None))].tolist()

    def _positions(self, at: int) -> dict[Hashable, Any]:
        return {dim: self._parts[i] if dim == self._dim else i for dim, i in self._runs[at].items()}


def labels_of(heads: xr.Dataset, run: Any) -> dict[str, Any]:
    """What sets an ensemble apart from the others."""
    labels = run_labels(heads, run)
    labelled = {c.dims[0] for name, c in heads.coords.items() if c.ndim == 1 and name != c.dims[0]} - set(heads.coords)
    return {name: label for name, label in labels.items() if name not in labelled and name != "target_units"}
