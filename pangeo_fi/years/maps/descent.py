"""Searches of a network's input that follow its gradient, where Alopex does without."""

import numpy as np

from pangeo_fi.years.maps.alopex import Search
from pangeo_fi.years.network.perceptron import Layers, input_gradient

_LONGEST_CLIMB = 0.05  # of an input in one step, as a share of its bound


def descend(layers: Layers, start: np.ndarray, values: np.ndarray, step: float, steps: int, tolerance: float) -> Search:
    """From each row of `start`, follow the gradient until the output is within `tolerance` of each of `values`.

    A move has length `step`, or less where that would pass the target. On a linear model, this is the shortest way.
    """
    x = np.tile(start, (len(values), 1))
    targets = np.repeat(values, len(start))
    going = np.ones(len(x), bool)
    history = []
    for now in range(steps + 1):
        output, gradient = input_gradient(layers, x)
        miss = output - targets
        history.append(np.where(going, np.abs(miss), np.nan).astype(np.float32))
        going &= np.abs(miss) > tolerance
        if now == steps or not going.any():
            break
        slope = np.maximum(np.sqrt(np.vecdot(gradient, gradient)), 1e-15)
        distance = going * (miss / slope).clip(-step, step)
        x -= (distance / slope)[:, None] * gradient
    return Search(x, output, ~going, np.stack(history, axis=-1)).by_target(values.shape)


def climb(layers: Layers, start: np.ndarray, bound: float, step: float, steps: int) -> Search:
    """From each row of `start`, raise each output of `layers` as far as it goes with the inputs within ±`bound`.

    This is Rprop (Riedmiller & Braun 1993). Each input moves uphill by a length of its own, which grows while its
    gradient keeps its sign and is halved when that turns. A search has converged when no input moves by half a `step`.
    """
    _, biases = layers[-1]
    units = np.repeat(np.arange(len(biases)), len(start))
    x = np.tile(start.clip(-bound, bound), (len(biases), 1))
    longest = max(_LONGEST_CLIMB * bound, step)
    lengths = np.full_like(x, longest)
    last_uphill = np.zeros_like(x)
    going = np.ones(len(x), bool)
    history = []
    for now in range(steps + 1):
        output, gradient = input_gradient(layers, x, units)
        history.append(np.where(going, -output, np.nan))
        if now == steps or not going.any():
            break
        uphill = np.sign(gradient)
        has_turned = uphill * last_uphill < 0
        lengths = np.where(has_turned, 0.5 * lengths, np.minimum(1.2 * lengths, longest))
        moved = (x + lengths * uphill * going[:, None]).clip(-bound, bound)
        going &= np.abs(moved - x).max(axis=1) >= step / 2
        x = moved
        last_uphill = uphill
    return Search(x, output, ~going, np.stack(history, axis=-1)).by_target(biases.shape)
