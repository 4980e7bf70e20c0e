"""The evidence that one run gives for each link. NumPy only, so that it goes to the cluster with the run.

X informs Y if X's past tells of Y beyond Y's own past, the other inputs' past and any slow change that they share.
That is Granger's question. The answer here rests on no formula for the errors: the real X is ranked among copies of
it that cannot have acted on Y. Every draw is kept, so that `findings` can test runs, leads and inputs together.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from pangeo_fi.inference.calendar import SEASONS, Calendar
from pangeo_fi.inference.link.copies import DRAWS
from pangeo_fi.inference.link.one_run import MODES, LinkTest, TestedFeature

__all__ = ["MODES", "Calendar", "TestedFeature", "link_evidence"]

# The dimensions of each variable after (lead, feature), and its long name.
_VARIABLES = {
    "link_strength": (("link_draw",), "strength of the link (draw 0), and of copies of the input"),
    "link_strength_moved": (("link_draw",), "strength among copies whose one event was moved in time"),
    "link_sign": (("link_draw",), "covariance of the area means"),
    "link_by_season": (("link_draw", "link_season"), "strength of the link in each season"),
    "link_by_lat": (("link_draw", "lat"), "strength of the link in each latitude band"),
    "link_by_region": (("link_draw", "region"), "strength of the link in each region"),
    "link_contribution": (("time",), "what each time adds to the covariance"),
    "link_variance": (("time",), "variance of a time's contribution if there is no link"),
    "link_event": (("time",), "the input was in one of its events; missing if it has none"),
    "link_gain": ((), "share of the target's variance that only this input explains"),
    "link_gain_by_season": (("link_season",), "share of a season's variance that only this input explains"),
    "link_shared_trend": ((), "the input and the target share a trend"),
    "link_own_past": ((), "the feature holds the target's own past"),
}

type Variables = dict[str, tuple[tuple[str, ...], np.ndarray, dict[str, str]]]


def link_evidence(
    scores: Mapping[str, np.ndarray],
    area_means: Mapping[str, np.ndarray],
    target: str,
    features: Sequence[TestedFeature],
    calendar: Calendar,
    *,
    leads: Sequence[int] = (1,),
    lags: int = 3,
    lag_step: int = 1,
    target_means: Mapping[str, np.ndarray] | None = None,
    target_share: float = 1.0,
    start: int = 0,
    seed: int = 0,
) -> Variables:
    """The variables that `findings` needs of one run, each over (lead, feature, ...).

    Args:
        scores: The EOF scores of every input and of the target, over (time, mode).
        area_means: The area mean of each of them, over time.
        lags, lag_step: Those of the forecaster. The input is tried at the same steps back.
        target_means: The target's means over (time, band) under "lat", and over (time, region) under "region".
        target_share: The share of the target's variance that its `scores` hold.
        start: The first time that the result has. The earlier ones are tested too, and are left out of the variables.
        seed: It must be the same for all runs that will be tested together.

    Returns:
        For each name its dimensions, values and attributes. Values are NaN where the record is too short to test.
    """
    target_means = target_means or {}
    offsets = [lag * lag_step for lag in range(lags + 1)]
    test = LinkTest(scores, area_means, target, calendar, offsets, target_means, target_share, seed)
    by_feature = [test.evidence(feature, leads) for feature in features]

    sizes = {"link_draw": 1 + DRAWS, "time": calendar.length}
    sizes |= {dim: means.shape[1] for dim, means in target_means.items()}
    if calendar.season is not None:
        sizes["link_season"] = len(SEASONS)

    variables: Variables = {}
    for name, (dims, long_name) in _VARIABLES.items():
        if not sizes.keys() >= set(dims):
            continue
        values = np.empty((len(leads), len(features), *(sizes[dim] for dim in dims)), np.float32)
        for lead, feature in np.ndindex(values.shape[:2]):
            values[lead, feature] = by_feature[feature][lead].get(name, np.nan)
        kept = values[..., start:] if "time" in dims else values
        variables[name] = ("lead", "feature", *dims), kept, {"long_name": long_name, "units": "1"}

    # By these, `findings` knows when it is given only some of the times, bands or regions.
    for dim, count in ({dim: sizes[dim] for dim in target_means} | {"time": calendar.length - start}).items():
        values = np.full((len(leads), len(features)), count, np.float32)
        variables[f"link_{dim}_count"] = ("lead", "feature"), values, {"long_name": f"size of {dim}", "units": "1"}
    return variables
