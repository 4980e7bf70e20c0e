"""How an ingested store is cut into chunks."""

import math
import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import xarray as xr

from pangeo_fi.data.grid import axes as grid

CHUNK_BYTES = 16e6
BLOCK_BYTES = 256e6
"""A block is all the chunks of the same times. It is written as a whole."""


def chunk_shape(field: xr.DataArray) -> tuple[int, ...]:
    """Chunks of whole maps, one level at a time, over whole years where they fit."""
    lengths: dict[Any, int] = {dim: field.sizes[dim] for dim in grid.space_dims(field)}
    one_map = math.prod(lengths.values()) * field.dtype.itemsize
    one_time = field.nbytes // field.sizes.get("time", 1)
    steps = int(np.clip(min(CHUNK_BYTES / one_map, BLOCK_BYTES / one_time), 1, 120))
    lengths["time"] = steps if steps < 12 else steps - steps % 12
    return tuple(lengths.get(dim, 1) for dim in field.dims)


class Blocks:
    """The chunks of a stored field, grouped by their times. A field without time is cut along its first axis."""

    def __init__(self, field: xr.DataArray, chunks: tuple[int, ...]) -> None:
        self.axis = field.dims.index("time") if "time" in field.dims else 0
        self.steps = chunks[self.axis]
        counts = [math.ceil(size / length) for size, length in zip(field.shape, chunks, strict=True)]
        self.count = counts[self.axis]
        self.chunks_in_each = math.prod(counts) // self.count
        self._chunk_name = re.compile(rf"{re.escape(str(field.name))}/c((?:/\d+)+)")

    def files_of_each(self, files: Iterable[str]) -> dict[int, list[str]]:
        """The chunks among the `files` of a store, by the number of their block."""
        blocks: dict[int, list[str]] = {}
        for file in files:
            if found := self._chunk_name.fullmatch(file):
                positions = found[1].split("/")[1:]
                blocks.setdefault(int(positions[self.axis]), []).append(file)
        return blocks

    def complete(self, files: Iterable[str]) -> set[int]:
        """The blocks of which no chunk is absent."""
        return {block for block, own in self.files_of_each(files).items() if len(own) == self.chunks_in_each}
