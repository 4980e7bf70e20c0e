"""The settings of an importance analysis, and the checks of them that need no data."""

from typing import Any, Literal, Self

import numpy as np
import pydantic
from pydantic import Field, PositiveInt

from pangeo_fi.errors import InputError, unknown
from pangeo_fi.forecasters.base import Forecaster, WeightsSetting
from pangeo_fi.importance.methods import Method
from pangeo_fi.settings import Settings

SHAPLEY_LIMIT = 8
"""Features. Exact values take a replay of every subset, for each surrogate of each feature."""
MOST_LEADS = 1000


class Importance(Settings):
    """The keywords of `stzfi`."""

    block: int = Field(4, ge=1)
    """How many consecutive times of an input are changed together (b)."""
    leads: tuple[PositiveInt, ...] | None = Field(None, min_length=1)
    """Several leads in place of the forecaster's one, from one read and one set of EOFs."""
    weights: WeightsSetting = "area"
    """The weights of the cells in the error: "area", none, or a DataArray."""
    regions: Any = None
    """Regions of the target: a width of latitude bands, boxes by name, or a set from regionmask ("ar6.land")."""
    surrogates: int = Field(39, ge=0, le=9999)
    """Surrogates of each input for the null band. A p-value of 0.05 takes 19, and 0 leaves the band out."""
    maps: bool = False
    """Also give the importance in every cell of the target."""
    method: Method = "zero"
    """What takes the place of a block: see the page on importance."""
    repeats: int = Field(10, ge=1, le=1000)
    """The draws that "permute" and "shuffle" average over."""
    groups: dict[str, tuple[str, ...]] | None = None
    """Inputs to change together, under a name. The others stay single."""
    by: Literal["mode", "region"] | None = None
    """Split each input into its EOF modes, or into `input_regions`."""
    input_regions: Any = None
    """Regions of the inputs, in any form that `regions` takes, or such forms by input. They imply by = "region"."""
    folds: int | Literal["member"] | None = None
    """Score each of this many stretches with readouts fitted without it, or each "member" with the next member's."""
    gap: int | None = Field(None, ge=0)
    """Times on each side of a stretch that its readouts also leave out. By default, all that share data with it."""

    @pydantic.field_validator("leads", mode="before")
    @classmethod
    def _leads_are_a_list(cls, leads: Any) -> Any:
        if isinstance(leads, int | np.integer):
            return [leads]
        if hasattr(leads, "__len__") and len(leads) > MOST_LEADS:
            raise ValueError(f"There are {len(leads):,} leads, and the limit is {MOST_LEADS:,}.")
        return np.asarray(leads).tolist() if hasattr(leads, "dtype") else leads

    @pydantic.field_validator("leads")
    @classmethod
    def _leads_ascend(cls, leads: tuple[int, ...] | None) -> tuple[int, ...] | None:
        return leads and tuple(sorted(set(leads)))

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


def sources(forecaster: Forecaster, settings: Importance) -> dict[str, tuple[str, ...]]:
    """The groups and the inputs that are in none, in the order of the inputs. A surrogate replaces one of these."""
    groups = settings.groups or {}
    grouped = [name for names in groups.values() for name in names]
    for name in grouped:
        if name not in forecaster.inputs:
            raise unknown("input", name, forecaster.inputs)
    single = {name: (name,) for name in forecaster.inputs if name not in grouped}
    if not all(groups.values()) or single.keys() & groups.keys():
        raise InputError("Each group needs an input, and a name that no input outside the groups has.")
    if settings.method == "shapley" and len(set(grouped)) < len(grouped):
        raise InputError("Shapley values need groups that do not overlap.")

    both = groups | single
    first_input = {label: min(map(forecaster.inputs.index, names)) for label, names in both.items()}
    return {label: both[label] for label in sorted(both, key=first_input.__getitem__)}


def require_few(features: int, settings: Importance) -> None:
    if settings.method == "shapley" and features > SHAPLEY_LIMIT:
        raise InputError(
            f"Shapley values take at most {SHAPLEY_LIMIT} features, and there are {features}. Join some in `groups`."
        )
