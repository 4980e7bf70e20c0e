"""The cleaned and weighted matrix X of a run, known through its products. Each product is a pass over the tiles."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from dask.task_spec import TaskRef

from pangeo_fi.features import panels
from pangeo_fi.features.tiles import Strip, Tiles


class Facts(NamedTuple):
    """Sums over the cells that have a value at some time."""

    cells: int
    weight: float
    missing: int
    """Values that are missing in those cells."""
    squares: float
    """Weighted, of the values as they came."""
    mean_squares: float
    """The part of `squares` that each cell's mean accounts for."""
    positive: int
    """Cells whose mean is above zero."""
    present: np.ndarray
    """Cells with a value, at each time."""


class Matrix:
    """`mean` is True to centre each cell, False to leave it, or the means to remove. Products are made in `dtype`."""

    def __init__(self, tiles: Tiles, weights: np.ndarray, mean: bool | np.ndarray, dtype: Any) -> None:
        self.tiles, self.graph, self.dtype = tiles, tiles.graph, dtype
        shared, centre = self.graph.constant(weights), self.graph.constant(mean)
        sums = np.float64 if mean is True else dtype
        self.surveys = [
            self.graph.total((tiles.task(panels.survey, band, strip, dtype, sums) for band in tiles.bands), panels.then)
            for strip in tiles.strips
        ]
        self.cells = [
            self.graph.task(_cells, survey, strip, shared, centre, dtype)
            for survey, strip in zip(self.surveys, tiles.strips, strict=True)
        ]
        parts = (self.graph.task(_facts, *pair) for pair in zip(self.surveys, self.cells, strict=True))
        self._facts = self.graph.total(parts, _add_facts)
        self._state = [self._facts, *self.surveys, *self.cells]
        tiles.keep(self._state)

    def compute(self, refs: Sequence[TaskRef]) -> list[Any]:
        """The values of `refs`. The survey of the cells goes along with the first pass."""
        state, self._state = self._state, []
        return self.graph.compute(refs, hold=state)

    @functools.cached_property
    def facts(self) -> Facts:
        return self.compute([self._facts])[0]

    def over_strips(self, function: Any, band: range, *by_strip: Sequence[Any]) -> list[TaskRef]:
        """Stand for ``function(tile, cells, …)`` on each tile of a band."""
        return [
            self.tiles.task(function, band, *args)
            for args in zip(self.tiles.strips, self.cells, *by_strip, strict=True)
        ]

    def gram(self) -> np.ndarray:
        """``X diag(w) X'``. There must be one band."""
        (band,) = self.tiles.bands
        return self.compute([self.graph.total(self.over_strips(panels.gram, band))])[0]

    def loadings(self, vectors: np.ndarray) -> list[TaskRef]:
        """Stand for ``vectors' X``, strip by strip."""
        tiles, shared = self.tiles, self.graph.constant(vectors.astype(self.dtype))
        refs = [
            self.graph.total(
                tiles.task(panels.loadings, band, strip, cells, shared, tiles.rows(band)) for band in tiles.bands
            )
            for strip, cells in zip(tiles.strips, self.cells, strict=True)
        ]
        tiles.keep(refs)
        return refs

    def given(self, loadings: np.ndarray) -> list[TaskRef]:
        """Stand for loadings over (mode, *space) that are known already, strip by strip."""
        shared = self.graph.constant(loadings.astype(self.dtype))
        return [self.graph.task(Strip.take, strip, shared) for strip in self.tiles.strips]

    def scores(self, loadings: Sequence[TaskRef]) -> list[TaskRef]:
        """Stand for ``X diag(w) loadings'``, band by band."""
        return [self.graph.total(self.over_strips(panels.scores, band, loadings)) for band in self.tiles.bands]

    def apply(self, vectors: np.ndarray) -> np.ndarray:
        """``X diag(w) X' vectors``."""
        if len(self.tiles.bands) == 1:
            shared = [self.graph.constant(vectors.astype(self.dtype))] * len(self.cells)
            return self.compute([self.graph.total(self.over_strips(panels.apply, self.tiles.bands[0], shared))])[0]
        loadings = self.loadings(vectors)
        product = np.concatenate(self.compute(self.scores(loadings)))
        self.graph.forget(loadings)
        return product

    def energy(self) -> TaskRef:
        """Stand for the weighted sum of squares of X."""
        bands = self.tiles.bands
        shares = [1 / len(bands)] * len(self.cells)
        return self.graph.total(
            ref for band in bands for ref in self.over_strips(panels.energy, band, self.surveys, shares)
        )


def _cells(
    survey: panels.Survey, strip: Strip, weights: np.ndarray, mean: bool | np.ndarray, dtype: Any
) -> panels.Cells:
    valid, complete = survey.number > 0, survey.number == len(survey.present)
    removed = None
    if isinstance(mean, np.ndarray):
        removed = np.nan_to_num(strip.take(mean)).astype(dtype)
    elif mean:
        removed = (survey.total / np.maximum(survey.number, 1)).astype(dtype)
        if (np.abs(survey.total) <= np.finfo(dtype).eps * np.sqrt(survey.squares * survey.number)).all():
            removed = None  # anomalies are centred already
    return panels.Cells(strip.take(weights) * valid, valid, complete, removed, dtype)


def _facts(survey: panels.Survey, cells: panels.Cells) -> Facts:
    valid = int(cells.valid.sum())
    return Facts(
        cells=valid,
        weight=cells.weight.sum(),
        missing=valid * len(survey.present) - int(survey.number.sum()),
        squares=survey.squares @ cells.weight,
        mean_squares=(survey.total**2 / np.maximum(survey.number, 1)) @ cells.weight,
        positive=int((survey.total > 0).sum()),
        present=survey.present,
    )


def _add_facts(first: Facts, second: Facts) -> Facts:
    return Facts(*(ours + theirs for ours, theirs in zip(first, second, strict=True)))  # type: ignore[operator]
