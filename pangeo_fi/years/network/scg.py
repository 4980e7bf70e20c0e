"""Scaled conjugate gradient: Møller (1993), Neural Networks 6, 525-533."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pangeo_fi.errors import InputError

Objective = Callable[[np.ndarray], tuple[float, np.ndarray]]


class Minimum(NamedTuple):
    """Where `scg` ended."""

    x: np.ndarray
    losses: np.ndarray
    """The loss at the start and after each step. It never rises."""
    converged: bool


def scg(objective: Objective, start: np.ndarray, *, steps: int = 1000, tolerance: float = 1e-8) -> Minimum:
    """Minimise a smooth function by conjugate gradients, with a trust region in place of a line search.

    A step costs two calls: one for the curvature along the direction, by a difference of gradients, and one at the
    minimum of the resulting parabola.

    Args:
        objective: Takes a vector and returns the loss and its gradient.
        start: The first guess. The search keeps its precision, float32 or float64.
        steps: The most steps to take.
        tolerance: The search has converged when the gradient is no longer than this, or a step no longer changes `x`.
    """
    x = np.array(start, np.result_type(np.asarray(start), np.float32))
    loss, gradient = objective(x)
    if not (np.isfinite(loss) and np.isfinite(gradient).all()):
        raise InputError(f"The loss ({loss}) or its gradient is not finite at the first guess. Start elsewhere.")

    probe = max(1e-6, float(np.finfo(x.dtype).eps) ** 0.4)  # σ: long enough that the difference is not rounding
    damping = 1e-6  # λ
    direction = -gradient
    curvature = None
    losses = [loss]
    successes = 0
    for _ in range(steps):
        if np.linalg.norm(gradient) <= tolerance:
            return Minimum(x, np.array(losses), True)

        # Fit a parabola along the direction, and try its minimum.
        length = float(np.linalg.norm(direction))
        unit = direction / length
        slope = float(gradient @ unit)
        if curvature is None:
            _, gradient_ahead = objective(x + probe * unit)
            curvature = float((gradient_ahead - gradient) @ unit) / probe
        if curvature + damping <= 0:
            damping = -2 * curvature
        distance = -slope / (curvature + damping)
        trial = x + distance * unit
        if np.array_equal(trial, x):
            return Minimum(x, np.array(losses), True)
        trial_loss, trial_gradient = objective(trial)

        # Δ, the fall in the loss against that which the parabola promised, sets the damping.
        promised_change = slope * distance / 2
        trust = (trial_loss - loss) / promised_change if np.isfinite(trial_loss) else -1.0
        if trust < 0.25:
            damping += (curvature + damping) * (1 - max(trust, -100.0))
        elif trust >= 0.75:
            damping = max(damping / 4, 1e-30)

        if trust >= 0:
            successes += 1
            carry = float(trial_gradient @ (trial_gradient - gradient)) / (-slope * length)  # β
            direction = carry * direction - trial_gradient
            is_time_to_restart = successes % x.size == 0
            if is_time_to_restart or direction @ trial_gradient >= 0:
                direction = -trial_gradient
            x, loss, gradient = trial, trial_loss, trial_gradient
            curvature = None
        losses.append(loss)
    return Minimum(x, np.array(losses), bool(np.linalg.norm(gradient) <= tolerance))
