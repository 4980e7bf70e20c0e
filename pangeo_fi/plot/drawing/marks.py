"""How a figure shows what passed the test of `findings`, and what did not.

Importance is positive for noise too, so a figure of it that marked nothing would suggest links that are not there.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from pangeo_fi.errors import InputError
from pangeo_fi.inference.findings import findings
from pangeo_fi.plot.drawing.compare import Results, require
from pangeo_fi.plot.drawing.timeline import Timeline

NOT_TESTED = "Not tested, and noise has importance too."
_VEIL: dict[str, Any] = {"facecolor": (1, 1, 1, 0.65), "hatch": "///", "hatchcolor": "#AAAAAA", "linewidth": 0}
_VERDICTS = ("informative", "coincides", "shared_trend")
_TIME_MARKS = {"significant": ("informs", "s"), "coincident": ("coincides", "o")}


def findings_of(sets: Mapping[str, xr.Dataset], results: Results, given: Results | None) -> dict[str, xr.Dataset]:
    """The findings of each set of runs that `compared` made of `results`. A set that was not tested is left out.

    They are cut from those that the user has `given`, or else from the results' own at the 5% level.
    """
    whole = {"": results} if isinstance(results, xr.Dataset) else {str(name): one for name, one in results.items()}
    if given is None:
        found = {name: own for name, result in whole.items() if (own := _own_findings(result)) is not None}
    elif isinstance(given, Mapping) and not isinstance(given, xr.Dataset):
        found = {str(name): one for name, one in given.items()}
    else:  # one Dataset of findings speaks of the first result
        found = {next(iter(whole)): given}
    for one in found.values():
        require(one, "significant", "See pfi.findings.")

    matched = {}
    for label, runs in sets.items():
        name = label if label in whole else label.rpartition(", lead ")[0]
        if isinstance(results, xr.Dataset):
            name = ""
        if name in found:
            matched[label] = _of_runs(found[name], runs)
    return matched


def _own_findings(result: xr.Dataset) -> xr.Dataset | None:
    try:
        return findings(result)
    except InputError:  # from an earlier release, or only some variables of a result
        return None


def _of_runs(found: xr.Dataset, runs: xr.Dataset) -> xr.Dataset:
    """The findings about the models, experiments, leads and times that `runs` holds."""
    for name in set(found.coords) & set(runs.coords):
        coord = found[name]
        if coord.ndim == 1 and coord.dims[0] in found["significant"].dims and coord.dims[0] != "feature":
            found = found.isel({coord.dims[0]: coord.to_index().isin(np.ravel(runs[name].values))})
    return found


def about(found: xr.Dataset | None, feature: str) -> xr.Dataset | None:
    """The findings about one input, if there are any."""
    if found is None or feature not in found["feature"].values:
        return None
    return found.sel(feature=feature)


def passed(link: xr.Dataset, variable: str, keep: Iterable[str] = ()) -> np.ndarray:
    """Where a verdict holds in any model or experiment. Findings of an earlier release lack some of them."""
    keep = list(keep)
    if variable not in link:
        return np.zeros([link.sizes[dim] for dim in keep], bool)
    verdicts = link[variable] > 0
    return verdicts.any([dim for dim in verdicts.dims if dim not in keep]).transpose(*keep).values


def with_verdict(name: str, link: xr.Dataset | None) -> str:
    """A panel's title: `name`, then what the findings allow to be said of that input."""
    if link is None or "informative" not in link or link["p_overall"].isnull().all():
        return name
    if passed(link, "own_past"):
        return f"{name}: its own past"
    if "lead" in link["informative"].dims:  # a link at any lead counts
        link = link[["p_overall", *(one for one in _VERDICTS if one in link)]].max("lead")
    tested = int(link["p_overall"].notnull().sum())
    for variable, words in {"informative": "informs", "coincides": "only coincides"}.items():
        if passed(link, variable):
            count = f" in {int((link[variable] > 0).sum())} of {tested}" if tested > 1 else ""
            return f"{name}: {words}{count}"
    if passed(link, "shared_trend"):
        return f"{name}: only a shared trend"
    return f"{name}: no link found"


def mark_times(
    ax: Axes, timeline: Timeline, link: xr.Dataset, lift: float = 0, colour: Any = "black"
) -> dict[str, Any]:
    """Along the bottom, squares where an input informs and rings where it coincides. Returns entries for a legend.

    `lift` raises them by a share of the panel's height.
    """
    entries = {}
    for variable, (label, shape) in _TIME_MARKS.items():
        x = timeline(link["time"])[passed(link, variable, ["time"])]
        if not x.size:
            continue
        look: dict[str, Any] = {"ls": "", "marker": shape, "ms": 3, "mew": 0}
        if variable == "coincident":
            look |= {"mfc": "white", "mew": 0.7, "ms": 3.5}
        y = np.full(x.size, 0.035 + lift)
        ax.plot(x, y, transform=ax.get_xaxis_transform(), color=colour, zorder=4, **look)
        entries[label] = Line2D([], [], color="black", **look)
    return entries


def veil(ax: Axes, edges: np.ndarray, shown: np.ndarray) -> dict[str, Any]:
    """Fade and hatch each row, between two `edges`, that is not `shown`. Returns the entry for a legend."""
    changes = np.flatnonzero(np.diff(~shown, prepend=False, append=False))
    limits = ax.get_ylim()
    for first, last in changes.reshape(-1, 2):
        ax.axhspan(edges[first], edges[last], zorder=1.8, **_VEIL)
    ax.set_ylim(limits)
    return {"did not pass": Patch(**_VEIL)} if changes.size else {}


def caution(results: Iterable[xr.Dataset], subject: str = "The forecaster") -> str:
    """A sentence for the foot of a figure if a forecaster does not beat persistence, and else nothing."""
    lost, scored, leads = 0, 0, set[int]()
    for result in results:
        if not {"beats_persistence", "rmse"} <= set(result):
            continue
        beats, errors = result["beats_persistence"], result["rmse"]
        present = errors.notnull().any([dim for dim in errors.dims if dim not in beats.dims])
        losing = present & (beats == 0)
        lost, scored = lost + int(losing.sum()), scored + int(present.sum())
        if "lead" in losing.coords:
            leads |= set(losing["lead"].broadcast_like(losing).values[losing.values].tolist())
    if not lost:
        return ""
    sentence = f"{subject} does not beat persistence on held-out data"
    if leads:
        sentence += f" at lead {', '.join(map(str, sorted(leads)))}"
    if lost < scored:
        sentence += f", in {lost} of {scored} fits"
    return f"{sentence}."
