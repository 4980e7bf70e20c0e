"""The state of an input that counts as no anomaly. NumPy only.

The climatology of a short record with an eruption in it holds part of the eruption: a fifth of its peak, in eight
years. Against that, the response would come out too small, and of the opposite sign in all the calm years.
"""

import numpy as np
import scipy.ndimage

_EVENT = 5.0
"""In robust standard deviations. Weather does not get this far from its usual state."""
_EDGE = 2.0
"""An event lasts for as long as it stays beyond this."""
_LEADING_MODES = 3


def ordinary_times(scores: np.ndarray, cycle: np.ndarray) -> np.ndarray:
    """Whether each time lies outside the events in `scores`. At least half of them do."""
    ordinary = np.ones(len(scores), bool)
    for _ in range(6):  # each round has a cleaner climatology, and so sees more of an event's tail
        in_event = np.zeros(len(scores), bool)
        for series in departures(scores[:, :_LEADING_MODES], cycle, ordinary).T:
            in_event |= _events(series, ordinary)
        if in_event.mean() > 0.5:
            break
        ordinary = ~in_event
    return ordinary


def departures(scores: np.ndarray, cycle: np.ndarray, ordinary: np.ndarray) -> np.ndarray:
    """The scores less their annual cycle in the `ordinary` times."""
    mean = scores[ordinary].mean(0)
    coefficients = np.linalg.lstsq(cycle[ordinary], scores[ordinary] - mean)[0]
    return scores - mean - cycle @ coefficients


def _events(series: np.ndarray, ordinary: np.ndarray) -> np.ndarray:
    distance = np.abs(series - np.median(series[ordinary]))
    spread = max(1.4826 * np.median(distance[ordinary]), 1e-3 * distance.max())
    stretch, _ = scipy.ndimage.label(distance > _EDGE * spread)
    return np.isin(stretch, stretch[distance > _EVENT * spread])
