"""The tasks behind anomalies: the moments of each block, merged in a tree, then removed from each block.

Arrays are over (time, *runs, *space). xarray's `groupby` arithmetic gives the same numbers at several times the cost.
"""

import math
import sys
from typing import Any, NamedTuple

import dask.array as dsa
import numpy as np
from dask.task_spec import TaskRef

from pangeo_fi.cluster.graph import Graph, refs_of
from pangeo_fi.features import climatology
from pangeo_fi.features.blocks import Chunks, cached_strips, row_bytes, views
from pangeo_fi.features.fields import precision

UNUSED = -1
"""The season of a time that the climatology leaves out."""
SCALES = climatology.scales.__name__
"""The name of the tasks that hold a climatology. Whoever reads the anomalies more than once keeps these."""
HELD = sys.maxsize
"""The budget for blocks that are in memory already."""


class Recipe(NamedTuple):
    """How values become anomalies. Seasons count from 0."""

    season: np.ndarray
    """Of each time."""
    own_season: np.ndarray
    """Marks the times that give the run's own spread."""
    baseline_season: np.ndarray
    standardize: bool

    def tasks(
        self,
        graph: Graph,
        values: dsa.Array,
        baseline: dsa.Array | None,
        runs: int,
        budget: int,
        overwrite: bool = False,
    ) -> np.ndarray:
        """Stand for each block of the anomalies of `values`, against themselves or a `baseline` in `like` chunks."""
        # The climatology needs every time. Reading a large run twice saves holding all of it until that is done.
        large = values.nbytes // math.prod(values.shape[1 : 1 + runs]) > budget
        own = graph.twin(values) if large else values
        theirs = own if baseline is None else graph.twin(baseline) if large else baseline  # maybe from the same store
        fallback = self.standardize and not (baseline is None and np.array_equal(self.baseline_season, self.own_season))

        apart = seasons_go_apart(values, budget) and seasons_go_apart(theirs, budget)
        families = np.arange(self.season.max() + 1).reshape((-1, 1) if apart else (1, -1))
        sources = [_Moments(graph, theirs, self.baseline_season, families, runs, budget)]
        if fallback:
            sources.append(_Moments(graph, own, self.own_season, families, runs, budget))

        result, by_time = refs_of(values), _split(self.season, values)
        for cells in np.ndindex(values.numblocks[1:]):
            sizes = [source.size(cells[:runs]) for source in sources] if self.standardize else []
            scales = [
                graph.task(
                    climatology.scales,
                    sources[0].of(cells, family),
                    sources[1].of(cells, family) if fallback else None,
                    values.dtype,
                    *sizes,
                )
                for family in range(len(families))
            ]
            for at, seasons in enumerate(by_time):
                needed, seasons = np.unique(seasons, return_inverse=True) if apart else ([0], seasons)
                block, own_scales = result[at, *cells], (scales[family] for family in needed)
                result[at, *cells] = graph.task(climatology.remove, block, seasons, overwrite, *own_scales)
        return result

    def array(self, graph: Graph, values: dsa.Array, budget: int) -> dsa.Array:
        """The anomalies of one run against itself, as an array of `graph`."""
        return graph.array(self.tasks(graph, values, None, 0, budget), values.chunks, precision(values.dtype))

    def overwrite(self, graph: Graph, values: np.ndarray, baseline: np.ndarray | None = None, runs: int = 0) -> None:
        """Turn floats in memory into their anomalies. The graph is one of this process, where a task runs just once."""
        own = views(graph, values, cached_strips(values))
        theirs = None if baseline is None else views(graph, baseline, like(own, baseline.shape))
        graph.compute(self.tasks(graph, own, theirs, runs, HELD, overwrite=True).ravel().tolist())


def like(values: dsa.Array, shape: tuple[int, ...]) -> Chunks:
    """The chunks of `values` for a baseline, which has its own times and may have length 1 along run axes."""
    return (shape[:1], *((1,) if n == 1 else chunks for n, chunks in zip(shape[1:], values.chunks[1:], strict=True)))


def seasons_go_apart(array: dsa.Array, budget: int) -> bool:
    """Whether to sum up one season at a time, in a twelfth of the memory. Chunks of several are then read for each."""
    return array.chunksize[0] == 1 or 12 * 3 * 8 * math.prod(array.chunksize[1:]) > budget


class _Moments:
    """The tasks that sum up one array. Each is made once, however many runs the array serves."""

    def __init__(
        self, graph: Graph, array: dsa.Array, season: np.ndarray, families: np.ndarray, runs: int, budget: int
    ) -> None:
        self._graph, self._array, self._families, self._runs = graph, array, families, runs
        self._seasons = _split(season, array)
        shared = len(families) > 1 and array.chunksize[0] > 1 and array.nbytes > budget
        self._names = [(graph.twin(array) if shared else array).name for _ in families]
        # The moments of twelve seasons are as large as 72 times in float32, so short blocks go several to a task.
        each = max(min(144, budget // 2 // row_bytes(array)) // int(array.chunksize[0]), 1)
        used = ([at for at, own in enumerate(self._seasons) if set(own) & set(family)] or [0] for family in families)
        self._batches = [[blocks[at : at + each] for at in range(0, len(blocks), each)] for blocks in used]
        self._moments: dict[tuple[Any, ...], TaskRef] = {}
        self._sizes: dict[tuple[int, ...], TaskRef] = {}

    def of(self, cells: tuple[int, ...], family: int) -> TaskRef:
        if (key := (self._broadcast(cells), family)) not in self._moments:
            self._moments[key] = self._make_moments(*key)
        return self._moments[key]

    def size(self, run: tuple[int, ...]) -> TaskRef:
        if (key := self._broadcast(run)) not in self._sizes:
            self._sizes[key] = self._make_size(key)
        return self._sizes[key]

    def _broadcast(self, index: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(at % count for at, count in zip(index, self._array.numblocks[1:], strict=False))

    def _make_moments(self, cells: tuple[int, ...], family: int) -> TaskRef:
        name, seasons = self._names[family], self._families[family]
        parts = [
            self._graph.task(
                climatology.moments,
                seasons,
                [self._seasons[at] for at in batch],
                *(TaskRef((name, at, *cells)) for at in batch),
            )
            for batch in self._batches[family]
        ]
        return self._graph.total(parts, climatology.merge)

    def _make_size(self, run: tuple[int, ...]) -> TaskRef:
        return self._graph.total(
            self._graph.task(climatology.size, self.of(run + space, family), self._runs)
            for space in np.ndindex(self._array.numblocks[1 + self._runs :])
            for family in range(len(self._families))
        )


def _split(season: np.ndarray, array: dsa.Array) -> list[np.ndarray]:
    return np.split(season, np.cumsum(array.chunks[0])[:-1])
