"""The columns of the regressions: lagged series and slow change. NumPy only."""

from collections.abc import Sequence

import numpy as np
import scipy.linalg

from pangeo_fi.inference.link.regression import without

_MOSTLY_SLOW = 0.7


def by_lag(series: np.ndarray, lags: Sequence[int]) -> np.ndarray:
    """The series at each of `lags` steps before, side by side, from the first time that has them all."""
    return np.hstack([series[max(lags) - lag : len(series) - lag] for lag in lags])


def slow_terms(
    cycle: np.ndarray, trend: np.ndarray, inputs: np.ndarray, has_event: bool
) -> tuple[np.ndarray, np.ndarray]:
    """An orthonormal basis of what is never put down to the input, and the curves that compete with it.

    Two series that share a slow change say nothing of each other, so the annual cycle and a polynomial are removed.
    But its curves would take part of an eruption with them. Where the input has such an event, and is not itself mostly
    a slow curve as carbon dioxide is, only the line is removed, and the curves are offered to the regression.
    """
    with_line = scipy.linalg.orth(np.hstack([cycle, trend[:, :1]]))
    with_curves = scipy.linalg.orth(np.hstack([cycle, trend]))

    beyond_line = (without(with_line, inputs) ** 2).sum()
    beyond_curves = (without(with_curves, inputs) ** 2).sum()
    if not has_event or beyond_curves < (1 - _MOSTLY_SLOW) * beyond_line:
        return with_curves, trend[:, :0]
    curves = trend[:, 1:]
    return with_line, curves / curves.std(0)
