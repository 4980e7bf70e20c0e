"""The figure of a result of `pathway`."""

from collections.abc import Sequence
from typing import Any

import xarray as xr
from matplotlib.figure import Figure
from matplotlib.patches import Patch

import pangeo_fi.inference.findings
from pangeo_fi.errors import InputError
from pangeo_fi.plot import style
from pangeo_fi.plot.compare import chosen, require
from pangeo_fi.plot.style import AxesLike, styled
from pangeo_fi.plot.stzfi import importance
from pangeo_fi.plot.timeline import Events

_FADED = "#F3F3F3"


@styled
def pathway(
    result: xr.Dataset,
    *,
    findings: xr.Dataset | None = None,
    event: Events = None,
    targets: str | Sequence[str] | None = None,
    by: str | None = "auto",
    ax: AxesLike = None,
) -> Figure:
    """Who informs whom over time, with a column for each target and a row for each input. It is association, not cause.

    A link that does not pass its surrogates has a grey panel. A bold title marks one that does, between two variables.

    Args:
        result: From `pfi.pathway`.
        findings: From `pfi.findings`. The default is the result's own, at the 5% level.
        event: A date such as "1991-06", a place on the axis, or several of them.
        targets: The columns to show, in order.
        by: The run coordinate whose values get a line each, as in `importance`.
        ax: Axes to draw on, as (inputs, targets).
    """
    require(result, "importance", "Pass what pfi.pathway returned.")
    if "target" not in result.dims:
        raise InputError("This result has one target. Pass what pfi.pathway returned, or draw it with `importance`.")
    found = pangeo_fi.inference.findings.findings(result) if findings is None else findings
    names, features = (
        chosen("target", result["target"].values, targets),
        chosen("input", result["feature"].values, None),
    )
    width = max(6.2 / len(names) - 0.6, 2.0)
    figure, axes = style.panels(len(features), len(names), ax, size=(width, 1.1), gap=(0.75, 0.35), top=0.75)
    entries: dict[str, Any] = {}
    for target, column in zip(names, axes.T, strict=True):
        one, tested = result.sel(target=target).assign_attrs(target=target), found.sel(target=target)
        one["importance"] = one["importance"].assign_attrs(units=one["target_units"].item())
        importance(one, findings=tested, event=event, features=features, by=by, ax=column)
        key = column[0].get_legend()
        entries |= {text.get_text(): handle for text, handle in zip(key.texts, key.legend_handles, strict=True)}
        key.remove()
        for feature, panel in zip(features, column, strict=True):
            link = tested.sel(feature=feature)
            passed, own = bool(link["informative"].any()), feature == target
            style.title(panel, f"{target}, its own past" if own else f"{feature} → {target}")
            panel.set_title(panel.get_title("left"), fontweight="bold" if passed and not own else "normal")
            if not passed and link["p_overall"].notnull().any():
                panel.set_facecolor(_FADED)
                entries["no more than noise overall"] = Patch(facecolor=_FADED, edgecolor=style.GREY, lw=0.5)
    style.legend(axes[0, 0], entries)
    return figure
