"""The cleaned and weighted matrix of a run, known through sums over its slabs."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from pangeo_fi.features.coverage import Coverage
from pangeo_fi.features.slabs.passes import Slabs
from pangeo_fi.features.svd import products

_FLOAT32_FROM = 2**21
"""Values. In a smaller matrix, float64 costs too little to save."""


class Matrix:
    """The first `times` of a run, or all of them. Each product is one pass over the slabs.

    Args:
        center: Whether to remove each cell's mean, or the means to remove.

    Attributes:
        dtype: The precision of the products.
        totals: Sums over the cells. They come along with the first pass.
    """

    totals: products.Totals

    def __init__(
        self,
        slabs: Slabs,
        weights: np.ndarray,
        coverage: Coverage,
        center: bool | np.ndarray = False,
        times: int | None = None,
    ) -> None:
        self.slabs, self.coverage = slabs, coverage
        self.times, self.cells = times or slabs.times, math.prod(slabs.grid)
        self._weights, self._center = weights, center
        self.use_precision(slabs.dtype if self.times * self.cells >= _FLOAT32_FROM else np.float64)

    def use_precision(self, dtype: Any) -> None:
        self.dtype = dtype
        self.slabs.update(products.weigh, self._weights, self.coverage.areas, self._center, self.times, dtype)

    def sum(self, function: Callable[..., Any], *args: Any, term_bytes: int = 1) -> Any:
        """The sum of ``function(slab, *args)``."""
        self.totals, total = self.slabs.sum(_with_totals, function, args, term_bytes=term_bytes, name=function.__name__)
        return total

    def gram(self) -> np.ndarray:
        """``X diag(w) X'``."""
        return self.sum(products.gram, term_bytes=8 * self.times**2)

    def gram_times(self, vectors: np.ndarray) -> np.ndarray:
        """``X diag(w) X' vectors``."""
        return self.sum(products.gram_times, vectors, term_bytes=vectors.nbytes)

    @property
    def to_mean_one(self) -> float:
        """The factor that gives the weights of the valid cells a mean of 1."""
        return self.totals.cells / self.totals.weight if self.totals.weight else 0.0


def _with_totals(slab: products.WeightedSlab, function: Callable[..., Any], args: tuple[Any, ...]) -> tuple[Any, Any]:
    return slab.totals, function(slab, *args)
