"""One run of a field as a matrix of times × cells, cut into tiles that tasks can hold.

A reduction is a few passes. Each maps a function over the tiles and sums what comes out, so it runs the same on an
array in memory, on threads and on a cluster. A *band* is a range of rows and a *strip* a range of cells. Where a strip
fits in memory with all its times there is one band, and several passes share one read.
"""

import functools
import itertools
import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

import dask.array as dsa
import numpy as np
import xarray as xr
from dask.task_spec import TaskRef

from pangeo_fi.cluster.graph import Graph, tasks_of
from pangeo_fi.cluster.tasks import memory_budget
from pangeo_fi.data.grid import run_dims, space_dims
from pangeo_fi.features.anomaly_graph import SCALES, batches, blocks
from pangeo_fi.features.fields import Run, in_memory, precision, time_dim

R = TypeVar("R")

GRAM_TIMES = 2560
"""The most times for which the exact Gram matrix costs less than iterating for 20 modes."""

_MOST_CUTS = 5
_TILE_BYTES = 2**26  # also the largest run that is reduced inside one task
_STRIP_BYTES = 2**24  # the least that is worth a task of its own


class Piece(NamedTuple):
    """The first `rows` times of one run, within a block over (time, *runs, *space)."""

    rows: int
    run: tuple[int, ...]


class Strip(NamedTuple):
    """The range `cells` of a flattened box of the grid. The box is that of one `column` of blocks."""

    box: tuple[slice, ...]
    cells: slice
    column: int

    def take(self, values: np.ndarray) -> np.ndarray:
        """The strip's part of an array over (…, *space), flattened. Axes of length 1 are spread over the box."""
        lead = values.ndim - len(self.box)
        inside: Any = (edge if n > 1 else slice(None) for edge, n in zip(self.box, values.shape[lead:], strict=True))
        part = np.broadcast_to(values[..., *inside], values.shape[:lead] + _shape(self.box))
        return part.reshape(*values.shape[:lead], -1)[..., self.cells]


def _shape(box: tuple[slice, ...]) -> tuple[int, ...]:
    return tuple(edge.stop - edge.start for edge in box)


@dataclass
class Tiles:
    """The matrix of one run, or of several one below the other."""

    graph: Graph
    blocks: list[list[TaskRef]]
    """By piece, then by column."""
    pieces: list[Piece]
    boxes: list[tuple[slice, ...]]
    space: tuple[int, ...]
    dtype: type[np.floating]
    budget: int
    """The bytes that one task may hold."""
    capacity: int
    """The bytes of this matrix that the workers may hold between them."""
    held: bool
    """Whether the blocks are in memory, so that a pass costs no read."""

    @functools.cached_property
    def starts(self) -> list[int]:
        """The first row of each piece, and the end of the last."""
        return [0, *itertools.accumulate(piece.rows for piece in self.pieces)]

    @property
    def shape(self) -> tuple[int, int]:
        return self.starts[-1], math.prod(self.space)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    @property
    def _row_bytes(self) -> int:
        return self.widest * np.dtype(self.dtype).itemsize

    @property
    def widest(self) -> int:
        """The cells in the largest box."""
        return max(math.prod(_shape(box)) for box in self.boxes)

    @functools.cached_property
    def bands(self) -> list[range]:
        """The pieces of each band."""
        row_bytes = self._row_bytes
        if self.shape[0] * row_bytes <= self.budget or (self.held and self.graph.client is None):
            return [range(len(self.pieces))]
        # A band of few rows gives products that are larger than itself.
        rows = min(max(_TILE_BYTES // row_bytes, 64), self.budget // 4 // row_bytes)
        edges = [0, *itertools.accumulate(map(len, batches([piece.rows for piece in self.pieces], rows)))]
        return [range(*edge) for edge in itertools.pairwise(edges)]

    def rows(self, band: range) -> slice:
        return slice(self.starts[band.start], self.starts[band.stop])

    @functools.cached_property
    def strips(self) -> list[Strip]:
        """Each column of blocks, cut further where threads of this process would stand idle."""
        idle = 1 if self.graph.client else self.graph.threads // (len(self.boxes) * len(self.bands))
        cuts = max(min(idle, self.nbytes // _STRIP_BYTES), 1)
        boxes = enumerate(self.boxes)
        return [Strip(box, cells, column) for column, box in boxes for cells in _cut(math.prod(_shape(box)), cuts)]

    def task(self, function: Callable[..., Any], band: range, strip: Strip, *args: Any) -> TaskRef:
        """Stand for ``function(tile, *args)``. The tile is a list of matrices, one below the other."""
        on_tile = functools.partial(_on_tile, function, self.pieces[band.start : band.stop], strip.cells)
        return self.graph.task(on_tile, *(self.blocks[at][strip.column] for at in band), *args, name=function.__name__)

    def keep(self, refs: Sequence[TaskRef]) -> None:
        """Compute `refs` now if the next pass, by waiting for them, would pile up the blocks that it had read."""
        if len(self.bands) > 1 and not self.held:
            self.graph.compute([], hold=refs)

    def assemble(self, parts: Sequence[np.ndarray]) -> np.ndarray:
        """An array over (…, *space) from one over (…, cells) for each strip."""
        lead = parts[0].shape[:-1]
        whole = np.empty(lead + self.space, parts[0].dtype)
        for column, group in itertools.groupby(zip(self.strips, parts, strict=True), lambda pair: pair[0].column):
            box = self.boxes[column]
            whole[..., *box] = np.concatenate([part for _, part in group], -1).reshape(lead + _shape(box))
        return whole

    def reduce(self, function: Callable[..., R], *args: Any) -> R:
        """``function(tiles, *args)``, with the blocks in memory if they fit. A small run goes to one worker whole."""
        refs = list({block.key: block for row in self.blocks for block in row}.values())
        if self.graph.client and self.nbytes <= min(_TILE_BYTES, self.budget // 2):
            inside = functools.partial(_in_one_task, function, args, replace(self, graph=Graph(where="serial")), refs)
            return self.graph.compute([self.graph.task(inside, *refs, name=function.__name__)])[0]
        if not self.held:
            self.held = self.nbytes <= self.capacity
            scales = (
                key for key in self.graph.needs(refs) if isinstance(key, tuple) and key[0].startswith(f"{SCALES}-")
            )
            self.graph.compute([], hold=refs if self.held else [TaskRef(key) for key in scales])
            if not self.held and len(self.bands) > 1:
                return function(self._reading_for_themselves(refs), *args)
        return function(self, *args)

    def _reading_for_themselves(self, refs: list[TaskRef]) -> "Tiles":
        """Tiles whose tasks make their own blocks, which would otherwise pile up between tasks.

        If a few strips with all their times would do, each reads every block and keeps its part. That is fewer reads
        than an iteration over bands takes.
        """
        own = self.graph.inlined(refs)
        made = [[own[block.key] for block in row] for row in self.blocks]
        cuts = math.ceil(self.shape[0] * self._row_bytes / (self.budget // (2 if self.graph.client else 1)))
        if cuts > _MOST_CUTS or not self.space or self.shape[0] > GRAM_TIMES:
            return replace(self, blocks=made)
        parts = [(column, part) for column, box in enumerate(self.boxes) for part in _cut(_shape(box)[0], cuts)]
        return replace(
            self,
            blocks=[
                [self.graph.task(_part, row[c], piece, part) for c, part in parts]
                for row, piece in zip(made, self.pieces, strict=True)
            ],
            pieces=[Piece(piece.rows, ()) for piece in self.pieces],
            boxes=[
                (slice(self.boxes[c][0].start + part.start, self.boxes[c][0].start + part.stop), *self.boxes[c][1:])
                for c, part in parts
            ],
        )


def _cut(length: int, parts: int) -> list[slice]:
    return [slice(*edge) for edge in itertools.pairwise(sorted({length * at // parts for at in range(parts + 1)}))]


def _part(block: Any, piece: Piece, part: slice) -> np.ndarray:
    return block[: piece.rows, *piece.run][:, part].copy()


def _on_tile(function: Callable[..., R], pieces: list[Piece], cells: slice, *values: Any) -> R:
    tile = [block[:rows, *run].reshape(rows, -1)[:, cells] for block, (rows, run) in zip(values, pieces, strict=False)]
    return function(tile, *values[len(pieces) :])


def _in_one_task(function: Callable[..., R], args: Any, tiles: Tiles, refs: list[TaskRef], *values: np.ndarray) -> R:
    graph = Graph(where="serial")
    here = {ref.key: graph.constant(value) for ref, value in zip(refs, values, strict=True)}
    moved = [[here[ref.key] for ref in row] for row in tiles.blocks]
    return function(replace(tiles, graph=graph, blocks=moved, held=True), *args)


class Field:
    """A variable over all its runs. Its graph is built once, and each run takes only its own part of it."""

    def __init__(self, da: xr.DataArray) -> None:
        self.da, self.runs, self.time, self.space = da, run_dims(da), time_dim(da), space_dims(da)
        self._lock = threading.Lock()

    def tiles(self, run: Run | None, times: int | None = None) -> Tiles:
        """The matrix of the first `times` of one run, or of every run if `run` is None."""
        with self._lock:
            values, source = self._source
        lazy = source is not None
        chunks = values.chunks if lazy else [(n,) for n in values.shape]
        rows, *edges = ([0, *itertools.accumulate(lengths)] for lengths in chunks)
        run_edges, space_edges = edges[: len(self.runs)], edges[len(self.runs) :]
        columns = list(np.ndindex(*(len(edge) - 1 for edge in space_edges)))
        boxes = [tuple(slice(e[i], e[i + 1]) for e, i in zip(space_edges, column, strict=True)) for column in columns]
        small = not lazy and values.nbytes < _STRIP_BYTES
        graph = Graph(source, "cluster" if lazy else "serial" if small else "threads")
        whole = None if lazy else graph.constant(values)

        refs, pieces = [], []
        every = np.ndindex(*(edge[-1] for edge in run_edges))
        for at in every if run is None else [tuple(run[dim] for dim in self.runs)]:
            block = [int(np.searchsorted(edge, index, "right")) - 1 for edge, index in zip(run_edges, at, strict=True)]
            inside = tuple(index - edge[b] for edge, index, b in zip(run_edges, at, block, strict=True))
            for row, length in enumerate(np.diff(np.minimum(rows, times or rows[-1])).tolist()):
                if length:
                    pieces.append(Piece(length, inside))
                    refs.append([whole or TaskRef((values.name, row, *block, *column)) for column in columns])
        space = tuple(edge[-1] for edge in space_edges)
        # A few variables of each run may be in flight together. A lone run can spread over the whole cluster.
        budget, at_once = memory_budget(), 1 if run is None else 3 * math.prod(edge[-1] for edge in run_edges)
        capacity = budget * (max(graph.threads // at_once, 1) if graph.client else 1)
        return Tiles(graph, refs, pieces, boxes, space, precision(values.dtype), budget, capacity, held=not lazy)

    @functools.cached_property
    def _source(self) -> tuple[Any, dict[Any, Any] | None]:
        if in_memory(self.da):
            return self.da.variable.transpose(self.time, *self.runs, *self.space).values, None
        values = _widened(blocks(self.da, (*self.runs, *self.space)), len(self.space))
        if max(values.chunksize[1 : 1 + len(self.runs)], default=1) > 1 and values.nbytes <= memory_budget():
            values = values.persist()  # or each run would read its neighbours again
        return values, tasks_of(values)


def _widened(values: dsa.Array, space: int) -> dsa.Array:
    """Join narrow columns of blocks: each costs a product of times × times, however few cells it has."""
    limit = min(_TILE_BYTES, memory_budget() // 4) // values.itemsize // values.shape[0]
    for axis in range(values.ndim - 1, values.ndim - 1 - space, -1):
        room = limit * values.chunksize[axis] // math.prod(values.chunksize[1:])
        values = values.rechunk({axis: tuple(map(sum, batches(values.chunks[axis], room)))}, method="tasks")
    return values
