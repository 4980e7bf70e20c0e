"""How much of its area a field covers at each time, and which times therefore count as gaps."""

import math
from typing import NamedTuple

import numpy as np
import xarray as xr

from pangeo_fi.data.cf import times
from pangeo_fi.data.grid.axes import space_dims
from pangeo_fi.errors import InputError
from pangeo_fi.features.fields import time_dim
from pangeo_fi.features.weights import cell_weights

LEAST_COVERAGE = 0.5
"""A time with less than this share of its usual area is a gap."""


class Coverage(NamedTuple):
    """What a field's coverage is measured by."""

    areas: np.ndarray
    """Each cell's share of the grid's area, in compact form."""
    month: np.ndarray | None
    """The calendar month of each time, or None to judge all times alike."""

    @classmethod
    def of(cls, field: xr.DataArray) -> Coverage:
        try:
            areas = cell_weights(field, "area")
        except InputError:  # an analysis with weights of its own needs no areas
            areas = cell_weights(field, None)
        cells = math.prod(field.sizes[dim] for dim in space_dims(field))
        return cls(areas / (areas.mean() * cells), calendar_months(field[time_dim(field)].values))


def calendar_months(stamps: np.ndarray) -> np.ndarray:
    """The month of each stamp, from 0. It is 0 throughout for annual data, and for times that are no dates."""
    if stamps.dtype.kind not in "MO" or times.frequency(stamps[:24]) == "year":
        return np.zeros(len(stamps), int)
    return times.months(stamps) % 12


def usual_area(covered: np.ndarray, month: np.ndarray) -> np.ndarray:
    """For each of the twelve months, the area that is usually `covered`.

    That is the upper quartile, so that it holds even where most of the record has holes. Each month has its own,
    because polar night and sea ice leave holes that are no fault.
    """
    usual = np.zeros(12)
    for one in np.unique(month[covered > 0]):
        own = covered[(month == one) & (covered > 0)]
        usual[one] = own[0] if (own == own[0]).all() else np.quantile(own, 0.75)
    return usual


def share_of_usual(covered: np.ndarray, month: np.ndarray | None = None) -> np.ndarray:
    """The area `covered` at each time, as a share of the `usual_area` of its calendar `month`. It is at most 1."""
    month = np.zeros(len(covered), int) if month is None else month
    usual = usual_area(covered, month)[month]
    share = covered / np.where(usual > 0, usual, np.inf)
    return np.minimum(share.round(9), 1)  # the order in which areas were added must not make a hole


def gaps(summary: xr.Dataset) -> np.ndarray:
    """Whether each time of a run is a gap, from the summary that `Reductions` gives."""
    return summary["coverage"].values < LEAST_COVERAGE


def is_absent(summary: xr.Dataset) -> bool:
    """Whether a run has no value at all, as where a model lacks a member that others have."""
    return int(summary["cells"]) == 0
