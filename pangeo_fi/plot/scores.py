"""The figures of how well a forecaster does."""

import math
from typing import Any

import matplotlib as mpl
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from pangeo_fi.data.cf.times import frequency, label, span, within
from pangeo_fi.data.grid.axes import space_dims
from pangeo_fi.errors import InputError
from pangeo_fi.plot.drawing import labels, marks, style
from pangeo_fi.plot.drawing.compare import at_lead, require, shortest_lead
from pangeo_fi.plot.drawing.geography import draw_map
from pangeo_fi.plot.drawing.style import AxesLike, styled
from pangeo_fi.plot.drawing.timeline import Events, Timeline, open_frame, over_runs, series, time_panels

BASELINES: dict[str, dict[str, Any]] = {
    "persistence": {"colour": style.GREEN, "lw": 0.9},
    "climatology": {"colour": style.GREY, "lw": 0.9, "ls": (0, (1, 1))},
    "replicate": {"colour": style.ORANGE, "lw": 0.9},
}
MOST_RUNS = 30


@styled
def skill(result: xr.Dataset, *, event: Events = None, ax: AxesLike = None) -> Figure:
    """The forecast error over time beside persistence, climatology and the replicate RMSE, where the result has them.

    A result of `cross_validate` gets a panel for each training period, with the test period shaded: Figs. B1 to B3 of
    Ries et al. (2025). A result of `hold_out` or `stzfi` gets one panel. The bold line is the mean of the runs, and
    the pale ones are single runs. Of several leads the shortest is shown.
    """
    require(result, "rmse", "Pass what pfi.cross_validate, pfi.hold_out or pfi.stzfi returned.")
    if "time" not in result["rmse"].dims:
        raise InputError("This result has no errors over time. pfi.plot.tuning draws what pfi.tune returned.")
    result = shortest_lead(result)
    parts = [result.isel(split=at) for at in range(result.sizes["split"])] if "split" in result.dims else [result]

    figure, axes = time_panels(len(parts), ax, zero=False)
    timeline = Timeline(result["time"])
    entries: dict[str, Any] = {}
    for panel, part in zip(axes.flat, parts, strict=True):
        entries |= _errors_over_time(panel, timeline, part)
        if "tested" in part and part["tested"].any():
            tested = timeline(part["time"])[part["tested"].values.astype(bool)]
            entries["test period"] = panel.axvspan(tested[0], tested[-1], color="#F0F0F0", lw=0, zorder=0)
            labels.title(panel, f"Trained until {part['split'].values}")
    if "train" in result["rmse"].dims:
        labels.title(axes[0, 0], "Trained on one member, tested on another")
    labels.shared_label(axes, _rmse(result) + at_lead(result))
    labels.legend(axes[0, 0], entries | timeline.finish(axes, event))
    labels.note(axes, marks.caution([result]))
    return figure


def _errors_over_time(ax: Axes, timeline: Timeline, result: xr.Dataset) -> dict[str, Any]:
    """Draw the forecaster's errors and those of the baselines. Returns the entries for a legend."""
    runs = result["rmse"].transpose(..., "time").values.reshape(-1, result.sizes["time"])
    if 1 < len(runs) <= MOST_RUNS:
        ax.plot(timeline(result["time"]), runs.T, color=style.BLUE, lw=0.5, alpha=0.3)
    entries = {"forecaster": series(ax, timeline, result["rmse"], style.BLUE, spread=len(runs) > MOST_RUNS, zorder=3)}
    for name, look in BASELINES.items():
        if f"rmse_{name}" in result:
            entries[name] = series(ax, timeline, result[f"rmse_{name}"], spread=False, **look)
    if "rmse_held_out" in result:
        line = series(ax, timeline, result["rmse_held_out"], style.RED, spread=False, lw=0.9)
        entries["forecaster, on held-out times"] = line
    return entries


def _rmse(result: xr.Dataset, text: str = "RMSE") -> str:
    if "target" in result.attrs:
        text += f" of {result.attrs['target']}"
    return style.with_units(text, result["rmse"])


@styled
def tuning(scores: xr.Dataset, *, ax: AxesLike = None) -> Figure:
    """The test error of every setting that `tune` tried, averaged over runs, in a panel for each setting varied.

    The line joins the lowest error at each value, so a flat line marks a setting that hardly matters.
    """
    require(scores, "rmse_train", "Pass what pfi.tune returned.")
    errors, _ = over_runs(scores["rmse"], ["setting"])
    along = [name for name, coord in scores.coords.items() if coord.dims == ("setting",) and name != "setting"]
    tried = {str(name): scores[name].values for name in along}
    varied = {name: values for name, values in tried.items() if len(set(map(str, values))) > 1} or tried

    columns = len(varied) if ax is not None else min(len(varied), 2 if len(varied) == 4 else 3)
    figure, axes = style.panels(math.ceil(len(varied) / columns), columns, ax, size=(2, 1.7))
    for index, (name, values) in enumerate(varied.items()):
        panel = axes.flat[index]
        entries = _by_value(panel, values, errors.values)
        labels.xlabel(panel, name.replace("_", " "))
        panel.tick_params(labelleft=index % columns == 0)
        open_frame(panel)
    style.share_y(axes.ravel()[: len(varied)])
    for unused in axes.flat[len(varied) :]:
        unused.set_visible(False)
    labels.shared_label(axes, _rmse(scores, "Test RMSE"))
    labels.legend(axes[0, 0], entries)
    labels.note(axes, marks.caution([scores.isel(setting=np.nanargmin(errors.values))], "The best setting"))
    return figure


def _by_value(ax: Axes, values: np.ndarray, errors: np.ndarray) -> dict[str, Any]:
    """Draw the errors against one setting. Returns the entries for a legend."""
    levels, place = np.unique(values, return_inverse=True)
    x = place.astype(float)
    if errors.size > 12:  # spread equal errors apart, the same way each time
        x += np.random.default_rng(0).uniform(-0.18, 0.18, errors.size)
    lowest = [np.nanmin(errors[place == level]) for level in range(levels.size)]
    winner = np.nanargmin(errors)
    (every,) = ax.plot(x, errors, "o", ms=2.5, mew=0, color=style.BLUE, alpha=0.6)
    (line,) = ax.plot(lowest, color=style.GREY, lw=0.9)
    (best,) = ax.plot(place[winner], errors[winner], "*", ms=9, mew=0, color=style.RED)

    names = [_setting_name(level) for level in levels.tolist()]
    width, _ = labels.size_in_points(ax)
    characters = max(int(width / levels.size / (0.55 * mpl.rcParams["font.size"])), 1)
    if max(len(word) for name in names for word in name.split() or [""]) <= characters:
        ax.set_xticks(range(levels.size), labels.tick_names(names, characters), **labels.PLAIN)
    else:
        ax.set_xticks(range(levels.size), labels.tick_names(names), rotation=90, **labels.PLAIN)
    ax.set_xlim(-0.5, levels.size - 0.5)
    return {"a setting": every, "lowest": line, "best": best}


def _setting_name(value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    return "none" if math.isnan(value) else f"{value:g}"


@styled
def forecast(result: xr.Dataset, time: str | None = None, *, ax: AxesLike = None) -> Figure:
    """Maps of a forecast and of its spread over reservoirs, averaged over runs, at `time` or else the last time.

    The forecast of a series is drawn over all times, within ± its spread. Only an `ESN` has a spread.
    """
    require(result, "spread", "Pass what pfi.forecast returned.")
    heading = f"Forecast of {result.attrs.get('target', 'the target')}"
    if not space_dims(result["forecast"]):
        return _forecast_of_series(result, heading, ax)
    steps = np.flatnonzero(within(result["time"], (time, time)))
    if not steps.size:
        raise InputError(f"The forecast runs from {span(result['time'].values)}, and has no time in {time}.")
    one = result[["forecast", "spread"]].isel(time=steps[0 if time else -1])
    mean, spread = (over_runs(one[name], space_dims(one[name]))[0] for name in ("forecast", "spread"))
    has_spread = bool(spread.fillna(0).any())
    figure, axes = style.panels(2 if has_spread else 1, 1, ax, size=(2, 1), maps=True)
    upper = axes[0, 0]
    style.colorbar(draw_map(upper, mean), upper, style.with_units("Anomaly", mean))
    labels.title(upper, f"{heading} for {label(one['time'], frequency(result['time'].values))}")
    if has_spread:
        lower = axes[1, 0]
        image = draw_map(lower, spread, Normalize(0, style.centred(spread).vmax), style.SEQUENTIAL)
        style.colorbar(image, lower, style.with_units("Standard deviation", spread))
        labels.title(lower, "Spread over reservoirs")
        upper.tick_params(labelbottom=False)
    return figure


def _forecast_of_series(result: xr.Dataset, heading: str, ax: AxesLike) -> Figure:
    figure, axes = time_panels(1, ax)
    timeline, panel = Timeline(result["time"]), axes[0, 0]
    mean, spread = (over_runs(result[name], ["time"])[0].values for name in ("forecast", "spread"))
    panel.plot(timeline(result["time"]), mean)
    band = panel.fill_between(timeline(result["time"]), mean - spread, mean + spread, alpha=0.22, lw=0)
    labels.title(panel, heading)
    labels.shared_label(axes, style.with_units("Anomaly", result["forecast"]))
    timeline.finish(axes)
    if np.nan_to_num(spread).any():
        labels.legend(panel, {"± spread over reservoirs": band})
    return figure
