"""The leading eigenpairs of a symmetric operator, by randomized block Krylov iteration. NumPy in, NumPy out."""

import itertools
import math
from collections.abc import Callable

import numpy as np

_BLOCKS = 12  # before a restart


class TooSlowError(Exception):
    """The residuals fall too slowly to reach the tolerance within the steps allowed."""


def leading(
    apply: Callable[[np.ndarray], np.ndarray],
    known: np.ndarray,
    count: int,
    width: int,
    tolerance: float,
    floor: float,
    nil: float = 0.0,
    patience: float = math.inf,
) -> tuple[np.ndarray, np.ndarray]:
    """The `count` largest eigenvalues of `apply` outside the span of the columns of `known`, and their vectors.

    Each step applies the operator once, to `width` vectors. It ends when every residual ``|Au - λu|`` is at most
    ``tolerance * λ``, which puts each λ within that fraction of an exact one. Eigenvalues under `floor` times the
    largest, or under `nil`, are beyond the reach of rounding and need not converge. It gives up once it
    expects to take more than `patience` steps.
    """
    size, random = len(known), np.random.default_rng(0)
    room = size - known.shape[1]
    basis, projected = np.empty((size, 0)), np.empty((0, 0))
    outside = random.standard_normal((size, width))
    worst = math.inf
    for step in itertools.count(1):
        block = _orthonormal(outside[:, : room - basis.shape[1]], known, basis)
        image = _without(apply(block), known)
        basis = np.hstack([basis, block])
        overlap = basis.T @ image
        projected = np.pad(projected, (0, block.shape[1]))
        projected[:, -block.shape[1] :] = overlap
        values, vectors = np.linalg.eigh(projected, "U")
        values, vectors = values[::-1], vectors[:, ::-1]

        # Only the image of the last block leaves the basis, so it holds every residual.
        outside = image - basis @ overlap
        residual = np.linalg.norm(outside @ vectors[-block.shape[1] :, :count], axis=0)
        wanted = values[:count]
        settled = (residual <= tolerance * wanted) | (wanted + residual <= max(floor * values[0], nil))
        if settled.all() or basis.shape[1] >= room or not np.isfinite(residual).all():
            return wanted, basis @ vectors[:, :count]
        before, worst = worst, (residual / np.maximum(wanted, 1e-300))[~settled].max()
        if step >= 4 and math.isfinite(patience) and worst * min(worst / before, 1) ** (patience - step) > tolerance:
            raise TooSlowError
        if basis.shape[1] >= _BLOCKS * width and basis.shape[1] + 2 * width < room:
            kept = _BLOCKS // 3 * width
            basis, projected = basis @ vectors[:, :kept], np.diag(values[:kept])
        # Noise at the level of rounding keeps the block at full rank.
        outside += random.standard_normal(outside.shape) * (1e-17 * np.abs(image).max())
        if room - basis.shape[1] < width:  # the last block must span whatever is left
            outside = random.standard_normal((size, width))
    raise AssertionError


def _without(vectors: np.ndarray, *spans: np.ndarray) -> np.ndarray:
    for span in spans:
        if span.size:
            vectors = vectors - span @ (span.T @ vectors)
    return vectors


def _orthonormal(vectors: np.ndarray, *spans: np.ndarray) -> np.ndarray:
    """An orthonormal basis of the part of `vectors` outside the spans. A second round removes the rounding."""
    vectors = _without(np.linalg.qr(_without(vectors, *spans)).Q, *spans)
    products = vectors.T @ vectors
    if np.abs(products - np.eye(len(products))).sum(0).max() < 0.5:  # so well conditioned that Cholesky is exact
        return vectors @ np.linalg.inv(np.linalg.cholesky(products)).T
    return _orthonormal(vectors, *spans)
