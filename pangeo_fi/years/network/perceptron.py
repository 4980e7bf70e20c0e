"""A fully connected network of tanh units with one linear output, and its gradients."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

Layers = list[tuple[np.ndarray, np.ndarray]]
"""The weights `(inputs, units)` and the biases `(units,)` of each layer. One layer alone is a linear regression."""


class Samples(NamedTuple):
    """What a network learns from: one row for each annual map."""

    scores: np.ndarray
    """The inputs, over `(sample, input)`."""
    years: np.ndarray
    """The targets, over `(sample,)`."""


def activations(layers: Layers, x: np.ndarray) -> list[np.ndarray]:
    """The inputs `x(sample, input)`, then the activations of each hidden layer, then the output."""
    values = [x]
    for depth, (weights, biases) in enumerate(layers, 1):
        weighted_sum = values[-1] @ weights
        weighted_sum += biases
        if depth < len(layers):
            np.tanh(weighted_sum, out=weighted_sum)
        values.append(weighted_sum)
    return values


def predict(layers: Layers, x: np.ndarray) -> np.ndarray:
    """The output for each row of `x`."""
    output = activations(layers, x)[-1]
    return output[:, 0]


def input_gradient(layers: Layers, x: np.ndarray, unit: np.ndarray | int = 0) -> tuple[np.ndarray, np.ndarray]:
    """The output for each row of `x`, and its gradient with respect to that row.

    Where the last layer has several units, `unit` says which of them each row is asked about.
    """
    values = activations(layers, x)
    chosen = np.arange(len(x)), unit
    at_output = np.zeros_like(values[-1])
    at_output[chosen] = 1
    at_first_layer = _backpropagate(layers, values, at_output)[0]
    first_weights, _ = layers[0]
    return values[-1][chosen], at_first_layer @ first_weights.T


def rescaled(layers: Layers, shift: np.ndarray | float, scale: np.ndarray | float) -> Layers:
    """The network that gives for ``x`` what `layers` gives for ``shift + scale * x``."""
    weights, biases = layers[0]
    ones = np.ones(len(weights), weights.dtype)
    new_weights = (scale * ones)[:, None] * weights
    new_biases = biases + (shift * ones) @ weights
    return [(new_weights, new_biases), *layers[1:]]


def parameter_count(sizes: Sequence[int]) -> int:
    """The weights and biases of a network. `sizes` counts the inputs, the units of each layer, and the output."""
    return sum((inputs + 1) * units for inputs, units in pairwise(sizes))


def unpack(parameters: np.ndarray, sizes: Sequence[int]) -> Layers:
    """The flat vector that an optimiser works on, as layers. They are views: writing to them changes the vector."""
    layers = []
    start = 0
    for inputs, units in pairwise(sizes):
        end = start + (inputs + 1) * units
        block = parameters[start:end].reshape(inputs + 1, units)
        layers.append((block[:-1], block[-1]))
        start = end
    return layers


def loss_and_gradient(
    parameters: np.ndarray, sizes: Sequence[int], samples: Samples, penalty: np.ndarray
) -> tuple[float, np.ndarray]:
    """The loss, mean(error²) + Σ penalty·parameter², and its gradient with respect to the parameters."""
    layers = unpack(parameters, sizes)
    values = activations(layers, samples.scores)
    error = values[-1] - samples.years[:, None]
    count = len(error)

    gradient = np.empty_like(parameters)
    at_layers = _backpropagate(layers, values, error * (2 / count))
    ones = np.ones(count, error.dtype)  # a product with ones sums columns several times as fast as `sum`
    for (of_weights, of_biases), inputs, at_layer in zip(unpack(gradient, sizes), values[:-1], at_layers, strict=True):
        of_weights[:] = (at_layer.T @ inputs).T
        of_biases[:] = ones @ at_layer

    decay = penalty * parameters
    loss = np.square(error, dtype=float).sum() / count + decay.astype(float) @ parameters
    return float(loss), gradient + 2 * decay


def _backpropagate(layers: Layers, values: list[np.ndarray], at_output: np.ndarray) -> list[np.ndarray]:
    """The derivatives with respect to each layer's weighted sums, given those at the output."""
    derivatives = [at_output]
    for depth in range(len(layers) - 1, 0, -1):
        weights, _ = layers[depth]
        tanh_slope = np.square(values[depth])
        np.subtract(1, tanh_slope, out=tanh_slope)
        derivative = np.dot(derivatives[0], weights.T)
        derivative *= tanh_slope
        derivatives.insert(0, derivative)
    return derivatives
