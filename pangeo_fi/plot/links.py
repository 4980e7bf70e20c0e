"""The figures of `findings` and `agreement`: at what lead and season an input informs, and in how many models."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import PercentFormatter

from pangeo_fi.errors import InputError, unknown
from pangeo_fi.inference.agreement import agreement as count_models
from pangeo_fi.inference.findings import findings
from pangeo_fi.plot.drawing import labels, marks, style
from pangeo_fi.plot.drawing.compare import Results, at_lead, chosen, compared, require, shortest_lead
from pangeo_fi.plot.drawing.heatmaps import edges, name_rows, rows_height
from pangeo_fi.plot.drawing.style import AxesLike, styled
from pangeo_fi.plot.drawing.timeline import Events, Timeline, open_frame, over_runs, zero_line

Features = str | Sequence[str] | None

_WHOLE_YEAR = "all year"
_SEASON_COLOURS = {_WHOLE_YEAR: "black", "DJF": style.BLUE, "MAM": style.GREEN, "JJA": style.RED, "SON": style.ORANGE}
_VERDICTS = {
    "informs, positive": style.RED,
    "informs, negative": style.BLUE,
    "informs, sign unclear": style.GREY,
    "only coincides": style.ORANGE,
    "no link found": style.PALE,
}
_COUNTS = {"time": "significant", **{dim: f"significant_by_{dim}" for dim in ("season", "region", "lat")}}


@styled
def gain(found: xr.Dataset, *, features: Features = None, by: str | None = "auto", ax: AxesLike = None) -> Figure:
    """The share of the target's variance that only each input explains, by lead and season.

    Unlike importance it is 0 with no link, and falls with lead as skill does. A filled mark passed the test, and a
    hollow one did not. Models are averaged, and a mark is then filled if over half of them passed.

    Args:
        found: From `pfi.findings`, or a result of `stzfi`, which is then tested at the 5% level.
        features: The inputs to show, in order. By default all but the target's own past.
        by: The run coordinate whose values get a panel each, as in `importance`.
        ax: Axes to draw on, one for each panel.
    """
    found = _tested(found)
    require(found, "gain", "Pass what pfi.findings returned.")
    links = {}
    for label, runs in compared(found, "gain", ["feature", "lead"], by, "").items():
        for name in _inputs(runs, features):
            links[f"{label}, {name}" if label else name] = runs.sel(feature=name)

    figure, axes = style.panels(len(links), 1, ax, size=(5.6, 1.4 if len(links) > 1 else 2.0))
    entries: dict[str, Any] = {}
    for panel, (name, link) in zip(axes.flat, links.items(), strict=True):
        zero_line(panel)
        entries |= _gain_by_lead(panel, link) if link.sizes.get("lead", 1) > 1 else _gain_by_season(panel, link)
        panel.yaxis.set_major_formatter(PercentFormatter(1))
        labels.title(panel, marks.with_verdict(name, link))
    style.share_y(axes)
    if found.sizes.get("lead", 1) > 1:
        labels.xlabel(axes[-1, 0], "Lead (time steps)")
    labels.shared_label(axes, f"Gain: variance of {found.attrs.get('target', 'the target')} explained")
    labels.legend(axes[0, 0], entries)
    return figure


def _tested(given: xr.Dataset) -> xr.Dataset:
    is_result = isinstance(given, xr.Dataset) and "rmse" in given
    return findings(given) if is_result else given


def _inputs(found: xr.Dataset, features: Features) -> list[str]:
    """`features`, or else the inputs other than the target's own past, whose gain would dwarf theirs."""
    names = found["feature"].values
    others = names[~marks.passed(found, "own_past", ["feature"])]
    return chosen("input", names if features or not others.size else others, features)


def _seasons(link: xr.Dataset) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """For the whole year and for each season, the gain at each lead and whether it passed."""
    pairs = {_WHOLE_YEAR: (link["gain"], link["informative"])}
    if "gain_by_season" in link:
        for season in link["season"].values:
            one = link.sel(season=season)
            pairs[str(season)] = one["gain_by_season"], one["significant_by_season"]
    seasons = {}
    for name, (gains, verdicts) in pairs.items():
        mean_gain, _ = over_runs(gains, ["lead"])
        share_passed, _ = over_runs(verdicts.where(link["gain"].notnull()), ["lead"])
        seasons[name] = np.atleast_1d(mean_gain.values), np.atleast_1d(share_passed.values > 0.5)
    return seasons


def _gain_by_lead(ax: Axes, link: xr.Dataset) -> dict[str, Any]:
    leads, entries = link["lead"].values, {}
    for name, (gains, passed) in _seasons(link).items():
        colour, is_whole = _SEASON_COLOURS[name], name == _WHOLE_YEAR
        look: dict[str, Any] = {"color": colour, "zorder": 3 if is_whole else 2}
        (entries[name],) = ax.plot(leads, gains, lw=1.6 if is_whole else 0.9, **look)
        faces = [colour if one else "white" for one in passed]
        ax.scatter(leads, gains, s=20 if is_whole else 11, facecolors=faces, edgecolors=colour, lw=0.8, zorder=4)
    ax.margins(x=0.03)
    ax.xaxis.set_major_locator(style.RoundTicks(12, room=0.6, integer=True))
    entries["passed"] = Line2D([], [], ls="", marker="o", ms=4, color="black")
    entries["did not pass"] = Line2D([], [], ls="", marker="o", ms=4, color="black", mfc="white")
    return entries


def _gain_by_season(ax: Axes, link: xr.Dataset) -> dict[str, Any]:
    seasons = _seasons(link)
    gains, passed = (np.concatenate(part) for part in zip(*seasons.values(), strict=True))
    faces = [style.BLUE if one else "white" for one in passed]
    ax.bar(range(len(seasons)), gains, width=0.6, color=faces, edgecolor=style.BLUE)
    ax.set_xticks(range(len(seasons)), list(seasons))
    ax.set_xlim(-0.7, len(seasons) - 0.3)
    return {"passed": Patch(color=style.BLUE), "did not pass": Patch(facecolor="white", edgecolor=style.BLUE)}


@styled
def agreement(
    counts: Results,
    *,
    across: Literal["time", "season", "region", "lat"] = "time",
    event: Events = None,
    features: Features = None,
    ax: AxesLike = None,
) -> Figure:
    """How many models find each link, with what sign, and when or where.

    The first panel divides the models by their verdict on each input. A panel for each input follows, with the number
    of models in which each time passed. Of several leads the shortest is shown.

    Args:
        counts: From `pfi.agreement`, or the findings that it takes.
        across: What those panels count by: "time", "season", "region" or "lat".
        event: A date such as "1991-06", a place on the axis, or several of them.
        features: The inputs to show, in order. By default all but the target's own past.
        ax: Axes to draw on: one for the verdicts, and one for each input.
    """
    if not isinstance(counts, xr.Dataset):
        counts = count_models(counts)
    elif "models" not in counts:
        counts = count_models(_tested(counts))
    if across not in _COUNTS:
        raise unknown("value of `across`", across, _COUNTS)
    require(counts, _COUNTS[across], f"These findings say nothing by {across}.")
    counts = shortest_lead(counts)
    single = [dim for dim in counts["informative"].dims if dim != "feature" and counts.sizes[dim] == 1]
    counts = counts.squeeze(single)
    if others := [dim for dim in counts["informative"].dims if dim != "feature"]:
        raise InputError(f"These counts still run along {others[0]!r}. Choose one value with .sel({others[0]}=...).")
    names = _inputs(counts, features)

    height = max(rows_height(counts[across].values), 1.1) if across == "region" else 1.1
    figure, axes = style.panels(1 + len(names), 1, ax, size=(5.6, height))
    if ax is None:
        axes[0, 0].get_gridspec().set_height_ratios([0.3 + rows_height(np.array(names)), *[height] * len(names)])
    entries = _verdicts(axes[0, 0], counts.sel(feature=names))
    labels.title(axes[0, 0], f"What informs {counts.attrs.get('target', 'the target')}{at_lead(counts)}")
    for panel, name in zip(axes[1:].flat, names, strict=True):
        link = counts.sel(feature=name)
        _count_across(panel, link[_COUNTS[across]], int(link["models"]))
        labels.title(panel, f"{name}: informs in {int(link['informative'])} of {int(link['models'])} models")
    if across == "time":
        entries |= Timeline(counts["time"]).finish(axes[1:], event)
    labels.legend(axes[0, 0], entries)
    return figure


def _verdicts(ax: Axes, counts: xr.Dataset) -> dict[str, Any]:
    """A bar of all the models for each input, divided by their verdicts. Returns the entries for a legend."""
    unclear = counts["informative"] - counts["positive"] - counts["negative"]
    nothing = counts["models"] - counts["informative"] - counts["coincides"]
    shares = [counts["positive"], counts["negative"], unclear, counts["coincides"], nothing]
    rows, left, entries = np.arange(counts.sizes["feature"]), np.zeros(counts.sizes["feature"]), {}
    for (verdict, colour), share in zip(_VERDICTS.items(), shares, strict=True):
        if share.any():
            bars = entries[verdict] = ax.barh(rows, share.values, left=left, height=0.8, color=colour)
            numbers = [str(count or "") for count in share.values]
            ink = "black" if colour in (style.PALE, style.ORANGE) else "white"
            ax.bar_label(bars, numbers, label_type="center", color=ink, fontsize="small")
            left = left + share.values
    name_rows(ax, counts["feature"].values)
    ax.set_xlim(0, max(left.max(), 1))
    ax.xaxis.set_major_locator(style.RoundTicks(6, integer=True))
    labels.xlabel(ax, "Models")
    open_frame(ax)
    return entries


def _count_across(ax: Axes, passed: xr.DataArray, models: int) -> None:
    """The number of models in which each time, season, region or latitude passed."""
    (dim,) = passed.dims
    open_frame(ax)
    if dim == "region":
        ax.barh(np.arange(passed.size), passed.values, color=style.GREY)
        name_rows(ax, passed[dim].values)
        ax.set_xlim(0, max(models, 1))
        ax.xaxis.set_major_locator(style.RoundTicks(6, integer=True))
        labels.xlabel(ax, "Models")
        return
    if dim == "time":
        ax.stairs(passed.values, edges(Timeline(passed[dim])(passed[dim])), fill=True, color=style.GREY)
    elif dim == "lat":
        passed = passed.sortby(dim)
        ax.stairs(passed.values, edges(passed[dim].values), fill=True, color=style.GREY)
        labels.xlabel(ax, "Latitude (°N)")
    else:
        ax.bar(np.arange(passed.size), passed.values, width=0.6, color=style.GREY)
        ax.set_xticks(np.arange(passed.size), passed[dim].values)
        ax.margins(x=0.05)
    ax.set_ylim(0, max(models, 1))
    ax.yaxis.set_major_locator(style.RoundTicks(5, integer=True))
    labels.ylabel(ax, "Models")
