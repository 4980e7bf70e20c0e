"""Passes over the slabs of one run, which are either in this process or spread over a cluster's workers."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple
from uuid import uuid4

import dask
import dask.array as dsa
import numpy as np

from pangeo_fi.features.slabs.layout import Box, boxes_of

_MOST_TERMS = 8
"""Of one task of a sum. More would save few tasks."""


class Slab(NamedTuple):
    """All the times of a run in a box of the grid."""

    values: np.ndarray
    """Over (time, *box)."""
    box: Box
    baseline: np.ndarray | None = None
    """The same cells of the run's baseline, until the values have become anomalies."""


class Slabs:
    """The slabs of a run in this process. Several `threads` work on as many slabs at once.

    Attributes:
        grid: The lengths of the space dimensions.
        dtype: The precision of the values.
        budget: The bytes that one task may hold.
    """

    on_cluster = False

    def __init__(
        self, slabs: Sequence[Any], times: int, grid: tuple[int, ...], dtype: Any, budget: int, threads: int = 1
    ) -> None:
        self.times, self.grid, self.dtype, self.budget = times, grid, dtype, budget
        self._slabs = list(slabs)
        self._threads = min(threads, len(slabs))

    def update(self, function: Callable[..., Any], *args: Any) -> None:
        """Replace each slab by ``function(slab, *args)``."""
        self._slabs = list(self._map(_Step(function, args)))

    def sum(self, function: Callable[..., Any], *args: Any, term_bytes: int = 1, name: str = "") -> Any:
        """The sum of ``function(slab, *args)`` over the slabs, in a fixed order. See `add`.

        `term_bytes` is the size of one term, where that is too large for a task to hold several. `name` is what
        dask's dashboard calls the tasks, if not the function's.
        """
        return functools.reduce(add, self._map(_Step(function, args)))

    def _map(self, step: _Step) -> Iterator[Any]:
        if self._threads == 1:
            yield from map(step, self._slabs)
            return
        with ThreadPoolExecutor(self._threads) as pool:
            yield from pool.map(step, self._slabs, buffersize=2 * self._threads)


class ClusterSlabs(Slabs):
    """The slabs of a run, persisted on the workers of `client`. Dask spills them to disk as it needs.

    Args:
        arrays: The run over (time, *space) and perhaps its baseline, both in the same slabs.
    """

    on_cluster = True

    def __init__(self, arrays: Sequence[dsa.Array], dtype: Any, budget: int, client: Any) -> None:
        self._client = client
        self._persisted = client.persist(list(arrays))  # the workers hold it for as long as this refers to it
        self._updates: list[_Step] = []
        run = arrays[0]
        blocks = [array.to_delayed(optimize_graph=False).flat for array in self._persisted]
        by_slab = zip(boxes_of(run.chunks[1:]), *blocks, strict=True)
        slabs = [Slab(values, box, *baseline) for box, values, *baseline in by_slab]
        super().__init__(slabs, len(run), run.shape[1:], dtype, budget)

    def update(self, function: Callable[..., Any], *args: Any) -> None:
        """Updates wait for the next sum, so that several cost a slab one task."""
        self._updates.append(_Step(function, args))

    def sum(self, function: Callable[..., Any], *args: Any, term_bytes: int = 1, name: str = "") -> Any:
        if self._updates:
            self._slabs = self._delayed(self._updates, self._updates[0].function.__name__)
        terms = self._delayed([_Step(function, args)], name or function.__name__)
        at_once = min(max(self.budget // 4 // term_bytes, 2), _MOST_TERMS)
        while len(terms) > 1:
            terms = [dask.delayed(add)(*batch) for batch in itertools.batched(terms, at_once, strict=False)]
        total = terms[0]
        if self._updates:
            # In one graph, a slab's term is taken as soon as the slab is updated, before it can be spilled.
            total, *self._persisted = self._client.persist([total, *self._slabs])
            self._slabs, self._updates = self._persisted, []
        return self._client.compute(total).result()

    def _delayed(self, steps: list[_Step], name: str) -> list[Any]:
        shared = dask.delayed(steps, traverse=False)  # so that the arguments travel once
        prefix = f"{name.strip('_')}-{uuid4().hex}"
        return [
            dask.delayed(_run_steps)(slab, shared, dask_key_name=(prefix, number))
            for number, slab in enumerate(self._slabs)
        ]


def add(first: Any, *others: Any) -> Any:
    """The sum of numbers or arrays, or of tuples or dicts of them, part by part. Lists are joined."""
    if isinstance(first, tuple):
        parts = [add(*terms) for terms in zip(first, *others, strict=True)]
        return tuple(parts) if type(first) is tuple else type(first)(*parts)
    if isinstance(first, dict):
        total = dict(first)
        for key, value in itertools.chain.from_iterable(other.items() for other in others):
            total[key] = add(total[key], value) if key in total else value
        return total
    return sum(others, first)


class _Step:
    """A function of a slab, with its other arguments."""

    def __init__(self, function: Callable[..., Any], args: tuple[Any, ...]) -> None:
        self.function, self.args = function, args

    def __call__(self, slab: Any) -> Any:
        return self.function(slab, *self.args)


def _run_steps(slab: Any, steps: list[_Step]) -> Any:
    for step in steps:
        slab = step(slab)
    return slab
