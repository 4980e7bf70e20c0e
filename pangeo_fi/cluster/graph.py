"""A dask graph that grows between passes over an array, and can hold results on the workers."""

import functools
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any
from uuid import uuid4

import dask
import dask.array as dsa
import dask.threaded
import numpy as np
from dask.core import flatten
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Alias, DataNode, Task, TaskRef
from dask.tokenize import tokenize
from dask.utils import key_split

from pangeo_fi.cluster.tasks import active_client, call, gather, sending_on_purpose, threads

_FAN_IN = 2  # a sum holds all its parts at once, and each may be tens of maps


class Graph:
    """Tasks on top of `source`, which is shared and never copied: a pass costs only what it touches.

    Tasks run on the active cluster, unless `where` is "threads" (of this process) or "serial" (inside another task).
    """

    def __init__(self, source: dict[Any, Any] | None = None, where: str = "cluster") -> None:
        self.client = active_client() if where == "cluster" else None
        self._serial = where == "serial"
        self._source = source or {}
        self._nodes: dict[Any, Any] = {}
        self._token = uuid4().hex

    @property
    def threads(self) -> int:
        return 1 if self._serial else threads() if self.client else dask.system.CPU_COUNT

    def task(self, function: Callable[..., Any], *args: Any, name: str = "") -> TaskRef:
        """Stand for ``function(*args)``. Arguments that stand for other tasks are replaced by their values."""
        key = (f"{(name or function.__name__).strip('_')}-{self._token}", len(self._nodes))
        self._nodes[key] = Task(key, call, function, *args)
        return TaskRef(key)

    def constant(self, value: Any) -> TaskRef:
        """Stand for a value that many tasks need, so that it travels once."""
        key = (f"constant-{self._token}", len(self._nodes))
        self._nodes[key] = DataNode(key, value)
        return TaskRef(key)

    def total(self, parts: Iterable[TaskRef], add: Callable[[Any, Any], Any] = operator.add) -> TaskRef:
        """Stand for the sum of `parts`, added in a fixed order."""
        level = list(parts)
        while len(level) > 1:
            level = [self.task(_total, add, *level[at : at + _FAN_IN]) for at in range(0, len(level), _FAN_IN)]
        return level[0]

    def array(self, blocks: np.ndarray, chunks: Any, dtype: Any, sources: Sequence[Any]) -> dsa.Array:
        """The lazy array with these blocks, whose tasks refer to the blocks of `sources`."""
        name = f"{blocks.flat[0].key[0]}-blocks"
        nodes = dict(self._nodes)
        for at, block in np.ndenumerate(blocks):
            nodes[name, *at] = nodes.pop(block.key).substitute({}, key=(name, *at))
        graph = HighLevelGraph.from_collections(name, nodes, dependencies=sources)
        return dsa.Array(graph, name, chunks, meta=np.empty((0,) * len(chunks), dtype))

    def needs(self, refs: Sequence[TaskRef]) -> dict[Any, Any]:
        """The nodes that computing `refs` would touch."""
        needed, keys = {}, [ref.key for ref in refs]
        while keys:
            key = keys.pop()
            if key not in needed and (node := self._nodes.get(key, self._source.get(key))) is not None:
                needed[key] = node
                keys.extend(getattr(node, "dependencies", ()))
        return needed

    def inlined(self, refs: Sequence[TaskRef]) -> dict[Any, Any]:
        """For each of `refs`, by key, an argument that a task makes for itself, so that no worker stores the value."""
        nodes = self.needs(refs)
        users = Counter(key for node in nodes.values() for key in getattr(node, "dependencies", ()))

        def chain(key: Any) -> list[Any]:
            own = [k for k in nodes[key].dependencies if users[k] == 1 and isinstance(nodes.get(k), Task | Alias)]
            return [nodes[key], *(node for needed in own for node in chain(needed))]

        return {
            ref.key: Task.fuse(*chain(ref.key)) if isinstance(nodes.get(ref.key), Task | Alias) else ref for ref in refs
        }

    def compute(self, refs: Sequence[TaskRef], hold: Sequence[TaskRef] = ()) -> list[Any]:
        """The values of `refs`. Those of `hold` stay where they were made, for as long as this graph lives."""
        keys = [ref.key for ref in (*refs, *hold)]
        nodes = self.needs([*refs, *hold])
        if self.client:
            with sending_on_purpose():
                futures = self.client.get(nodes, keys, sync=False)
            self._nodes.update(zip(keys[len(refs) :], futures[len(refs) :], strict=True))
            return gather(self.client, futures[: len(refs)])
        values = call(dask.get if self._serial else dask.threaded.get, nodes, keys)
        self._nodes.update(
            (key, DataNode(key, value)) for key, value in list(zip(keys, values, strict=True))[len(refs) :]
        )
        return list(values[: len(refs)])

    def forget(self, refs: Sequence[TaskRef]) -> None:
        """Let go of values that were held and that no later task will need."""
        for ref in refs:
            self._nodes[ref.key] = None


def tasks_of(array: dsa.Array) -> dict[Any, Any]:
    """The optimized graph of an array, by key."""
    return dict(array.__dask_optimize__(array.__dask_graph__(), array.__dask_keys__()))


def twin(array: Any) -> dsa.Array:
    """The same array from tasks of its own, so that computing both reads the source twice and holds nothing.

    dask's own `clone` leaves the references inside rechunking tasks as they were.
    """
    tasks, token = tasks_of(array), uuid4().hex
    renamed = functools.cache(lambda name: f"{key_split(name)}-{tokenize(name, token)}")
    keys = {
        key: (renamed(key[0]), *key[1:]) if isinstance(key, tuple) else renamed(key)
        for key, node in tasks.items()
        if isinstance(node, Task | Alias)
    }
    name, nodes = renamed(array.name), {key: node for key, node in tasks.items() if key not in keys}
    nodes.update(((name, *key[1:]), Alias((name, *key[1:]), key)) for key in flatten(array.__dask_keys__()))
    for key, new in keys.items():
        node, moved = tasks[key], {needed: keys.get(needed, needed) for needed in tasks[key].dependencies}
        nodes[new] = Alias(new, moved[node.target]) if isinstance(node, Alias) else node.substitute(moved, new)
    graph = HighLevelGraph.from_collections(name, nodes, dependencies=[array])  # which keeps its futures alive
    return dsa.Array(graph, name, array.chunks, meta=array._meta)


def _total(add: Callable[[Any, Any], Any], *parts: Any) -> Any:
    return functools.reduce(add, parts)
