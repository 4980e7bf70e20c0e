"""The leading left singular vectors of a run's matrix, by whichever way its shape favours.

With few times, the exact Gram matrix takes one pass. Otherwise block Krylov iteration takes as many passes as the
measured residual asks for. Both see squared singular values, so each resolves a limited range: modes far weaker than
the first are found again in float64, and then with the strong ones taken out.
"""

import contextlib
import math

import numpy as np

from pangeo_fi.features.svd import krylov
from pangeo_fi.features.svd.matrix import Matrix

_ALWAYS_GRAM = 400
"""Times. Up to this many, the Gram matrix is the cheaper way whatever the field."""
_ALL_EIGENVALUES = 400
"""Times. Up to this many, finding all the eigenvalues of the Gram matrix costs less than iterating for a few."""


def left_vectors(matrix: Matrix, modes: int, tolerance: float) -> np.ndarray:
    """The first vectors, as columns. Those of modes that are only rounding noise are zero."""
    count = min(modes, matrix.times, matrix.cells)
    values, vectors = _first_round(matrix, count, tolerance)
    if matrix.dtype is np.float32 and matrix.totals.cells and not _float32_resolves(matrix, values, tolerance):
        matrix.use_precision(np.float64)
        values, vectors = _first_round(matrix, count, tolerance)

    count = min(count, max(matrix.totals.cells, 1))
    floor, noise = _floor(matrix, tolerance), _rounding_noise(matrix)
    found = vectors[:, :0]
    while True:
        resolved = (values > noise) & (values >= floor * values[0])
        found = np.hstack([found, vectors[:, resolved]])[:, :count]
        lacking = count - found.shape[1]
        the_rest_is_noise = noise >= floor * values[0] or values[0] <= noise
        if not lacking or the_rest_is_noise:
            return np.pad(found, ((0, 0), (0, lacking)))
        values, vectors = krylov.leading(matrix.gram_times, found, lacking, _width(lacking), tolerance, floor, noise)


def _first_round(matrix: Matrix, count: int, tolerance: float) -> tuple[np.ndarray, np.ndarray]:
    """The largest eigenvalues of the Gram matrix, and their vectors."""
    times, width, floor = matrix.times, _width(count), _floor(matrix, tolerance)
    none_known = np.empty((times, 0))
    if not _gram_pays(matrix, width, tolerance):
        return krylov.leading(matrix.gram_times, none_known, count, width, tolerance, floor)
    # A steep spectrum takes few passes, which then cost less. On a cluster each would cost tasks, and perhaps disk.
    if times > 40 * width and not matrix.slabs.on_cluster:
        with contextlib.suppress(krylov.TooSlowError):
            patience = times / (6 * width)
            return krylov.leading(matrix.gram_times, none_known, count, width, tolerance, floor, patience=patience)

    gram = np.nan_to_num(matrix.gram(), copy=False, posinf=0, neginf=0)
    if times > max(_ALL_EIGENVALUES, 8 * count) and gram.any():
        as_close_as_products = tolerance if matrix.dtype is np.float32 else tolerance**2
        return krylov.leading(gram.__matmul__, none_known, count, count + 4, as_close_as_products, floor)
    values, vectors = np.linalg.eigh(gram)
    return values[::-1][:count], vectors[:, ::-1][:, :count]


def _gram_pays(matrix: Matrix, width: int, tolerance: float) -> bool:
    """Whether the Gram matrix fits a task, and costs less than the passes that a flat spectrum takes."""
    passes = 4 * math.log10(1 / tolerance)
    is_cheaper = matrix.times <= min(4 * width * passes, 4 * matrix.cells)
    fits = 8 * (8 * matrix.times**2) <= matrix.slabs.budget
    return matrix.times <= _ALWAYS_GRAM or (is_cheaper and fits)


def _float32_resolves(matrix: Matrix, values: np.ndarray, tolerance: float) -> bool:
    in_range = 1e-20 < values[0] < 1e30
    return in_range and values[-1] >= _floor(matrix, tolerance) * values[0]


def _floor(matrix: Matrix, tolerance: float) -> float:
    """The weakest eigenvalue that the products resolve to the tolerance, against the strongest."""
    return max(1e-9 / tolerance, 1e-6) if matrix.dtype is np.float32 else 1e-10


def _rounding_noise(matrix: Matrix) -> float:
    """The largest eigenvalue that the rounding of the values themselves could give."""
    rounding = max(float(np.finfo(matrix.slabs.dtype).eps), 1e-13)
    return 4 * rounding**2 * matrix.totals.squares / min(matrix.times, matrix.cells)


def _width(count: int) -> int:
    """The vectors in a pass. Spare ones speed up the last of those that are wanted."""
    return max(count + 12, 32)
