"""One run of a field to its scores, and to whatever else is wanted from the same read.

A run is written ``z[t] ≈ scores[t] · loadings``. The loadings are orthonormal under the weights, which have mean 1.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import xarray as xr
from dask.task_spec import TaskRef

from pangeo_fi.features import panels
from pangeo_fi.features.coverage import share_of_usual
from pangeo_fi.features.matrix import Facts, Matrix
from pangeo_fi.features.svd import left_vectors, product_dtype
from pangeo_fi.features.tiles import Tiles


class Statistic(Protocol):
    """Something to compute from a run and its loadings, while both are at hand."""

    def tasks(self, matrix: Matrix, loadings: list[TaskRef]) -> list[TaskRef]: ...

    def finish(self, matrix: Matrix, values: list[Any], factor: np.ndarray) -> xr.Dataset:
        """The result from the values of the tasks. The loadings that they saw must still be multiplied by `factor`."""


class Basis(NamedTuple):
    """The extra that gives the `loadings`, `weights` and `mean` over the grid, with NaN where a cell has no values."""

    space: tuple[str, ...]

    def tasks(self, matrix: Matrix, loadings: list[TaskRef]) -> list[TaskRef]:
        return [*loadings, *matrix.cells]

    def finish(self, matrix: Matrix, values: list[Any], factor: np.ndarray) -> xr.Dataset:
        loadings, cells = values[: len(matrix.cells)], values[len(matrix.cells) :]
        assemble = matrix.tiles.assemble
        valid = assemble([strip.valid for strip in cells])
        scale = factor.reshape(-1, *[1] * valid.ndim).astype(matrix.dtype)
        means = [np.zeros_like(strip.weight) if strip.mean is None else strip.mean.astype(float) for strip in cells]
        return xr.Dataset(
            {
                "loadings": (("mode", *self.space), np.where(valid, assemble(loadings) * scale, np.nan)),
                "weights": (self.space, assemble([strip.weight for strip in cells]) * _to_mean_one(matrix.facts)),
                "mean": (self.space, np.where(valid, assemble(means), np.nan)),
            }
        )


def decompose(
    tiles: Tiles, weights: np.ndarray, center: bool, modes: int, tolerance: float, extras: Sequence[Statistic]
) -> list[xr.Dataset]:
    """The run's `scores`, `singular_values`, `variance_fraction` and facts, then the result of each extra.

    There are as many modes as asked for, or as there are times or valid cells. Those that do not exist are zero.
    """
    matrix, vectors = left_vectors(tiles, weights, center, modes, tolerance)
    loadings = matrix.loadings(vectors)
    parts = (matrix.graph.task(_extent, *pair) for pair in zip(loadings, matrix.cells, strict=True))
    own = [matrix.graph.total(parts, _add_extents), *([matrix.energy()] if center else [])]
    (extent, *energy), values = _compute(matrix, own, extras, loadings)

    squares, highest, lowest = extent
    singular = np.sqrt(squares * _to_mean_one(matrix.facts))
    # Where two loadings of opposite sign tie, rounding must not choose between them.
    tied = np.abs(highest + lowest) <= max(16 * float(np.finfo(matrix.dtype).eps), 1e-12) * highest
    lean = np.random.default_rng(0).standard_normal(len(vectors)) @ vectors
    sign = np.where(np.where(tied, lean, highest + lowest) < 0, -1.0, 1.0)
    factor = np.divide(sign, singular, out=np.zeros_like(singular), where=singular > 0)
    summary = _summary(matrix.facts, vectors * singular * sign).assign(
        singular_values=("mode", singular),
        variance_fraction=("mode", squares / ((energy[0] if center else matrix.facts.squares) or 1)),
    )
    return [summary, *(extra.finish(matrix, found, factor) for extra, found in zip(extras, values, strict=True))]


def revisit(tiles: Tiles, weights: np.ndarray, scores: np.ndarray, extras: Sequence[Statistic]) -> list[xr.Dataset]:
    """The extras of a run whose uncentred `scores` are known: no SVD is repeated."""
    norms = np.linalg.norm(scores, axis=0)
    factor = np.divide(1, norms, out=np.zeros_like(norms), where=norms > 0)
    matrix = Matrix(tiles, weights, False, product_dtype(tiles))
    _, values = _compute(matrix, [], extras, matrix.loadings(scores * factor))
    return [extra.finish(matrix, found, factor) for extra, found in zip(extras, values, strict=True)]


def projection(
    tiles: Tiles, loadings: np.ndarray, weights: np.ndarray, mean: np.ndarray | None, extras: Sequence[Statistic]
) -> list[xr.Dataset]:
    """The run's `scores` on loadings made elsewhere and its facts, then the result of each extra."""
    matrix = Matrix(tiles, weights, False if mean is None else mean, product_dtype(tiles))
    given = matrix.given(np.nan_to_num(loadings))
    scores, values = _compute(matrix, matrix.scores(given), extras, given)
    results = (extra.finish(matrix, found, np.ones(len(loadings))) for extra, found in zip(extras, values, strict=True))
    return [_summary(matrix.facts, np.concatenate(scores)), *results]


def split(
    tiles: Tiles, weights: np.ndarray, times: int, modes: int, tolerance: float, extras: Sequence[Statistic]
) -> list[xr.Dataset]:
    """The uncentred decomposition of the first `times`, then the `projection` of all times on its loadings."""
    space = tuple(f"axis_{axis}" for axis in range(len(tiles.space)))
    summary, basis = decompose(tiles.first(times), weights, False, modes, tolerance, [Basis(space)])
    return [summary, *projection(tiles, basis["loadings"].values, basis["weights"].values, None, extras)]


def _compute(
    matrix: Matrix, own: list[TaskRef], extras: Sequence[Statistic], loadings: list[TaskRef]
) -> tuple[list[Any], list[list[Any]]]:
    groups = [own, *(extra.tasks(matrix, loadings) for extra in extras)]
    values = iter(matrix.compute([ref for group in groups for ref in group]))
    first, *rest = ([next(values) for _ in group] for group in groups)
    return first, rest


def _summary(facts: Facts, scores: np.ndarray) -> xr.Dataset:
    counts = {name: getattr(facts, name) for name in ("cells", "missing", "squares", "mean_squares", "positive")}
    counts |= {"coverage": ("time", share_of_usual(facts.present)), "area": 1.0}
    return xr.Dataset({"scores": (("time", "mode"), scores), "present": ("time", facts.present), **counts})


def _to_mean_one(facts: Facts) -> float:
    return facts.cells / facts.weight if facts.weight else 0.0


def _extent(loadings: np.ndarray, cells: panels.Cells) -> np.ndarray:
    """The sum of squares, the highest and the lowest of each mode's weighted loadings."""
    weighted = loadings * np.sqrt(cells.weight).astype(cells.dtype)
    spans = panels.spans(weighted.shape[1], len(weighted))
    squares = sum(np.vecdot(weighted[:, span], weighted[:, span]).astype(float) for span in spans)
    return np.stack([squares, weighted.max(1), weighted.min(1)])


def _add_extents(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.stack([first[0] + second[0], np.maximum(first[1], second[1]), np.minimum(first[2], second[2])])
