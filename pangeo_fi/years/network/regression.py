"""Ridge regression of the year on the scores: the linear model that the network is compared with."""

import numpy as np

from pangeo_fi.years.network.perceptron import Layers, Samples


def ridge_regression(samples: Samples, folds: np.ndarray) -> Layers:
    """A linear fit whose penalty gives the least error on each of `folds` when fitted to the others.

    `folds` numbers the fold of each sample. With only one, the penalty is chosen by generalised cross-validation.
    """
    mean_scores = samples.scores.mean(axis=0, dtype=float)
    mean_year = samples.years.mean()
    x = samples.scores - mean_scores
    y = samples.years - mean_year
    gram = x.T @ x
    cross = x.T @ y
    penalties = np.trace(gram) * np.logspace(-7, 0, 22)
    weights, freedom = _solve(gram, cross, penalties)

    if np.ptp(folds) == 0:
        errors = _squared_errors(x, y, weights) / (len(y) - freedom) ** 2
    else:
        errors = np.zeros(len(penalties))
        for fold in np.unique(folds):
            held_x = x[folds == fold]
            held_y = y[folds == fold]
            weights_without, _ = _solve(gram - held_x.T @ held_x, cross - held_x.T @ held_y, penalties)
            errors += _squared_errors(held_x, held_y, weights_without)

    best = weights[:, [np.argmin(errors)]]
    intercept = mean_year - mean_scores @ best
    dtype = samples.scores.dtype
    return [(best.astype(dtype), intercept.astype(dtype))]


def _solve(gram: np.ndarray, cross: np.ndarray, penalties: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weights `(input, penalty)` and the degrees of freedom for every penalty, from one eigendecomposition."""
    eigenvalues, eigenvectors = np.linalg.eigh(gram)
    inverse = 1 / np.add.outer(eigenvalues, penalties)
    rotated_cross = cross @ eigenvectors
    weights = eigenvectors @ (inverse * rotated_cross[:, None])
    return weights, eigenvalues @ inverse


def _squared_errors(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.sum((x @ weights - y[:, None]) ** 2, axis=0)
