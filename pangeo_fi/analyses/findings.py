"""What an importance result shows once every input, time and member has been allowed for."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import xarray as xr

from pangeo_fi.analyses.ensembles import Ensembles
from pangeo_fi.errors import InputError, unknown
from pangeo_fi.features.fields import coords_over
from pangeo_fi.models import significance

_NAMES = {
    "importance": "importance (rise in RMSE), mean of the members",
    "members": "members",
    "p_overall": "p-value over the whole period, adjusted for all inputs and ensembles",
    "informative": "the input passes the surrogates over the whole period",
    "q_value": "false discovery rate at which the time is significant",
    "significant": "the time survives every test",
    "difference": "importance less that in the counterfactual",
    "p_paired": "p-value of forced against counterfactual members",
}


def findings(
    result: xr.Dataset,
    counterfactual: xr.Dataset | None = None,
    level: float = 0.05,
    *,
    members: str | None = None,
    alongside: Iterable[xr.Dataset] = (),
) -> xr.Dataset:
    """Which inputs matter, and when, with false claims held to `level` over all inputs, times and runs.

    The members of an ensemble are averaged, and so is each of their surrogates. An input is `informative` if it passes
    its surrogates over the whole period, in a step-down test of all inputs and ensembles together. Its `significant`
    times are those that then survive control of the false discovery rate.

    Args:
        result: From `stzfi` or `pathway`. With too few surrogates to reach `level`, nothing is tested.
        counterfactual: The same analysis of the runs without the forcing. A time must then also be more important in
            the forced runs, by a t-test that pairs members of the same label.
        level: The chance of calling any useless input informative, and the share of an input's significant times that
            may be false.
        members: The dimension or coordinate of the members, if it has no usual name such as "member" or "member_id".
            Runs that differ in anything else, such as the model or the size of an eruption, are tested apart.
        alongside: Other results to share the level with, such as the other analyses of a study.

    Returns:
        `significant`, `q_value` and the mean `importance` over (feature, time); `informative` and `p_overall` over
        (feature); the number of `members`; and with a counterfactual, `difference` and `p_paired`. Run dimensions other
        than members come first.
    """
    if not 0 < level < 1:
        raise InputError(f"The level must lie between 0 and 1, such as 0.05, not {level}.")
    ensembles = Ensembles(_checked(result), members)
    curves = _curves(result, ensembles)
    surrogates, needed = curves.shape[1] - 1, max(math.ceil(1 / level - 1e-9) - 1, 3)
    overall, p = np.full(len(curves), np.nan), np.full_like(curves[:, 0], np.nan)
    if surrogates >= needed:
        rest = [_curves(other, Ensembles(_checked(other), members)) for other in alongside if other is not result]
        family = [curves, *(other for other in rest if other.shape[1] > needed)]
        draws = min(one.shape[1] for one in family)
        statistic = np.concatenate([significance.overall(one[:, :draws]) for one in family])
        overall, p = significance.step_down(statistic)[: len(curves)], significance.pooled(curves)
    informative = overall <= level + 1e-12

    found = {"importance": curves[:, 0], "p_overall": overall, "informative": informative}
    if counterfactual is not None:
        calm = Ensembles(
            _alike(_checked(counterfactual), result), members if members in counterfactual.coords else None
        )
        each = [_compared(ensembles, at, calm) for at in range(len(ensembles.labels))]
        found["difference"], found["p_paired"] = map(np.concatenate, zip(*each, strict=True))
        tested = np.isfinite(found["p_paired"]).any(1, keepdims=True)
        p = np.where(tested, np.maximum(p, found["p_paired"] * informative.sum()), p)
    found["q_value"] = np.maximum(significance.false_discovery(p), overall[:, None])
    found["significant"] = found["q_value"] <= level + 1e-12

    dims, shape = (*ensembles.sizes, "feature"), (*ensembles.sizes.values(), result.sizes["feature"])
    variables: dict[str, Any] = {
        name: ((*dims, "time")[: len(dims) + values.ndim - 1], values.reshape(shape + values.shape[1:]))
        for name, values in found.items()
    }
    variables["members"] = (
        dims[:-1],
        np.reshape([len(ensembles.members(at)) for at in range(len(ensembles.labels))], shape[:-1]),
    )
    labelled = xr.Dataset(variables, coords_over(result, ["feature", "time"])).assign_coords(ensembles.coords)
    for name in labelled.data_vars:
        units = result["importance"].attrs.get("units", "") if name in ("importance", "difference") else "1"
        labelled[name].attrs = {"long_name": _NAMES[str(name)], "units": units}
    return labelled.assign_attrs(result.attrs, level=level, surrogates=surrogates, surrogates_needed=needed)


def _checked(result: xr.Dataset) -> xr.Dataset:
    if not isinstance(result, xr.Dataset) or "importance" not in result:
        raise InputError("Findings need the Dataset that `stzfi` or `pathway` returned, with its `importance`.")
    if lost := [dim for dim in ("feature", "time") if dim not in result["importance"].dims]:
        raise InputError(f"The result has lost its {lost[0]!r} dimension. Select with a list: sel({lost[0]}=[...]).")
    return result


def _curves(result: xr.Dataset, ensembles: Ensembles) -> np.ndarray:
    """The members' mean over (ensemble and feature, draw, time). Draw 0 is the real one, and the rest are surrogates."""

    def one(at: int) -> np.ndarray:
        real = ensembles.values(at, "importance").mean(1)[:, None]
        return (
            np.hstack([real, ensembles.values(at, "null_importance").mean(1)]) if "null_importance" in result else real
        )

    return np.concatenate([one(at) for at in range(len(ensembles.labels))])


def _alike(counterfactual: xr.Dataset, result: xr.Dataset) -> xr.Dataset:
    """The counterfactual at the features and times of the result, and NaN at times that it lacks."""
    if counterfactual.attrs.get("target") != result.attrs.get("target"):
        raise InputError("The counterfactual is a result for another target. Run the same analysis on both.")
    for name in result.indexes["feature"].difference(counterfactual.indexes["feature"]):
        raise unknown("feature of the counterfactual", name, counterfactual.indexes["feature"])
    return counterfactual.reindex(feature=result["feature"].values, time=result["time"].values)


def _compared(forced: Ensembles, at: int, calm: Ensembles) -> tuple[np.ndarray, np.ndarray]:
    """The difference of one ensemble from its counterfactual, and its p-value, over (feature, time)."""
    labels = forced.labels[at]
    varied = {name for other in calm.labels for name in other if other[name] != calm.labels[0][name]}
    twins = [i for i, other in enumerate(calm.labels) if all(other[name] == labels.get(name) for name in varied)]
    if len(twins) != 1:
        raise InputError(f"No one counterfactual matches the runs {labels}: it has {calm.labels[:5]}.")
    ours, theirs = forced.values(at, "importance"), calm.values(twins[0], "importance")
    names, others = forced.members(at), calm.members(twins[0])
    if paired := len(names) > 1 and set(names) <= set(others):
        theirs = theirs[:, [others.index(name) for name in names]]
    difference = ours.mean(1) - theirs.mean(1)
    if len(names) + len(others) < 3:
        return difference, np.full_like(difference, np.nan)
    return difference, significance.exceeds(ours, theirs, paired)
