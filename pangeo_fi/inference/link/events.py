"""Inputs such as volcanic aerosol, which are quiet but for a few events."""

import numpy as np

_FAR = 3.0  # robust standard deviations
_SPREAD_PER_MEDIAN_DEPARTURE = 1.4826  # in a normal distribution
_ONE_SIDED = 0.9
_SEVERAL = 3


def event_times(scores: np.ndarray) -> np.ndarray:
    """When the leading mode is far from its usual state, if it always goes one way and most of its variance lies there.

    A noisy spell goes both ways, and is no event.
    """
    leading = scores[:, np.square(scores).sum(0).argmax()]
    departure = leading - np.median(leading)
    departure *= np.sign(departure[abs(departure).argmax()])
    far = abs(departure) > _FAR * _SPREAD_PER_MEDIAN_DEPARTURE * np.median(abs(departure))
    events = far & (departure > 0)
    squares = np.square(departure)
    return events & (squares[events].sum() > max(0.5 * squares.sum(), _ONE_SIDED * squares[far].sum()))


def are_several(events: np.ndarray) -> bool:
    """Whether they are enough to tell a link from a coincidence. A gap of a 25th of the record parts two."""
    gaps = np.diff(np.flatnonzero(events))
    return bool(1 + np.count_nonzero(gaps > max(len(events) / 25, 2)) >= _SEVERAL)
