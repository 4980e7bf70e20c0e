"""The figures of a result of `response`."""

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from pangeo_fi.data.cf import times
from pangeo_fi.errors import InputError
from pangeo_fi.importance.response.maps import MAPS
from pangeo_fi.importance.response.peaks import ensemble_means, peak_position
from pangeo_fi.plot.drawing import labels, style
from pangeo_fi.plot.drawing.compare import MOST_COMPARED, chosen, require
from pangeo_fi.plot.drawing.geography import map_panels
from pangeo_fi.plot.drawing.timeline import Events, Timeline, time_panels

_HINT = "Pass the result of `pangeo_fi.response`."
_MOST_PANELS = 6


@style.styled
def response(
    result: xr.Dataset, regions: str | list[str] | None = None, *, event: Events = None, ax: style.AxesLike = None
) -> Figure:
    """The response over time, within its 90% interval: of the area mean, and below it of each region.

    Members are averaged. Up to eight models or experiments get a line and a band each. More get thin lines, and
    their median a thick one.

    Args:
        result: From `response`.
        regions: The regions to draw. By default all of them, if there are at most five.
        event: A date or dates to mark.
        ax: Your own axes, one for each panel.
    """
    require(result, "response", _HINT)
    present = [str(name) for name in result.indexes.get("region", [])] if "response_by_region" in result else []
    shown = chosen("region", present, regions) if regions or len(present) < _MOST_PANELS else []
    means = ensemble_means(result)

    figure, axes = time_panels(1 + len(shown), ax)
    timeline = Timeline(result["time"])
    x = timeline(result["time"])
    entries = {}
    for panel, region in zip(axes.flat, [None, *shown], strict=True):
        suffix = "" if region is None else "_by_region"
        where = {} if region is None else {"region": present.index(region)}
        curves = [
            [mean[f"{name}{suffix}"].isel(where).values for name in ("response", "lower", "upper")] for _, mean in means
        ]
        if len(means) > MOST_COMPARED:
            estimates = np.array([estimate for estimate, _, _ in curves])
            entries[f"each of {len(means)}"] = panel.plot(x, estimates.T, color=style.BLUE, lw=0.5, alpha=0.4)[0]
            entries["median"] = panel.plot(x, np.median(estimates, axis=0), color="black")[0]
        else:
            for (own, _), (estimate, lower, upper), colour in zip(
                means, curves, style.colours(len(means)), strict=True
            ):
                band = panel.fill_between(x, lower, upper, color=colour, alpha=0.22, lw=0)
                name = ", ".join(map(str, own.values())) if len(means) > 1 else "response"
                entries[f"{name}, with its 90% interval"] = band, panel.plot(x, estimate, color=colour)[0]
        labels.title(panel, region or f"{result.attrs['target']} due to {result.attrs['to']}: area mean")
    labels.shared_label(axes, style.with_units("Response", result["response"]))
    labels.legend(axes[0, 0], entries | timeline.finish(axes, event))
    return figure


@style.styled
def response_map(result: xr.Dataset, period: tuple[str, str] | None = None, *, ax: style.AxesLike = None) -> Figure:
    """The response in every cell, and beside it only the cells whose 90% interval leaves out zero.

    Both are means over the runs and over a `period`. The default is the time at which the area mean peaks.
    """
    require(result, "response_map", _HINT)
    maps = result[list(MAPS)]
    inside = [peak_position(result)]
    if "time" in maps.dims:  # by default a study keeps the peak's maps alone
        if period is not None:
            inside = np.flatnonzero(times.within(result["time"].values, period)).tolist()
        if not inside:
            raise InputError(f"The period {period} holds none of the times: {times.span(result['time'].values)}.")
        maps = maps.isel(time=inside)
    elif period is not None:
        raise InputError("This result has the maps of its peak alone. Give the study's entry `maps = true`.")

    maps = maps.mean([dim for dim in result["response"].dims if dim in maps.dims]).compute()
    is_unclear = (maps["lower_map"] <= 0) & (maps["upper_map"] >= 0)
    step = times.frequency(result["time"].values)
    ends = result["time"].values[[inside[0], inside[-1]]]
    when = " to ".join(dict.fromkeys(times.label(stamp, step) for stamp in ends))
    fields = {
        f"{result.attrs['target']} due to {result.attrs['to']}, {when}": maps["response_map"],
        "Where it differs from zero (90%)": maps["response_map"].where(~is_unclear, 0),
    }
    return map_panels(fields, style.with_units("Response", result["response"]), ax)
