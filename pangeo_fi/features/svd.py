"""The leading left singular vectors of a run's matrix, by whichever way its shape favours.

With few times, the exact Gram matrix takes one pass. Otherwise block Krylov iteration takes as many passes as the
measured residual asks for. Both see squared singular values, so each resolves a limited range: modes far weaker than
the first are found again in float64, and then with the strong ones taken out.
"""

import contextlib
import math

import numpy as np

from pangeo_fi.features import krylov
from pangeo_fi.features.matrix import Matrix
from pangeo_fi.features.tiles import Tiles

_FLOAT32_FROM = 2**21  # values. Below this, float64 costs too little to save.
_DENSE_UP_TO = 400  # times


def product_dtype(tiles: Tiles) -> type[np.floating]:
    return tiles.dtype if math.prod(tiles.shape) >= _FLOAT32_FROM else np.float64


def left_vectors(
    tiles: Tiles, weights: np.ndarray, center: bool, modes: int, tolerance: float
) -> tuple[Matrix, np.ndarray]:
    """The matrix, and its first vectors as columns. Those of modes that are only rounding noise are zero."""
    matrix = Matrix(tiles, weights, center, product_dtype(tiles))
    count = min(modes, *tiles.shape)
    values, vectors = _first_round(matrix, count, tolerance)
    if matrix.dtype is np.float32 and not (
        1e-20 < values[0] < 1e30 and values[-1] >= _floor(matrix, tolerance) * values[0]
    ):
        matrix = Matrix(tiles, weights, center, np.float64)
        values, vectors = _first_round(matrix, count, tolerance)

    count, floor = min(count, max(matrix.facts.cells, 1)), _floor(matrix, tolerance)
    nil = 4 * max(float(np.finfo(tiles.dtype).eps), 1e-13) ** 2 * matrix.facts.squares / min(tiles.shape)
    found = vectors[:, :0]
    while True:
        found = np.hstack([found, vectors[:, (values > nil) & (values >= floor * values[0])]])[:, :count]
        if found.shape[1] == count or nil >= floor * values[0] or values[0] <= nil:
            return matrix, np.pad(found, ((0, 0), (0, count - found.shape[1])))
        left = count - found.shape[1]
        values, vectors = krylov.leading(matrix.apply, found, left, _width(left, tiles), tolerance, floor, nil)


def _first_round(matrix: Matrix, count: int, tolerance: float) -> tuple[np.ndarray, np.ndarray]:
    tiles, floor = matrix.tiles, _floor(matrix, tolerance)
    (times, cells), width = tiles.shape, _width(count, tiles)
    none = np.empty((times, 0))
    passes = 4 * math.log10(1 / tolerance)  # about what a flat spectrum takes
    cheaper = times <= min(4 * width * passes, 4 * cells) and 32 * times**2 <= tiles.budget
    if len(tiles.bands) > 1 or not (cheaper or times <= _DENSE_UP_TO):
        return krylov.leading(matrix.apply, none, count, width, tolerance, floor)
    if tiles.held and times > 40 * width:  # a steep spectrum takes few passes, which then cost less
        with contextlib.suppress(krylov.TooSlowError):
            return krylov.leading(matrix.apply, none, count, width, tolerance, floor, patience=times / (6 * width))
    gram = np.nan_to_num(matrix.gram(), copy=False, posinf=0, neginf=0)
    if times > max(_DENSE_UP_TO, 8 * count):
        closer = tolerance if matrix.dtype is np.float32 else tolerance**2  # as close as the products are
        return krylov.leading(gram.__matmul__, none, count, count + 4, closer, floor)
    values, vectors = np.linalg.eigh(gram)
    return values[: -count - 1 : -1], vectors[:, : -count - 1 : -1]


def _floor(matrix: Matrix, tolerance: float) -> float:
    """The weakest eigenvalue that the products resolve to the tolerance, against the strongest."""
    return max(1e-9 / tolerance, 1e-6) if matrix.dtype is np.float32 else 1e-10


def _width(count: int, tiles: Tiles) -> int:
    """Vectors per pass. Where each pass reads the store, more of them save passes at little cost."""
    widest = tiles.budget // 12 // (4 * tiles.widest)
    return max(count + 12, 32 if tiles.held else min(96, widest))
