"""What an importance result shows once every input, time and member has been allowed for."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import xarray as xr

from pangeo_fi.errors import InputError
from pangeo_fi.features.fields import coords_over
from pangeo_fi.inference import significance
from pangeo_fi.inference.counterfactual import compared
from pangeo_fi.inference.ensembles import Ensembles

_ROUNDING = 1e-12
_NAMES = {
    "importance": "importance (rise in RMSE), mean of the members",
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
            the forced runs, by a t-test that pairs members of the same label. Each side is measured from the mean of
            its own surrogates.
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
    curves = np.concatenate([_draws(ensembles, at).mean(0) for at in range(len(ensembles))])
    needed = max(math.ceil(1 / level - _ROUNDING) - 1, 3)
    overall, p = np.full(len(curves), np.nan), np.full_like(curves[:, 0], np.nan)
    if curves.shape[1] > needed:
        others = (Ensembles(_checked(other), members, required=False) for other in alongside)
        family = [ensembles, *(other for other in others if other.result.sizes.get("surrogate", 0) >= needed)]
        overall = _overall(family)[: len(curves)]
        p = np.maximum(significance.pooled(curves), significance.mirrored(curves[:, 0]))
    informative = overall <= level + _ROUNDING

    found = {"importance": curves[:, 0], "p_overall": overall, "informative": informative}
    if counterfactual is not None:
        found["difference"], found["p_paired"] = compared(ensembles, _checked(counterfactual), members)
        tested = np.isfinite(found["p_paired"]).any(1, keepdims=True)
        p = np.where(tested, np.maximum(p, found["p_paired"] * informative.sum()), p)
    found["q_value"] = np.maximum(significance.false_discovery(p), overall[:, None])
    found["significant"] = found["q_value"] <= level + _ROUNDING
    return _labelled(found, ensembles).assign_attrs(
        level=level, surrogates=curves.shape[1] - 1, surrogates_needed=needed
    )


def _checked(result: xr.Dataset) -> xr.Dataset:
    """The variables that the tests need, read once."""
    if not isinstance(result, xr.Dataset) or not {"importance", "rmse_climatology"} <= set(result):
        raise InputError("Findings need the whole Dataset that `stzfi` or `pathway` returned.")
    if lost := [dim for dim in ("feature", "time") if not result["importance"].sizes.get(dim)]:
        raise InputError(f"The result has no {lost[0]!r} dimension left. Select with a list: sel({lost[0]}=[...]).")
    return result[[name for name in ("importance", "null_importance", "rmse_climatology") if name in result]].load()


def _draws(ensembles: Ensembles, at: int) -> np.ndarray:
    """Importance over (member, feature, draw, time). Draw 0 is real, and the rest are surrogates."""
    real = ensembles.values(at, "importance")[:, :, None]
    if "null_importance" not in ensembles.result:
        return real
    return np.concatenate([real, ensembles.values(at, "null_importance")], 2)


def _overall(family: list[Ensembles]) -> np.ndarray:
    """The p-value of every feature of every ensemble, from its total over time.

    A time weighs as much as the target then has to explain. A peak would not do: a network fits the noise of the few
    times at which a useless input is large, and surrogates, which spread that size out, match it only in total.
    """
    count, statistics = 1 + min(one.result.sizes["surrogate"] for one in family), []
    for one in family:
        for at in range(len(one)):
            weights = (one.values(at, "rmse_climatology") ** 2).mean(0)
            statistics.append(significance.overall(np.nansum(_draws(one, at)[:, :, :count] * weights, -1)))
    return significance.step_down(np.concatenate(statistics))


def _labelled(found: dict[str, np.ndarray], ensembles: Ensembles) -> xr.Dataset:
    result, runs, shape = ensembles.result, tuple(ensembles.sizes), tuple(ensembles.sizes.values())
    counts = np.reshape([len(ensembles.members(at)) for at in range(len(ensembles))], shape)
    variables: dict[str, Any] = {"members": (runs, counts, {"long_name": "members that were averaged"})}
    for name, values in found.items():
        units = result["importance"].attrs.get("units", "") if name in ("importance", "difference") else "1"
        dims, attrs = (*runs, "feature", "time")[: len(runs) + values.ndim], {"long_name": _NAMES[name], "units": units}
        variables[name] = dims, values.reshape(*shape, -1, *values.shape[1:]), attrs
    return xr.Dataset(variables, coords_over(result, ["feature", "time"]), result.attrs).assign_coords(ensembles.coords)
