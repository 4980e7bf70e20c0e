"""Figures of the year network: its skill, the time of emergence, its searches and its maps."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from pangeo_fi.data.grid.axes import latitude, longitude
from pangeo_fi.errors import unknown
from pangeo_fi.plot.drawing import labels, style
from pangeo_fi.plot.drawing.compare import require
from pangeo_fi.plot.drawing.geography import draw_map, mappable
from pangeo_fi.plot.drawing.style import AxesLike, styled
from pangeo_fi.years.emergence import models_beside, period_judged_against, predicted_years_of, time_of_emergence
from pangeo_fi.years.network.training import rmse
from pangeo_fi.years.observations import Observations, as_records
from pangeo_fi.years.pooling.labels import unlabelled

_SET_COLOURS = {"train": "#AAAAAA", "validation": style.ORANGE, "test": style.BLUE}
_RECORD_COLOURS = ("black", style.RED, style.GREEN, style.PINK)
_METHODS = {"alopex": "Alopex", "gradient": "gradient descent", "ridge": "ridge regression", "models": "models' mean"}
_STIPPLE_ROWS, _STIPPLE_COLUMNS = 20, 40


@styled
def predicted_years(
    result: xr.Dataset | xr.DataArray, ax: AxesLike = None, *, observations: Observations | None = None
) -> Figure:
    """Predicted against true year (Fig. 2b), from `fit_years`, `cross_validate_years` or `predict_years`.

    `observations` is a result of `predict_years`, or a dict of them by name, to draw as lines over the models.
    """
    predicted = predicted_years_of(result)
    axes_of_runs, runs = unlabelled(predicted)
    years = axes_of_runs.years
    has_roles = isinstance(result, xr.Dataset) and "role" in result
    roles = (
        result["role"].transpose(*axes_of_runs.runs.dims).values.ravel() if has_roles else np.full(len(runs), "test")
    )

    figure, axes = style.panels(ax=ax, size=(4.4, 4.0))
    panel = axes[0, 0]
    entries = {}
    for role, colour in _SET_COLOURS.items():
        own = runs[roles == role]
        if len(own):
            size = 2 if runs.size > 2000 else 4
            panel.plot(np.tile(years, len(own)), own.ravel(), ".", ms=size, mew=0, color=colour, rasterized=True)
            label = f"{role if has_roles else 'RMSE'}: {rmse(own, years):.1f} years"
            entries[label] = Line2D([], [], marker="o", ms=4, ls="", color=colour)
    panel.plot(years[[0, -1]], years[[0, -1]], color=style.GREY, lw=0.8)

    aligned = []
    for name, record, colour in _each_record(observations):
        (entries[name],) = panel.plot(record["year"], record, ".-", ms=3, lw=0.9, color=colour)
        if period := _aligned_period(record):
            aligned.append(f"{name} on {period}")
    if aligned:
        labels.note(axes, f"Aligned with the models, and so like them there by construction: {', '.join(aligned)}.")
    labels.xlabel(panel, "true year")
    labels.ylabel(panel, "predicted year")
    labels.title(panel, "Predicted against true year, with the RMSE" if has_roles else "Predicted against true year")
    labels.legend(panel, entries)
    return figure


@styled
def emergence(
    result: xr.Dataset | xr.DataArray,
    ax: AxesLike = None,
    *,
    observations: Observations | None = None,
    baseline: tuple[int, int] | None = None,
) -> Figure:
    """The share of the runs that have emerged by each year, from `time_of_emergence`, and when `observations` do.

    Each record has a curve of its own: that of the models, cut at its last year and judged against the same years.
    """
    figure, axes = style.panels(ax=ax, size=(5.6, 2.2))
    panel = axes[0, 0]
    years = predicted_years_of(result)["year"].values
    of_runs = time_of_emergence(result, baseline)
    label = f"models, against {period_judged_against(of_runs)}"
    entries = {label: _draw_share(panel, of_runs, years, color=style.BLUE, lw=2)}

    for name, record, colour in _each_record(observations):
        of_record = time_of_emergence(record, baseline)
        if of_record["baseline_start"].isnull():
            entries[f"{name}: too short to tell"] = Line2D([], [], ls="")
            continue
        period = period_judged_against(of_record)
        last = int(record.dropna("year")["year"][-1])
        if of_record.isnull():
            entries[f"{name}, against {period}: not by {last}"] = Line2D([], [], ls="")
        else:
            line = panel.axvline(float(of_record), color=colour, ls="--")
            entries[f"{name}, against {period}: {int(of_record)}"] = line
        models = models_beside(result, of_record, last)
        curve = _draw_share(panel, models, years[years <= last], color=colour, lw=1)
        entries[f"models to {last}, against {period}"] = curve

    panel.set_ylim(-2, 102)
    labels.xlabel(panel, "year")
    labels.ylabel(panel, "runs emerged (%)")
    labels.title(panel, "Time of emergence")
    labels.legend(panel, entries)
    return figure


@styled
def convergence(maps: xr.Dataset, ax: AxesLike = None) -> Figure:
    """The distance from the target by step, for each restart of `year_maps` (Fig. 5). Red did not converge."""
    require(maps, "loss", "Pass what pfi.year_maps returned.")
    searches = {}
    if "reference" in maps.attrs:
        searches[f"{maps.attrs['reference']} (ref.)"] = maps["reference_loss"], maps["reference_converged"]
    for year in maps["year"].values:
        searches[str(year)] = maps["loss"].sel(year=year), maps["converged"].sel(year=year)

    count = len(searches)
    columns = 2 if count == 4 else min(count, 3)
    figure, axes = style.panels(math.ceil(count / columns), columns, ax, size=(2.3, 1.4))
    for panel, (name, (losses, converged)) in zip(axes.flat, searches.items(), strict=False):
        for loss, has_converged in zip(losses.values, converged.values, strict=True):
            panel.plot(loss, color=style.BLUE if has_converged else style.RED, lw=0.5, alpha=0.6)
        panel.set_ylim(0)
        labels.title(panel, f"{name}: {int(converged.sum())} of {converged.size} met")
    for panel in axes.flat[count:]:
        panel.set_visible(False)
    for panel in axes.flat[count - columns : count]:
        labels.xlabel(panel, "step")
    labels.shared_label(axes, "distance from the target (years)")
    return figure


@styled
def year_maps(maps: xr.Dataset, years: Sequence[int] | None = None, ax: AxesLike = None) -> Figure:
    """The maps of `year_maps` (Fig. 3 and 6), or of `unit_maps`, with dots where the restarts agree on the sign.

    Each map has its own scale, since the change by 1900 would not show on that of 2100. `years` chooses the rows.
    """
    require(maps, "converged", "Pass what pfi.year_maps or pfi.unit_maps returned.")
    dim = str(maps["converged"].dims[0])
    names = [str(name) for name in maps if f"{name}_agree" in maps]
    targets = maps[dim].values if years is None else years
    rows = [_map_for(maps, dim, target) for target in targets]

    height = 1 if len(names) == 1 else 0.7  # the colour bars between columns leave the maps smaller
    figure, axes = style.panels(len(rows), len(names), ax, size=(2, height), maps=True)
    for panels, target, row in zip(axes, targets, rows, strict=True):
        heading = f"unit {target}" if dim == "unit" else str(target)
        if "reference" in maps.attrs:
            heading += f" minus {maps.attrs['reference']}"
        for panel, name in zip(panels, names, strict=True):
            style.colorbar(draw_map(panel, row[name]), panel, style.with_units(name, row[name]))
            _stipple(panel, row[f"{name}_agree"])
            is_empty = row[name].isnull().all()
            labels.title(panel, f"{name}, {heading}: no restart converged" if is_empty else f"{name}, {heading}")
    return figure


@styled
def map_comparison(comparison: xr.Dataset, year: int | None = None, ax: AxesLike = None) -> Figure:
    """One year of `compare_maps`, by default the last, with each map's correlation with the models' mean change."""
    require(comparison, "correlation", "Pass what pfi.compare_maps returned.")
    year = comparison["year"].values.max() if year is None else year
    maps = _map_for(comparison, "year", year)
    names = maps["field"].values
    figure, axes = style.panels(maps.sizes["by"], len(names), ax, size=(2, 1), maps=True)
    for column, name in zip(axes.T, names, strict=True):
        norm = style.centred(maps[name].values)
        for panel, method in zip(column, maps["by"].values, strict=True):
            image = draw_map(panel, maps[name].sel(by=method), norm)
            title = f"{name}, {year}: {_METHODS[method]}"
            if method != "models":
                correlation = maps["correlation"].sel(field=name, by=method, against="models")
                title += f", r = {float(correlation):.2f}"
            labels.title(panel, title)
        style.colorbar(image, column, style.with_units(name, maps[name]))
    return figure


def _each_record(observations: Observations | None) -> Iterator[tuple[str, xr.DataArray, str]]:
    """The name, the predicted years and the colour of each observed record."""
    if observations is not None:
        records = as_records(observations)
        for number, name in enumerate(records["record"].values):
            yield name, records.sel(record=name), _RECORD_COLOURS[number % len(_RECORD_COLOURS)]


def _aligned_period(record: xr.DataArray) -> str | None:
    """The years that a record was aligned on, if they are not just those of the baseline."""
    if "aligned" not in record.attrs or "baseline" not in record.attrs:
        return None
    judged = time_of_emergence(record)
    if [judged["baseline_start"].item(), judged["baseline_end"].item()] == list(record.attrs["baseline"]):
        return None
    return period_judged_against(judged)


def _draw_share(ax: Axes, emerged: xr.DataArray, years: np.ndarray, **line: Any) -> Line2D:
    """A curve of the percentage that has emerged, of the runs that are long enough to tell."""
    times = emerged.values[emerged["baseline_start"].notnull().values]
    counts = (times <= years[:, None]).sum(axis=1)
    shares = 100 * counts / (len(times) or np.nan)
    return ax.step(years, shares, where="post", **line)[0]


def _map_for(maps: xr.Dataset, dim: str, target: int) -> xr.Dataset:
    if target not in maps[dim].values:
        raise unknown(f"map for the {dim}", str(target), maps[dim].values)
    return maps.sel({dim: target})


def _stipple(ax: Axes, agree: xr.DataArray) -> None:
    """A dot on evenly spread cells of a map, or under the bars of regions, where `agree` is true."""
    lat, lon = latitude(agree), longitude(agree)
    if lat is None or lon is None or not mappable(agree):
        x = np.flatnonzero(agree.values).astype(float)
        y = np.full(len(x), 0.95 * ax.get_ylim()[0])
        size = 5.0
    else:
        y, x, agrees = (own.transpose(*agree.dims).values.ravel() for own in xr.broadcast(lat, lon, agree))
        west, _ = ax.get_xlim()
        x = (x - west) % 360 + west
        cells = _evenly_spread(ax, x, y)
        marked = cells[agrees[cells]]
        x, y = x[marked], y[marked]
        size = 1.4
    ax.plot(x, y, ".", ms=size, mew=0, color="black", scalex=False, scaley=False)


def _evenly_spread(ax: Axes, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Of the cells in each box of a coarse grid over the map, the position of the one nearest its centre."""
    west, east = ax.get_xlim()
    south, north = ax.get_ylim()
    row = (y - south) / (north - south) * _STIPPLE_ROWS
    column = (x - west) / (east - west) * _STIPPLE_COLUMNS
    boxes, place_in_box = np.divmod(np.nan_to_num([row, column]), 1)
    nearest_first = np.argsort(np.hypot(*(place_in_box - 0.5)))
    _, first_of_each_box = np.unique(boxes[:, nearest_first], axis=1, return_index=True)
    return nearest_first[first_of_each_box]
