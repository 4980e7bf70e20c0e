"""Bringing a run of a field to a reduction: where it is held between passes, or how it is read again for each.

The table in docs/architecture.md gives the cases and what each costs.
"""

import functools
import math
import operator
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import dask.array as dsa
import numpy as np
import xarray as xr
from dask.task_spec import TaskRef

from pangeo_fi.cluster.graph import Graph, by_block, refs_of, tasks_of
from pangeo_fi.cluster.memory import memory_budget, room_for
from pangeo_fi.data.grid.axes import run_dims, space_dims
from pangeo_fi.features.anomaly_graph import HELD, SCALES, Recipe
from pangeo_fi.features.blocks import (
    STRIP_BYTES,
    TILE_BYTES,
    Chunks,
    blocks,
    boxes_of,
    graph_here,
    row_bytes,
    strips,
    views,
    widened,
)
from pangeo_fi.features.fields import Run, in_memory, precision, time_dim
from pangeo_fi.features.lazy_anomalies import source_of
from pangeo_fi.features.spill import spilled
from pangeo_fi.features.tiles import Tiles


class _Job(NamedTuple):
    function: Callable[..., Any]
    args: tuple[Any, ...]
    recipe: Recipe | None
    """What turns the run into the anomalies that `function` is to see, unless it holds them already."""
    budget: int


class Field:
    """A variable over all its runs. Its graph is built once, and each run takes only its own part of it."""

    def __init__(self, da: xr.DataArray) -> None:
        self.da, self.runs, self.time, self.space = da, run_dims(da), time_dim(da), space_dims(da)
        self._shape = tuple(da.sizes[dim] for dim in self.runs)
        self._lock = threading.Lock()
        self._sources: dict[bool, Any] = {}

    def reduce[R](self, run: Run | None, function: Callable[..., R], *args: Any) -> R:
        """``function(tiles, *args)`` on one run or, if `run` is None, on all runs as one matrix."""
        runs = list(np.ndindex(self._shape)) if run is None else [self._position(run)]
        if in_memory(self.da):
            views_of_runs = [self._values[:, *at] for at in runs]
            return function(Tiles.in_memory(graph_here(self.da.nbytes), views_of_runs, memory_budget()), *args)

        lazy, tasks, recipe = self.source(raw=len(runs) == 1)
        graph, job = Graph(tasks), _Job(function, args, recipe, memory_budget())
        array = _rows_of(graph, lazy, runs)
        nbytes = array.size * np.dtype(precision(array.dtype)).itemsize
        many = run is not None and math.prod(self._shape) >= graph.threads  # enough to fill the cluster by themselves
        if graph.client and nbytes <= min(job.budget // 2, math.inf if many else TILE_BYTES):
            return _on_one_worker(graph, array, job, many)
        with room_for(nbytes) as fits:
            if fits:
                return _on_the_cluster(graph, array, job) if graph.client else _here(graph, array, job)
        if graph.client or (column := array.shape[0] * row_bytes(array)) <= job.budget:
            return _streamed(graph, array, job)
        _hold_climatologies(graph, [array])  # of anomalies that come without their recipe
        with spilled(graph, array, strips(array.chunks, math.ceil(8 * column / job.budget))) as copy:
            return _streamed(graph, copy, job)

    def side_by_side(self, runs: Sequence[Run]) -> tuple[Graph, list[dsa.Array]]:
        """Some runs as arrays of one graph over (time, *space), which holds their climatologies and nothing else."""
        positions = list(map(self._position, runs))
        if in_memory(self.da):
            graph, first = graph_here(self.da.nbytes), self._values[:, *positions[0]]
            chunks = dsa.core.normalize_chunks(("auto", *first.shape[1:]), first.shape, self.block_bytes, first.dtype)
            return graph, [views(graph, self._values[:, *at], chunks) for at in positions]
        lazy, tasks, recipe = self.source(raw=True)
        graph = Graph(tasks)
        return graph, _anomalies_on_demand(graph, [_rows_of(graph, lazy, [at]) for at in positions], recipe)

    @property
    def block_bytes(self) -> int:
        """Of the largest block of one run."""
        if in_memory(self.da):
            return min(self.da.nbytes // math.prod(self._shape), STRIP_BYTES)
        lazy = self.source(raw=True)[0]
        return int(lazy.chunksize[0] * row_bytes(lazy) // math.prod(lazy.chunksize[1 : 1 + len(self.runs)]))

    def _position(self, run: Run) -> tuple[int, ...]:
        return tuple(run[dim] for dim in self.runs)

    @property
    def _values(self) -> Any:
        return self.da.variable.transpose(self.time, *self.runs, *self.space).values

    def source(self, raw: bool) -> tuple[dsa.Array, dict[Any, Any], Recipe | None]:
        """The lazy field and its tasks. With `raw`, what anomalies are made from and how, where that is known."""
        with self._lock:
            if raw not in self._sources:
                self._sources[raw] = self._make_source(raw)
            return self._sources[raw]

    def _make_source(self, raw: bool) -> tuple[dsa.Array, dict[Any, Any], Recipe | None]:
        order = (*self.runs, *self.space)
        source = source_of(self.da, (self.time, *order)) if raw else None
        values = widened(source.values if source else blocks(self.da, order), len(self.space))
        if max(values.chunksize[1 : 1 + len(self.runs)], default=1) > 1 and values.nbytes <= memory_budget():
            values = values.persist()  # or each run would read its neighbours again
        return values, tasks_of(values), source.recipe if source else None


def _rows_of(graph: Graph, array: dsa.Array, runs: Sequence[tuple[int, ...]]) -> dsa.Array:
    """The `runs` one below the other, as an array of `graph` over (time, *space)."""
    if not runs[0]:
        return array
    edges = [np.cumsum([0, *lengths]) for lengths in array.chunks[1 : 1 + len(runs[0])]]
    rows, space = [], array.chunks[1 + len(edges) :]
    for run in runs:
        block = [int(np.searchsorted(edge, index, "right")) - 1 for edge, index in zip(edges, run, strict=True)]
        inside = [index - int(edge[at]) for edge, index, at in zip(edges, run, block, strict=True)]
        rows += [((array.name, row, *block), (slice(None), *inside)) for row in range(array.numblocks[0])]
    refs = by_block([len(rows), *map(len, space)], lambda at: TaskRef((*rows[at[0]][0], *at[1:])))
    shared = len({key for key, _ in rows}) < len(rows)
    made = refs if shared else graph.inlined(refs)
    taken = by_block(refs.shape, lambda at: graph.task(operator.getitem, made[at], rows[at[0]][1], name="read"))
    return graph.array(taken, (array.chunks[0] * len(runs), *space), array.dtype)


def _here(graph: Graph, array: dsa.Array, job: _Job) -> Any:
    """One array in this process takes the blocks as they are read, and then becomes their anomalies."""
    values, boxes = np.empty(array.shape, precision(array.dtype)), boxes_of(array.chunks)
    graph.compute([graph.task(np.copyto, values[boxes[at]], ref) for at, ref in np.ndenumerate(refs_of(array))])
    graph = Graph(where="serial") if graph.threads == 1 else graph_here(values.nbytes)
    if job.recipe:
        job.recipe.overwrite(graph, values)
    return job.function(Tiles.in_memory(graph, [values], job.budget), *job.args)


def _on_one_worker(graph: Graph, array: dsa.Array, job: _Job, reads_too: bool) -> Any:
    refs = refs_of(array)
    task = functools.partial(_in_one_task, job, array.chunks, array.dtype)
    made = graph.inlined(refs) if reads_too else refs
    return graph.compute([graph.task(task, *made.flat, name=job.function.__name__)])[0]


def _in_one_task(job: _Job, chunks: Chunks, dtype: np.dtype, *values: np.ndarray) -> Any:
    graph, each = Graph(where="serial"), iter(values)
    refs = by_block(list(map(len, chunks)), lambda _: graph.constant(next(each)))
    return _here(graph, graph.array(refs, chunks, dtype), job)


def _on_the_cluster(graph: Graph, array: dsa.Array, job: _Job) -> Any:
    """The workers trade blocks for strips with all the times, so that a pass moves nothing larger than scores."""
    column = array.shape[0] * row_bytes(array)
    for_each_thread = min(graph.threads // math.prod(array.numblocks[1:]), column // STRIP_BYTES)
    array = graph.rechunk(array, strips(array.chunks, max(math.ceil(3 * column / job.budget), for_each_thread)))
    if job.recipe:
        array = job.recipe.array(graph, array, HELD)
    graph.compute([], hold=refs_of(array).ravel().tolist())
    return job.function(Tiles.of(graph, array, job.budget, held=True), *job.args)


def _streamed(graph: Graph, array: dsa.Array, job: _Job) -> Any:
    (array,) = _anomalies_on_demand(graph, [array], job.recipe)
    return job.function(Tiles.of(graph, array, job.budget, held=False).reading_for_themselves(), *job.args)


def _anomalies_on_demand(graph: Graph, runs: list[dsa.Array], recipe: Recipe | None) -> list[dsa.Array]:
    """The runs as anomalies, any block of which then costs one read."""
    runs = [recipe.array(graph, run, memory_budget()) for run in runs] if recipe else runs
    _hold_climatologies(graph, runs)
    return runs


def _hold_climatologies(graph: Graph, runs: list[dsa.Array]) -> None:
    keys = graph.needs(ref for run in runs for ref in refs_of(run).flat)
    graph.compute([], hold=[TaskRef(key) for key in keys if isinstance(key, tuple) and key[0].startswith(f"{SCALES}-")])
