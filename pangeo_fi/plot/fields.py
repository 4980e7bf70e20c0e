"""The figures of the inputs: their anomalies and their EOFs."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from pangeo_fi.data.grid.axes import field_names, run_dims
from pangeo_fi.errors import InputError
from pangeo_fi.features.reductions import Reductions
from pangeo_fi.plot.drawing import labels, style
from pangeo_fi.plot.drawing.compare import Results, chosen, compared
from pangeo_fi.plot.drawing.geography import map_panels
from pangeo_fi.plot.drawing.heatmaps import Heatmap, heatmaps
from pangeo_fi.plot.drawing.style import AxesLike, styled
from pangeo_fi.plot.drawing.timeline import Events, Timeline, open_frame, over_runs, series, time_panels

Fields = xr.Dataset | Reductions | Mapping[str, xr.Dataset]
Variables = str | Sequence[str] | None


def _overviews(z: Fields, variables: Variables) -> dict[str, xr.Dataset]:
    """Name → zonal and global means, read from the fields unless they are given."""
    if isinstance(z, xr.DataArray):
        z = z.to_dataset(name=z.name or "field")
    if isinstance(z, xr.Dataset):
        z = Reductions(z)
    if isinstance(z, Reductions):
        return {name: z.overview(name) for name in chosen("variable", field_names(z.z), variables)}
    return {name: z[name] for name in chosen("variable", z, variables)}


@styled
def zonal_means(
    z: Fields, *, variables: Variables = None, event: Events = None, by: str | None = "auto", ax: AxesLike = None
) -> Figure:
    """Anomalies by latitude and time, averaged over runs: Figs. 1, 5 and 8 of Ries et al. (2025).

    Args:
        z: Anomalies, their `Reductions`, or a dict from each name to what `Reductions.overview` gave for it.
        variables: The variables to show, in order. Each has its own scale. Series, having no latitudes, are left out.
        event: A date such as "1991-06", a place on the axis, or several of them.
        by: The run coordinate whose values get a column each, as in `importance`.
        ax: Axes to draw on, one for each panel.
    """
    columns: dict[str, dict[str, Heatmap]] = defaultdict(dict)
    for name, means in _overviews(z, variables).items():
        if "zonal_mean" in means:
            for label, part in compared(means, "zonal_mean", ["time", "lat"], by, "").items():
                columns[label][name] = Heatmap(part["zonal_mean"])
    if not columns:
        raise InputError("None of these variables has latitudes. pfi.plot.global_means draws series and regions.")
    return heatmaps(columns, "lat", event=event, ax=ax)


@styled
def global_means(
    z: Fields,
    *,
    counterfactual: Fields | None = None,
    variables: Variables = None,
    event: Events = None,
    by: str | None = "auto",
    ax: AxesLike = None,
) -> Figure:
    """Area-weighted mean anomalies, as the mean of the runs ± 1 sd: Figs. 2, 6, 9, C1 and C4 of Ries et al. (2025).

    `counterfactual` takes the same forms as `z`. The other arguments are those of `zonal_means`.
    """
    overviews = _overviews(z, variables)
    calm = {} if counterfactual is None else _overviews(counterfactual, None)
    hint = "Pass anomalies, or what Reductions.overview returned."
    sets = {name: compared(means, "global_mean", ["time"], by, hint) for name, means in overviews.items()}
    conditions = list(dict.fromkeys(label for lines in sets.values() for label in lines if label))
    colours = dict(zip(conditions, style.colours(len(conditions), style.numbered(conditions)), strict=True))

    figure, axes = time_panels(len(sets), ax)
    timeline = Timeline(next(iter(overviews.values()))["time"])
    entries = {}
    for panel, (name, lines) in zip(axes.flat, sets.items(), strict=True):
        for label, runs in lines.items():
            line = series(panel, timeline, runs["global_mean"], colours.get(label, style.BLUE), zorder=3)
            if label or (calm and not conditions):
                entries[label or "forced"] = line
        if name in calm:
            colour = style.GREY if conditions else style.ORANGE
            entries["counterfactual"] = series(panel, timeline, calm[name]["global_mean"], colour)
        labels.title(panel, style.with_units(name, overviews[name]["global_mean"]))
    labels.shared_label(axes, "Mean anomaly")
    labels.legend(axes[0, 0], entries | timeline.finish(axes, event))
    return figure


@styled
def eofs(e: Results, modes: int = 6, *, ax: AxesLike = None) -> Figure:
    """Maps of the leading `modes` of a result of `pfi.eofs`, or a row of them for each result in a dict.

    Each pattern is scaled to a largest loading of 1. Where each run has EOFs of its own, the first run's are shown.
    """
    sets = compared(e, "patterns", [], None, "Pass what pfi.eofs returned.")
    modes = min(modes, *(one.sizes["mode"] for one in sets.values()))
    maps = {}
    for name, one in sets.items():
        leading = one[["patterns", "variance_fraction"]].isel(mode=slice(modes))
        leading = leading.isel({dim: 0 for dim in run_dims(leading["patterns"]) if dim != "mode"}).compute()
        for mode, share in zip(leading["mode"].values, leading["variance_fraction"].values, strict=True):
            pattern = leading["patterns"].sel(mode=mode)
            largest = abs(pattern).max() or 1
            maps[f"{name} EOF {mode} ({share:.0%})".strip()] = pattern / largest
    return map_panels(maps, "Loading ÷ largest", ax, columns=modes if len(sets) > 1 else None)


@styled
def variance_explained(e: Results, *, ax: AxesLike = None) -> Figure:
    """The share of variance that the leading modes explain together, for a result of `pfi.eofs` or a dict of them."""
    sets = compared(e, "variance_fraction", [], None, "Pass what pfi.eofs returned.")
    figure, axes = style.panels(1, 1, ax, size=(5.6, 2.0))
    panel, entries = axes[0, 0], {}
    for (name, one), colour in zip(sets.items(), style.colours(len(sets)), strict=True):
        total, _ = over_runs(one["variance_fraction"].cumsum("mode"), ["mode"])
        (line,) = panel.plot(np.arange(total.size) + 1, total.values, "o-", ms=2.5, color=colour, clip_on=False)
        if name:
            entries[name] = line
    panel.set(xlabel="Number of modes", ylim=(0, 1), xlim=(0, None))
    labels.ylabel(panel, "Variance explained")
    panel.xaxis.set_major_locator(style.RoundTicks(6, integer=True))
    panel.yaxis.set_major_formatter(PercentFormatter(1))
    open_frame(panel)
    labels.legend(panel, entries)
    return figure
