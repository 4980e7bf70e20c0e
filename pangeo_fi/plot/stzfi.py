"""The figures of a result of `stzfi`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pangeo_fi.data.cf.times import frequency, label, span, within
from pangeo_fi.errors import InputError
from pangeo_fi.plot import style
from pangeo_fi.plot.compare import MOST, Results, chosen, compared, require
from pangeo_fi.plot.geography import map_panels
from pangeo_fi.plot.heatmaps import heatmaps
from pangeo_fi.plot.style import AxesLike, styled
from pangeo_fi.plot.timeline import Events, Timeline, over_runs, series, time_panels

_NOISE = "noise, to p = 0.05"

Features = str | Sequence[str] | None


@styled
def importance(
    result: Results,
    *,
    counterfactual: xr.Dataset | None = None,
    findings: xr.Dataset | None = None,
    event: Events = None,
    features: Features = None,
    by: str | None = "auto",
    same_scale: bool = True,
    ax: AxesLike = None,
) -> Figure:
    """Importance over time, a panel for each input: the mean of the runs within ± 1 standard deviation.

    Figs. 3, 7, 10, C2, C3, C5 and C6 of Ries et al. (2025). A single result also shows its null band, which reaches up
    to what noise passes in one time of twenty. For a result by mode or by input region, each input's panel has a row
    for each of its parts, unless `features` names parts, such as "AOD mode 1".

    Args:
        result: From `stzfi`, or a dict of such results by label, to compare methods, inputs or sources.
        counterfactual: The result of the runs without the forcing, to draw beside it.
        findings: From `pfi.findings`. Its significant times are marked along the bottom.
        event: A date such as "1991-06", a place on the axis, or several of them.
        features: The inputs to show, in order.
        by: The run coordinate whose values get a line each. "auto" takes those that are not members or models,
            such as eruption sizes; None averages all runs.
        same_scale: Give all panels one vertical scale.
        ax: Axes to draw on, one for each panel.
    """
    hint = "Pass what pfi.stzfi returned."
    sets = compared(result, "importance", ["feature", "time"], by, hint)
    first = next(iter(sets.values()))
    parts = {"feature_mode", "feature_region"} & set(first.coords)
    if parts and (features is None or np.isin(features, first["feature_input"].values.tolist()).all()):
        return _across(parts.pop(), hint, sets, event, features, by, same_scale, ax)
    names = chosen("input", (name for r in sets.values() for name in r["feature"].values), features)
    lines = [(name or _runs(r), r) for name, r in sets.items()]
    colours = style.colours(len(sets), ordered=isinstance(result, xr.Dataset) and style.numbered(sets))
    if counterfactual is not None:
        require(counterfactual, "importance", hint)
        lines.append(("counterfactual", counterfactual))
        colours.append(style.ORANGE if len(sets) == 1 else style.GREY)
    banded = len(sets) == 1 and "null_upper" in first and bool(np.isfinite(first["null_upper"]).any())
    found = {} if findings is None else compared(findings, "significant", ["feature", "time"], by, "See pfi.findings.")
    entries: dict[str, Any] = dict.fromkeys([*dict(lines), *[_NOISE] * banded, *["significant"] * bool(found)])
    figure, axes = time_panels(len(names), ax, list(entries))
    timeline = Timeline(first["time"])
    for panel, feature in zip(axes.flat, names, strict=True):
        style.title(panel, feature)
        if banded:
            entries[_NOISE] = _null_band(panel, timeline, first.sel(feature=feature))
        for order, ((name, r), colour) in enumerate(zip(lines, colours, strict=True)):
            if feature in r["feature"]:
                values, look = r["importance"].sel(feature=feature), {"zorder": 3 - order / 100}
                entries[name] = series(panel, timeline, values, colour, spread=len(sets) <= MOST, **look)
        for row, (name, one) in enumerate(found.items()):
            if feature in one["feature"] and (significant := one["significant"].sel(feature=feature)).any():
                colour = dict(zip(sets, colours, strict=False)).get(name, "black") if len(found) > 1 else "black"
                entries["significant"] = _marks(panel, timeline, significant, row, colour)
    if same_scale:
        style.share_y(axes)
    style.shared_label(axes, _quantity(first))
    style.legend(axes[0, 0], {name: h for name, h in entries.items() if h} | timeline.finish(axes, event))
    return figure


def _runs(result: xr.Dataset) -> str:
    count = result["importance"].size // (result.sizes["feature"] * result.sizes["time"])
    return f"mean of {count} runs ± 1 sd" if count > 1 else "importance"


def _quantity(result: xr.Dataset) -> str:
    target = f" for {result.attrs['target']}" if "target" in result.attrs else ""
    return style.with_units(f"Importance{target}", result["importance"])


def _null_band(ax: Axes, timeline: Timeline, result: xr.Dataset) -> Any:
    upper = over_runs(result["null_upper"], ["time"])[0]
    return ax.fill_between(timeline(upper["time"]), np.minimum(upper.values, 0), upper.values, color=style.PALE, lw=0)


def _marks(ax: Axes, timeline: Timeline, significant: xr.DataArray, row: int, colour: Any) -> Any:
    """A row of squares below the lines, at the times that are significant in any run."""
    x = timeline(significant["time"])[over_runs(significant, ["time"])[0].values > 0]
    ax.margins(y=0.1 + 0.05 * row)
    look: dict[str, Any] = {"ls": "", "marker": "s", "ms": 2.5, "mew": 0, "color": colour}
    return ax.plot(x, np.full(x.size, 0.03 + 0.035 * row), transform=ax.get_xaxis_transform(), **look)[0]


@styled
def importance_by_lat(
    result: Results,
    *,
    event: Events = None,
    features: Features = None,
    by: str | None = "auto",
    same_scale: bool = False,
    ax: AxesLike = None,
) -> Figure:
    """At which latitudes of the target each input mattered, and when: Figs. 4, 11 and 12 of Ries et al. (2025).

    Runs are averaged. A dict of results by label, such as ``{"E3SM": ..., "MERRA-2": ...}``, gives a column each, with
    its own time axis and, unless `same_scale`, its own colours. The other arguments are those of `importance`.
    """
    return _across("lat", "The target needs latitudes.", result, event, features, by, same_scale, ax)


@styled
def importance_by_region(
    result: Results,
    *,
    event: Events = None,
    features: Features = None,
    by: str | None = "auto",
    same_scale: bool = False,
    ax: AxesLike = None,
) -> Figure:
    """As `importance_by_lat`, for the regions of the target that were given as ``stzfi(regions=...)``."""
    return _across("region", "Call pfi.stzfi with regions=.", result, event, features, by, same_scale, ax)


def _across(
    part: str,
    hint: str,
    result: Results,
    event: Events,
    features: Features,
    by: str | None,
    same_scale: bool,
    ax: AxesLike,
) -> Figure:
    """`part` is a dimension of the target, or a coordinate that says which part of its input each feature is."""
    dim = part.removeprefix("feature_")
    sets = compared(
        result, f"importance_by_{dim}" if dim == part else "importance", ["feature", "time", part], by, hint
    )
    if any(part not in r.coords for r in sets.values()):
        raise InputError(f"This result has no importance by {dim}. {hint}")
    columns = {column: _by_input(r, part) for column, r in sets.items()}
    names = chosen("input", (name for column in columns.values() for name in column), features)
    columns = {label: {name: column[name] for name in names if name in column} for label, column in columns.items()}
    return heatmaps(columns, dim, {column: _quantity(r) for column, r in sets.items()}, event, same_scale, ax)


def _by_input(result: xr.Dataset, part: str) -> dict[str, xr.DataArray]:
    if part in result.dims:
        return {str(name): result[f"importance_by_{part}"].sel(feature=name) for name in result["feature"].values}
    parts = result["importance"].swap_dims(feature=part).rename({part: part.removeprefix("feature_")})
    inputs = result["feature_input"].values
    return {str(name): parts.isel({part.removeprefix("feature_"): inputs == name}) for name in inputs}


@styled
def importance_map(
    result: xr.Dataset, period: Sequence[str | None] | None = None, *, features: Features = None, ax: AxesLike = None
) -> Figure:
    """Importance in every cell, from ``stzfi(maps=True)``, averaged over runs and over `period`, ``(start, end)``.

    Only the times in `period` are computed.
    """
    require(result, "importance_map", "Call pfi.stzfi with maps=True.")
    names = chosen("input", result["feature"].values, features)
    cells = result["importance_map"].sel(feature=names).isel(time=within(result["time"], period))
    if not cells.sizes["time"]:
        raise InputError(f"The result runs from {span(result['time'].values)}, and has no time in {period}.")
    step = frequency(result["time"].values)
    when = " to ".join(dict.fromkeys(label(stamp, step) for stamp in cells["time"].values[[0, -1]]))
    mean = cells.mean([dim for dim in result["importance"].dims if dim != "feature"]).compute()
    return map_panels({f"{name}, {when}": mean.sel(feature=name) for name in names}, _quantity(result), ax)
