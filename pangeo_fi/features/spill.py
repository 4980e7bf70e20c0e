"""A run that is too large to hold, copied once to a temporary file as strips with all its times.

Each later pass then reads a local file, and not the store, and few passes are needed.
"""

import contextlib
import math
import os
import shutil
import tempfile
import threading
from collections.abc import Iterator
from typing import IO

import dask.array as dsa
import dask.config
import numpy as np

from pangeo_fi.cluster.graph import Graph, by_block, refs_of
from pangeo_fi.features.blocks import Chunks, boxes_of

_ONE_AT_A_TIME = threading.Lock()


@contextlib.contextmanager
def spilled(graph: Graph, array: dsa.Array, strips: Chunks) -> Iterator[dsa.Array]:
    """An `array` of a graph of this process, in `strips`. It stays as it is if it would take half of the free disk."""
    folder = dask.config.get("temporary-directory", None) or tempfile.gettempdir()
    os.makedirs(folder, exist_ok=True)
    with _ONE_AT_A_TIME:
        if 2 * array.nbytes < shutil.disk_usage(folder).free:
            with tempfile.TemporaryFile(dir=folder) as file:  # which has no name, so not even a kill leaves it behind
                copy, boxes = _Strips(file, strips, array.dtype), boxes_of(array.chunks)
                graph.compute([graph.task(copy.write, ref, boxes[at]) for at, ref in np.ndenumerate(refs_of(array))])
                blocks = by_block(copy.boxes.shape, lambda at: graph.task(copy.read, at))
                yield graph.array(blocks, strips, array.dtype)
            return
    yield array


class _Strips:
    """One strip after another in a file. Each lies within one column of the blocks that are written."""

    def __init__(self, file: IO[bytes], strips: Chunks, dtype: np.dtype) -> None:
        self._file, self._dtype, self._lock, self.boxes = file, dtype, threading.Lock(), boxes_of(strips)
        self._shapes = {at: [edge.stop - edge.start for edge in box] for at, box in np.ndenumerate(self.boxes)}
        ends = np.cumsum([math.prod(shape) * dtype.itemsize for shape in self._shapes.values()]).tolist()
        self._starts = dict(zip(self._shapes, [0, *ends], strict=False))

    def write(self, block: np.ndarray, box: tuple[slice, ...]) -> None:
        for at, strip in np.ndenumerate(self.boxes):
            edges = list(zip(strip[1:], box[1:], strict=True))
            if all(outer.start <= inner.start < outer.stop for inner, outer in edges):
                inside = (slice(inner.start - outer.start, inner.stop - outer.start) for inner, outer in edges)
                part = np.ascontiguousarray(block[:, *inside], self._dtype)
                with self._lock:
                    self._file.seek(self._starts[at] + box[0].start * part[0].nbytes)
                    self._file.write(part.reshape(-1).view(np.uint8).data)

    def read(self, at: tuple[int, ...]) -> np.ndarray:
        strip = np.empty(self._shapes[at], self._dtype)
        with self._lock:
            self._file.seek(self._starts[at])
            self._file.readinto(strip.reshape(-1).view(np.uint8))  # type: ignore[attr-defined]
        return strip
