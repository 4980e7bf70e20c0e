"""The annual cycle of a cell's mean and spread: month by month, or smooth. NumPy in, NumPy out.

Values are matrices of times × cells, in which anything that is not finite is missing.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pangeo_fi.features.climatology.regression import least_squares, steady_levels
from pangeo_fi.features.weights import reciprocal

HARMONICS = 4
"""Of the smooth cycle of the mean. The shortest has a period of three months."""
_KNOTS = 24
"""The days of the year at which the spread is estimated, each from the month before it and the month after."""
_STRETCHES = 36
"""The parts of the year, of ten days each, in which a cell may be found never to vary."""
_FLOAT32_TERMS = 512
"""The longest sum that float32 adds up closely enough."""


class Normals(NamedTuple):
    """The climate of some cells, over (point of the cycle, cell)."""

    level: np.ndarray
    """The mean. It is NaN where there are no values."""
    spread: np.ndarray
    """The standard deviation about the mean."""
    fit: Sequence[tuple[np.ndarray, ...]]
    """For each season, what its cycle needs to remove the mean."""


class SeasonalCycle:
    """One mean and one spread for each season, such as each calendar month: Eq. 18 to 20 of Ries et al. (2025).

    Args:
        season: The season of each time, counted from 0, or -1 for a time that belongs to none.
        seasons: How many there are.
    """

    def __init__(self, season: np.ndarray, seasons: int) -> None:
        self.season = season
        self.stretch = season
        """The part of the cycle that each time lies in."""
        self._rows = [_as_slice(np.flatnonzero(season == one)) for one in range(seasons)]

    def design(self) -> np.ndarray:
        """The terms of which the mean is a combination, over (time, term)."""
        return 1.0 * (self.season[:, None] == np.arange(len(self._rows)))

    def fit(self, values: np.ndarray, used: np.ndarray) -> Normals:
        """The normals of the times that are marked as `used`."""
        level, spread = np.empty((2, len(self._rows), values.shape[1]))
        fit = []
        for season, rows in enumerate(self._rows):
            sample = values[rows] if used[rows].all() else values[rows][used[rows]]
            rounded_mean, remainder, spread[season] = _moments(sample)
            level[season] = rounded_mean + remainder
            fit.append((rounded_mean, remainder.astype(values.dtype)))
        return Normals(level, spread, fit)

    def remove_mean(self, values: np.ndarray, normals: Normals) -> None:
        for rows, (rounded_mean, remainder) in zip(self._rows, normals.fit, strict=True):
            values[rows] -= rounded_mean
            values[rows] -= remainder

    def divide(self, values: np.ndarray, spread: np.ndarray) -> None:
        """Divide by the spread, and give zero where there is none."""
        for rows, factor in zip(self._rows, reciprocal(spread).astype(values.dtype), strict=True):
            values[rows] *= factor


class SmoothCycle(SeasonalCycle):
    """For daily and finer data, where monthly means would leave a jump at the start of every month.

    The mean is a sum of harmonics. The variance is a running mean, since harmonics could take it below zero. Each time
    of day is a season, with a cycle of its own.

    Args:
        phase: How far through its year each time lies, from 0 to 1.
    """

    def __init__(self, season: np.ndarray, seasons: int, phase: np.ndarray) -> None:
        super().__init__(season, seasons)
        self._phase = phase
        self._stretch_of_year = (phase * _STRETCHES).astype(int)
        self.stretch = season * _STRETCHES + self._stretch_of_year

    @functools.cached_property
    def _harmonics(self) -> np.ndarray:
        return _harmonics(self._phase)

    @functools.cached_property
    def _windows(self) -> np.ndarray:
        """The weight of each time at each knot: a raised cosine two months wide. A time's weights add up to 1."""
        years_apart = (self._phase[:, None] - np.arange(_KNOTS) / _KNOTS + 0.5) % 1 - 0.5
        months_apart = np.minimum(12 * np.abs(years_apart), 1)
        return (1 + np.cos(np.pi * months_apart)) / 4

    def design(self) -> np.ndarray:
        return np.hstack([super().design(), self._harmonics[:, 1:]])

    def fit(self, values: np.ndarray, used: np.ndarray) -> Normals:
        levels, spreads, fit = [], [], []
        for all_rows in self._rows:
            rows = all_rows if used[all_rows].all() else np.arange(len(used))[all_rows][used[all_rows]]
            # Taking out a rough mean first keeps float32 exact enough for a field such as pressure.
            rough_mean = _rough_mean(values[rows])
            departures = values[rows] - rough_mean
            steady = steady_levels(departures, self._stretch_of_year[rows], _STRETCHES)
            coefficients = least_squares(self._harmonics[rows], departures)
            departures -= self._mean(rows, coefficients, steady)

            window = self._windows[rows].T.astype(values.dtype)
            squares = np.square(departures, out=departures)
            weight, total = window.sum(axis=1, keepdims=True), window @ squares
            if not np.isfinite(total).all():
                known = np.isfinite(squares)
                weight, total = window @ known, window @ np.where(known, squares, 0)
            unbiased = len(squares) / max(len(squares) - len(coefficients), 1)
            spreads.append(np.sqrt(unbiased * total * reciprocal(weight)))
            levels.append(rough_mean + _harmonics(np.arange(_KNOTS) / _KNOTS) @ coefficients)
            fit.append((rough_mean, coefficients, steady))
        return Normals(np.concatenate(levels), np.concatenate(spreads, dtype=float), fit)

    def remove_mean(self, values: np.ndarray, normals: Normals) -> None:
        for rows, (rough_mean, coefficients, steady) in zip(self._rows, normals.fit, strict=True):
            values[rows] -= rough_mean
            values[rows] -= self._mean(rows, coefficients, steady)

    def divide(self, values: np.ndarray, spread: np.ndarray) -> None:
        for rows, at_knots in zip(self._rows, np.split(spread, len(self._rows)), strict=True):
            at_times = self._windows[rows].astype(values.dtype) @ at_knots.astype(values.dtype)
            if not at_knots.all():
                at_times[at_times == 0] = np.inf
            values[rows] /= at_times

    def _mean(self, rows: slice | np.ndarray, coefficients: np.ndarray, steady: np.ndarray) -> np.ndarray:
        """The harmonics, except where a cell never varies: they would ripple through a polar night."""
        mean = self._harmonics[rows].astype(coefficients.dtype) @ coefficients
        cells = np.flatnonzero(np.isfinite(steady).any(axis=0))
        level = steady[:, cells][self._stretch_of_year[rows]]
        mean[:, cells] = np.where(np.isnan(level), mean[:, cells], level)
        return mean


def _moments(sample: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each cell's mean in the precision of the values, what that rounding left out, and the spread with ``ddof=1``.

    Sums of the departures from the rounded mean are small, so a large mean costs no accuracy.
    """
    rounded_mean = _rough_mean(sample)
    departures = sample - rounded_mean
    wide = np.float64 if len(sample) > _FLOAT32_TERMS else None
    count, total = np.full(sample.shape[1], len(sample)), departures.sum(axis=0, dtype=wide)
    if not np.isfinite(total).all():
        missing = ~np.isfinite(departures)
        departures[missing] = 0
        count, total = count - missing.sum(axis=0), departures.sum(axis=0, dtype=wide)
    squares = np.einsum("tc,tc->c", departures, departures, dtype=wide)
    if not 1e-20 < squares.max(initial=0) < 1e30:  # beyond the range of float32
        squares = np.einsum("tc,tc->c", departures, departures, dtype=np.float64)
    remainder = total / np.maximum(count, 1)
    variance = np.maximum(squares - count * remainder**2, 0) / np.maximum(count - 1, 1)
    return rounded_mean, remainder, np.sqrt(variance)


def _rough_mean(sample: np.ndarray) -> np.ndarray:
    """The mean of each cell's values in their own precision, or NaN if it has none."""
    total, count = np.ones(len(sample), sample.dtype) @ sample, np.array(len(sample))
    if not np.isfinite(total).all():
        known = np.isfinite(sample)
        total, count = np.where(known, sample, 0).sum(axis=0), known.sum(axis=0)
    return (total / np.where(count, count, np.nan)).astype(sample.dtype)


def _harmonics(phase: np.ndarray) -> np.ndarray:
    angle = 2 * np.pi * np.outer(phase, np.arange(1, HARMONICS + 1))
    return np.column_stack([np.ones(len(phase)), np.cos(angle), np.sin(angle)])


def _as_slice(rows: np.ndarray) -> slice | np.ndarray:
    """Evenly spaced rows as a slice, which NumPy can work on in place."""
    steps = np.unique(np.diff(rows))
    return slice(rows[0], rows[-1] + 1, steps[0]) if len(steps) == 1 else rows
