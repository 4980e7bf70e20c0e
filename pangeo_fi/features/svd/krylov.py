"""The leading eigenpairs of a symmetric operator, by randomized block Krylov iteration. NumPy in, NumPy out."""

import math
from collections.abc import Callable

import numpy as np

_BLOCKS_BEFORE_RESTART = 12
"""At this size the basis is cut back to its leading vectors, which bounds its memory and the cost of a step."""
_BLOCKS_AFTER_RESTART = 4


class TooSlowError(Exception):
    """The residuals fall too slowly to reach the tolerance within the steps allowed."""


def leading(
    apply: Callable[[np.ndarray], np.ndarray],
    known: np.ndarray,
    count: int,
    width: int,
    tolerance: float,
    floor: float,
    noise: float = 0.0,
    patience: float = math.inf,
) -> tuple[np.ndarray, np.ndarray]:
    """The `count` largest eigenvalues of `apply` outside the span of the columns of `known`, and their vectors.

    Each step applies the operator once, to `width` vectors. It ends when every residual ``|Au - λu|`` is at most
    ``tolerance * λ``, which puts each λ within that fraction of an exact one. Eigenvalues under `floor` times the
    largest, or under `noise`, are beyond the reach of rounding and need not converge. It gives up once it
    expects to take more than `patience` steps.
    """
    size = len(known)
    dimensions = size - known.shape[1]  # of the space that is searched
    random = np.random.default_rng(0)
    basis = np.empty((size, 0))
    projected = np.empty((0, 0))  # the operator on the basis; only its upper triangle is kept
    directions = random.standard_normal((size, width))
    error = math.inf
    step = 0
    while True:
        step += 1

        # Extend the basis by a block.
        unexplored = dimensions - basis.shape[1]
        block = _orthonormal(directions[:, :unexplored], known, basis)
        added = block.shape[1]
        image = _without(apply(block), known)
        basis = np.hstack([basis, block])
        overlap = basis.T @ image
        projected = np.pad(projected, (0, added))
        projected[:, -added:] = overlap

        # The best eigenpairs within the basis (Rayleigh-Ritz), largest first.
        values, vectors = np.linalg.eigh(projected, "U")
        values, vectors = values[::-1], vectors[:, ::-1]
        wanted = values[:count]

        # Only the image of the last block leaves the basis, so it holds every residual.
        directions = image - basis @ overlap
        residual = np.linalg.norm(directions @ vectors[-added:, :count], axis=0)
        converged = residual <= tolerance * wanted
        negligible = wanted + residual <= max(floor * values[0], noise)
        settled = converged | negligible
        spans_everything = basis.shape[1] >= dimensions
        if settled.all() or spans_everything or not np.isfinite(residual).all():
            return wanted, basis @ vectors[:, :count]

        # Give up if, at the rate of this step, the tolerance would not be reached in time.
        relative_residual = residual / np.maximum(wanted, 1e-300)
        previous_error, error = error, relative_residual[~settled].max()
        if step >= 4 and math.isfinite(patience):
            rate = min(error / previous_error, 1)
            final_error = error * rate ** (patience - step)
            if final_error > tolerance:
                raise TooSlowError

        nearly_spans_everything = basis.shape[1] + 2 * width >= dimensions
        if basis.shape[1] >= _BLOCKS_BEFORE_RESTART * width and not nearly_spans_everything:
            kept = _BLOCKS_AFTER_RESTART * width
            basis = basis @ vectors[:, :kept]
            projected = np.diag(values[:kept])

        # Noise at the level of rounding keeps the block at full rank.
        rounding = 1e-17 * np.abs(image).max()
        directions += random.standard_normal(directions.shape) * rounding
        if dimensions - basis.shape[1] < width:  # the last block must span whatever is left
            directions = random.standard_normal((size, width))


def _without(vectors: np.ndarray, *spans: np.ndarray) -> np.ndarray:
    """The part of `vectors` that is orthogonal to the spans, each of which has orthonormal columns."""
    for span in spans:
        if span.size:
            vectors = vectors - span @ (span.T @ vectors)
    return vectors


def _orthonormal(vectors: np.ndarray, *spans: np.ndarray) -> np.ndarray:
    """An orthonormal basis of the part of `vectors` outside the spans. A second round removes the rounding."""
    first_round = np.linalg.qr(_without(vectors, *spans)).Q
    vectors = _without(first_round, *spans)
    products = vectors.T @ vectors
    distance_from_identity = np.abs(products - np.eye(len(products))).sum(0).max()
    if distance_from_identity < 0.5:  # so well conditioned that Cholesky is exact
        factor = np.linalg.cholesky(products)
        return vectors @ np.linalg.inv(factor).T
    return _orthonormal(vectors, *spans)
