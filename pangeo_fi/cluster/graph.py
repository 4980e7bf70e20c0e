"""A dask graph that grows between passes over an array, and can hold results on the workers."""

import functools
import itertools
import operator
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any
from uuid import uuid4

import dask
import dask.array as dsa
import dask.threaded
import numpy as np
from dask.task_spec import Alias, DataNode, Task, TaskRef
from dask.tokenize import tokenize
from dask.utils import key_split

from pangeo_fi.cluster.tasks import active_client, call, sending_on_purpose, threads, waiting_for

_FAN_IN = 2  # a sum holds all its parts at once, and each may be tens of maps
_PIECES = 32  # that a block may be cut in, before a rechunk goes in stages and moves everything twice

BUILDING = threading.RLock()
"""Held while the tasks of a whole array are built, which may build those of the arrays behind it."""


class Graph:
    """Tasks on top of `source`, which is shared and never copied: a pass costs only what it touches.

    Tasks run on the active cluster, unless `where` is "threads" (of this process) or "serial" (inside another task).
    """

    def __init__(self, source: dict[Any, Any] | None = None, where: str = "cluster") -> None:
        self.client = active_client() if where == "cluster" else None
        self._serial = where == "serial"
        self._source = source or {}
        self.nodes: dict[Any, Any] = {}
        self._token, self._numbers = uuid4().hex, itertools.count()

    @property
    def threads(self) -> int:
        return 1 if self._serial else threads() if self.client else dask.system.CPU_COUNT

    def task(self, function: Callable[..., Any], *args: Any, name: str = "") -> TaskRef:
        """Stand for ``function(*args)``. Arguments that stand for other tasks are replaced by their values."""
        key = (f"{(name or function.__name__).strip('_')}-{self._token}", next(self._numbers))
        self.nodes[key] = Task(key, call, function, *args)
        return TaskRef(key)

    def constant(self, value: Any) -> TaskRef:
        """Stand for a value that many tasks need, so that it travels once."""
        key = (f"constant-{self._token}", next(self._numbers))
        self.nodes[key] = DataNode(key, value)
        return TaskRef(key)

    def total(self, parts: Iterable[TaskRef], add: Callable[[Any, Any], Any] = operator.add) -> TaskRef:
        """Stand for the sum of `parts`, added in a fixed order."""
        level = list(parts)
        while len(level) > 1:
            level = [self.task(_total, add, *level[at : at + _FAN_IN]) for at in range(0, len(level), _FAN_IN)]
        return level[0]

    def array(self, blocks: np.ndarray, chunks: Any, dtype: Any, name: str = "") -> dsa.Array:
        """The array of these blocks, which nothing else refers to. Its tasks are in this graph and not in its own."""
        name = name or f"{key_split(blocks.flat[0].key)}-{uuid4().hex}"
        for at, block in np.ndenumerate(blocks):
            self.nodes[name, *at] = self.nodes.pop(block.key).substitute({}, key=(name, *at))
        return _outline(name, chunks, dtype)

    def rechunk(self, array: dsa.Array, chunks: Any) -> dsa.Array:
        """An `array` of this graph in other chunks."""
        result = _outline(array.name, array.chunks, array.dtype).rechunk(chunks, _PIECES, method="tasks")
        self.nodes.update(result.__dask_graph__())
        return _outline(result.name, result.chunks, result.dtype)

    def twin(self, array: dsa.Array) -> dsa.Array:
        """The same array from tasks of its own, so that computing both reads the source twice and holds nothing.

        dask's own `clone` leaves the references inside rechunking tasks as they were.
        """
        refs, token = refs_of(array), uuid4().hex
        nodes = self.needs(refs.flat)
        renamed = functools.cache(lambda name: f"{key_split(name)}-{tokenize(name, token)}")
        keys = {
            key: (renamed(key[0]), *key[1:]) if isinstance(key, tuple) else renamed(key)
            for key, node in nodes.items()
            if isinstance(node, Task | Alias)
        }
        name = renamed(array.name)
        self.nodes.update(((name, *at), Alias((name, *at), ref.key)) for at, ref in np.ndenumerate(refs))
        for key, node in nodes.items():
            moved = {needed: keys.get(needed, needed) for needed in getattr(node, "dependencies", ())}
            if isinstance(node, Alias):
                node = Alias(keys[key], moved[node.target])
            self.nodes[keys.get(key, key)] = node.substitute(moved, keys[key]) if isinstance(node, Task) else node
        return _outline(name, array.chunks, array.dtype)

    def needs(self, refs: Iterable[TaskRef]) -> dict[Any, Any]:
        """The nodes that computing `refs` would touch."""
        needed, keys = {}, [ref.key for ref in refs]
        while keys:
            key = keys.pop()
            if key not in needed and (node := self.nodes.get(key, self._source.get(key))) is not None:
                needed[key] = node
                keys.extend(getattr(node, "dependencies", ()))
        return needed

    def inlined(self, refs: np.ndarray) -> np.ndarray:
        """For each of `refs`, an argument that a task makes for itself, so that no worker stores the value."""
        nodes = self.needs(refs.flat)
        users = Counter(key for node in nodes.values() for key in getattr(node, "dependencies", ()))

        def inline(ref: TaskRef) -> Any:
            return Task.fuse(*_chain(ref.key, nodes, users)) if isinstance(nodes.get(ref.key), Task | Alias) else ref

        return by_block(refs.shape, lambda at: inline(refs[at]))

    def compute(self, refs: Sequence[TaskRef], hold: Sequence[TaskRef] = ()) -> list[Any]:
        """The values of `refs`. Those of `hold` stay where they were made, for as long as this graph lives."""
        keys = [ref.key for ref in (*refs, *hold)]
        nodes = self.needs([*refs, *hold])
        if self.client:
            with sending_on_purpose():
                futures = self.client.get(nodes, keys, sync=False)
            self.nodes.update(zip(keys[len(refs) :], futures[len(refs) :], strict=True))
            return waiting_for(self.client, self.client.gather, futures[: len(refs)])
        values = call(dask.get if self._serial else dask.threaded.get, nodes, keys)
        self.nodes.update(
            (key, DataNode(key, value)) for key, value in list(zip(keys, values, strict=True))[len(refs) :]
        )
        return list(values[: len(refs)])

    def forget(self, refs: Sequence[TaskRef]) -> None:
        """Let go of values that were held and that no later task will need."""
        for ref in refs:
            self.nodes[ref.key] = None


def tasks_of(array: dsa.Array) -> dict[Any, Any]:
    """The optimized graph of an array, by key. Only with fusing on does dask give every node as a task object."""
    with BUILDING, dask.config.set({"optimization.fuse.active": True}):
        return dict(array.__dask_optimize__(array.__dask_graph__(), array.__dask_keys__()))


def refs_of(array: dsa.Array) -> np.ndarray:
    """What stands for each block of an array."""
    return by_block(array.numblocks, lambda at: TaskRef((array.name, *at)))


def by_block(counts: Sequence[int], make: Callable[[tuple[int, ...]], Any]) -> np.ndarray:
    """``make(index)`` for each index of a grid of blocks."""
    return np.fromiter(map(make, np.ndindex(*counts)), object).reshape(counts)


def _chain(key: Any, nodes: dict[Any, Any], users: Counter[Any]) -> list[Any]:
    """A node, and the tasks that serve it alone."""
    own = [k for k in nodes[key].dependencies if users[k] == 1 and isinstance(nodes.get(k), Task | Alias)]
    return [nodes[key], *(node for needed in own for node in _chain(needed, nodes, users))]


def _outline(name: str, chunks: Any, dtype: Any) -> dsa.Array:
    return dsa.Array({}, name, chunks, meta=np.empty((0,) * len(chunks), dtype))


def _total(add: Callable[[Any, Any], Any], *parts: Any) -> Any:
    return functools.reduce(add, parts)
