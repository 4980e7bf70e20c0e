"""Least squares in every cell at once, and the trend that it gives. NumPy in, NumPy out."""

import numpy as np

_WEAKEST = 1e-4
"""Combinations of terms that the times resolve less well than this are not fitted, as in a record of a few months."""
_CELLS_AT_ONCE = 1024
"""Of those with missing values, each of which has normal equations of its own."""


def least_squares(design: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The coefficients over (term, cell) that fit `design` to each cell's finite values. Cells with none get zeros."""
    coefficients = np.linalg.pinv(design, rtol=_WEAKEST).astype(values.dtype) @ values
    incomplete = np.flatnonzero(~np.isfinite(coefficients).all(axis=0))
    coefficients[:, incomplete] = 0
    incomplete = incomplete[np.isfinite(values[:, incomplete]).any(axis=0)]
    terms = design.shape[1]
    for start in range(0, len(incomplete), _CELLS_AT_ONCE):
        cells = incomplete[start : start + _CELLS_AT_ONCE]
        known = np.isfinite(values[:, cells]).T
        normal = np.stack([known @ (design * design[:, [term]]) for term in range(terms)], axis=1)
        normal += 1e-12 * len(design) * np.eye(terms)  # a term that no value bears on gets zero
        projected = np.where(known, values[:, cells].T, 0) @ design
        coefficients[:, cells] = np.linalg.solve(normal, projected[..., None])[..., 0].T
    return coefficients


def steady_levels(values: np.ndarray, stretch: np.ndarray, stretches: int) -> np.ndarray:
    """Over (stretch of the year, cell): the value that a cell always has then, such as 0 in polar night, or NaN."""
    highest, lowest = np.full((2, stretches, values.shape[1]), np.nan, values.dtype)
    for one in range(stretches):
        sample = values[stretch == one]
        if len(sample) > 1:
            highest[one], lowest[one] = np.fmax.reduce(sample), np.fmin.reduce(sample)
    whole_range = np.fmax.reduce(highest) - np.fmin.reduce(lowest)
    return np.where(highest - lowest <= 1e-7 * whole_range, highest, np.nan)


def remove_trend(
    values: np.ndarray, trend: np.ndarray, cycle: np.ndarray, stretch: np.ndarray, used: np.ndarray
) -> None:
    """Take each cell's trend out of `values`, and leave its mean.

    The trend is fitted together with the annual cycle, or a record that starts in winter and ends in summer would
    seem to warm. Stretches of the year in which a cell never varies have no trend to lose.

    Args:
        values: Over (time, cell).
        trend: The polynomials, over (time, degree).
        cycle: The terms of the annual cycle, over (time, term).
        stretch: The part of the year that each time lies in.
        used: The times to fit.
    """
    if not used.any():
        return
    sample = values[used].astype(float)
    sample -= np.nan_to_num(np.fmin.reduce(sample), neginf=0)
    polynomials = trend - trend[used].mean(axis=0)
    coefficients = least_squares(np.hstack([polynomials, cycle])[used], sample)
    varies = np.isnan(steady_levels(sample, stretch[used], stretch.max() + 1))
    values -= (polynomials @ coefficients[: trend.shape[1]]) * varies[stretch]
