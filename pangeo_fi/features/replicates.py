"""How far the members of an ensemble lie from each other at each time. It is the one reduction that mixes runs."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
import xarray as xr
from dask.task_spec import TaskRef

from pangeo_fi.cluster.memory import capacity, memory_budget
from pangeo_fi.features.blocks import TILE_BYTES, boxes_of, cut, strips
from pangeo_fi.features.fields import Run, each_run
from pangeo_fi.features.reading import Field
from pangeo_fi.features.tiles import Strip

_CLIMATOLOGY = 36  # maps


def replicate_rmse(field: Field, dim: str, weights: np.ndarray) -> xr.Variable:
    """The RMSE of each member as a forecast of each other, over (…, train, test, time). NaN for a member and itself."""
    sizes, members = {name: field.da.sizes[name] for name in field.runs if name != dim}, field.da.sizes[dim]
    result = np.empty((*sizes.values(), members, members, field.da.sizes[field.time]))
    each = 2 * field.block_bytes + _CLIMATOLOGY * field.da.nbytes // math.prod(result.shape[:-2]) // result.shape[-1]
    at_once = max(capacity() // each, 2)
    # With too many for the memory, each two groups of them take a turn.
    groups = [range(members)[part] for part in cut(members, math.ceil(members / (at_once // 2)))]
    turns = [range(members)] if members <= at_once else [[*a, *b] for a, b in itertools.combinations(groups, 2)]
    for run, turn in itertools.product(each_run(sizes), turns):
        square, weight = _sums(field, [{**run, dim: member} for member in turn], weights, at_once // len(turn))
        result[*run.values()][np.ix_(turn, turn)] = np.sqrt(square / np.where(weight > 0, weight, np.nan))
    result[..., range(members), range(members), :] = np.nan
    return xr.Variable((*sizes, "train", "test", "time"), result)


def _sums(field: Field, runs: Sequence[Run], weights: np.ndarray, blocks_at_once: int) -> np.ndarray:
    graph, arrays = field.side_by_side(runs)
    chunks, shared = arrays[0].chunks, graph.constant(weights)
    parts = math.ceil(len(runs) * field.block_bytes / min(TILE_BYTES, memory_budget() // 4)) if graph.client else 1
    pieces = (chunks[0], *strips(chunks, parts)[1:])
    names, boxes = [graph.rechunk(array, pieces).name for array in arrays], boxes_of(pieces)
    total, pending = np.zeros((2, len(runs), len(runs), sum(chunks[0]))), list(np.ndindex(boxes.shape))
    step = blocks_at_once * boxes.size // arrays[0].npartitions
    for batch in (pending[start : start + step] for start in range(0, len(pending), step)):
        tasks = [
            graph.task(_pairs, Strip(boxes[at][1:], slice(None), 0), shared, *(TaskRef((name, *at)) for name in names))
            for at in batch
        ]
        for at, sums in zip(batch, graph.compute(tasks), strict=True):
            total[..., boxes[at][0]] += sums
    return total


def _pairs(strip: Strip, weights: np.ndarray, *blocks: np.ndarray) -> np.ndarray:
    """For each two members and each time, over the cells that both have: the squared differences, and the weights."""
    weights, result = strip.take(weights), np.empty((2, len(blocks), len(blocks), len(blocks[0])))
    for time, maps in enumerate(zip(*blocks, strict=True)):
        rows = np.array(maps, float).reshape(len(blocks), -1)
        if (there := np.isfinite(rows)).all():
            products = (rows * weights) @ rows.T
            squares, result[1, ..., time] = products.diagonal()[:, None], weights.sum()
        else:
            rows[~there] = 0
            products, squares = (rows * weights) @ rows.T, (rows**2 * weights) @ there.T
            result[1, ..., time] = (there * weights) @ there.T
        result[0, ..., time] = np.maximum(squares + squares.T - 2 * products, 0)
    return result
