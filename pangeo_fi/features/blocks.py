"""Cutting a field over (time, …) into blocks that are worth a task."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import dask.array as dsa
import numpy as np
import xarray as xr

from pangeo_fi.cluster.graph import Graph, by_block
from pangeo_fi.cluster.memory import memory_budget
from pangeo_fi.features.fields import in_memory, time_dim

Chunks = tuple[tuple[int, ...], ...]

TILE_BYTES = 2**26
STRIP_BYTES = 2**24
"""The least that is worth a task of its own."""

_BLOCK_BYTES = 2**25


def blocks(field: xr.DataArray, order: Sequence[str]) -> dsa.Array:
    """The field over (time, *order), with short chunks joined so that a task is worth its overhead."""
    dims = (time_dim(field), *order)
    if in_memory(field):
        values = field.variable.set_dims(dims).values
        return dsa.from_array(values, cached_strips(values), name=False)
    lazy = (field if field.chunks else field.chunk("auto")).variable.set_dims(dims).data
    if any(0 in lengths for lengths in lazy.chunks):  # as a selection may leave
        lazy = lazy.rechunk([tuple(filter(None, lengths)) or (0,) for lengths in lazy.chunks], method="tasks")
    steps = min(_BLOCK_BYTES, memory_budget() // 8) // row_bytes(lazy)
    if lazy.chunksize[0] == 1 and steps < 24:  # large single times stay single, and their seasons go separately
        return lazy
    return lazy.rechunk({0: tuple(map(sum, batches(lazy.chunks[0], steps)))}, method="tasks")


def widened(values: dsa.Array, space: int) -> dsa.Array:
    """Join narrow columns of blocks: each costs a product of times × times, however few cells it has."""
    limit = min(TILE_BYTES, memory_budget() // 4) // values.itemsize // values.shape[0]
    for axis in range(values.ndim - 1, values.ndim - 1 - space, -1):
        room = limit * values.chunksize[axis] // math.prod(values.chunksize[1:])
        values = values.rechunk({axis: tuple(map(sum, batches(values.chunks[axis], room)))}, method="tasks")
    return values


def strips(chunks: Chunks, parts: int) -> Chunks:
    """Chunks with all times, where each column of blocks is cut in about `parts`, along its leading axes."""
    result = [(sum(chunks[0]),)]
    for lengths in chunks[1:]:
        result.append(tuple(part.stop - part.start for length in lengths for part in cut(length, parts)))
        parts = math.ceil(parts / max(lengths))
    return tuple(result)


def cached_strips(values: np.ndarray) -> Chunks:
    """Strips of an array in memory, of which one season fits the processor's cache."""
    return strips(tuple((length,) for length in values.shape), values.nbytes // STRIP_BYTES + 1)


def graph_here(nbytes: int) -> Graph:
    """A graph for work on an array in the memory of this process."""
    return Graph(where="serial" if nbytes < STRIP_BYTES else "threads")


def views(graph: Graph, values: np.ndarray, chunks: Chunks) -> dsa.Array:
    """An array of `graph` whose blocks share the memory of `values`."""
    boxes = boxes_of(chunks)
    return graph.array(by_block(boxes.shape, lambda at: graph.constant(values[boxes[at]])), chunks, values.dtype)


def boxes_of(chunks: Chunks) -> Any:
    """The slices that each block covers."""
    edges = [[0, *itertools.accumulate(lengths)] for lengths in chunks]
    return by_block(
        list(map(len, chunks)), lambda at: tuple(slice(edge[i], edge[i + 1]) for edge, i in zip(edges, at, strict=True))
    )


def cut(length: int, parts: int) -> list[slice]:
    return [slice(*edge) for edge in itertools.pairwise(sorted({length * at // parts for at in range(parts + 1)}))]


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
