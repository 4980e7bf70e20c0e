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
_ALL_SWEEPS = WARM_UP_SWEEPS + SWEEPS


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


def posterior_draws(equations: Equations, prior: Prior, seed: int) -> np.ndarray:
    """Coefficients over (draw, equation, predictor).

    Each equation has random numbers of its own, so that one more at the end, for a region, changes none of the others.
    """
    count, predictors = equations.cross_products.shape
    streams = np.random.default_rng(seed).spawn(count)
    diagonal = np.arange(predictors)
    memberships = [grouping[:, None] == np.unique(grouping[grouping >= 0]) for grouping in prior.groupings]
    squared_factors = [np.ones((count, membership.shape[1])) for membership in memberships]
    variance = prior.scale**2

    def gammas(shape: np.ndarray) -> np.ndarray:
        """Over (sweep, equation, ...)."""
        return np.stack([stream.standard_gamma(shape, (_ALL_SWEEPS, len(shape))) for stream in streams], axis=1)

    for_noise = gammas(np.full(DRAWS_PER_SWEEP, equations.degrees_of_freedom / 2))
    for_auxiliaries = [gammas(np.ones(membership.shape[1])) for membership in memberships]
    for_factors = [gammas((membership.sum(0) + 1) / 2) for membership in memberships]

    kept = []
    for sweep in range(_ALL_SWEEPS):
        precision = equations.predictor_products.copy()
        precision[:, diagonal, diagonal] += 1 / variance
        mean, unexplained, departures = _posterior(equations, precision, streams)
        noise = np.sqrt(unexplained / 2 / for_noise[sweep].T)
        coefficients = mean + noise[:, :, None] * departures
        kept.append(coefficients)

        squares = (coefficients[0] / noise[0][:, None]) ** 2
        for number, membership in enumerate(memberships):
            previous = squared_factors[number]
            evidence = previous * ((squares / variance) @ membership)
            auxiliary = (1 + 1 / previous) / for_auxiliaries[number][sweep]
            drawn = (1 / auxiliary + evidence / 2) / for_factors[number][sweep]
            squared_factors[number] = drawn.clip(1e-6, 1e4)  # or an exact fit would leave no precision to factorize
            variance = variance * np.exp(np.log(squared_factors[number] / previous) @ membership.T)
    return np.concatenate(kept[WARM_UP_SWEEPS:])


def _posterior(
    equations: Equations, precision: np.ndarray, streams: list[np.random.Generator]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Under a fixed prior: the mean coefficients, the sum of squares that is left, and draws about the mean.

    The draws are over (draw, equation, predictor), for noise of unit variance.
    """
    count, predictors = equations.cross_products.shape
    mean = np.empty((count, predictors))
    explained = np.empty(count)
    departures = np.empty((DRAWS_PER_SWEEP, count, predictors))
    for equation, stream in enumerate(streams):
        root, _ = lapack.dpotrf(precision[equation].T, overwrite_a=True, clean=False)
        whitened, _ = lapack.dtrtrs(root, equations.cross_products[equation], trans=1)
        shocks = stream.standard_normal((DRAWS_PER_SWEEP, predictors))
        solved, _ = lapack.dtrtrs(root, np.vstack([whitened, shocks]).T)
        explained[equation] = whitened @ whitened
        mean[equation] = solved[:, 0]
        departures[:, equation] = solved[:, 1:].T
    unexplained = np.maximum(equations.squares - explained, 1e-12 * equations.degrees_of_freedom)
    return mean, unexplained, departures
