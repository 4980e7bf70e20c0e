"""The settings of an importance analysis, and the features that they make of the inputs."""

from collections.abc import Mapping
from typing import Any, Literal, Self

import numpy as np
import pydantic
from pydantic import Field

from pangeo_fi.errors import InputError, unknown
from pangeo_fi.importance.esn import ESN, WeightsSetting, require_length
from pangeo_fi.importance.methods import Method
from pangeo_fi.importance.zeroing import Fold, split
from pangeo_fi.settings import Settings

SHAPLEY_LIMIT = 8
"""Features. Exact values take a replay of every subset, for each surrogate of each feature."""


class Importance(Settings):
    """The keywords of `stzfi`."""

    block: int = Field(4, ge=1)
    """How many consecutive times of an input are changed together (b)."""
    weights: WeightsSetting = "area"
    """The weights of the cells in the error: "area", none, or a DataArray."""
    regions: Any = None
    """Regions of the target: a width of latitude bands, boxes by name, or a set from regionmask ("ar6.land")."""
    surrogates: int = Field(39, ge=0, le=9999)
    """Surrogates of each input for the null band. A p-value of 0.05 takes 19, and 0 leaves the band out."""
    maps: bool = False
    """Also give the importance in every cell of the target."""
    method: Method = "zero"
    """What takes the place of a block: see the guide to methods."""
    repeats: int = Field(10, ge=1, le=1000)
    """The draws that "permute" and "shuffle" average over."""
    groups: dict[str, tuple[str, ...]] | None = None
    """Inputs to change together, under a name. The others stay single."""
    by: Literal["mode", "region"] | None = None
    """Split each input into its EOF modes, or into `input_regions`."""
    input_regions: Any = None
    """Regions of the inputs, in any form that `regions` takes. Giving them implies by = "region"."""
    folds: int | Literal["member"] | None = None
    """Score each of this many stretches with readouts fitted without it, or each "member" with the next member's."""
    gap: int | None = Field(None, ge=0)
    """Times on each side of a stretch that its readouts also leave out. By default, all that share data with it."""

    @pydantic.model_validator(mode="after")
    def _agree(self) -> Self:
        if isinstance(self.folds, int) and self.folds < 2:
            raise ValueError('`folds` is 2 or more, or "member".')
        if self.gap is not None and not isinstance(self.folds, int):
            raise ValueError("`gap` needs a number of `folds`.")
        if self.by and (self.by == "region") != (self.input_regions is not None):
            raise ValueError('by="region" and `input_regions` go together.')
        if self.groups and (self.by or self.input_regions is not None):
            raise ValueError("Inputs are either joined in `groups` or split `by` mode or region, not both.")
        if self.method == "shuffle" and self.by == "mode":
            raise ValueError('"shuffle" exchanges the modes of an input, so it cannot take one mode at a time.')
        return self


def sources(esn: ESN, how: Importance) -> dict[str, tuple[str, ...]]:
    """The groups and the inputs that are in none, in the order of the inputs."""
    groups: Mapping[str, tuple[str, ...]] = how.groups or {}
    members = [name for names in groups.values() for name in names]
    for name in (name for name in members if name not in esn.inputs):
        raise unknown("input", name, esn.inputs)
    single = {name: (name,) for name in esn.inputs if name not in members}
    if not all(groups.values()) or single.keys() & groups.keys():
        raise InputError("Each group needs an input, and a name that no input outside the groups has.")
    if how.method == "shapley" and len(set(members)) < len(members):
        raise InputError("Shapley values need groups that do not overlap.")
    return dict(sorted({**groups, **single}.items(), key=lambda item: min(map(esn.inputs.index, item[1]))))


def require_few(features: int, how: Importance) -> None:
    if how.method == "shapley" and features > SHAPLEY_LIMIT:
        raise InputError(
            f"Shapley values take at most {SHAPLEY_LIMIT} features, and there are {features}. Join some in `groups`."
        )


def folds_of(times: int, esn: ESN, how: Importance) -> list[Fold]:
    """The folds of the network's rows, after every check that needs only the number of times."""
    require_length(times, esn, how.block * (2 if how.method == "permute" else 1))
    require_few(len(sources(esn, how)), how)
    if not isinstance(how.folds, int):
        return split(times - esn.first, None, 0)
    gap = max(esn.first, esn.lead + how.block - 1) if how.gap is None else how.gap
    folds = split(times - esn.first, how.folds, gap) if how.folds <= times - esn.first else []
    if not folds or min(np.size(fold.fitted) for fold in folds) < 2:  # type: ignore[arg-type]
        raise InputError(f"The series is too short: {times} times cannot make {how.folds} folds with a gap of {gap}.")
    return folds
