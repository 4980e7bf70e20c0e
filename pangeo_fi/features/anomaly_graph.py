"""The tasks behind lazy anomalies: the moments of each block, merged in a tree, then removed from each block.

Arrays are over (time, *runs, *space). xarray's `groupby` arithmetic gives the same numbers at several times the cost.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import dask.array as dsa
import numpy as np
import xarray as xr
from dask.task_spec import TaskRef

from pangeo_fi.cluster.graph import Graph, twin
from pangeo_fi.cluster.tasks import memory_budget
from pangeo_fi.features import climatology
from pangeo_fi.features.fields import in_memory, precision, time_dim

UNUSED = -1
"""The season of a time that the climatology leaves out."""
SCALES = climatology.scales.__name__
"""The name of the tasks that hold a climatology. Whoever reads the anomalies more than once keeps these."""

_BLOCK_BYTES = 2**25


def blocks(field: xr.DataArray, order: Sequence[str]) -> dsa.Array:
    """The field over (time, *order), with short chunks joined so that a task is worth its overhead."""
    dims = (time_dim(field), *order)
    if in_memory(field):
        values = field.variable.set_dims(dims).values
        strips = dsa.core.normalize_chunks((-1, *["auto"] * len(order)), values.shape, _BLOCK_BYTES // 4, values.dtype)
        return dsa.from_array(values, strips, name=False)
    lazy = (field if field.chunks else field.chunk("auto")).variable.set_dims(dims).data
    steps = min(_BLOCK_BYTES, memory_budget() // 8) // row_bytes(lazy)
    if lazy.chunksize[0] == 1 and steps < 24:  # large single times stay single, and their seasons go separately
        return lazy
    return lazy.rechunk({0: tuple(map(sum, batches(lazy.chunks[0], steps)))}, method="tasks")


def row_bytes(array: Any) -> int:
    """Of one time of the largest block."""
    return array.itemsize * math.prod(array.chunksize[1:])


def batches(lengths: Sequence[int], limit: int) -> list[list[int]]:
    """Consecutive lengths, gathered while their sum stays within `limit`."""
    gathered: list[list[int]] = []
    total = 0
    for length in lengths:
        if not gathered or total + length > limit:
            gathered.append([])
            total = 0
        gathered[-1].append(length)
        total += length
    return gathered


def anomaly_array(
    values: dsa.Array,
    season: np.ndarray,
    own_season: np.ndarray,
    baseline: dsa.Array,
    baseline_season: np.ndarray,
    runs: int,
    standardize: bool,
) -> dsa.Array:
    """The anomalies of `values`, whose times lie in `season`, counted from 0.

    `baseline` may be `values` itself, or have length 1 along some of the `runs` axes. `own_season` marks the times that
    give the run's own spread.
    """
    # The climatology needs every time. Reading a large run twice saves holding all of it until that is done.
    large = values.nbytes // math.prod(values.shape[1 : 1 + runs]) > memory_budget()
    own = twin(values) if large else values
    if baseline is values:
        baseline = own
    else:
        baseline = baseline.rechunk(
            {axis: values.chunks[axis] for axis in range(1, values.ndim) if baseline.shape[axis] > 1}
        )
        baseline = twin(baseline) if large else baseline  # it may come from the same store
    fallback = standardize and not (baseline is own and np.array_equal(baseline_season, own_season))

    apart = seasons_go_apart(values) and seasons_go_apart(baseline)
    families = np.arange(season.max() + 1).reshape((-1, 1) if apart else (1, -1))
    graph = Graph(where="serial")
    sources = [_Moments(graph, baseline, baseline_season, families, runs)]
    if fallback:
        sources.append(_Moments(graph, own, own_season, families, runs))

    result = np.empty(values.numblocks, object)
    by_block = _split(season, values)
    for cells in np.ndindex(values.numblocks[1:]):
        sizes = [source.size(cells[:runs]) for source in sources] if standardize else []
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
        for at, seasons in enumerate(by_block):
            needed, seasons = np.unique(seasons, return_inverse=True) if apart else ([0], seasons)
            block = TaskRef((values.name, at, *cells))
            result[at, *cells] = graph.task(climatology.remove, block, seasons, *(scales[family] for family in needed))
    read = {array.name: array for source in sources for array in source.arrays}
    return graph.array(result, values.chunks, precision(values.dtype), [values, *read.values()])


def seasons_go_apart(array: dsa.Array) -> bool:
    """Whether to sum up one season at a time, in a twelfth of the memory. Chunks of several are then read for each."""
    return array.chunksize[0] == 1 or 12 * 3 * 8 * math.prod(array.chunksize[1:]) > memory_budget()


class _Moments:
    """The tasks that sum up one array. Each is made once, however many runs the array serves."""

    def __init__(self, graph: Graph, array: dsa.Array, season: np.ndarray, families: np.ndarray, runs: int) -> None:
        self._graph, self._array, self._families, self._runs = graph, array, families, runs
        self._seasons = _split(season, array)
        shared = len(families) > 1 and array.chunksize[0] > 1 and array.nbytes > memory_budget()
        self.arrays = [twin(array) if shared else array for _ in families]
        # The moments of twelve seasons are as large as 72 times in float32, so short blocks go several to a task.
        each = max(min(144, memory_budget() // 2 // row_bytes(array)) // int(array.chunksize[0]), 1)
        used = ([at for at, own in enumerate(self._seasons) if set(own) & set(family)] or [0] for family in families)
        self._batches = [[blocks[at : at + each] for at in range(0, len(blocks), each)] for blocks in used]
        self._of, self._size = functools.cache(self._make_moments), functools.cache(self._make_size)

    def of(self, cells: tuple[int, ...], family: int) -> TaskRef:
        return self._of(self._broadcast(cells), family)

    def size(self, run: tuple[int, ...]) -> TaskRef:
        return self._size(self._broadcast(run))

    def _broadcast(self, index: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(at % count for at, count in zip(index, self._array.numblocks[1:], strict=False))

    def _make_moments(self, cells: tuple[int, ...], family: int) -> TaskRef:
        name, seasons = self.arrays[family].name, self._families[family]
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
