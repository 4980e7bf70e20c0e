"""One run of a field as a matrix of times × cells, cut into tiles that tasks can hold.

A reduction is a few passes. Each maps a function over the tiles and sums what comes out, so it runs the same on an
array in memory, on threads and on a cluster. A *band* is a range of rows and a *strip* a range of cells. Where a strip
fits in memory with all its times there is one band, and several passes share one read.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import dask.array as dsa
import numpy as np
from dask.task_spec import TaskRef

from pangeo_fi.cluster.graph import Graph, by_block, refs_of
from pangeo_fi.features.blocks import STRIP_BYTES, TILE_BYTES, batches, boxes_of, cut
from pangeo_fi.features.fields import precision

_GRAM_TIMES = 2560  # the most for which the exact Gram matrix costs less than iterating for 20 modes
_MOST_CUTS = 5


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
    blocks: np.ndarray
    """What stands for each block, by row and column."""
    lengths: Sequence[int]
    """The times in each row of blocks."""
    boxes: list[tuple[slice, ...]]
    space: tuple[int, ...]
    dtype: type[np.floating]
    budget: int
    """The bytes that one task may hold."""
    held: bool
    """Whether the blocks are in memory, so that a pass costs no read."""

    @classmethod
    def of(cls, graph: Graph, array: dsa.Array, budget: int, held: bool) -> Tiles:
        """Of an array of `graph` over (time, *space)."""
        boxes = boxes_of(array.chunks[1:]).ravel().tolist()
        blocks = refs_of(array).reshape(-1, len(boxes))
        return cls(graph, blocks, array.chunks[0], boxes, array.shape[1:], precision(array.dtype), budget, held)

    @classmethod
    def in_memory(cls, graph: Graph, runs: Sequence[np.ndarray], budget: int) -> Tiles:
        """Of arrays over (time, *space)."""
        blocks, space = by_block([len(runs), 1], lambda at: graph.constant(runs[at[0]])), runs[0].shape[1:]
        whole = tuple(slice(0, length) for length in space)
        return cls(graph, blocks, list(map(len, runs)), [whole], space, precision(runs[0].dtype), budget, held=True)

    def first(self, times: int) -> Tiles:
        """The matrix of the first so many times."""
        lengths = [rows for rows in np.diff(np.minimum(self.starts, times)).tolist() if rows]
        return replace(self, blocks=self.blocks[: len(lengths)], lengths=lengths)

    @functools.cached_property
    def starts(self) -> list[int]:
        """The first time of each row of blocks, and the end of the last."""
        return [0, *itertools.accumulate(self.lengths)]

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
        """The rows of blocks in each band."""
        row_bytes = self._row_bytes
        if self.shape[0] * row_bytes <= self.budget or self.held:
            return [range(len(self.lengths))]
        # A band of few rows gives products that are larger than itself.
        rows = min(max(TILE_BYTES // row_bytes, 64), self.budget // 4 // row_bytes)
        edges = [0, *itertools.accumulate(map(len, batches(self.lengths, rows)))]
        return [range(*edge) for edge in itertools.pairwise(edges)]

    def rows(self, band: range) -> slice:
        return slice(self.starts[band.start], self.starts[band.stop])

    @functools.cached_property
    def strips(self) -> list[Strip]:
        """Each column of blocks, cut further where threads of this process would stand idle."""
        idle = 1 if self.graph.client else self.graph.threads // (len(self.boxes) * len(self.bands))
        cuts = max(min(idle, self.nbytes // STRIP_BYTES), 1)
        boxes = enumerate(self.boxes)
        return [Strip(box, cells, column) for column, box in boxes for cells in cut(math.prod(_shape(box)), cuts)]

    def task(self, function: Callable[..., Any], band: range, strip: Strip, *args: Any) -> TaskRef:
        """Stand for ``function(tile, *args)``. The tile is a list of matrices, one below the other."""
        on_tile = functools.partial(_on_tile, function, self.lengths[band.start : band.stop], strip.cells)
        return self.graph.task(on_tile, *self.blocks[band, strip.column], *args, name=function.__name__)

    def keep(self, refs: Sequence[TaskRef]) -> None:
        """Compute `refs` now if the next pass, by waiting for them, would pile up the blocks that it had read."""
        if len(self.bands) > 1:
            self.graph.compute([], hold=refs)

    def assemble(self, parts: Sequence[np.ndarray]) -> np.ndarray:
        """An array over (…, *space) from one over (…, cells) for each strip."""
        lead = parts[0].shape[:-1]
        whole = np.empty(lead + self.space, parts[0].dtype)
        for column, group in itertools.groupby(zip(self.strips, parts, strict=True), lambda pair: pair[0].column):
            box = self.boxes[column]
            whole[..., *box] = np.concatenate([part for _, part in group], -1).reshape(lead + _shape(box))
        return whole

    def reading_for_themselves(self) -> Tiles:
        """Tiles whose tasks make their own blocks, where these would otherwise pile up between tasks.

        If a few strips with all their times would do, each reads every block and keeps its part. That is fewer reads
        than an iteration over bands takes.
        """
        if len(self.bands) == 1:
            return self
        made = self.graph.inlined(self.blocks)
        cuts = math.ceil(self.shape[0] * self._row_bytes / (self.budget // (2 if self.graph.client else 1)))
        if cuts > _MOST_CUTS or not self.space or self.shape[0] > _GRAM_TIMES:
            return replace(self, blocks=made)
        parts = [(column, part) for column, box in enumerate(self.boxes) for part in cut(_shape(box)[0], cuts)]

        def part_of(at: tuple[int, ...]) -> TaskRef:
            column, part = parts[at[1]]
            return self.graph.task(_part, made[at[0], column], part)

        return replace(
            self,
            blocks=by_block([len(made), len(parts)], part_of),
            boxes=[
                (slice(self.boxes[c][0].start + part.start, self.boxes[c][0].start + part.stop), *self.boxes[c][1:])
                for c, part in parts
            ],
        )


def _part(block: np.ndarray, part: slice) -> np.ndarray:
    return block[:, part].copy()


def _on_tile[R](function: Callable[..., R], lengths: Sequence[int], cells: slice, *values: Any) -> R:
    tile = [block[:rows].reshape(rows, -1)[:, cells] for block, rows in zip(values, lengths, strict=False)]
    return function(tile, *values[len(lengths) :])
