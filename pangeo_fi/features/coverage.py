"""How much of its area a field covers at each time, and which times therefore count as gaps."""

import numpy as np
import xarray as xr

LEAST_COVERAGE = 0.5
"""A time with less than this share of its usual area is a gap."""


def share_of_usual(covered: np.ndarray, season: np.ndarray | None = None) -> np.ndarray:
    """The area `covered` at each time, as a share of what is usual in its `season`. It is at most 1.

    The usual area is the upper quartile, so that it holds even where most of the record has holes. Each season has its
    own, because polar night and sea ice leave holes that are no fault.
    """
    if (covered == covered[0]).all():
        return 1.0 * (covered > 0)
    season = np.zeros(len(covered), int) if season is None else season
    usual = np.zeros(len(covered))
    for one in np.unique(season[covered > 0]):
        usual[season == one] = np.quantile(covered[(season == one) & (covered > 0)], 0.75)
    return np.minimum(covered / np.where(usual > 0, usual, np.inf), 1)


def gaps(summary: xr.Dataset) -> np.ndarray:
    """Whether each time of a run is a gap, from the summary that `Reductions` gives."""
    return summary["coverage"].values < LEAST_COVERAGE


def is_absent(summary: xr.Dataset) -> bool:
    """Whether a run has no value at all, as where a model lacks a member that others have."""
    return int(summary["cells"]) == 0
