"""Inputs such as volcanic aerosol, which are quiet but for a few events."""

import numpy as np
from scipy import ndimage

_FAR = 3.0  # robust standard deviations
_SPREAD_PER_MEDIAN_DEPARTURE = 1.4826  # in a normal distribution
_ONE_SIDED = 0.9
_SEVERAL = 3


def event_times(scores: np.ndarray) -> np.ndarray:
    """When the leading mode is far from its usual state, if it always goes one way and most of its variance lies there.

    A noisy spell goes both ways, and is no event. Nor is a step or a late warming, which lasts to the record's end.
    """
    leading = scores[:, np.square(scores).sum(0).argmax()]
    departure = leading - np.median(leading)
    departure *= np.sign(departure[abs(departure).argmax()])
    far = abs(departure) > _FAR * _SPREAD_PER_MEDIAN_DEPARTURE * np.median(abs(departure))
    events = far & (departure > 0)
    episode = _episodes(events)
    events &= ~np.isin(episode, episode[[0, -1]])
    squares = np.square(departure)
    return events & (squares[events].sum() > max(0.5 * squares.sum(), _ONE_SIDED * squares[far].sum()))


def are_several(events: np.ndarray) -> bool:
    """Whether they are enough to tell a link from a coincidence."""
    return bool(_episodes(events).max() >= _SEVERAL)


def _episodes(events: np.ndarray) -> np.ndarray:
    """A number from 1 for each event and the times around it, and else 0. A gap of a 25th of the record parts two."""
    reach = max(len(events) // 50, 1)
    return ndimage.label(ndimage.maximum_filter1d(events, 2 * reach + 1))[0]
