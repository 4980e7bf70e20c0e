"""Anomalies as a dask array that still knows its source and its recipe.

Any dask code can compute it. A reduction that gets it unchanged reads the source itself, one run at a time, and makes
the anomalies where the run is held. Then the tasks for the whole archive are never built.
"""

import functools
from typing import Any, NamedTuple
from uuid import uuid4

import dask.array as dsa
import numpy as np
import xarray as xr
from dask.highlevelgraph import HighLevelGraph, Layer, MaterializedLayer

from pangeo_fi.cluster.graph import BUILDING, Graph, tasks_of
from pangeo_fi.cluster.memory import memory_budget
from pangeo_fi.features.anomaly_graph import Recipe, like
from pangeo_fi.features.fields import precision


class Source(NamedTuple):
    """Of anomalies against the runs themselves."""

    values: dsa.Array
    recipe: Recipe


class _Anomalies(MaterializedLayer):
    """Its tasks are built at first use."""

    def __init__(self, source: Source, baseline: dsa.Array | None, runs: int) -> None:
        Layer.__init__(self)
        self.source, self.baseline, self.runs = source, baseline, runs
        self.name, self.budget = f"remove-{uuid4().hex}", memory_budget()
        self.label: tuple[Any, ...] = ()
        """The dask name and the dimensions of the variable that this layer was made for, then the order of `source`."""

    @property
    def mapping(self) -> dict[Any, Any]:  # type: ignore[override]
        with BUILDING:
            return self._tasks

    @functools.cached_property
    def _tasks(self) -> dict[Any, Any]:
        values, recipe = self.source
        graph = Graph(tasks_of(values) | ({} if self.baseline is None else tasks_of(self.baseline)), "serial")
        blocks = recipe.tasks(graph, values, self.baseline, self.runs, self.budget)
        graph.array(blocks, values.chunks, precision(values.dtype), self.name)
        return graph.nodes

    def __reduce__(self) -> tuple[Any, ...]:
        return MaterializedLayer, (self.mapping, self.annotations, self.collection_annotations)


def lazy_anomalies(
    source: Source, baseline: dsa.Array | None, runs: int, order: tuple[Any, ...], dims: tuple[Any, ...]
) -> xr.Variable:
    """The anomalies over `dims`, of arrays whose axes are in `order`."""
    values = source.values
    if baseline is not None:
        baseline = baseline.rechunk((baseline.chunks[0], *like(values, baseline.shape)[1:]))
    layer = _Anomalies(source, baseline, runs)
    read: list[Any] = [values] if baseline is None else [values, baseline]
    graph = HighLevelGraph.from_collections(layer.name, layer, read)
    array = dsa.Array(graph, layer.name, values.chunks, meta=np.empty((0,) * values.ndim, precision(values.dtype)))
    result = xr.Variable(order, array).transpose(*dims)
    layer.label = result.data.name, dims, order
    return result


def source_of(da: xr.DataArray, order: tuple[Any, ...]) -> Source | None:
    """What `da` is made from, with its axes in `order`, if it is anomalies against itself just as they were made."""
    for layer in da.data.dask.layers.values() if da.chunks else ():
        if isinstance(layer, _Anomalies) and layer.baseline is None and layer.label == (da.data.name, da.dims, order):
            return layer.source
    return None
