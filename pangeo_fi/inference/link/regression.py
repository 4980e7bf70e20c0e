"""Least squares along time. Arrays are over (time, column)."""

import numpy as np

_NEGLIGIBLE = 1e-10  # a share of variance that rounding in single precision cannot reach


def lagged(values: np.ndarray, lag: int) -> np.ndarray:
    """The values of `lag` steps before each time. Before the record they are zero, which is no anomaly."""
    earlier = np.zeros_like(values)
    earlier[lag:] = values[: max(len(values) - lag, 0)]
    return earlier


def orthonormal(columns: np.ndarray) -> np.ndarray:
    """An orthonormal basis of the columns, which may repeat one another."""
    variances, directions = np.linalg.eigh(columns.T @ columns)
    present = variances > _NEGLIGIBLE * variances.max(initial=0)
    return columns @ (directions[:, present] / np.sqrt(variances[present]))


def without(basis: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The residuals of a regression on an orthonormal basis."""
    return values - basis @ (basis.T @ values)


def whitened(values: np.ndarray) -> np.ndarray:
    """Uncorrelated columns of unit variance, of which the first k span the first k that were given.

    The values should be on a scale of about 1: a column that is far smaller once the others are taken out of it holds
    only rounding, and stays near zero.
    """
    covariance = values.T @ values / len(values) + 1e-8 * np.eye(values.shape[1])
    return values @ np.linalg.inv(np.linalg.cholesky(covariance)).T


def principal_components(values: np.ndarray, total: float) -> np.ndarray:
    """The components with the largest first, without those that are negligible beside the sum of squares `total`."""
    squares, directions = np.linalg.eigh(values.T @ values)
    return values @ directions[:, squares > _NEGLIGIBLE * total][:, ::-1]


def patterns(scores: np.ndarray, area_mean: np.ndarray | None, slow: np.ndarray) -> np.ndarray:
    """A variable without its `slow` terms, as uncorrelated series of unit variance, with the largest scales first.

    The area mean leads, since a forcing acts on it more often than on any other pattern. The principal components of
    the rest follow. A variable that never changes has no columns.
    """
    total = float(np.square(scores).sum())
    rest = without(slow, scores)
    columns = []
    if area_mean is not None:
        mean = principal_components(without(slow, area_mean[:, None]), float(area_mean @ area_mean))
        mean *= np.sign(area_mean @ mean)
        rest = without(mean / np.linalg.norm(mean, axis=0), rest)
        columns.append(mean)
    columns.append(principal_components(rest, total))
    both = np.hstack(columns)[:, : scores.shape[1]]
    return both / np.sqrt(np.square(both).mean(0))
