"""One set of EOFs for all the members of an ensemble, from those of each, so that no field is read again."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pangeo_fi.importance.scores import Scores


class Patterns(NamedTuple):
    """EOFs whose loadings carry their size: the squares of a row add up to its mode's sum of squares."""

    loadings: np.ndarray
    """Over (mode, cell), and NaN where a cell has no values."""
    weights: np.ndarray

    @classmethod
    def of(cls, scores: Scores) -> Patterns:
        """From one variable of one run, which has the statistic "basis"."""
        basis = scores.statistics["basis"]
        loadings = basis["loadings"].values.reshape(basis.sizes["mode"], -1)
        sizes = np.linalg.norm(scores.values * scores.root, axis=0)
        return cls(loadings * sizes[:, None].astype(loadings.dtype), np.nan_to_num(basis["weights"].values).ravel())

    def products(self, other: np.ndarray) -> np.ndarray:
        """The weighted products of `other` loadings with these, over (other mode, mode)."""
        return (np.nan_to_num(other) * self.weights) @ np.nan_to_num(self.loadings).T

    def normalized(self) -> Patterns:
        """The modes that exist, or else the first, with loadings of unit size."""
        sizes = np.sqrt(np.diag(self.products(self.loadings)))
        kept = max(np.count_nonzero(sizes > 1e-5 * sizes[0]), 1)
        return self._replace(loadings=self.loadings[:kept] / np.where(sizes > 0, sizes, 1)[:kept, None])


def merged(parts: Sequence[Patterns]) -> Patterns:
    """The leading EOFs of several runs together. A cell counts if it has values in any of them."""
    if len(parts) == 1:
        return parts[0]
    stacked = Patterns(np.vstack([part.loadings for part in parts]), np.max([part.weights for part in parts], axis=0))
    _, vectors = np.linalg.eigh(stacked.products(stacked.loadings))
    leading = vectors[:, ::-1][:, : max(len(part.loadings) for part in parts)]
    loadings = (leading.T @ np.nan_to_num(stacked.loadings)).astype(stacked.loadings.dtype)
    loadings[:, np.isnan(stacked.loadings).all(0)] = np.nan
    return stacked._replace(loadings=loadings)


def scores_on(common: Patterns, scores: Scores) -> np.ndarray:
    """A run's scores over (time, mode) on `common` EOFs of unit size."""
    basis = scores.statistics["basis"]
    own_loadings = basis["loadings"].values.reshape(basis.sizes["mode"], -1)
    return (scores.values * scores.root) @ common.products(own_loadings)
