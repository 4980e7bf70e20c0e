"""Which figures a stored study gets, and what each caption says."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from pangeo_fi import plot
from pangeo_fi.data.cf.labels import MODEL
from pangeo_fi.data.cf.times import label
from pangeo_fi.inference.agreement import agreement
from pangeo_fi.plot.drawing.compare import compared, shortest_lead
from pangeo_fi.plot.drawing.geography import mappable
from pangeo_fi.plot.drawing.timeline import over_runs
from pangeo_fi.study.report.summary import alike, counted_models, stored_findings
from pangeo_fi.study.store.groups import dataset

Drawn = Iterator[tuple[str, str, Figure]]
"""A word for the file name, the caption and the figure."""

_PARTS = {"feature_mode": "each EOF of each input", "feature_region": "the part of each input that lies in a region"}
_COMPARISONS = {
    "model": "Each model's mean importance. The figures of single models follow.",
    "method": "The same forecaster, with importance measured by each of the study's methods.",
}


def figures(tree: xr.DataTree, group: str) -> Drawn:
    """The figures of one entry, such as "importance/stratosphere", or of the inputs, "fields"."""
    node = tree[group]
    assert isinstance(node, xr.DataTree)
    return _KINDS[group.split("/")[0]](node, tree.attrs.get("event"))


def _child(node: xr.DataTree, name: str) -> xr.Dataset | None:
    return dataset(node.children[name]) if name in node.children else None


def _importance(node: xr.DataTree, event: str | None) -> Drawn:
    yield from _agreement(node, event)
    for differing, caption in _COMPARISONS.items():
        if len(entries := alike(node, differing)) > 1:
            results = {name: dataset(entry) for name, entry in entries.items()}
            found = {name: own for name, entry in entries.items() if (own := stored_findings(entry)) is not None}
            yield f"{differing}s", caption, plot.importance(results, findings=found, event=event)

    result, findings = dataset(node), stored_findings(node)
    part = next((words for coord, words in _PARTS.items() if coord in result.coords), None)
    caption = f"How much the error in forecasting {result.attrs['target']} grows without {part or 'each input'}."
    if "null_upper" in result and "lead" not in result.dims and not part:
        caption += " A grey band reaches the level that noise passes at 1 time in 20 of a run."
    calm = _child(node, "counterfactual")
    yield "", caption, plot.importance(result, counterfactual=calm, findings=findings, event=event)
    if part:  # a panel for every part would be dozens
        return
    if findings is not None and (findings["informative"] & ~findings["own_past"]).any():
        caption = "The share of the target's variance that only each input explains, less what chance would."
        yield "gain", caption, plot.gain(findings)
    yield from _where(result, findings, event)


def _agreement(node: xr.DataTree, event: str | None) -> Drawn:
    """The count of models, whether they are one entry's runs or have an entry each."""
    counts, findings = counted_models(node), stored_findings(node)
    models = [dim for dim in MODEL if findings is not None and findings.sizes.get(dim, 1) > 1]
    if findings is not None and models:
        counts = agreement(findings, models[0])
    if counts is None:
        return
    for name, one in compared(shortest_lead(counts), "informative", ["feature", "lead"], "auto", "").items():
        if one["informative"].size == one.sizes["feature"]:  # else there are too many experiments to draw
            caption = "How many models find each link, with what sign, and at which times."
            yield f"agreement {name}", f"{name}: {caption}" if name else caption, plot.agreement(one, event=event)


def _where(result: xr.Dataset, findings: xr.Dataset | None, event: str | None) -> Drawn:
    """Importance by latitude, by region and by cell."""
    options: dict[str, Any] = {"findings": findings, "event": event, "same_scale": True}
    reading = "Red is where the forecast is worse without the input."
    if result.sizes.get("lat", 0) > 1:
        caption = f"Importance at each latitude of the target. {reading}"
        yield "by-lat", caption, plot.importance_by_lat(result, **options)
    if "importance_by_region" in result:
        caption = f"Importance in each region of the target. {reading}"
        yield "by-region", caption, plot.importance_by_region(result, **options)
    if "importance_map" in result and mappable(result["importance_map"]):
        mean, _ = over_runs(shortest_lead(result)["importance"], ["feature", "time"])
        others = mean.drop_sel(feature=result.attrs["target"], errors="ignore")
        highest = (others if others.size else mean).max("feature")
        peak = label(result["time"].values[np.nanargmax(highest.values)])
        figure = plot.importance_map(result, (peak, peak), findings=findings)
        yield "map", "Importance in each cell, at the time when an input mattered most.", figure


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
        return {variable: dataset(field.children[name]) for variable, field in fields.items() if name in field.children}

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
    caption = "The error of a forecaster trained on the unshaded times, beside forecasts that need no training."
    yield "", caption, plot.skill(dataset(node).load(), event=event)


def _hold_out(node: xr.DataTree, event: str | None) -> Drawn:
    caption = "The forecast error on members that the forecaster was not trained on."
    yield "", caption, plot.skill(dataset(node).load(), event=event)


def _tune(node: xr.DataTree, event: str | None) -> Drawn:
    yield "", "The error on the test period of each setting that was tried.", plot.tuning(dataset(node).load())


def _forecast(node: xr.DataTree, event: str | None) -> Drawn:
    yield "", "The forecast and, for a network, how much its reservoirs disagree.", plot.forecast(dataset(node))


def _pathway(node: xr.DataTree, event: str | None) -> Drawn:
    caption = "Which variable helps to forecast which. This is association, not cause."
    yield "", caption, plot.pathway(dataset(node), findings=stored_findings(node), event=event)


def _response(node: xr.DataTree, event: str | None) -> Drawn:
    result, link = dataset(node), dataset(node.children["link"])
    target, to = result.attrs["target"], result.attrs["to"]
    doubt = ""
    if not link["informative"].any():
        doubt = f" No link from {to} passed the test, so this may be chance."
    caption = f"{target} less what a linear fit gives with no anomaly in {to}, within its 90% interval.{doubt}"
    yield "", caption, plot.response(result, event=event)
    if mappable(result["response_map"]):
        yield "map", f"That response in each cell, at the peak of its area mean.{doubt}", plot.response_map(result)


def _years(node: xr.DataTree, event: str | None) -> Drawn:
    maps = dataset(node.children["maps"])
    net, dated = dataset(node), _child(node, "observations")
    observed = None if dated is None else dated["predicted_year"]
    caption = "The year that the network takes each run for. It had not seen the validation or test runs."
    if observed is not None:
        caption += " The lines are the observations."
    yield "predicted", caption, plot.predicted_years(net, observations=observed)
    caption = "A run has emerged once all its maps are taken for later years than any that it is judged against."
    yield "emergence", caption, plot.emergence(net, observations=observed)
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
    "response": _response,
    "years": _years,
}
