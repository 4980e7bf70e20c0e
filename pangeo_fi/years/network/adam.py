"""Adam, a gradient descent on small batches: Kingma & Ba (2015), ICLR."""

from collections.abc import Callable

import numpy as np

_LEARNING_RATE = 0.04
_WARM_UP_STEPS = 30
_GRADIENT_MEMORY = 0.9  # β₁
_SQUARE_MEMORY = 0.99  # β₂


def adam(batch_gradient: Callable[[np.ndarray], np.ndarray], start: np.ndarray, steps: int) -> np.ndarray:
    """Minimise a loss that is a mean over too many samples to take them all at each step.

    The learning rate falls linearly to zero, so that the noise of the batches dies away.

    Args:
        batch_gradient: Takes the parameters, and returns the gradient of the loss on a new batch of samples.
        start: The first guess. The search keeps its precision.
        steps: The number of batches.
    """
    parameters = start.copy()
    mean_gradient = np.zeros_like(start)
    mean_square = np.zeros_like(start)
    for step in range(1, steps + 1):
        gradient = batch_gradient(parameters)
        mean_gradient += (1 - _GRADIENT_MEMORY) * (gradient - mean_gradient)
        mean_square += (1 - _SQUARE_MEMORY) * (gradient * gradient - mean_square)
        typical_size = np.sqrt(mean_square / (1 - _SQUARE_MEMORY**step)) + 1e-8

        warm_up = min(step / _WARM_UP_STEPS, 1)
        cool_down = 1 - (step - 1) / steps
        parameters -= _LEARNING_RATE * warm_up * cool_down * mean_gradient / typical_size
    return parameters
