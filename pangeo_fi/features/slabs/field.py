"""A variable over all its runs, which hands out the task that reduces any one of them."""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple
from uuid import uuid4

import dask
import dask.array as dsa
import numpy as np
import xarray as xr
from dask.delayed import Delayed
from dask.optimization import cull
from dask.system import CPU_COUNT

from pangeo_fi.cluster.connect import active_client
from pangeo_fi.cluster.memory import fits_one_task, memory_budget
from pangeo_fi.cluster.runs import Run, compute, needs_cluster, one_blas_thread, persisted_chunks
from pangeo_fi.cluster.tasks import threads
from pangeo_fi.data.grid.axes import run_dims, space_dims
from pangeo_fi.features.climatology.recipe import Recipe
from pangeo_fi.features.coverage import Coverage
from pangeo_fi.features.fields import in_memory, precision, time_dim
from pangeo_fi.features.slabs.reading import Reading

ORIGIN = "anomalies_of"
"""The key of an `AnomalyOrigin` in a variable's `encoding`."""

_WORTH_SHARING = 2**26
"""The bytes of a run above which idle workers should take part in it."""


class AnomalyOrigin(NamedTuple):
    """What lazy anomalies were made from.

    A reduction starts from here if the anomalies are unchanged. It can then choose slabs for the cluster that is
    active now, and plan one run without the graph of the others.
    """

    values: dsa.Array
    baseline: dsa.Array | None
    recipe: Recipe
    made: tuple[str, tuple[Hashable, ...]]
    """The dask name and the dimensions of the anomalies. Any change to them changes one or the other."""


class Field:
    """A variable over all its runs.

    Attributes:
        da: The variable.
        runs: Its run dimensions.
        time: Its time dimension.
        space: Its other dimensions.
    """

    def __init__(self, da: xr.DataArray) -> None:
        self.da = da
        self.runs, self.time, self.space = run_dims(da), time_dim(da), space_dims(da)
        self._run_shape = tuple(da.sizes[dim] for dim in self.runs)
        self._values = as_array(da, (*self.runs, self.time, *self.space))
        self._origin = _unchanged_origin(da)

    @functools.cached_property
    def coverage(self) -> Coverage:
        return Coverage.of(self.da)

    def bytes_held(self, pooled: bool = False) -> int:
        """The memory that reducing one run takes, or all runs as one. A field that is in memory already takes none."""
        if isinstance(self._values, np.ndarray):
            return 0
        itemsize = np.dtype(precision(self.da.dtype)).itemsize
        if pooled:
            return self.da.size * itemsize
        axes = len(self.runs)
        # Runs that share chunks are read together.
        return sum(itemsize * math.prod(array.chunksize[:axes] + array.shape[axes:]) for array in self._sources)

    def reduce(self, run: Run, function: Callable[..., Any], *args: Any) -> Delayed:
        """The lazy value of ``function(slabs, *args)`` for one run. Those of `args` that are lazy are computed."""
        position: Any = tuple(run[dim] for dim in self.runs)
        if isinstance(self._values, np.ndarray):
            return _task(function, args, {"values": self._values[position]}, None, math.prod(self._run_shape))
        arrays = {name: source.run(position) for name, source in zip(("values", "baseline"), self._runs, strict=False)}
        recipe = self._origin.recipe if self._origin else None
        return _task(function, args, arrays, recipe, math.prod(self._run_shape))

    def reduce_pooled(
        self, function: Callable[..., Any], *args: Any, within: Mapping[str, int] | None = None
    ) -> Delayed:
        """`reduce` for all runs, or those at the positions `within`, as one run: each one's times after the last's."""
        index = tuple((within or {}).get(dim, slice(None)) for dim in self.runs)
        runs = self._values[*index, ...]
        shape = (-1, *(self.da.sizes[dim] for dim in self.space))
        pooled = runs.reshape(shape) if isinstance(runs, np.ndarray) else runs.reshape(shape, merge_chunks=False)
        return _task(function, args, {"values": pooled}, None, runs=1)

    def release(self) -> None:
        """Let go of chunks that were held for runs which turned out not to need them."""
        for source in vars(self).get("_runs", ()):
            source.release()

    @property
    def _sources(self) -> list[Any]:
        if self._origin is None:
            return [self._values]
        return [array for array in (self._origin.values, self._origin.baseline) if array is not None]

    @functools.cached_property
    def _runs(self) -> list[_LazyRuns]:
        return [_LazyRuns(array, self._run_shape) for array in self._sources]


def as_array(da: xr.DataArray, dims: tuple[Hashable, ...]) -> Any:
    """The values over `dims`, with length 1 along those that they lack: NumPy's if in memory, else dask's."""
    if in_memory(da):
        return da.variable.set_dims(dims).values
    lazy = (da if da.chunks else da.chunk("auto")).variable.set_dims(dims).data
    if any(0 in lengths for lengths in lazy.chunks):  # as a selection may leave
        lazy = lazy.rechunk([tuple(filter(None, lengths)) or (0,) for lengths in lazy.chunks], method="tasks")
    return lazy


def _unchanged_origin(da: xr.DataArray) -> AnomalyOrigin | None:
    origin = da.encoding.get(ORIGIN)
    if origin is None or da.chunks is None or origin.made != (da.data.name, da.dims):
        return None
    is_persisted = origin.values.name not in da.data.dask.layers
    return None if is_persisted else origin


def _task(
    function: Callable[..., Any], args: tuple[Any, ...], arrays: dict[str, Any], recipe: Recipe | None, runs: int
) -> Delayed:
    """The task that reduces one of so many `runs`, from the `values` and perhaps the `baseline` in `arrays`."""
    client, budget = active_client(), memory_budget()
    given = {}
    if client and isinstance(arrays["values"], dsa.Array):
        reading = _on_workers(list(arrays.values()), recipe, budget, math.ceil(threads() / runs))
        if not reading.on_cluster:
            given = {name: array for name, array in arrays.items() if needs_cluster(array)}
    else:
        reading = Reading(recipe, budget, threads=math.ceil(CPU_COUNT / runs))
        if client:  # a field in this process's memory is not worth sending away
            known = [compute(arg)[0] if isinstance(arg, Delayed) else arg for arg in args]
            with one_blas_thread():
                return dask.delayed(reading.reduce(function, *known, **arrays), traverse=False)

    # Dask computes the arrays that are given as arguments beforehand. The task reads those bound to it by itself.
    bound = {name: array for name, array in arrays.items() if name not in given}
    reduce = functools.partial(reading.reduce, function, **bound)
    task = dask.delayed(_Holding(reduce, list(given.values())), pure=False)
    return task(*args, **given, dask_key_name=f"{function.__name__.strip('_')}-{uuid4().hex}")


class _Holding:
    """A task's function, which keeps `arrays` alive for as long as its graph is in this process.

    A graph knows persisted chunks only by their keys. With no other reference, the cluster would let go of them between
    the building of the graph and its submission, and then read them again.
    """

    def __init__(self, function: Callable[..., Any], arrays: list[dsa.Array]) -> None:
        self._function, self._arrays = function, arrays

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        return self._function(*args, **keywords)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Holding, (self._function, [])


def _on_workers(arrays: list[Any], recipe: Recipe | None, budget: int, threads_for_run: int) -> Reading:
    """Whether one task holds the run or the cluster does, which also takes up threads that would stand idle."""
    itemsize = np.dtype(precision(arrays[0].dtype)).itemsize
    run_bytes = itemsize * sum(array.size for array in arrays)
    chunk_bytes = itemsize * max(math.prod(array.chunksize) for array in arrays)
    is_worth_sharing = threads_for_run > 1 and run_bytes > _WORTH_SHARING * len(arrays)
    if fits_one_task(run_bytes, chunk_bytes, budget) and not is_worth_sharing:
        return Reading(recipe, budget, threads=1)
    return Reading(recipe, budget, threads_for_run, on_cluster=True)


class _LazyRuns:
    """Takes single runs from a dask array over (*runs, time, *space), each with only its own part of the graph.

    A chunk may serve several runs: it holds several members, or it belongs to a baseline that all members share. Such
    chunks are persisted for the first of those runs, and let go with the last, so that they too are read once.
    """

    def __init__(self, array: dsa.Array, run_shape: tuple[int, ...]) -> None:
        (self._array,) = dask.optimize(array)
        self._graph = dict(self._array.dask) | persisted_chunks(array)  # optimizing leaves those out
        self._axes = len(run_shape)
        self._broadcast = math.prod(run_shape) // math.prod(array.shape[: self._axes])
        self._starts = [np.cumsum([0, *lengths]) for lengths in array.chunks[: self._axes]]
        self._held: dict[tuple[int, ...], dsa.Array] = {}
        self._taken: Counter[tuple[int, ...]] = Counter()

    def run(self, position: tuple[int, ...]) -> dsa.Array:
        """The run at `position`, over (time, *space). Along an axis of length 1, every position is the same."""
        block, inside = [], []
        for starts, index in zip(self._starts, position, strict=True):
            index %= starts[-1]
            block.append(int(np.searchsorted(starts, index, "right")) - 1)
            inside.append(int(index - starts[block[-1]]))
        return self._group(tuple(block))[*inside, ...]

    def release(self) -> None:
        self._held.clear()
        self._taken.clear()

    def _group(self, block: tuple[int, ...]) -> dsa.Array:
        """The runs in one block of the run axes."""
        if block not in self._held:
            group = self._culled(block)
            if self._runs_served(group) == 1:
                return group
            self._held[block] = group.persist()
        group = self._held[block]
        self._taken[block] += 1
        if self._taken[block] == self._runs_served(group):
            del self._held[block], self._taken[block]
        return group

    def _runs_served(self, group: dsa.Array) -> int:
        return self._broadcast * math.prod(group.shape[: self._axes])

    def _culled(self, block: tuple[int, ...]) -> dsa.Array:
        """Dask's own slicing would carry the whole archive's graph along, and walk it again for every run."""
        array = self._array
        if not block:
            return array
        others = itertools.product(*map(range, array.numblocks[self._axes :]))
        graph, _ = cull(self._graph, [(array.name, *block, *rest) for rest in others])
        return dsa.Array(graph, array.name, array.chunks, meta=dsa.utils.meta_from_array(array)).blocks[block]
