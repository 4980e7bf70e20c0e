"""Whether another variable follows the input within a time step. NumPy only.

Radiation follows aerosol within the month, and to deny it that loses a fifth of the warming that it passes on. But a
correlation within one step has no direction, and to assume one would credit the input with the work of its own cause.
So the direction is taken from the lags: a variable follows the input only if the input's past clearly tells of it, and
tells more of it than its past tells of the input.
"""

from collections.abc import Sequence

import numpy as np
import scipy.linalg
import scipy.special

from pangeo_fi.importance.response.terms import by_lag
from pangeo_fi.inference.link.regression import without

_LEVEL = 0.01
_LEADING_MODES = 3


def follows(variable: Sequence[np.ndarray], leader: Sequence[np.ndarray], cycle: np.ndarray) -> bool:
    """From the scores of both in each member."""
    basis = scipy.linalg.orth(cycle[1:])
    own_now, own_before = _now_and_before(variable, basis)
    leader_now, leader_before = _now_and_before(leader, basis)
    degrees_of_freedom = len(variable) * (basis.shape[0] - basis.shape[1]) - 2 * _LEADING_MODES

    forward = degrees_of_freedom * _information(own_now, leader_before, given=own_before)
    backward = degrees_of_freedom * _information(leader_now, own_before, given=leader_before)
    p_value = scipy.special.chdtrc(own_now.shape[1] * leader_before.shape[1], max(forward, 0))
    return bool(p_value < _LEVEL and forward > backward)


def _now_and_before(members: Sequence[np.ndarray], basis: np.ndarray) -> list[np.ndarray]:
    pairs = [without(basis, by_lag(scores[:, :_LEADING_MODES], [0, 1])) for scores in members]
    return np.hsplit(np.vstack(pairs), 2)


def _information(effect: np.ndarray, cause: np.ndarray, given: np.ndarray) -> float:
    """Minus the logarithm of Wilks' lambda, from the partial canonical correlations."""
    known = scipy.linalg.orth(given)
    effect, cause = scipy.linalg.orth(without(known, effect)), scipy.linalg.orth(without(known, cause))
    correlations = np.linalg.svdvals(effect.T @ cause).clip(0, 1 - 1e-9)
    return float(-np.log1p(-(correlations**2)).sum())
