"""Anomalies as a plain dask array of slabs, for whoever computes, selects from or changes them."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import dask.array as dsa
import numpy as np

from pangeo_fi.cluster.memory import memory_budget, slab_bytes
from pangeo_fi.features.climatology.recipe import FieldSurvey, Recipe, WholeField
from pangeo_fi.features.fields import precision
from pangeo_fi.features.slabs import layout
from pangeo_fi.features.slabs.passes import Slab, add

_LARGEST_SLAB_BYTES = 2**25
"""The array may be computed on a cluster that is not yet known, so its slabs suit a small worker."""
_MOST_PIECES = 24
"""That a chunk is cut in, each by a task. With no limit, the graph would grow with the square of a run's length."""


def lazy_anomalies(recipe: Recipe, values: dsa.Array, baseline: dsa.Array | None, run_axes: int) -> dsa.Array:
    """The two passes of `recipe`, over arrays of (*runs, time, *space). The baseline may have length 1 along runs."""
    dtype, space = precision(values.dtype), slice(run_axes + 1, None)
    arrays = [values] if baseline is None else [values, baseline]
    cell_bytes = np.dtype(dtype).itemsize * max(array.shape[run_axes] for array in arrays)
    most_bytes = min(slab_bytes(memory_budget()), _LARGEST_SLAB_BYTES)
    most_cells = max(most_bytes // cell_bytes, int(math.prod(values.chunksize[space])) // _MOST_PIECES)
    cells = layout.slab_chunks(values.shape[space], values.chunksize[space], most_cells)

    axes = tuple(range(values.ndim))
    run_index, space_index = axes[:run_axes], axes[space]
    boxes = np.fromiter(layout.boxes_of(cells), object).reshape([len(lengths) for lengths in cells])
    inputs: list[Any] = [dsa.from_array(boxes, chunks=1, name=False), space_index]
    # The baseline has times of its own, and so an index of its own for them.
    for array, time_index in zip(arrays, (run_axes, len(axes)), strict=False):
        inputs += [layout.lazy_slabs(array, run_axes, cells), (*run_index, time_index, *space_index)]

    blockwise = functools.partial(dsa.blockwise, align_arrays=False, concatenate=False, recipe=recipe)
    # These two arrays only carry objects, one for each slab and one for each run.
    parts = blockwise(_survey, (*run_index, *space_index), *inputs, meta=np.empty(0, object))
    surveys = blockwise(_conclude, run_index, parts, (*run_index, *space_index), meta=np.empty(0, object))
    return blockwise(
        _anomalies, axes, surveys, run_index, *inputs,
        adjust_chunks=dict(zip(space_index, cells, strict=True)), meta=np.empty((0,) * len(axes), dtype),
    )  # fmt: skip


def _slab(box: np.ndarray, *blocks: Any) -> Slab:
    """From the blocks of one run and its baseline. Dask wraps a block in a list if its times are summed over."""
    edges = box.item()
    values, *baseline = (next(_unwrapped(block)).reshape(-1, *edges.shape) for block in blocks)
    return Slab(values, edges, *baseline)


def _unwrapped(nested: Any) -> Iterator[Any]:
    if isinstance(nested, list):
        for part in nested:
            yield from _unwrapped(part)
    else:
        yield nested


def _survey(box: np.ndarray, *blocks: Any, recipe: Recipe) -> FieldSurvey:
    return recipe.survey(_slab(box, *blocks))


def _conclude(parts: Any, recipe: Recipe) -> WholeField | None:
    return recipe.conclude(add(*_unwrapped(parts)))


def _anomalies(whole: WholeField | None, box: np.ndarray, *blocks: Any, recipe: Recipe) -> np.ndarray:
    return recipe.anomalies(_slab(box, *blocks), whole, overwrite=False).values.reshape(blocks[0].shape)
