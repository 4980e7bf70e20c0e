"""Gradient descent on a network's input: the search that Alopex is compared with."""

import numpy as np

from pangeo_fi.years.maps.alopex import Search
from pangeo_fi.years.network.perceptron import Layers, input_gradient


def descend(layers: Layers, start: np.ndarray, values: np.ndarray, step: float, steps: int, tolerance: float) -> Search:
    """From each row of `start`, follow the gradient until the output is within `tolerance` of each of `values`.

    A move has length `step`, or less where that would pass the target. On a linear model, this is the shortest way.
    """
    x, aims = np.tile(start, (len(values), 1)), np.repeat(values, len(start))
    active, history = np.ones(len(x), bool), []
    for now in range(steps + 1):
        output, gradient = input_gradient(layers, x)
        miss = output - aims
        history.append(np.where(active, np.abs(miss), np.nan).astype(np.float32))
        active &= np.abs(miss) > tolerance
        if now == steps or not active.any():
            break
        slope = np.maximum(np.linalg.norm(gradient, axis=1), 1e-15)
        x -= (active * np.clip(miss / slope, -step, step) / slope)[:, None] * gradient
    found = x, output, ~active, np.stack(history, axis=-1)
    return Search(*(array.reshape(len(values), len(start), *array.shape[1:]) for array in found))
