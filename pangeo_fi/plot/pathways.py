"""The figure of a result of `pathway`."""

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from pangeo_fi.analyses.findings import findings as test
from pangeo_fi.plot import style
from pangeo_fi.plot.compare import require
from pangeo_fi.plot.style import AxesLike, styled
from pangeo_fi.plot.timeline import Events, Timeline, series, zero_line


@styled
def pathway(
    result: xr.Dataset, *, findings: xr.Dataset | None = None, event: Events = None, ax: AxesLike = None
) -> Figure:
    """Who informs whom over time."""
    require(result, "importance", "Pass what pfi.pathway returned.")
    found = test(result) if findings is None else findings
    targets, features = result["target"].values, result["feature"].values
    figure, axes = style.panels(len(targets), len(features), ax, size=(2.2, 1.2))
    timeline = Timeline(result["time"])
    for (row, column), panel in np.ndenumerate(axes):
        at = {"target": targets[row], "feature": features[column]}
        zero_line(panel)
        series(
            panel,
            timeline,
            result["importance"].sel(at),
            style.BLUE if found["informative"].sel(at).any() else style.GREY,
        )
        style.title(panel, f"{features[column]} → {targets[row]}")
    timeline.finish(axes, event)
    return figure
