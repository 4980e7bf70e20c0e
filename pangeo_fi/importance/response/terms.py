"""The columns of the regressions: lagged series, the annual cycle and slow curves. NumPy only."""

from collections.abc import Sequence

import numpy as np
import scipy.linalg

_MOSTLY_SLOW = 0.7


def lagged(series: np.ndarray, lags: Sequence[int]) -> np.ndarray:
    """The series at each of `lags` steps before, side by side, from the first time that has them all."""
    return np.hstack([series[max(lags) - lag : len(series) - lag] for lag in lags])


def without(basis: np.ndarray, values: np.ndarray) -> np.ndarray:
    """What is left of `values` over (…, time, column) once an orthonormal `basis` over (time, term) is fitted."""
    return values - basis @ (basis.T @ values)


def annual_cycle(count: int, steps_per_year: float) -> np.ndarray:
    """Terms over (time, term): a mean for each month or season, or a mean and three harmonics for finer steps."""
    step = np.arange(count)
    if steps_per_year <= 12:
        seasons = max(round(steps_per_year), 1)
        return np.eye(seasons)[step % seasons]
    angles = 2 * np.pi * np.outer(step / steps_per_year, [1, 2, 3])
    return np.column_stack([np.ones(count), np.cos(angles), np.sin(angles)])


def slow_terms(cycle: np.ndarray, years: float, inputs: np.ndarray, has_event: bool) -> tuple[np.ndarray, np.ndarray]:
    """An orthonormal basis of what is never put down to the input, and the curves that compete with it.

    Two series that share a slow change say nothing of each other, so the annual cycle and a polynomial are removed.
    But its curves would take part of an eruption with them. Where the input has such an event, and is not itself mostly
    a slow curve as carbon dioxide is, only the line is removed, and the curves are offered to the regression.
    """
    degree = int(np.clip(round(years / 7), 3, 8))
    polynomials = np.polynomial.legendre.legvander(np.linspace(-1, 1, len(cycle)), degree)
    with_line = scipy.linalg.orth(np.hstack([cycle, polynomials[:, 1:2]]))
    with_curves = scipy.linalg.orth(np.hstack([cycle, polynomials]))

    beyond_line = (without(with_line, inputs) ** 2).sum()
    beyond_curves = (without(with_curves, inputs) ** 2).sum()
    if not has_event or beyond_curves < (1 - _MOSTLY_SLOW) * beyond_line:
        return with_curves, polynomials[:, :0]
    curves = polynomials[:, 2:]
    return with_line, curves / curves.std(0)
