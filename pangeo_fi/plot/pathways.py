"""The figure of a result of `pathway`."""

from collections.abc import Sequence
from typing import Any

import xarray as xr
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from pangeo_fi.errors import InputError
from pangeo_fi.plot.drawing import labels, marks, style
from pangeo_fi.plot.drawing.compare import chosen, compared, require
from pangeo_fi.plot.drawing.style import AxesLike, styled
from pangeo_fi.plot.drawing.timeline import Events, Timeline, zero_line
from pangeo_fi.plot.stzfi import draw_importance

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

    A link that does not pass has a grey panel. A bold title marks one that does, between two variables.

    Args:
        result: From `pfi.pathway`.
        findings: From `pfi.findings`. The default is the result's own, at the 5% level.
        event: A date such as "1991-06", a place on the axis, or several of them.
        targets: The columns to show, in order.
        by: The run coordinate whose values get a line each, as in `importance`.
        ax: Axes to draw on, as (inputs, targets).
    """
    hint = "Pass what pfi.pathway returned."
    require(result, "importance", hint)
    if "target" not in result.dims:
        raise InputError("This result has one target. Pass what pfi.pathway returned, or draw it with `importance`.")
    names = chosen("target", result["target"].values, targets)
    features = chosen("input", result["feature"].values, None)
    whole = marks.findings_of({"": result}, result, findings).get("")

    figure, axes = style.panels(len(features), len(names), ax, size=(2, 1.0))
    entries: dict[str, Any] = {}
    for index, target in enumerate(names):
        one, column = result.sel(target=target), axes[:, [index]]
        sets = compared(one, "importance", ["feature", "time"], by, hint)
        tested = None if whole is None else whole.sel(target=target)
        found = {} if tested is None else marks.findings_of(sets, one, tested)
        for feature, panel in zip(features, column.flat, strict=True):
            zero_line(panel)
            entries |= draw_importance(panel, feature, sets, found, ordered=style.numbered(sets))
            link = marks.about(tested, feature)
            informs = link is not None and bool(marks.passed(link, "informative"))
            if feature == target:
                labels.title(panel, f"{target}, its own past")
            else:
                labels.title(panel, f"{feature} → {target}", fontweight="bold" if informs else "normal")
            if link is not None and not informs and link["p_overall"].notnull().any():
                panel.set_facecolor(_FADED)
                entries["no link found"] = Patch(facecolor=_FADED, edgecolor=style.GREY, lw=0.5)
        style.share_y(column)
        entries |= Timeline(one["time"]).finish(column, event)

    labels.shared_label(axes, _quantity(result.sel(target=names)))
    labels.legend(axes[0, 0], entries)
    labels.note(axes, marks.caution([result.sel(target=names)]))
    return figure


def _quantity(result: xr.Dataset) -> str:
    """Each column is in the units of its own target."""
    units = set(map(str, result["target_units"].values))
    shared = units.pop() if len(units) == 1 else "units of each target"
    return style.with_units("Importance", result["importance"].assign_attrs(units=shared))
