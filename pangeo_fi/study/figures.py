"""Which figures a stored study gets, and what each caption says."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from pangeo_fi import plot
from pangeo_fi.data.times import label
from pangeo_fi.plot.timeline import over_runs
from pangeo_fi.study.groups import dataset

Drawn = Iterator[tuple[str, str, Figure]]
"""A word for the file name, the caption and the figure."""

_ACROSS = {"lat": "at each latitude of the target", "region": "in each region of the target"}
_PARTS = {"feature_mode": "each EOF of each input", "feature_region": "the part of each input that lies in a region"}


def figures(tree: xr.DataTree, group: str) -> Drawn:
    """The figures of one entry, such as "importance/stratosphere", or of the inputs, "fields"."""
    node = tree[group]
    assert isinstance(node, xr.DataTree)
    return _KINDS[group.split("/")[0]](node, tree.attrs.get("event"))


def _child(node: xr.DataTree, name: str) -> xr.Dataset | None:
    return dataset(node.children[name]).load() if name in node.children else None


def _importance(node: xr.DataTree, event: str | None) -> Drawn:
    result, calm = dataset(node), _child(node, "counterfactual")
    result[[name for name in result.data_vars if name != "importance_map"]].load()
    part = next((_PARTS[name] for name in _PARTS if name in result.coords), None)
    caption = f"How much the error in forecasting {result.attrs['target']} grows without {part or 'each input'}."
    if "null_upper" in result and not part:
        caption += " In one run, noise in the input's place passes the grey band at 1 time in 20."
    yield "", caption, plot.importance(result, counterfactual=calm, findings=_child(node, "findings"), event=event)
    if part:  # a panel for every part would be dozens
        return
    if len(methods := _other_methods(node)) > 1:
        yield (
            "methods",
            "The same network, with importance measured in different ways.",
            plot.importance(methods, event=event),
        )
    for dim, where in _ACROSS.items():
        if f"importance_by_{dim}" in result and (dim != "lat" or result.sizes[dim] > 1):
            draw = getattr(plot, f"importance_by_{dim}")
            caption = f"Importance {where}. Red is where the forecast is worse without the input."
            yield f"by-{dim}", caption, draw(result, event=event)
    if "importance_map" in result:
        total = over_runs(result["importance"], ["feature", "time"])[0].max("feature")
        peak = label(result["time"].values[np.nanargmax(total.values)])
        yield "map", "Importance in each cell, at the time of its peak.", plot.importance_map(result, (peak, peak))


def _other_methods(node: xr.DataTree) -> dict[str, xr.Dataset]:
    """The entries that differ from `node` in their method alone, if it is the last of them."""
    alike: dict[str, list[xr.DataTree]] = defaultdict(list)
    for entry in (node.parent or node).children.values():
        settings = json.loads(entry.attrs.get("settings", "{}"))
        alike[json.dumps({k: v for k, v in settings.items() if k not in ("method", "repeats")})].append(entry)
    entries = next((entries for entries in alike.values() if entries[-1] is node), [])
    return {json.loads(entry.attrs["settings"]).get("method", ""): dataset(entry) for entry in entries}


def _fields(node: xr.DataTree, event: str | None) -> Drawn:
    def each(name: str) -> dict[str, xr.Dataset]:
        return {variable: ds for variable, field in node.children.items() if (ds := _child(field, name)) is not None}

    means = {name: dataset(field).load() for name, field in node.children.items() if "global_mean" in field}
    if means:
        caption = "The anomalies of each variable, averaged over its area."
        yield (
            "global-means",
            caption,
            plot.global_means(means, counterfactual=each("counterfactual") or None, event=event),
        )
    if zonal := {name: ds for name, ds in means.items() if ds.sizes.get("lat", 0) > 1}:
        yield "zonal-means", "The anomalies by latitude, averaged over runs.", plot.zonal_means(zonal, event=event)
    if eofs := {name: ds for name, ds in each("eofs").items() if ds.sizes["mode"] > 1}:
        yield "eofs", "The leading EOFs of the first run, with their shares of variance.", plot.eofs(eofs, modes=3)
        yield "variance", "How much of each variable its EOFs hold.", plot.variance_explained(eofs)


def _cross_validate(node: xr.DataTree, event: str | None) -> Drawn:
    caption = "The forecast error of networks trained on the unshaded times, beside forecasts that need no network."
    yield "", caption, plot.skill(dataset(node).load(), event=event)


def _hold_out(node: xr.DataTree, event: str | None) -> Drawn:
    caption = "The forecast error on members that the network was not trained on."
    yield "", caption, plot.skill(dataset(node).load(), event=event)


def _tune(node: xr.DataTree, event: str | None) -> Drawn:
    yield "", "The error on the test period of each setting that was tried.", plot.tuning(dataset(node).load())


def _forecast(node: xr.DataTree, event: str | None) -> Drawn:
    yield "", "The last forecast, and how much the reservoirs disagree on it.", plot.forecast(dataset(node))


def _pathway(node: xr.DataTree, event: str | None) -> Drawn:
    caption = "Which variable helps to forecast which. This is association, not cause."
    yield "", caption, plot.pathway(dataset(node).load(), findings=_child(node, "findings"), event=event)


def _years(node: xr.DataTree, event: str | None) -> Drawn:
    from pangeo_fi.plot import years

    return years.figures(dataset(node).load(), dataset(node.children["maps"]).load(), _child(node, "comparison"))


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
