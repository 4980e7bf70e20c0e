"""Which cells go in each slab, and the rechunking that brings all their times together."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import dask.array as dsa
import numpy as np

from pangeo_fi.cluster.connect import active_client
from pangeo_fi.cluster.memory import fits_in_process, memory_budget, slab_bytes
from pangeo_fi.cluster.tasks import threads

Chunks = tuple[tuple[int, ...], ...]

LEAST_SLAB_BYTES = 2**24
"""The least that is worth a task of its own. A slab of this size also fits the processor's last cache."""


class Box(NamedTuple):
    """A rectangle of the grid."""

    edges: tuple[slice, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(edge.stop - edge.start for edge in self.edges)

    def take(self, values: np.ndarray) -> np.ndarray:
        """The box's part of an array over (…, *space), with its cells flattened. Axes of length 1 are broadcast."""
        leading = values.shape[: values.ndim - len(self.edges)]
        lengths = values.shape[len(leading) :]
        inside = [edge if length > 1 else slice(None) for edge, length in zip(self.edges, lengths, strict=True)]
        index: Any = (..., *inside)
        part = np.broadcast_to(values[index], leading + self.shape)
        return part.reshape(*leading, -1)


def boxes_of(chunks: Chunks) -> list[Box]:
    """What each block covers, in dask's order of blocks."""
    along_each_axis = []
    for lengths in chunks:
        starts = [0, *itertools.accumulate(lengths)]
        along_each_axis.append([slice(start, stop) for start, stop in itertools.pairwise(starts)])
    return [Box(edges) for edges in itertools.product(*along_each_axis)]


def slab_chunks(grid: Sequence[int], stored: Sequence[Any], most_cells: int) -> Chunks:
    """Even chunks of a `grid`, with at most so many cells each, that follow the `stored` chunks where they can.

    Large chunks are cut between rows, and small ones are joined along rows, so that a slab's cells stay adjacent.
    """
    steps = list(stored)
    for axis in range(len(steps)):
        others = math.prod(steps) // steps[axis]
        pieces = math.ceil(steps[axis] / max(most_cells // others, 1))
        steps[axis] = math.ceil(steps[axis] / pieces)
    for axis in reversed(range(len(steps))):
        if steps[axis] >= stored[axis]:
            steps[axis] = min(steps[axis] * max(most_cells // math.prod(steps), 1), grid[axis])
    return dsa.core.normalize_chunks(tuple(steps), tuple(grid)) if steps else ()


def shared_slab_bytes(run_bytes: int, threads: int, budget: int) -> int:
    """The size of slab that fits a worker, and that gives each of `threads` one if the run is large enough."""
    return min(slab_bytes(budget), max(run_bytes // threads, LEAST_SLAB_BYTES))


def rechunk_on_cluster(values: dsa.Array, cells: Chunks) -> dsa.Array:
    """`values` as slabs, with the last axes in the chunks `cells`.

    Where every chunk owes a piece to every slab, the workers trade them peer to peer, through their disks. That takes
    a task for each chunk and one for each slab, where dask's other method takes one for each piece.
    """
    leading = values.ndim - len(cells)
    stacked = math.prod(values.numblocks[:leading]) > 1
    cut = any(max(lengths) < stored for lengths, stored in zip(cells, values.chunksize[leading:], strict=True))
    # Dask first joins small chunks, and by default into blocks that a small worker cannot hold.
    largest = values.itemsize * math.prod(values.shape[:leading]) * math.prod(map(max, cells))
    method = "p2p" if stacked and cut else "tasks"
    return values.rechunk((-1,) * leading + cells, block_size_limit=largest, method=method)


def persisted_slabs(values: dsa.Array, leading: int) -> dsa.Array:
    """Read an array once, and hold it for several reductions, in slabs that are whole along its `leading` axes.

    With no cluster, an array that is too large for this process stays lazy, and each reduction reads it.
    """
    if active_client() is None:
        return values.persist() if fits_in_process(int(values.nbytes)) else values
    cell_bytes = values.itemsize * math.prod(values.shape[:leading])
    most_cells = shared_slab_bytes(int(values.nbytes), threads(), memory_budget()) // cell_bytes
    cells = slab_chunks(values.shape[leading:], values.chunksize[leading:], most_cells)
    return rechunk_on_cluster(values, cells).persist()


def lazy_slabs(values: dsa.Array, time_axis: int, cells: Chunks) -> dsa.Array:
    """An array over (*runs, time, *space) as slabs of one run each, for any scheduler to compute.

    A peer-to-peer rechunk would tie the array to a cluster, and the other method lists every piece of every run at
    once. Blockwise steps do neither, so they serve the usual layout, which is chunks of whole maps.
    """
    axes = tuple(range(values.ndim))
    row_axis, new_axis = time_axis + 1, values.ndim
    values = values.rechunk(dict.fromkeys(range(time_axis), 1), method="tasks")
    if values.numblocks[time_axis] > 1 and values.chunksize[row_axis:] == values.shape[row_axis:]:
        if cells and len(cells[0]) > 1:
            rows = dsa.arange(values.shape[row_axis], chunks=cells[:1])
            whole_maps = tuple(new_axis if axis == row_axis else axis for axis in axes)
            values = dsa.blockwise(
                np.take, axes, values, whole_maps, rows, (row_axis,),
                axis=row_axis, concatenate=True, align_arrays=False, meta=dsa.utils.meta_from_array(values),
            )  # fmt: skip
        all_times = tuple(new_axis if axis == time_axis else axis for axis in axes)
        values = dsa.blockwise(
            np.concatenate, all_times, values, axes,
            axis=time_axis, new_axes={new_axis: values.shape[time_axis]}, concatenate=False,
            meta=dsa.utils.meta_from_array(values),
        )  # fmt: skip
    return values.rechunk((1,) * time_axis + (-1, *cells), method="tasks")
