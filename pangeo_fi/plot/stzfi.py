"""The figures of a result of `stzfi`. Each marks what passed the test of `findings`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pangeo_fi.data.cf.times import frequency, label, span, within
from pangeo_fi.errors import InputError
from pangeo_fi.plot.drawing import labels, marks, style
from pangeo_fi.plot.drawing.compare import MOST_COMPARED, Results, at_lead, chosen, compared, require, shortest_lead
from pangeo_fi.plot.drawing.geography import draw_maps, map_grid, mappable
from pangeo_fi.plot.drawing.heatmaps import Heatmap, edges, heatmaps
from pangeo_fi.plot.drawing.style import AxesLike, styled
from pangeo_fi.plot.drawing.timeline import Events, Timeline, over_runs, series, time_panels

Features = str | Sequence[str] | None

_HINT = "Pass what pfi.stzfi returned."
_PARTS = {"feature_mode": "mode", "feature_region": "region"}
"""The coordinates that say which part of its input a feature is."""


@styled
def importance(
    result: Results,
    *,
    counterfactual: xr.Dataset | None = None,
    findings: Results | None = None,
    event: Events = None,
    features: Features = None,
    by: str | None = "auto",
    same_scale: bool = True,
    ax: AxesLike = None,
) -> Figure:
    """Importance over time, a panel for each input: the mean of the runs within ± 1 standard deviation.

    Figs. 3, 7, 10, C2, C3, C5 and C6 of Ries et al. (2025). Each title gives the verdict of `findings`, and the times
    that passed are marked along the bottom. A single result also shows its null band, which reaches up to what noise
    passes in one time of twenty. Each lead has a line of its own. For a result by mode or by input region, each input's
    panel has a row for each of its parts, unless `features` names parts, such as "AOD mode 1".

    Args:
        result: From `stzfi`, or a dict of such results by label, to compare methods, inputs or sources.
        counterfactual: The result of the runs without the forcing, to draw beside it.
        findings: From `pfi.findings`, or a dict of them by the same labels. The default is each result's own, at the
            5% level.
        event: A date such as "1991-06", a place on the axis, or several of them.
        features: The inputs to show, in order.
        by: The run coordinate whose values get a line each. "auto" takes those that are not members or models,
            such as eruption sizes; None averages all runs.
        same_scale: Give all panels one vertical scale.
        ax: Axes to draw on, one for each panel.
    """
    sets = compared(result, "importance", ["feature", "time"], by, _HINT)
    first = next(iter(sets.values()))
    for coord, part in _PARTS.items():
        if coord in first.coords and (features is None or np.isin(features, first["feature_input"].values).all()):
            sets = compared(_for_heatmaps(result, by), "importance", ["feature", "time"], by, _HINT)
            found = marks.findings_of(sets, result, findings)
            columns = {name: _parts_of_inputs(runs, found.get(name), coord) for name, runs in sets.items()}
            return _heatmaps(sets, columns, part, features, event, same_scale, ax)

    names = chosen("input", (name for runs in sets.values() for name in runs["feature"].values), features)
    overall = marks.findings_of({"": result}, result, findings).get("") if isinstance(result, xr.Dataset) else None
    found = marks.findings_of(sets, result, findings if overall is None else overall)
    if counterfactual is not None:
        require(counterfactual, "importance", _HINT)
    ordered = isinstance(result, xr.Dataset) and style.numbered(sets)

    figure, axes = time_panels(len(names), ax)
    entries: dict[str, Any] = {}
    for panel, feature in zip(axes.flat, names, strict=True):
        entries |= draw_importance(panel, feature, sets, found, counterfactual, ordered)
        labels.title(panel, marks.with_verdict(feature, marks.about(overall, feature)))
    if same_scale:
        style.share_y(axes)
    labels.shared_label(axes, _quantity(first) + (at_lead(first) if list(sets) == [""] else ""))
    lines = {name: entries[name] for name in sets if name in entries}
    labels.legend(axes[0, 0], lines | entries | Timeline(first["time"]).finish(axes, event))
    labels.note(axes, marks.caution(sets.values()))
    return figure


def draw_importance(
    ax: Axes,
    feature: str,
    sets: Mapping[str, xr.Dataset],
    found: Mapping[str, xr.Dataset],
    counterfactual: xr.Dataset | None = None,
    ordered: bool = False,
) -> dict[str, Any]:
    """Draw one input's importance in each set of runs, and mark its findings. Returns the entries for a legend."""
    first = next(iter(sets.values()))
    timeline, alone = Timeline(first["time"]), len(sets) == 1
    colours = dict(zip(sets, style.colours(len(sets), ordered), strict=True))
    spread = len(sets) <= MOST_COMPARED and not (len(sets) > 2 and "lead" in first.dims)

    entries: dict[str, Any] = {}
    for order, (name, runs) in enumerate(sets.items()):
        if feature in runs["feature"]:
            values = runs["importance"].sel(feature=feature)
            line = series(ax, timeline, values, colours[name], spread=spread, zorder=3 - order / 100)
            entries[name or _mean_of(values)] = line
    if counterfactual is not None and feature in counterfactual["feature"]:
        calm = shortest_lead(counterfactual)
        colour = style.ORANGE if alone else style.GREY
        line = series(ax, timeline, calm["importance"].sel(feature=feature), colour, spread=spread)
        entries[f"counterfactual{at_lead(calm)}"] = line
    if alone and "null_upper" in first and np.isfinite(first["null_upper"]).any():
        upper, _ = over_runs(first["null_upper"].sel(feature=feature), ["time"])
        floor = np.minimum(upper.values, 0)
        band = ax.fill_between(timeline(upper["time"]), floor, upper.values, color=style.PALE, lw=0, zorder=0.5)
        entries["noise, to p = 0.05"] = band

    lift, step = 0.0, min(0.045, 0.3 / len(sets))
    for name, findings in found.items():
        link = marks.about(findings, feature)
        colour = "black" if alone else colours[name]
        if link is not None and (marked := marks.mark_times(ax, timeline, link, lift, colour)):
            entries |= marked
            lift += step
    low, high = ax.get_ylim()
    ax.set_ylim(high - (high - low) / (1 - lift), high)  # room for those rows below the lines
    return entries


def _mean_of(values: xr.DataArray) -> str:
    count = int(values.notnull().any("time").sum())
    return f"mean of {count} runs ± 1 sd" if count > 1 else "importance"


def _quantity(result: xr.Dataset) -> str:
    target = f" for {result.attrs['target']}" if "target" in result.attrs else ""
    return style.with_units(f"Importance{target}", result["importance"])


@styled
def importance_by_lat(
    result: Results,
    *,
    findings: Results | None = None,
    event: Events = None,
    features: Features = None,
    by: str | None = "auto",
    same_scale: bool = False,
    ax: AxesLike = None,
) -> Figure:
    """At which latitudes of the target each input mattered, and when: Figs. 4, 11 and 12 of Ries et al. (2025).

    Latitudes that did not pass are faded and hatched. Runs are averaged. Of several leads the shortest is shown, or
    each with ``by="lead"``. A dict of results by label, such as ``{"E3SM": ..., "MERRA-2": ...}``, gives a column each,
    with its own time axis and, unless `same_scale`, its own colours. The other arguments are those of `importance`.
    """
    sets, columns = _parts_of_target(result, findings, "lat", by, "The target needs latitudes.")
    return _heatmaps(sets, columns, "lat", features, event, same_scale, ax)


@styled
def importance_by_region(
    result: Results,
    *,
    findings: Results | None = None,
    event: Events = None,
    features: Features = None,
    by: str | None = "auto",
    same_scale: bool = False,
    ax: AxesLike = None,
) -> Figure:
    """As `importance_by_lat`, for the regions of the target that were given as ``stzfi(regions=...)``."""
    sets, columns = _parts_of_target(result, findings, "region", by, "Call pfi.stzfi with regions=.")
    return _heatmaps(sets, columns, "region", features, event, same_scale, ax)


def _for_heatmaps(result: Results, by: str | None) -> Results:
    """A column for each of a dozen leads would be unreadable, so that takes ``by="lead"``."""
    if by == "lead" or not isinstance(result, Mapping):
        return result
    if isinstance(result, xr.Dataset):
        return shortest_lead(result)
    return {name: shortest_lead(one) for name, one in result.items()}


def _parts_of_target(
    result: Results, findings: Results | None, dim: str, by: str | None, hint: str
) -> tuple[dict[str, xr.Dataset], dict[str, dict[str, Heatmap]]]:
    """The sets of runs, and for each a panel for every input, whose rows are the target's latitudes or regions."""
    sets = compared(_for_heatmaps(result, by), f"importance_by_{dim}", ["feature", "time", dim], by, hint)
    found = marks.findings_of(sets, result, findings)
    columns: dict[str, dict[str, Heatmap]] = {name: {} for name in sets}
    for name, runs in sets.items():
        if dim not in runs.dims:
            raise InputError(f"This result has no dimension {dim!r} left. Select with a list: sel({dim}=[...]).")
        for feature in map(str, runs["feature"].values):
            link = marks.about(found.get(name), feature)
            values = runs[f"importance_by_{dim}"].sel(feature=feature)
            columns[name][feature] = Heatmap(values, link, _passed_along(link, runs[dim]))
    return sets, columns


def _passed_along(link: xr.Dataset | None, rows: xr.DataArray) -> np.ndarray | None:
    """Which of the latitudes or regions `rows` passed, if they were tested. A target's own past is not."""
    dim = str(rows.name)
    if link is None or f"significant_by_{dim}" not in link or marks.passed(link, "own_past"):
        return None
    return np.isin(rows.values, link[dim].values[marks.passed(link, f"significant_by_{dim}", [dim])])


def _parts_of_inputs(runs: xr.Dataset, found: xr.Dataset | None, coord: str) -> dict[str, Heatmap]:
    """A panel for every input, whose rows are its modes or regions."""
    column = {}
    for name in dict.fromkeys(runs["feature_input"].values):
        values = runs["importance"].isel(feature=runs["feature_input"].values == name)
        passed = None
        if found is not None:
            informative = found["feature"].values[marks.passed(found, "informative", ["feature"])]
            passed = np.isin(values["feature"].values, informative)
        column[str(name)] = Heatmap(values.swap_dims(feature=coord).rename({coord: _PARTS[coord]}), passed=passed)
    return column


def _heatmaps(
    sets: Mapping[str, xr.Dataset],
    columns: Mapping[str, Mapping[str, Heatmap]],
    dim: str,
    features: Features,
    event: Events,
    same_scale: bool,
    ax: AxesLike,
) -> Figure:
    names = chosen("input", (name for column in columns.values() for name in column), features)
    shown = {key: {name: column[name] for name in names if name in column} for key, column in columns.items()}
    quantities = {key: _quantity(runs) for key, runs in sets.items()}
    note = marks.caution(sets.values())
    return heatmaps(shown, dim, quantities=quantities, event=event, same_scale=same_scale, note=note, ax=ax)


@styled
def importance_map(
    result: xr.Dataset,
    period: Sequence[str | None] | None = None,
    *,
    findings: xr.Dataset | None = None,
    features: Features = None,
    ax: AxesLike = None,
) -> Figure:
    """Importance in every cell, from ``stzfi(maps=True)``, averaged over runs and over `period`, ``(start, end)``.

    Noise is important in every cell too. So the latitudes that did not pass `findings` are faded and hatched, and so
    is the whole map of an input with no link. Single cells are not tested. Of several leads the shortest is shown. Only
    the times in `period` are computed.
    """
    require(result, "importance_map", "Call pfi.stzfi with maps=True.")
    runs = shortest_lead(result)
    found = marks.findings_of({"": runs}, result, findings).get("")
    names = chosen("input", runs["feature"].values, features)
    cells = runs["importance_map"].sel(feature=names).isel(time=within(runs["time"], period))
    if not cells.sizes["time"]:
        raise InputError(f"The result runs from {span(runs['time'].values)}, and has no time in {period}.")
    mean = cells.mean([dim for dim in runs["importance"].dims if dim != "feature"]).compute()
    links = {name: marks.about(found, name) for name in names}

    figure, axes = map_grid(len(names), ax)
    maps = {marks.with_verdict(name, link): mean.sel(feature=name) for name, link in links.items()}
    draw_maps(axes, maps, _quantity(runs))
    entries: dict[str, Any] = {}
    for panel, link in zip(axes.flat, links.values(), strict=False):
        entries |= _veil_map(panel, link, mappable(mean))
    labels.legend(axes[0, 0], entries)

    step = frequency(runs["time"].values)
    when = " to ".join(dict.fromkeys(label(stamp, step) for stamp in cells["time"].values[[0, -1]]))
    tested = marks.NOT_TESTED if found is None else "Single cells are not tested."
    labels.note(axes, f"{when}{at_lead(runs)}. {tested} {marks.caution([runs])}")
    return figure


def _veil_map(ax: Axes, link: xr.Dataset | None, on_sphere: bool) -> dict[str, Any]:
    if link is None:
        return {}
    by_band = "significant_by_lat" in link and link.sizes["lat"] > 1 and not marks.passed(link, "own_past")
    if on_sphere and by_band:
        link = link.sortby("lat")
        return marks.veil(ax, edges(link["lat"].values), marks.passed(link, "significant_by_lat", ["lat"]))
    return marks.veil(ax, np.array(ax.get_ylim()), np.atleast_1d(marks.passed(link, "informative")))
