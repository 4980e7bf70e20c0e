"""Bayesian regression with many predictors of which few matter, for several equations at once. NumPy only.

A ridge shrinks a strong effect as much as it does noise, so the response would come out too small, and its bootstrap
interval would miss. The horseshoe prior (Carvalho, Polson & Scott 2010) shrinks noise to nothing and leaves a strong
effect alone, and its posterior gives the interval. It is sampled by the Gibbs steps of Makalic & Schmidt (2016).
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

WARM_UP_SWEEPS = 25
SWEEPS = 100
DRAWS_PER_SWEEP = 4


class Equations(NamedTuple):
    """Regressions with one number of predictors, as their sums of products over time."""

    predictor_products: np.ndarray
    """X'X, over (equation, predictor, predictor)."""
    cross_products: np.ndarray
    """X'y, over (equation, predictor)."""
    squares: np.ndarray
    """y'y, over (equation)."""
    degrees_of_freedom: int
    """The number of times, less the terms that were removed from them beforehand."""


class Prior(NamedTuple):
    """What is expected of the coefficients."""

    scale: np.ndarray
    """Over (equation, predictor), the likely size of each coefficient, relative to the equation's noise."""
    groupings: list[np.ndarray]
    """Each numbers the group of every predictor, such as its series or its lag. A group multiplies the scale of its
    predictors by a half-Cauchy factor of its own, so that they matter, or do not, together. -1 is in no group."""


def posterior_draws(equations: Equations, prior: Prior, rng: np.random.Generator) -> np.ndarray:
    """Coefficients over (draw, equation, predictor)."""
    count, predictors = equations.cross_products.shape
    diagonal = np.arange(predictors)
    memberships = [grouping[:, None] == np.unique(grouping[grouping >= 0]) for grouping in prior.groupings]
    squared_factors = [np.ones((count, membership.shape[1])) for membership in memberships]
    variance = prior.scale**2

    kept = []
    for _ in range(WARM_UP_SWEEPS + SWEEPS):
        precision = equations.predictor_products.copy()
        precision[:, diagonal, diagonal] += 1 / variance
        coefficients, noise = _draw_given_prior(equations, precision, rng)
        kept.append(coefficients)

        squares = (coefficients[0] / noise[0][:, None]) ** 2
        for squared_factor, membership in zip(squared_factors, memberships, strict=True):
            evidence = squared_factor * ((squares / variance) @ membership)
            updated = _draw_squared_factor(squared_factor, evidence, membership.sum(0), rng)
            variance *= np.exp(np.log(updated / squared_factor) @ membership.T)
            squared_factor[:] = updated
    return np.concatenate(kept[WARM_UP_SWEEPS:])


def _draw_squared_factor(
    previous: np.ndarray, squares: np.ndarray, sizes: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """The next squared factor of each group, given the sum of `squares` of its standardized coefficients."""
    auxiliary = _inverse_gamma(1, 1 + 1 / previous, rng)
    drawn = _inverse_gamma((sizes + 1) / 2, 1 / auxiliary + squares / 2, rng)
    return drawn.clip(1e-6, 1e4)  # or an exact fit would leave no precision to factorize


def _draw_given_prior(
    equations: Equations, precision: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Coefficients over (draw, equation, predictor), and the noise's standard deviation over (draw, equation)."""
    count, predictors = equations.cross_products.shape
    shocks = rng.standard_normal((count, DRAWS_PER_SWEEP, predictors))
    mean = np.empty((count, predictors))
    explained = np.empty(count)
    departures = np.empty_like(shocks)
    for equation in range(count):
        root, _ = lapack.dpotrf(precision[equation].T, overwrite_a=True, clean=False)
        whitened, _ = lapack.dtrtrs(root, equations.cross_products[equation], trans=1)
        solved, _ = lapack.dtrtrs(root, np.vstack([whitened, shocks[equation]]).T)
        explained[equation] = whitened @ whitened
        mean[equation] = solved[:, 0]
        departures[equation] = solved[:, 1:].T

    unexplained = np.maximum(equations.squares - explained, 1e-12 * equations.degrees_of_freedom)
    half_squares = np.tile(unexplained / 2, (DRAWS_PER_SWEEP, 1))
    noise = np.sqrt(_inverse_gamma(equations.degrees_of_freedom / 2, half_squares, rng))
    return mean + noise[:, :, None] * departures.swapaxes(0, 1), noise


def _inverse_gamma(shape: float | np.ndarray, scale: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return scale / rng.standard_gamma(shape, scale.shape)
