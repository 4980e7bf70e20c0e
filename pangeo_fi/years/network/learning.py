"""Fitting the weights of one network to annual maps."""

from collections.abc import Sequence

import numpy as np

from pangeo_fi.years.network import perceptron
from pangeo_fi.years.network.adam import adam
from pangeo_fi.years.network.perceptron import Layers, Samples
from pangeo_fi.years.network.scg import scg

_BATCH_SIZE = 512
_BATCHES_PER_STEP = 6


def train(
    samples: Samples, hidden: Sequence[int], ridge: float, steps: int, seed: int, in_batches: bool = False
) -> Layers:
    """Fit a network by least squares, with the penalty `ridge` on its weights, in the precision of the scores.

    The years are standardised for the fit, and the network that is returned answers in years.

    Args:
        samples: The scores and their years.
        hidden: The units of each hidden layer.
        ridge: The penalty on the sum of squared weights, beside the sum of squared errors.
        steps: The steps of scaled conjugate gradient, which takes every sample at each step.
        seed: Seeds the first weights and the batches.
        in_batches: Take a few random batches of Adam in place of each step. With many samples that is far faster.
    """
    dtype = samples.scores.dtype
    mean_year = samples.years.mean()
    year_spread = samples.years.std()
    targets = ((samples.years - mean_year) / year_spread).astype(dtype)

    # Shrinking the widest inputs, and their penalty to match, leaves the minimum where it is but speeds the search.
    mean_squares = np.einsum("ij,ij->j", samples.scores, samples.scores) / len(targets)
    shrink = 1 / np.sqrt(np.maximum(mean_squares, 1))
    standardised = Samples(samples.scores * shrink, targets)

    rng = np.random.default_rng(seed)
    sizes = [len(shrink), *hidden, 1]
    start = _random_parameters(sizes, rng).astype(dtype)
    penalty = _penalties(sizes, ridge / len(targets), shrink).astype(dtype)

    def on_all(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        return perceptron.loss_and_gradient(parameters, sizes, standardised, penalty)

    def on_a_batch(parameters: np.ndarray) -> np.ndarray:
        rows = rng.integers(len(targets), size=_BATCH_SIZE)
        batch = Samples(standardised.scores.take(rows, axis=0), targets[rows])
        _, gradient = perceptron.loss_and_gradient(parameters, sizes, batch, penalty)
        return gradient

    best = adam(on_a_batch, start, steps * _BATCHES_PER_STEP) if in_batches else scg(on_all, start, steps=steps).x

    layers = perceptron.rescaled(perceptron.unpack(best, sizes), 0.0, shrink)
    weights, biases = layers[-1]
    layers[-1] = (weights * year_spread).astype(dtype), (biases * year_spread + mean_year).astype(dtype)
    return layers


def _random_parameters(sizes: Sequence[int], rng: np.random.Generator) -> np.ndarray:
    """Weights that are small enough to leave no tanh unit saturated, and biases of zero."""
    parameters = np.zeros(perceptron.parameter_count(sizes))
    for weights, _ in perceptron.unpack(parameters, sizes):
        weights[:] = rng.uniform(-1, 1, weights.shape) / np.sqrt(len(weights))
    return parameters


def _penalties(sizes: Sequence[int], ridge: float, shrink: np.ndarray) -> np.ndarray:
    """The penalty on each parameter. Biases have none."""
    penalties = np.zeros(perceptron.parameter_count(sizes))
    layers = perceptron.unpack(penalties, sizes)
    for of_weights, _ in layers:
        of_weights[:] = ridge
    of_first_weights, _ = layers[0]
    of_first_weights *= shrink[:, None] ** 2
    return penalties
