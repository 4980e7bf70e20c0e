"""Panels of latitude, region or mode against time."""

import re
from collections.abc import Mapping

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from pangeo_fi.plot.geography import latitude_ticks
from pangeo_fi.plot.style import DIVERGING, AxesLike, centred, colorbar, panels, shorten, title, with_units
from pangeo_fi.plot.timeline import Events, Timeline, over_runs

LABELLED_ROWS = 60


def heatmap(ax: Axes, timeline: Timeline, values: xr.DataArray, norm: Normalize) -> ScalarMappable:
    """Draw `values`, which has a time dimension and one other: latitudes, or a row for each label."""
    (dim,) = set(values.dims) - {"time"}
    on_sphere = dim == "lat"
    values = values.sortby(dim) if on_sphere else values
    rows = values[dim].values if on_sphere else np.arange(values.sizes[dim])
    x, y = _edges(timeline(values["time"])), _edges(rows)
    image = ax.pcolormesh(x, y, values.transpose(dim, "time").values, cmap=DIVERGING, norm=norm, rasterized=True)
    if on_sphere:
        ax.set_ylim(max(y[0], -90), min(y[-1], 90))
        latitude_ticks(ax)
    else:
        step = int(np.ceil(rows.size / max(ax.bbox.height / ax.figure.dpi * 8.5, 1)))
        ax.set_yticks(rows[::step], [shorten(name, 20) for name in values[dim].values[::step]], fontsize=7.5)
        north_up = all(re.fullmatch(r"[\d.]+[SN]? to [\d.]+[SN]?", str(name)) for name in values[dim].values)
        ax.set_ylim(*y[[0, -1] if north_up else [-1, 0]])
    return image


def heatmaps(
    columns: Mapping[str, Mapping[str, xr.DataArray]],
    dim: str,
    labels: Mapping[str, str] | None,
    event: Events,
    same_scale: bool,
    ax: AxesLike,
) -> Figure:
    """A panel for each of ``columns[column][row]``, averaged over runs.

    A column has one scale, which `labels` names. Without `labels`, a row has one, in its own units.
    """
    means = {c: {r: over_runs(v, [dim, "time"])[0] for r, v in column.items()} for c, column in columns.items()}
    rows = list(dict.fromkeys(row for column in means.values() for row in column))
    every = [values for column in means.values() for values in column.values()]
    named = dim != "lat" and every[0][dim].dtype.kind not in "iuf"
    count = max(values.sizes[dim] for values in every)
    left = 0.3 + 0.062 * max(len(shorten(name, 20)) for v in every for name in v[dim].values) if named else 0.65
    height = float(np.clip(0.125 * count, 1.1, 0.125 * LABELLED_ROWS)) if named else 1.35
    size = ({1: 5.6, 2: 2.8}.get(len(means), 2.1), height)
    same_scale = same_scale or not labels
    gap = (0.2 if same_scale else 0.7 + left, 0.33)
    figure, axes = panels(len(rows), len(means), ax, size=size, gap=gap, left=left, right=1.05, top=0.3)
    for index, (label, column) in enumerate(means.items()):
        norm = centred(*(every if same_scale else column.values()))
        timeline = Timeline(next(iter(column.values()))["time"])
        for panel, row in zip(axes[:, index], rows, strict=True):
            title(panel, f"{label}: {row}" if label else row)
            if row not in column:
                panel.set_yticks([])
                panel.text(0.5, 0.5, "not an input", ha="center", va="center", transform=panel.transAxes)
                continue
            scale = norm if labels else centred(*(other[row] for other in means.values() if row in other))
            image = heatmap(panel, timeline, column[row], scale)
            if not labels and index == len(means) - 1:
                colorbar(image, panel, with_units("Anomaly", column[row]))
            if index and same_scale:
                panel.tick_params(labelleft=False)
            elif dim != "lat" and not named:
                panel.set_ylabel(dim.replace("_", " ").capitalize())
        timeline.finish(axes[:, [index]], event)
        if labels and (not same_scale or index == len(means) - 1):
            colorbar(image, axes[:, index], labels[label])
    return figure


def _edges(centres: np.ndarray) -> np.ndarray:
    if centres.size == 1:
        return centres + np.array([-0.5, 0.5])
    middles = (centres[1:] + centres[:-1]) / 2
    return np.concatenate([[2 * centres[0] - middles[0]], middles, [2 * centres[-1] - middles[-1]]])
