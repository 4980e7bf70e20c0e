"""The task that reads one run into slabs, makes its anomalies there, and reduces it.

A run that fits is read by that task itself. For a larger one the task has the cluster rechunk the run to slabs, and
then sends it one pass after another. It has to be a task that does so, and not a graph made in advance, because the
number of passes depends on the data. Either way each chunk is read once.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import dask
import dask.array as dsa
import numpy as np

from pangeo_fi.cluster.runs import client_of_task
from pangeo_fi.features.climatology.recipe import Recipe
from pangeo_fi.features.fields import precision
from pangeo_fi.features.slabs import layout
from pangeo_fi.features.slabs.passes import ClusterSlabs, Slab, Slabs

Array = np.ndarray | dsa.Array


@dataclasses.dataclass(frozen=True)
class Reading:
    """How a task is to hold a run."""

    recipe: Recipe | None
    """What makes anomalies of the values, unless they are to be taken as they are."""
    budget: int
    """The bytes that one task may hold."""
    threads: int
    """That the run can count on."""
    on_cluster: bool = False

    def reduce[R](self, function: Callable[..., R], *args: Any, values: Array, baseline: Array | None = None) -> R:
        """``function(slabs, *args)``, for a run and its baseline over (time, *space)."""
        if not self.on_cluster:
            return function(self._slabs_here(values, baseline), *args)
        with client_of_task() as client:
            return function(self._slabs_on_cluster(values, baseline, client), *args)

    def _slabs_here(self, values: Array, baseline: Array | None) -> Slabs:
        # Anomalies take the place of the values, which must therefore be a copy.
        run = self._read(values) if self.recipe or isinstance(values, dsa.Array) else values
        theirs = self._read(baseline) if isinstance(baseline, dsa.Array) else baseline
        return slabs_in_memory(run, theirs, self.recipe, self.budget, self.threads)

    def _read(self, values: Array) -> np.ndarray:
        """A new array, which takes each chunk as soon as it is decoded."""
        if isinstance(values, np.ndarray):
            return values.astype(precision(values.dtype), order="C")
        whole = np.empty(values.shape, precision(values.dtype))
        chunks = zip(layout.boxes_of(values.chunks), values.to_delayed().flat, strict=True)
        copies = [dask.delayed(np.copyto)(whole[box.edges], chunk) for box, chunk in chunks]
        scheduler = "threads" if self.threads > 1 else "synchronous"
        dask.compute(copies, scheduler=scheduler, num_workers=self.threads, optimize_graph=False)
        return whole

    def _slabs_on_cluster(self, values: Array, baseline: Array | None, client: Any) -> Slabs:
        run = dsa.asarray(values)
        dtype, grid = precision(run.dtype), run.shape[1:]
        cell_bytes = np.dtype(dtype).itemsize * max(len(run), 0 if baseline is None else len(baseline))
        most_bytes = layout.shared_slab_bytes(cell_bytes * math.prod(grid), self.threads, self.budget)
        cells = layout.slab_chunks(grid, run.chunksize[1:], most_bytes // cell_bytes)

        arrays = [run] if baseline is None else [run, dsa.asarray(baseline)]
        slabs = ClusterSlabs([layout.rechunk_on_cluster(array, cells) for array in arrays], dtype, self.budget, client)
        if self.recipe:
            self.recipe.apply_to(slabs, overwrite=False)  # dask may run a task twice
        return slabs


def slabs_in_memory(
    values: np.ndarray, baseline: np.ndarray | None, recipe: Recipe | None, budget: int, threads: int
) -> Slabs:
    """Views of an array over (time, *space). A `recipe` overwrites them with their anomalies."""
    dtype, grid = precision(values.dtype), values.shape[1:]
    most_cells = min(layout.LEAST_SLAB_BYTES, budget) // (len(values) * np.dtype(dtype).itemsize)
    parts = [
        Slab(values[:, *box.edges], box, None if baseline is None else baseline[:, *box.edges])
        for box in layout.boxes_of(layout.slab_chunks(grid, grid, most_cells))
    ]
    slabs = Slabs(parts, len(values), grid, dtype, budget, threads)
    if recipe:
        recipe.apply_to(slabs, overwrite=True)
    return slabs
