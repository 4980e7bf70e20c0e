"""Which standard deviation to divide by, where a cell's own is nil or next to it. NumPy in, NumPy out."""

from typing import NamedTuple

import numpy as np

from pangeo_fi.features.climatology.cycles import Normals

# Cells have taken over a field if they pass both of the first two limits, and together the third.
_QUIET = 0.1
"""The baseline's spread in the cell, against the median cell's."""
_DOMINANT = 75
"""The mean square of the cell's anomalies, against the median cell's."""
_SHARE_OF_FIELD = 0.05
"""Their share of the mean square of all anomalies."""

# Small spreads are then raised, until one of these two limits is met.
_LEAST_SPREAD = 0.5
"""Against the median cell's."""
_LARGEST_ANOMALY = 3
"""The root mean square, against the median cell's."""


class Restraint(NamedTuple):
    """How far to raise the spread of cells that hardly vary in the baseline, and vary later.

    Such cells, at the ice edge or in a desert, would take over the EOFs. An eruption keeps its size, whether it is
    felt everywhere, and so by the median cell too, or in a few cells whose baseline is ordinary.
    """

    least_spread: float
    largest_anomaly: float

    @classmethod
    def needed_by(cls, sizes: np.ndarray) -> Restraint | None:
        """From the `cell_sizes` of a whole field. It is None if no cells take over, and Eq. 18 then holds as it is."""
        variance, departure, anomaly = sizes
        if not anomaly.size:
            return None
        is_quiet = departure / anomaly < _QUIET**2 * np.median(variance)
        dominates = anomaly > _DOMINANT * np.median(anomaly)
        if anomaly[is_quiet & dominates].sum() <= _SHARE_OF_FIELD * anomaly.sum():
            return None
        return cls(_LEAST_SPREAD * np.sqrt(np.median(variance)), _LARGEST_ANOMALY * np.sqrt(max(np.median(anomaly), 1)))

    def applied(self, spread: np.ndarray, departure: np.ndarray) -> np.ndarray:
        least = np.minimum(self.least_spread, departure / self.largest_anomaly)
        return np.where(spread > 0, np.fmax(spread, least), 0)


def without_noise(spread: np.ndarray, level: np.ndarray, magnitude: float, dtype: np.dtype) -> np.ndarray:
    """The spread, or zero where it is rounding noise: of the cell's own `level`, or of the field's `magnitude`."""
    level = np.abs(level)
    noise = np.maximum(1.5 * np.finfo(dtype).eps * level, 1e-12 * magnitude)
    return spread * ((spread > noise) & (spread + level > 1e-7 * magnitude))


def root_mean_square(departures: Normals) -> np.ndarray:
    """Of a run's departures from the baseline's mean."""
    return np.hypot(departures.level, departures.spread)


def cell_sizes(spread: np.ndarray, departure: np.ndarray) -> np.ndarray:
    """For each cell that varies, the mean squares over the year of: the spread, the departures, and their ratio."""
    varies = (spread > 0) & (departure > 0)
    anomaly = np.divide(departure, spread, out=np.zeros_like(spread), where=varies)
    squares = np.where(varies, np.square([spread, departure, anomaly]), 0)
    return squares.mean(axis=1)[:, varies.any(axis=0)]
