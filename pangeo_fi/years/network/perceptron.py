"""A fully connected network of tanh units with one linear output, trained by scaled conjugate gradient."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from pangeo_fi.years.network.scg import scg

Layers = list[tuple[np.ndarray, np.ndarray]]
"""The weights `(inputs, units)` and the biases `(units,)` of each layer. One layer alone is a linear regression."""

Samples = tuple[np.ndarray, np.ndarray]
"""Inputs `(samples, inputs)` and their targets `(samples,)`."""


def activations(layers: Layers, x: np.ndarray) -> list[np.ndarray]:
    """The inputs, the activations of each hidden layer, and the output."""
    found = [x]
    for depth, (weights, biases) in enumerate(layers, 1):
        total = found[-1] @ weights
        total += biases
        found.append(np.tanh(total, out=total) if depth < len(layers) else total)
    return found


def predict(layers: Layers, x: np.ndarray) -> np.ndarray:
    return activations(layers, x)[-1][:, 0]


def rmse(layers: Layers, samples: Samples) -> float:
    return float(np.sqrt(np.mean((predict(layers, samples[0]) - samples[1]) ** 2)))


def _backpropagate(layers: Layers, found: list[np.ndarray], at_output: np.ndarray) -> list[np.ndarray]:
    """The derivatives with respect to each layer's weighted sums, given those at the output."""
    deltas = [at_output]
    for (weights, _), hidden in zip(layers[:0:-1], found[-2:0:-1], strict=True):
        deltas.insert(0, np.dot(deltas[0], weights.T) * (1 - hidden * hidden))
    return deltas


def input_gradient(layers: Layers, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The output for each row of `x`, and its gradient with respect to that row."""
    found = activations(layers, x)
    return found[-1][:, 0], _backpropagate(layers, found, np.ones_like(found[-1]))[0] @ layers[0][0].T


def rescaled(layers: Layers, shift: np.ndarray | float, scale: np.ndarray | float) -> Layers:
    """The network that gives for ``x`` what `layers` gives for ``shift + scale * x``."""
    weights, biases = layers[0]
    ones = np.ones(len(weights), weights.dtype)
    return [((scale * ones)[:, None] * weights, biases + (shift * ones) @ weights), *layers[1:]]


def unpack(parameters: np.ndarray, sizes: Sequence[int]) -> Layers:
    """Views of a flat vector as layers. `sizes` counts the inputs, the units of each hidden layer, and the output."""
    ends = np.cumsum([(inputs + 1) * units for inputs, units in pairwise(sizes)])
    blocks = [block.reshape(-1, units) for block, units in zip(np.split(parameters, ends[:-1]), sizes[1:], strict=True)]
    return [(block[:-1], block[-1]) for block in blocks]


def loss_and_gradient(
    parameters: np.ndarray, sizes: Sequence[int], samples: Samples, penalty: np.ndarray
) -> tuple[float, np.ndarray]:
    """(Σ error² + Σ penalty·parameter²) / samples, and its gradient."""
    layers, gradient = unpack(parameters, sizes), np.empty_like(parameters)
    found = activations(layers, samples[0])
    error = found[-1] - samples[1][:, None]
    ones = np.ones(len(error), error.dtype)
    deltas = _backpropagate(layers, found, error)
    for (of_weights, of_biases), below, delta in zip(unpack(gradient, sizes), found[:-1], deltas, strict=True):
        of_weights[:], of_biases[:] = (delta.T @ below).T, ones @ delta
    decay = penalty * parameters
    loss = np.square(error, dtype=float).sum() + decay.astype(float) @ parameters
    return float(loss) / len(error), (gradient + decay) * (2 / len(error))


def train(samples: Samples, hidden: Sequence[int], ridge: float, steps: int, seed: int) -> Layers:
    """Fit a network by least squares, with the penalty `ridge` on its weights, in the precision of the inputs.

    The targets are standardised for the fit, and the output is in their units.
    """
    x, y = samples
    centre, spread = y.mean(), y.std()
    # Shrinking the widest inputs, and their penalty to match, leaves the minimum where it is but speeds the search.
    shrink = 1 / np.maximum(x.std(axis=0), 1)
    scaled = x * shrink, ((y - centre) / spread).astype(x.dtype)
    sizes = [x.shape[1], *hidden, 1]
    start, penalty = np.zeros((2, sum((inputs + 1) * units for inputs, units in pairwise(sizes))), x.dtype)
    rng = np.random.default_rng(seed)
    for (weights, _), (penalties, _) in zip(unpack(start, sizes), unpack(penalty, sizes), strict=True):
        weights[:], penalties[:] = rng.uniform(-1, 1, weights.shape) / np.sqrt(len(weights)), ridge
    unpack(penalty, sizes)[0][0][:] *= shrink[:, None] ** 2

    minimum = scg(lambda parameters: loss_and_gradient(parameters, sizes, scaled, penalty), start, steps=steps)
    *inner, (weights, biases) = rescaled(unpack(minimum.x, sizes), 0.0, shrink)
    return [*inner, ((weights * spread).astype(x.dtype), (biases * spread + centre).astype(x.dtype))]


def ridge_regression(samples: Samples, folds: np.ndarray) -> Layers:
    """A linear fit whose penalty gives the least error on each of `folds` when fitted to the others.

    With one fold, the penalty is chosen by generalised cross-validation.
    """
    x, y = (np.asarray(array, float) for array in samples)
    centre, x, y = (x.mean(axis=0), y.mean()), x - x.mean(axis=0), y - y.mean()
    gram, cross = x.T @ x, x.T @ y
    penalties = np.trace(gram) * np.logspace(-7, 0, 22)

    def path(gram: np.ndarray, cross: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, vectors = np.linalg.eigh(gram)
        inverse = 1 / np.add.outer(values, penalties)
        return vectors @ (inverse * (cross @ vectors)[:, None]), values @ inverse

    weights, freedom = path(gram, cross)
    if np.ptp(folds) == 0:
        errors = np.sum((x @ weights - y[:, None]) ** 2, axis=0) / (len(y) - freedom) ** 2
    else:
        held = [(x[folds == fold], y[folds == fold]) for fold in np.unique(folds)]
        errors = sum(np.sum((a @ path(gram - a.T @ a, cross - a.T @ b)[0] - b[:, None]) ** 2, axis=0) for a, b in held)
    best = weights[:, [np.argmin(errors)]]
    return [(best.astype(samples[0].dtype), (centre[1] - centre[0] @ best).astype(samples[0].dtype))]
