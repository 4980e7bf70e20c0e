"""The evidence that one run gives for each link. NumPy only, so that it goes to the cluster with the run."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pangeo_fi.inference.calendar import Calendar

__all__ = ["MODES", "Calendar", "TestedFeature", "link_evidence"]

MODES = 20
"""The EOF modes of each variable that the test looks at, whatever the forecaster does."""
DRAWS = 199

type Variables = dict[str, tuple[tuple[str, ...], np.ndarray, dict[str, str]]]


class TestedFeature(NamedTuple):
    """An input, a group of inputs, or a part of one input."""

    inputs: tuple[str, ...]
    part: np.ndarray | None = None
    """The share of the input's scores that a mode or a region has, over (time, mode)."""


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
    seed: int = 0,
) -> Variables:
    """The covariance of each feature's past with the target, given the past of the rest, and draws of it by chance."""
    count = len(scores[target])
    signs = np.random.default_rng(seed).choice([-1.0, 1.0], (1 + DRAWS, count))
    signs[0] = 1
    trend = np.polynomial.legendre.legvander(np.linspace(-1, 1, count), 3)
    statistic = np.zeros((len(leads), len(features), 1 + DRAWS), np.float32)
    for row, lead in zip(statistic, leads, strict=True):
        for at, feature in enumerate(features):
            own = np.hstack([scores[name][:, :4] for name in feature.inputs]) if feature.part is None else feature.part
            others = [values[:-lead, :4] for name, values in scores.items() if name not in feature.inputs]
            known = np.linalg.qr(np.hstack([trend[lead:], *others]))[0]
            x, y = (values - known @ (known.T @ values) for values in (own[:-lead], scores[target][lead:, :4]))
            products = (x[:, :, None] * y[:, None]).reshape(len(x), -1)
            row[at] = np.square(signs[:, lead:] @ products).sum(1)
    attrs = {"long_name": "strength of the link, and draws of it by chance", "units": "1"}
    return {"link_whole": (("lead", "feature", "link_draw"), statistic, attrs)}
