"""Panels of latitude, region or mode against time."""

import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import matplotlib as mpl
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from pangeo_fi.plot.drawing import labels, marks
from pangeo_fi.plot.drawing.geography import latitude_ticks
from pangeo_fi.plot.drawing.style import DIVERGING, AxesLike, centred, colorbar, panels, with_units
from pangeo_fi.plot.drawing.timeline import Events, Timeline, over_runs

_MOST_NAMED_ROWS = 60
_ROW_HEIGHT = 0.135
"""Inches for each line of a row's name, in 10-point type."""
_LATITUDE_BAND = re.compile(r"[\d.]+[SN]? to [\d.]+[SN]?")


class Heatmap(NamedTuple):
    """What one panel shows."""

    values: xr.DataArray
    """Over time, one more dimension, and any runs, which are averaged."""
    link: xr.Dataset | None = None
    """The findings about this input, which give the title its verdict and mark the times."""
    passed: np.ndarray | None = None
    """Which rows passed. The others are faded and hatched."""


def heatmaps(
    columns: Mapping[str, Mapping[str, Heatmap]],
    dim: str,
    *,
    quantities: Mapping[str, str] | None = None,
    event: Events = None,
    same_scale: bool = False,
    note: str = "",
    ax: AxesLike = None,
) -> Figure:
    """A panel of `dim` against time for each of ``columns[column][row]``.

    Each column has one colour scale, which `quantities` names; with `same_scale` they all share it. Without
    `quantities` the rows are different variables, and each row has a scale in its own units.
    """
    means = {
        label: {row: over_runs(panel.values, [dim, "time"])[0] for row, panel in column.items()}
        for label, column in columns.items()
    }
    rows = list(dict.fromkeys(row for column in columns.values() for row in column))
    every = [mean for column in means.values() for mean in column.values()]
    figure, axes = panels(len(rows), len(columns), ax, size=(5, max(_panel_height(mean[dim]) for mean in every)))
    shared = same_scale or not quantities

    entries: dict[str, Any] = {}
    for index, (label, column) in enumerate(columns.items()):
        is_last = index == len(columns) - 1
        timeline = Timeline(next(iter(column.values())).values["time"])
        scale = centred(*(every if shared else means[label].values()))
        for panel, row in zip(axes[:, index], rows, strict=True):
            name = f"{label}, {row}" if label else row
            if row not in column:
                labels.title(panel, f"{name}: not an input")
                panel.set_yticks([])
                continue
            if not quantities:
                scale = centred(*(other[row] for other in means.values() if row in other))
            labels.title(panel, marks.with_verdict(name, column[row].link))
            image, marked = _draw(panel, timeline, column[row]._replace(values=means[label][row]), dim, scale)
            entries |= marked
            leftmost = next(iter(means.values())).get(row)
            if index and leftmost is not None and _same_rows(leftmost[dim], means[label][row][dim]):
                panel.tick_params(labelleft=False)
            if is_last and not quantities:
                colorbar(image, panel, with_units("Anomaly", means[label][row]))
        timeline.finish(axes[:, [index]], event)
        if quantities and (is_last or not shared):
            colorbar(image, axes[:, index], quantities[label], below=len(columns) > 1 and not shared)
    labels.legend(axes[0, 0], entries)
    labels.note(axes, note)
    return figure


def edges(centres: np.ndarray) -> np.ndarray:
    """The borders of cells, halfway between their `centres`."""
    if centres.size == 1:
        return centres + np.array([-0.5, 0.5])
    middles = (centres[1:] + centres[:-1]) / 2
    return np.concatenate([[2 * centres[0] - middles[0]], middles, [2 * centres[-1] - middles[-1]]])


def name_rows(ax: Axes, names: np.ndarray) -> None:
    """Label rows 0, 1, … of a panel from the top, or every few of them where the panel has no room for all."""
    shown = labels.tick_names(names)
    _, points = labels.size_in_points(ax)
    if not labels.own_layout(ax):
        step = math.ceil(len(names) * _most_lines(shown) * 0.9 * mpl.rcParams["font.size"] / points)
    else:
        step = math.ceil(len(names) / _MOST_NAMED_ROWS)
    ax.set_yticks(np.arange(len(names))[::step], shown[::step], **labels.PLAIN)
    ax.set_ylim(len(names) - 0.5, -0.5)
    if all(_LATITUDE_BAND.fullmatch(str(name)) for name in names):
        ax.invert_yaxis()  # north is up


def rows_height(names: np.ndarray) -> float:
    """The inches that a panel needs for `name_rows`."""
    return _ROW_HEIGHT * _most_lines(labels.tick_names(names)) * min(len(names), _MOST_NAMED_ROWS)


def _same_rows(left: xr.DataArray, right: xr.DataArray) -> bool:
    """Whether one set of labels serves two panels."""
    if left.name != "lat":
        return np.array_equal(left.values, right.values)
    left_ends, right_ends = (np.clip(edges(np.sort(rows.values))[[0, -1]], -90, 90) for rows in (left, right))
    return np.allclose(left_ends, right_ends, atol=0.5)


def _most_lines(names: list[str]) -> int:
    return max(name.count("\n") + 1 for name in names)


def _panel_height(rows: xr.DataArray) -> float:
    return 1.25 if rows.name == "lat" else max(rows_height(rows.values), 1.0)


def _draw(ax: Axes, timeline: Timeline, panel: Heatmap, dim: str, scale: Normalize) -> tuple[ScalarMappable, dict]:
    """Returns the image for a colour bar, and the entries for a legend."""
    values = panel.values.transpose(dim, "time")
    order = np.argsort(values[dim].values) if dim == "lat" else np.arange(values.sizes[dim])
    y = edges(values[dim].values[order] if dim == "lat" else order)
    x = edges(timeline(values["time"]))
    image = ax.pcolormesh(x, y, values.values[order], cmap=DIVERGING, norm=scale, rasterized=True)
    if dim == "lat":
        ax.set_ylim(max(y[0], -90), min(y[-1], 90))
        latitude_ticks(ax)
    else:
        name_rows(ax, values[dim].values)
        if values[dim].dtype.kind in "iuf":
            ax.set_ylabel(dim.capitalize())

    entries: dict[str, Any] = {}
    if panel.link is not None:
        entries |= marks.mark_times(ax, timeline, panel.link)
    if panel.passed is not None:
        entries |= marks.veil(ax, y, panel.passed[order])
    return image, entries
