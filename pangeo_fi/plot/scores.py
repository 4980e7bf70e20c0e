"""The figures of how well a network forecasts."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from pangeo_fi.data.cf.times import frequency, label, span, within
from pangeo_fi.data.grid.axes import space_dims
from pangeo_fi.errors import InputError
from pangeo_fi.plot import style
from pangeo_fi.plot.compare import require
from pangeo_fi.plot.geography import draw_map
from pangeo_fi.plot.style import AxesLike, styled
from pangeo_fi.plot.timeline import Events, Timeline, open_frame, over_runs, series, time_panels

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
    the pale ones are single runs.
    """
    require(result, "rmse", "Pass what pfi.cross_validate, pfi.hold_out or pfi.stzfi returned.")
    if "time" not in result["rmse"].dims:
        raise InputError("This result has no errors over time. pfi.plot.tuning draws what pfi.tune returned.")
    parts = [result.isel(split=i) for i in range(result.sizes["split"])] if "split" in result.dims else [result]
    baselines = [name for name in BASELINES if f"rmse_{name}" in result]
    figure, axes = time_panels(len(parts), ax, ["network", *baselines, "test period"], zero=False)
    timeline, entries = Timeline(result["time"]), {}
    for panel, part in zip(axes.flat, parts, strict=True):
        errors = part["rmse"].transpose(..., "time").values.reshape(-1, part.sizes["time"])
        if 1 < len(errors) <= MOST_RUNS:
            panel.plot(timeline(part["time"]), errors.T, color=style.BLUE, lw=0.5, alpha=0.3)
        entries["network"] = series(panel, timeline, part["rmse"], style.BLUE, spread=len(errors) > MOST_RUNS, zorder=3)
        for name in baselines:
            entries[name] = series(panel, timeline, part[f"rmse_{name}"], spread=False, **BASELINES[name])
        if "tested" in part and (x := timeline(part["time"])[part["tested"].values.astype(bool)]).size:
            entries["test period"] = panel.axvspan(x[0], x[-1], color="#F0F0F0", lw=0, zorder=0)
            style.title(panel, f"Trained until {part['split'].values}")
    if "train" in result["rmse"].dims:
        style.title(axes[0, 0], "Trained on one member, tested on another")
    style.shared_label(axes, _rmse(result))
    style.legend(axes[0, 0], entries | timeline.finish(axes, event))
    return figure


def _rmse(result: xr.Dataset, text: str = "RMSE") -> str:
    return style.with_units(f"{text} of {result.attrs['target']}" if "target" in result.attrs else text, result["rmse"])


@styled
def tuning(scores: xr.Dataset, *, ax: AxesLike = None) -> Figure:
    """The test error of every setting that `tune` tried, averaged over runs, in a panel for each setting varied.

    The line joins the lowest error at each value, so a flat line marks a setting that hardly matters.
    """
    require(scores, "rmse_train", "Pass what pfi.tune returned.")
    errors = over_runs(scores["rmse"], ["setting"])[0].values
    tried = {str(name): c.values for name, c in scores.coords.items() if c.dims == ("setting",) and name != "setting"}
    varied = {name: values for name, values in tried.items() if len(set(values.tolist())) > 1} or tried
    width = min(6.4 / len(varied) - 0.12, 2.4) if len(varied) < 7 else 0.95
    figure, axes = style.panels(1, len(varied), ax, size=(width, 2.0), gap=(0.12, 0), top=0.5)
    for panel, (name, values) in zip(axes.flat, varied.items(), strict=True):
        entries = _by_value(panel, values, errors)
        panel.set_xlabel(name, fontsize=8.5)
        panel.tick_params(labelleft=panel is axes[0, 0])
        open_frame(panel)
    style.shared_label(axes, _rmse(scores, "Test RMSE"))
    style.legend(axes[0, 0], entries)
    return figure


def _by_value(ax: Axes, values: np.ndarray, errors: np.ndarray) -> dict[str, Any]:
    levels, place = np.unique(values, return_inverse=True)
    offset = 0.36 * (np.arange(errors.size) * 0.618034 % 1 - 0.5)  # spreads equal errors apart, the same way each time
    lowest = [np.nanmin(errors[place == level]) for level in range(levels.size)]
    winner = np.nanargmin(errors)
    (every,) = ax.plot(place + offset * (errors.size > 12), errors, "o", ms=2.5, mew=0, color=style.BLUE, alpha=0.6)
    (line,) = ax.plot(lowest, color=style.GREY, lw=0.9)
    (best,) = ax.plot(place[winner], errors[winner], "*", ms=9, mew=0, color=style.RED)
    names = [f"{level:g}" if isinstance(level, float) else style.shorten(level, 10) for level in levels.tolist()]
    crowded = sum(map(len, names)) + len(names) > ax.bbox.width / ax.figure.dpi * 13
    ax.set_xticks(range(levels.size), names, fontsize=7 if crowded else 8)
    ax.set_xlim(-0.5, levels.size - 0.5)
    return {"a setting": every, "lowest": line, "best": best}


@styled
def forecast(result: xr.Dataset, time: str | None = None, *, ax: AxesLike = None) -> Figure:
    """Maps of a forecast and of its spread over reservoirs, averaged over runs, at `time` or else the last time.

    The forecast of a series is drawn over all times, within ± its spread.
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
    figure, axes = style.panels(2, 1, ax, size=(4.4, 2.2), left=0.55, right=0.95, top=0.3)
    upper, lower = axes.flat
    style.colorbar(draw_map(upper, mean), upper, style.with_units("Anomaly", mean))
    image = draw_map(lower, spread, Normalize(0, style.centred(spread).vmax), style.SEQUENTIAL)
    style.colorbar(image, lower, style.with_units("Standard deviation", spread))
    upper.tick_params(labelbottom=False)
    style.title(upper, f"{heading} for {label(one['time'], frequency(result['time'].values))}")
    style.title(lower, "Spread over reservoirs")
    return figure


def _forecast_of_series(result: xr.Dataset, heading: str, ax: AxesLike) -> Figure:
    figure, axes = time_panels(1, ax, [])
    timeline, panel = Timeline(result["time"]), axes[0, 0]
    mean, spread = (over_runs(result[name], ["time"])[0].values for name in ("forecast", "spread"))
    panel.plot(timeline(result["time"]), mean)
    band = panel.fill_between(timeline(result["time"]), mean - spread, mean + spread, alpha=0.22, lw=0)
    style.title(panel, heading)
    style.shared_label(axes, style.with_units("Anomaly", result["forecast"]))
    style.legend(panel, {"± spread over reservoirs": band} | timeline.finish(axes))
    return figure
