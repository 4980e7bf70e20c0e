"""What a result shows once every input, lead, time and member has been allowed for."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import xarray as xr
from scipy import stats

from pangeo_fi.errors import InputError
from pangeo_fi.features.fields import coords_over
from pangeo_fi.inference.calendar import SEASONS, Calendar
from pangeo_fi.inference.counterfactual import Counterfactual
from pangeo_fi.inference.dating import Contributions
from pangeo_fi.inference.ensembles import Ensembles
from pangeo_fi.inference.link.copies import DRAWS
from pangeo_fi.inference.significance import pooled, step_down

_PLACES = ("lat", "region")

# Each variable's dimensions after `feature`, its value where nothing was found or tested, and its long name.
_VARIABLES: dict[str, tuple[tuple[str, ...], Any, str]] = {
    "importance": (("time",), np.nan, "importance (rise in RMSE), mean of the members"),
    "p_overall": ((), np.nan, "p-value of the link, adjusted for all inputs, leads and ensembles"),
    "informative": ((), False, "the input informs the target"),
    "own_past": ((), False, "the feature holds the target's own past"),
    "coincides": ((), False, "one event in the input coincides with a departure of the target"),
    "shared_trend": ((), False, "the input and the target share a trend"),
    "gain": ((), np.nan, "share of the target's variance that only this input explains"),
    "sign": ((), 0, "sign of the link between the area means, or 0 if it is unclear"),
    "q_value": (("time",), np.nan, "p-value of the link at this time, adjusted for all times"),
    "significant": (("time",), False, "the link acted at this time"),
    "coincident": (("time",), False, "the time of the event that coincides"),
    "significant_by_season": (("season",), False, "the link acts in this season"),
    "gain_by_season": (("season",), np.nan, "share of the season's variance that only this input explains"),
    "significant_by_lat": (("lat",), False, "the target feels the link in this band"),
    "significant_by_region": (("region",), False, "the target feels the link in this region"),
    "difference": (("time",), np.nan, "importance less that in the counterfactual"),
    "p_paired": (("time",), np.nan, "p-value of forced against counterfactual members"),
}


def findings(
    result: xr.Dataset,
    counterfactual: xr.Dataset | None = None,
    level: float = 0.05,
    *,
    members: str | None = None,
    alongside: Iterable[xr.Dataset] = (),
) -> xr.Dataset:
    """Which inputs inform the target, when and where, with the chance of any false link held to `level`.

    An input informs the target if its past tells of the target beyond the target's own past, the other inputs' past
    and any slow change that they share. The evidence is gathered with each run, and does not depend on the forecaster
    or its surrogates. Members are pooled, and all inputs, leads and ensembles are tested together. Times, seasons,
    latitudes and regions are then named for the links that pass.

    Args:
        result: From `stzfi` or `pathway`. Select some of its regions, latitudes or times to test only those.
        counterfactual: The same analysis of the runs without the forcing. A time must then also be more important in
            the forced runs, by a t-test that pairs members of the same label.
        level: The chance of calling any idle input informative. It is 0.005 or more.
        members: The dimension or coordinate of the members, if it has no usual name such as "member" or "member_id".
            Runs that differ in anything else, such as the model or the size of an eruption, are tested apart.
        alongside: Other results to share the level with, such as the other analyses of a study.

    Returns:
        Over `feature`: `informative`, `p_overall`, `gain`, `sign`, `own_past`, `coincides` and `shared_trend`. Over
        (feature, time): `significant`, `q_value`, `coincident` and the mean `importance`, and with a counterfactual
        `difference` and `p_paired`. Where they apply: `significant_by_season`, `gain_by_season`, `significant_by_lat`
        and `significant_by_region`. The number of `members`. Run dimensions other than members, and `lead`, come first.
    """
    if not 1 / (1 + DRAWS) <= level < 1:
        raise InputError(f"The level must lie between {1 / (1 + DRAWS)} and 1, such as 0.05, not {level}.")
    ensembles = Ensembles(_with_evidence(result), members)
    family = [ensembles]
    for other in alongside:
        other = _with_evidence(other, "link_strength", "link_strength_moved", "link_own_past")
        family.append(Ensembles(other, members if members in (*other.coords, *other.dims) else None))
    calm = None if counterfactual is None else Counterfactual(ensembles, _whole(counterfactual), members)

    p_link = _joint_p_values(family, "link_strength")
    p_moved = _joint_p_values(family, "link_strength_moved")
    verdicts = _Verdicts(ensembles, level, calm)
    for at in range(len(ensembles)):
        if ensembles.count(at):
            verdicts.judge(at, p_link[at], p_moved[at])
    return verdicts.labelled().assign_attrs(level=level, draws=DRAWS)


def _whole(result: xr.Dataset) -> xr.Dataset:
    if not isinstance(result, xr.Dataset) or "importance" not in result:
        raise InputError("Findings need the whole Dataset that `stzfi` or `pathway` returned.")
    for dim in ("feature", "time"):
        if not result["importance"].sizes.get(dim):
            raise InputError(f"The result has no {dim!r} dimension left. Select with a list: sel({dim}=[...]).")
    return result


def _with_evidence(result: xr.Dataset, *names: str) -> xr.Dataset:
    """The variables that the tests need, or only the `names` among them, read once."""
    if not {"link_strength", "link_time_count"} <= set(_whole(result)):
        raise InputError(
            "This result holds no evidence to test its links by: it is from an earlier release, or has lost its "
            "`link_` variables. Run `stzfi` again."
        )
    every = [
        str(name) for name in result if str(name).startswith("link_") or name in ("null_mean", "beats_persistence")
    ]
    return result[["importance", *(names or every)]].load()


def _joint_p_values(family: list[Ensembles], name: str) -> np.ndarray:
    """Over (ensemble, feature) of the first result, adjusted for all the results.

    A target's own past is no link, so those features share a level of their own. An input that has no event to move
    gets no p-value from moving it, but still takes its share of the level.
    """
    scores, stand_ins, own_past = [], [], []
    for ensembles in family:
        count = ensembles.result.sizes["feature"]
        for at in range(len(ensembles)):
            if not ensembles.count(at):
                scores += [np.full(1 + DRAWS, np.nan)] * count
                stand_ins += scores[-count:]
                own_past += [False] * count
                continue
            scores += map(_pooled_over_tested, ensembles.values(at, name).swapaxes(0, 1))
            stand_ins += map(_pooled_over_tested, ensembles.values(at, "link_strength").swapaxes(0, 1))
            own_past += (ensembles.values(at, "link_own_past")[0] > 0).tolist()

    has_own = np.isfinite(np.array(scores)).all(1)
    competing = np.where(has_own[:, None], scores, stand_ins)
    p = np.empty(len(scores))
    for kind in (np.array(own_past), ~np.array(own_past)):
        p[kind] = step_down(competing[kind])
    p[~has_own] = np.nan
    shape = len(family[0]), family[0].result.sizes["feature"]
    return p[: np.prod(shape)].reshape(shape)


def _pooled_over_tested(draws: np.ndarray) -> np.ndarray:
    """`pooled`, over the members that have the draws."""
    tested = np.isfinite(draws).reshape(len(draws), -1).all(1)
    return pooled(draws[tested]) if tested.any() else np.full(draws.shape[1:], np.nan)


class _Verdicts:
    """Fills in the variables of the findings, each over (ensemble, feature, ...)."""

    def __init__(self, ensembles: Ensembles, level: float, calm: Counterfactual | None) -> None:
        self.ensembles, self.result, self.calm = ensembles, ensembles.result, calm
        self.level = level + 1e-12
        self.places = [dim for dim in _PLACES if f"link_by_{dim}" in self.result]
        self.selected = [dim for dim in ("time", *self.places) if self._is_selection(dim)]

        sizes = {dim: self.result.sizes.get(dim, 1) for dim in ("time", *self.places)}
        if "link_by_season" in self.result:
            sizes["season"] = len(SEASONS)
            self.season = Calendar.of(self.result["time"].values).season
        self.found = {
            name: np.full((len(ensembles), self.result.sizes["feature"], *(sizes[dim] for dim in dims)), nothing)
            for name, (dims, nothing, _) in _VARIABLES.items()
            if sizes.keys() >= set(dims) and (calm is not None or name not in ("difference", "p_paired"))
        }

    def _is_selection(self, dim: str) -> bool:
        """Whether the user kept only some of the times, bands or regions."""
        return bool(dim not in self.result.dims or (self.result[f"link_{dim}_count"] > self.result.sizes[dim]).any())

    def judge(self, at: int, p_link: np.ndarray, p_moved: np.ndarray) -> None:
        """All features of one ensemble."""
        names = [str(name) for name in self.result if str(name).startswith("link_")]
        evidence = {name: self.ensembles.values(at, name) for name in names}
        found = {name: values[at] for name, values in self.found.items()}
        found["importance"][:] = self.ensembles.values(at, "importance").mean(0)
        found["own_past"][:] = evidence["link_own_past"][0] > 0
        found["shared_trend"][:] = (evidence["link_shared_trend"] > 0).mean(0) > 0.5
        if self.calm is not None:
            found["difference"][:], found["p_paired"][:] = self.calm.compared(at)

        for feature, p in enumerate(p_link):
            if np.isnan(p):
                continue
            verdict = {"p_overall": p, "q_value": 1.0, "gain": 0.0, "gain_by_season": 0.0}
            one = {name: values[:, feature] for name, values in evidence.items()}
            if found["own_past"][feature] and p <= self.level:
                verdict |= {"informative": True, "gain": _share(one["link_gain"]), "gain_by_season": np.nan}
            elif np.fmin(p, p_moved[feature]) <= self.level:
                p_paired = found["p_paired"][feature] if self.calm is not None else None
                verdict |= self._link(one, p, p_moved[feature], p_paired)
            for name in verdict.keys() & found.keys():
                found[name][feature] = verdict[name]

    def _link(
        self, evidence: dict[str, np.ndarray], p: float, p_moved: float, p_paired: np.ndarray | None
    ) -> dict[str, Any]:
        """When and where a link shows that passed, or that did so only among copies whose event was moved."""
        contributions = Contributions.of(
            evidence["link_contribution"], evidence["link_variance"], evidence["link_event"]
        )
        q, p_best_stretch = contributions.q_values(self.level)
        p_where = {"time": np.array(p_best_stretch)}
        for dim in ("season", *self.places):
            if f"link_by_{dim}" in evidence:
                scores = _pooled_over_tested(evidence[f"link_by_{dim}"])
                p_where[dim] = step_down(scores.reshape(1 + DRAWS, -1).T)
        p_selection = max((float(np.nan_to_num(p_where[dim], nan=1).min()) for dim in self.selected), default=0)

        if p_paired is not None and np.isfinite(p_paired).any():
            q_paired = np.ones_like(q)
            compared = np.isfinite(p_paired)
            q_paired[compared] = stats.false_discovery_control(p_paired[compared])
            q = np.maximum(q, q_paired)
            if p > self.level and (q <= self.level).any():  # the counterfactual shows that it is no coincidence
                p = p_moved
        if p_selection > self.level:
            return {"p_overall": max(p, p_selection)}

        verdict: dict[str, Any] = {"p_overall": max(p, p_selection), "gain": np.nan, "gain_by_season": np.nan}
        if not self.selected:  # the gain and the sign are those of the whole target, over the whole record
            verdict["gain"] = _share(evidence["link_gain"])
            if "season" in p_where:
                verdict["gain_by_season"] = _share(evidence["link_gain_by_season"])
        if p > self.level:
            return verdict | {"coincides": True, "coincident": contributions.strongest_event()}

        if "time" not in self.selected:
            verdict |= {f"significant_by_{dim}": values <= self.level for dim, values in p_where.items()}
        if "season" in p_where and self.season is not None and contributions.seasons_differ(self.season):
            q = np.fmax(q, p_where["season"][self.season])
        q = np.maximum(q, verdict["p_overall"])
        sign = 0 if self.selected else self._sign(evidence["link_sign"])
        return verdict | {"informative": True, "q_value": q, "significant": q <= self.level, "sign": sign}

    def _sign(self, draws: np.ndarray) -> int:
        for sign in (1, -1):
            (p,) = step_down(_pooled_over_tested(sign * draws)[None])
            if 2 * p <= self.level:
                return sign
        return 0

    def labelled(self) -> xr.Dataset:
        ensembles, result = self.ensembles, self.result
        runs, shape = tuple(ensembles.sizes), tuple(ensembles.sizes.values())
        counts = np.reshape([ensembles.count(at) for at in range(len(ensembles))], shape)
        variables: dict[str, Any] = {"members": (runs, counts, {"long_name": "members that were pooled"})}
        if "beats_persistence" in result:
            beats = [
                not ensembles.count(at) or ensembles.values(at, "beats_persistence").mean() >= 0.5
                for at in range(len(ensembles))
            ]
            long_name = "the forecaster beats persistence on held-out times, in at least half of the members"
            variables["beats_persistence"] = runs, np.reshape(beats, shape), {"long_name": long_name}

        for name, values in self.found.items():
            dims, _, long_name = _VARIABLES[name]
            units = result["importance"].attrs.get("units", "") if name in ("importance", "difference") else "1"
            variable = xr.Variable((*runs, "feature", *dims), values.reshape(*shape, *values.shape[1:]))
            variable.attrs = {"long_name": long_name, "units": units}
            variables[name] = variable.squeeze([dim for dim in self.places if dim in dims and dim not in result.dims])

        found = xr.Dataset(variables, coords_over(result, ["feature", "time", *self.places]), result.attrs)
        if "season" in found.dims:
            found = found.assign_coords(season=list(SEASONS))
        return found.assign_coords(ensembles.coords).assign_attrs(selected=" ".join(self.selected))


def _share(gains: np.ndarray) -> np.ndarray:
    """The members' mean of a share of variance that is net of chance, and so may have come out below zero."""
    return np.clip(np.nan_to_num(gains).mean(0), 0, 1)
