"""Which figures a stored study gets, and what each caption says."""

import itertools
import json
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from pangeo_fi import plot
from pangeo_fi.data.cf.times import label
from pangeo_fi.plot.drawing.geography import mappable
from pangeo_fi.plot.drawing.timeline import over_runs
from pangeo_fi.study.store.groups import dataset

Drawn = Iterator[tuple[str, str, Figure]]
"""A word for the file name, the caption and the figure."""

_ACROSS = {"lat": "at each latitude of the target", "region": "in each region of the target"}
_PARTS = {"feature_mode": "each EOF of each input", "feature_region": "the part of each input that lies in a region"}
_IGNORED = {"model": (), "method": ("name", "repeats", "surrogates", "regions", "maps")}


def figures(tree: xr.DataTree, group: str) -> Drawn:
    """The figures of one entry, such as "importance/stratosphere", or of the inputs, "fields"."""
    node = tree[group]
    assert isinstance(node, xr.DataTree)
    return _KINDS[group.split("/")[0]](node, tree.attrs.get("event"))


def _child(node: xr.DataTree, name: str) -> xr.Dataset | None:
    return dataset(node.children[name]) if name in node.children else None


def _importance(node: xr.DataTree, event: str | None) -> Drawn:
    if len(models := _alike(node, "model")) > 1:
        caption = "Each model's mean importance. The figures of single models follow."
        yield "models", caption, plot.importance(models, event=event)
    if len(methods := _alike(node, "method")) > 1:
        caption = "The same network, with importance measured by each of the study's methods."
        yield "methods", caption, plot.importance(methods, event=event)
    result, calm = dataset(node), _child(node, "counterfactual")
    part = next((_PARTS[name] for name in _PARTS if name in result.coords), None)
    caption = f"How much the error in forecasting {result.attrs['target']} grows without {part or 'each input'}."
    if "null_upper" in result and not part:
        caption += " A grey band reaches the level that noise passes at 1 time in 20 of a run."
    yield "", caption, plot.importance(result, counterfactual=calm, findings=_child(node, "findings"), event=event)
    if part:  # a panel for every part would be dozens
        return
    for dim, where in _ACROSS.items():
        if f"importance_by_{dim}" in result and (dim != "lat" or result.sizes[dim] > 1):
            draw = getattr(plot, f"importance_by_{dim}")
            caption = f"Importance {where}. Red is where the forecast is worse without the input."
            yield f"by-{dim}", caption, draw(result, event=event, same_scale=True)
    if "importance_map" in result and mappable(result["importance_map"]):
        total = over_runs(result["importance"], ["feature", "time"])[0].max("feature")
        peak = label(result["time"].values[np.nanargmax(total.values)])
        yield "map", "Importance in each cell, at the time of its peak.", plot.importance_map(result, (peak, peak))


def _alike(node: xr.DataTree, differing: str) -> dict[str, xr.Dataset]:
    """The results that differ from `node` only in their "model" or "method", by that, if `node` is the first."""

    def settings(entry: xr.DataTree) -> dict[str, Any]:
        name, _, model = str(entry.name).partition(".")
        own = json.loads(entry.attrs["settings"]) | {"name": name, "model": model}
        return {key: value for key, value in own.items() if key not in _IGNORED[differing]}

    nodes, like = dict(node.root.subtree_with_keys), settings(node) | {differing: ""}
    entries = [nodes[path] for path in node.root.attrs["entries"] if path.startswith("importance/")]
    alike = [entry for entry in entries if settings(entry) | {differing: ""} == like]
    return {settings(entry)[differing]: dataset(entry) for entry in alike} if alike[0] is node else {}


def _fields(node: xr.DataTree, event: str | None) -> Drawn:
    models: dict[str, dict[str, xr.DataTree]] = defaultdict(dict)
    for name, field in node.children.items():  # <variable>, or <variable>.<model> where each model is taken alone
        models[name.partition(".")[2]][field.attrs["variable"]] = field
    for model, fields in models.items():
        # Of many models the first figure is enough; the store has what the others need.
        for word, caption, figure in itertools.islice(_variables(fields, event), 1 if len(models) > 2 else None):
            yield f"{model} {word}", f"{model}: {caption}" if model else caption, figure


def _variables(fields: dict[str, xr.DataTree], event: str | None) -> Drawn:
    def each(name: str) -> dict[str, xr.Dataset]:
        return {variable: ds for variable, field in fields.items() if (ds := _child(field, name)) is not None}

    means = {name: dataset(field) for name, field in fields.items()}
    caption = "The anomalies of each variable, averaged over its area."
    yield "global-means", caption, plot.global_means(means, counterfactual=each("counterfactual") or None, event=event)
    if zonal := {name: ds for name, ds in means.items() if ds.sizes.get("lat", 0) > 1}:
        yield "zonal-means", "The anomalies by latitude and time.", plot.zonal_means(zonal, event=event)
    if eofs := {name: ds for name, ds in each("eofs").items() if ds.sizes["mode"] > 1}:
        caption = "The leading EOFs, with their shares of variance. In an ensemble they are the first run's."
        yield "eofs", caption, plot.eofs(eofs, modes=3)
        yield "variance", "How much of each variable those EOFs hold.", plot.variance_explained(eofs)


def _cross_validate(node: xr.DataTree, event: str | None) -> Drawn:
    caption = "The forecast error of networks trained on the unshaded times, beside forecasts that need no network."
    yield "", caption, plot.skill(dataset(node).load(), event=event)


def _hold_out(node: xr.DataTree, event: str | None) -> Drawn:
    caption = "The forecast error on members that the network was not trained on."
    yield "", caption, plot.skill(dataset(node).load(), event=event)


def _tune(node: xr.DataTree, event: str | None) -> Drawn:
    yield "", "The error on the test period of each setting that was tried.", plot.tuning(dataset(node).load())


def _forecast(node: xr.DataTree, event: str | None) -> Drawn:
    yield "", "The forecast, and how much the reservoirs disagree on it.", plot.forecast(dataset(node))


def _pathway(node: xr.DataTree, event: str | None) -> Drawn:
    caption = "Which variable helps to forecast which. This is association, not cause."
    yield "", caption, plot.pathway(dataset(node), findings=_child(node, "findings"), event=event)


def _years(node: xr.DataTree, event: str | None) -> Drawn:
    maps = dataset(node.children["maps"])
    caption = "The year that the network takes each run for. It had not seen the validation or test runs."
    yield "predicted", caption, plot.predicted_years(dataset(node))
    caption = "What the network takes as the mark of each year. Dots: nine in ten restarts agree on the sign."
    yield "maps", caption, plot.year_maps(maps)
    caption = "Each search by Alopex. Those in red did not converge and are not in the maps."
    yield "convergence", caption, plot.convergence(maps)
    if (comparison := _child(node, "comparison")) is not None:
        caption = "The last map by each method, and its pattern correlation r with the models' mean change."
        yield "comparison", caption, plot.map_comparison(comparison)


_KINDS: dict[str, Callable[[xr.DataTree, str | None], Drawn]] = {
    "importance": _importance,
    "fields": _fields,
    "cross_validate": _cross_validate,
    "hold_out": _hold_out,
    "tune": _tune,
    "forecast": _forecast,
    "pathway": _pathway,
    "years": _years,
}
