"""One run of a field to its scores, and to whatever else is wanted from the same read.

A run is written ``z[t] ≈ scores[t] · loadings``. The loadings are orthonormal under the weights, which have mean 1.

Each function gives a *summary* of the run, then the result of each statistic. A summary holds:

- `scores(time, mode)` and, where EOFs were found, their `singular_values` and `variance_fraction`;
- `mean(time)`, the area-weighted mean of the field;
- `cells` that ever have a value, their share of the grid's `area`, and the values `missing` in them;
- `present(time)`, the cells with a value, and `coverage(time)`, their area as a share of the usual one;
- `squares`, `mean_squares` and `positive`, which tell a raw field from anomalies: see `products.Totals`.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import xarray as xr

from pangeo_fi.features.coverage import Coverage, share_of_usual
from pangeo_fi.features.slabs.passes import Slabs
from pangeo_fi.features.svd import products
from pangeo_fi.features.svd.matrix import Matrix
from pangeo_fi.features.svd.products import WeightedSlab
from pangeo_fi.features.svd.solver import left_vectors
from pangeo_fi.features.weights import reciprocal

TOLERANCE = 1e-5
"""The largest residual of a mode against its variance, by default."""


class Statistic(Protocol):
    """Something to compute from a run and its loadings, while both are at hand."""

    def of_slab(self, slab: WeightedSlab, loadings: np.ndarray) -> Any:
        """One slab's term of a sum. See `slabs.passes.add` for what can be added."""

    def finish(self, total: Any, matrix: Matrix, factor: np.ndarray) -> xr.Dataset:
        """The result from that sum. The loadings that the slabs saw must still be multiplied by `factor`."""


class Basis(NamedTuple):
    """The statistic that gives the `loadings`, `weights` and `mean` over the grid. Cells with no values get NaN."""

    space: tuple[str, ...]

    def of_slab(self, slab: WeightedSlab, loadings: np.ndarray) -> list[tuple[Any, ...]]:
        return [(slab.box, loadings, slab.weight, slab.valid, slab.mean)]

    def finish(self, total: list[tuple[Any, ...]], matrix: Matrix, factor: np.ndarray) -> xr.Dataset:
        grid = matrix.slabs.grid
        loadings, weights, means = np.empty((len(factor), *grid), matrix.dtype), np.empty(grid), np.empty(grid)
        scale = factor[:, None].astype(matrix.dtype)
        while total:  # each part is let go once it is copied
            box, unscaled, weight, valid, mean = total.pop()
            loadings[:, *box.edges] = np.where(valid, unscaled * scale, np.nan).reshape(-1, *box.shape)
            weights[box.edges] = weight.reshape(box.shape) * matrix.to_mean_one
            means[box.edges] = np.where(valid, 0.0 if mean is None else mean, np.nan).reshape(box.shape)
        return xr.Dataset(
            {
                "loadings": (("mode", *self.space), loadings),
                "weights": (self.space, weights),
                "mean": (self.space, means),
            }
        )


def decompose(
    slabs: Slabs,
    coverage: Coverage,
    weights: np.ndarray,
    modes: int,
    statistics: Sequence[Statistic],
    center: bool = False,
    tolerance: float = TOLERANCE,
) -> list[xr.Dataset]:
    """A run on its own EOFs.

    There are as many modes as asked for, or as there are times or valid cells. Those that do not exist are zero.
    """
    matrix = Matrix(slabs, weights, coverage, center)
    return _decompose(matrix, modes, statistics, tolerance)


def decompose_first(
    slabs: Slabs, coverage: Coverage, weights: np.ndarray, times: int, modes: int, statistics: Sequence[Statistic]
) -> list[xr.Dataset]:
    """The summary of the first `times` on their own uncentred EOFs, then the `projection` of all times on those."""
    space = tuple(f"axis_{axis}" for axis in range(len(slabs.grid)))
    summary, basis = _decompose(Matrix(slabs, weights, coverage, times=times), modes, [Basis(space)], TOLERANCE)
    return [summary, *projection(slabs, coverage, basis, statistics)]


def revisit(
    slabs: Slabs, coverage: Coverage, weights: np.ndarray, scores: np.ndarray, statistics: Sequence[Statistic]
) -> list[xr.Dataset]:
    """Only the statistics, of a run whose uncentred `scores` are known: no SVD is repeated."""
    factor = reciprocal(np.linalg.norm(scores, axis=0))
    matrix = Matrix(slabs, weights, coverage)
    _, totals = matrix.sum(_own_loadings, scores * factor, statistics)
    return _finished(statistics, totals, matrix, factor)


def projection(
    slabs: Slabs, coverage: Coverage, basis: xr.Dataset, statistics: Sequence[Statistic], center: bool = False
) -> list[xr.Dataset]:
    """A run on the EOFs of a `Basis` that was made elsewhere. With `center`, the basis' mean is removed first."""
    matrix = Matrix(slabs, basis["weights"].values, coverage, basis["mean"].values if center else False)
    loadings = basis["loadings"].values
    scores, totals = matrix.sum(_given_loadings, loadings, statistics)
    return [_summary(matrix, scores), *_finished(statistics, totals, matrix, np.ones(len(loadings)))]


def _decompose(matrix: Matrix, modes: int, statistics: Sequence[Statistic], tolerance: float) -> list[xr.Dataset]:
    vectors = left_vectors(matrix, modes, tolerance)
    extents, totals = matrix.sum(_own_loadings, vectors, statistics)
    squares, highest, lowest = np.stack(extents, axis=1)
    squares, highest, lowest = squares.sum(axis=0), highest.max(axis=0), lowest.min(axis=0)

    singular_values = np.sqrt(squares * matrix.to_mean_one)
    sign = _signs(vectors, highest, lowest, matrix.dtype)
    summary = _summary(
        matrix,
        vectors * singular_values * sign,
        singular_values=("mode", singular_values),
        variance_fraction=("mode", squares / (matrix.totals.cleaned_squares or 1)),
    )
    return [summary, *_finished(statistics, totals, matrix, sign * reciprocal(singular_values))]


def _signs(vectors: np.ndarray, highest: np.ndarray, lowest: np.ndarray, dtype: Any) -> np.ndarray:
    """Those that make each mode's loading of largest magnitude positive."""
    # Where two loadings of opposite sign tie, rounding must not choose between them. A fixed random direction does.
    rounding = max(16 * float(np.finfo(dtype).eps), 1e-12)
    tied = np.abs(highest + lowest) <= rounding * highest
    tie_break = np.random.default_rng(0).standard_normal(len(vectors)) @ vectors
    return np.where(np.where(tied, tie_break, highest + lowest) < 0, -1.0, 1.0)


def _own_loadings(slab: WeightedSlab, vectors: np.ndarray, statistics: Sequence[Statistic]) -> tuple[Any, ...]:
    """The sum of squares, the highest and the lowest of each mode's weighted loadings; then the statistics' terms."""
    loadings = products.loadings(slab, vectors)
    weighted = loadings * np.sqrt(slab.weight).astype(slab.dtype)
    squares = np.einsum("mc,mc->m", weighted, weighted, dtype=float)
    extent = np.stack([squares, weighted.max(axis=1), weighted.min(axis=1)])
    return [extent], tuple(statistic.of_slab(slab, loadings) for statistic in statistics)


def _given_loadings(slab: WeightedSlab, loadings: np.ndarray, statistics: Sequence[Statistic]) -> tuple[Any, ...]:
    """The slab's term of the scores, then those of the statistics."""
    own = np.nan_to_num(slab.box.take(loadings)).astype(slab.dtype, copy=False)
    return products.scores(slab, own), tuple(statistic.of_slab(slab, own) for statistic in statistics)


def _finished(
    statistics: Sequence[Statistic], totals: Sequence[Any], matrix: Matrix, factor: np.ndarray
) -> list[xr.Dataset]:
    return [statistic.finish(total, matrix, factor) for statistic, total in zip(statistics, totals, strict=True)]


def _summary(matrix: Matrix, scores: np.ndarray, **more: Any) -> xr.Dataset:
    totals, month = matrix.totals, matrix.coverage.month
    names = ("cells", "area", "missing", "squares", "mean_squares", "positive")
    return xr.Dataset(
        {
            "scores": (("time", "mode"), scores),
            "mean": ("time", totals.area_sum / np.where(totals.covered > 0, totals.covered, np.nan)),
            "present": ("time", totals.present),
            "coverage": ("time", share_of_usual(totals.covered, None if month is None else month[: matrix.times])),
            **{name: getattr(totals, name) for name in names},
            **more,
        }
    )
