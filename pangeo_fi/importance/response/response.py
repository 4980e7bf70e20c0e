"""The response of the target to one input, in the target's own units: over time, by region and as a map."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from pangeo_fi.errors import InputError, unknown
from pangeo_fi.features import regions as region_forms
from pangeo_fi.features.anomalies import MARK
from pangeo_fi.features.anomalies import anomalies as anomalies_of
from pangeo_fi.features.ensembles import ensembles_of
from pangeo_fi.features.fields import Run, each_run, stack
from pangeo_fi.features.region_sums import RegionSums
from pangeo_fi.forecasters.base import Forecaster
from pangeo_fi.importance.forecast_data import ForecastData, require_forecaster
from pangeo_fi.importance.response.ensemble import Question, lazy_response
from pangeo_fi.importance.response.maps import response_maps
from pangeo_fi.importance.response.rollout import LEVEL
from pangeo_fi.inference.calendar import Calendar

INPUT_MODES = 20
"""The most that are used of each input."""
MOST_LAGS = 13
LEAST_TIMES = 20
"""That are left to fit on, once the lags, the annual cycle and the slow curves have taken theirs."""

_LONG_NAMES = {
    "response": "response, area mean",
    "lower": f"lower end of the {LEVEL:.0%} interval",
    "upper": f"upper end of the {LEVEL:.0%} interval",
    "response_by_region": "response by region",
    "lower_by_region": f"lower end of the {LEVEL:.0%} interval by region",
    "upper_by_region": f"upper end of the {LEVEL:.0%} interval by region",
    "response_map": "response by cell",
    "lower_map": f"lower end of the approximate {LEVEL:.0%} interval by cell",
    "upper_map": f"upper end of the approximate {LEVEL:.0%} interval by cell",
    "in_event": "the time is left out of the input's usual state",
    "within_step": "the variable responds within the time step",
}


def response(
    ds: xr.Dataset,
    model: Forecaster,
    to: str,
    *,
    regions: Any = None,
    anomalies: Mapping[str, Any] | None = None,
    within_step: Sequence[str] | None = None,
    members: str | None = None,
) -> xr.Dataset:
    """By how much an input changed the target: the target less what it would have been with no anomaly in that input.

    A linear autoregression is fitted to the EOF scores of the target and the inputs, and rolled forward with and
    without the anomalies of `to`. So the target's own memory, and the other inputs, carry the change on. It assumes
    that the link is linear and the same all year, and that whatever drives both `to` and the target is among the
    inputs. It does not test the link: `findings` does.

    Args:
        ds: Raw fields. The members of an ensemble share one fit, and each gets the response to its own input.
        model: It names the variables, and gives the modes, the lags and the seed. Its kind makes no difference.
        to: One of its inputs, other than the target.
        regions: Regions of the target, in any form that `stzfi` takes.
        anomalies: Keywords of `anomalies`. A `baseline` or a `period` sets the state of the input that counts as no
            anomaly. With neither, that is its climatology outside events such as eruptions.
        within_step: The variables that respond within one time step. By default, the other inputs that the lags show
            to follow `to`, and the target if the data are annual.
        members: The dimension or coordinate of the members, if it has no usual name.

    Returns:
        `response(time)`, the area mean, with `lower` and `upper`, its 90% interval at each time; `response_map`,
        `lower_map` and `upper_map`, as lazy arrays; with regions, `response_by_region`, `lower_by_region` and
        `upper_by_region`; `in_event(time)`; and `within_step(responding)`. Run dimensions come first.

    Examples:
        >>> model = pfi.Linear(target="T050", inputs=["TOTEXTTAU", "T050"])
        >>> pfi.response(ds, model, to="TOTEXTTAU").response.max()
    """
    keywords = dict(anomalies or {})
    data = ForecastData(_anomalies_in_own_units(ds, model, keywords), model)
    question = question_of(data, to, keywords, within_step)
    ensembles = ensembles_of(data.z, data.sizes, members)

    area = data.reductions.weights(model.target, "area")
    named = region_forms.of_target(data.target, regions, area)
    areas = region_forms.Regions([region_forms.everywhere(area)], [None]) + named
    statistics = {name: dict(own) for name, own in data.bases().items()}
    statistics[model.target]["means"] = RegionSums(areas.partitions, len(areas.labels), modes=False)

    def build(position: Run) -> Any:
        return lazy_response(question, [data.own(run, statistics) for run in ensembles[position["ensemble"]].runs])

    found = data.reductions.map_runs(build, {"ensemble": len(ensembles)}, f"Response of {model.target}")
    responses, loadings = {}, {}
    for ensemble, (of_members, shared_loadings) in zip(ensembles, found, strict=True):
        for run, of_member in zip(ensemble.runs, of_members, strict=True):
            position = tuple(run[dim] for dim in data.sizes)
            responses[position], loadings[position] = of_member, shared_loadings
    order = [tuple(run.values()) for run in each_run(data.sizes)]
    stacked = stack([responses[position] for position in order], data.sizes)

    result = _by_area(stacked, named, data.target).assign_coords(responding=[*question.others, model.target])
    cells = response_maps(stacked, [loadings[at] for at in order], data.target, area)
    if "region" in result.coords and "region" in cells.dims and not cells["region"].equals(result["region"]):
        cells = cells.rename(region="cell_region")
    result = result.assign(cells)
    settings = {"to": to, "regions": regions, "anomalies": keywords, "within_step": within_step, "members": members}
    return data.labelled(result, 0, _LONG_NAMES, **settings).assign_attrs(to=to)


def question_of(
    data: ForecastData, to: str, keywords: Mapping[str, Any], within_step: Sequence[str] | None
) -> Question:
    """The settings of the fit, checked against the metadata."""
    model = data.forecaster
    candidates = [name for name in model.inputs if name != model.target]
    if to == model.target:
        raise InputError(f"`to` is the target itself, {to}. Name the input whose effect on it you want.")
    if to not in candidates:
        raise unknown("input", to, candidates)
    others = tuple(name for name in candidates if name != to)

    calendar = Calendar.of(data.time)
    has_cycle = keywords.get("by", "month") is not None
    cycle = calendar.cycles() if has_cycle else np.ones((calendar.length, 1))
    lags = np.unique([1, *range(model.lead, model.first + 1, model.lag_step)])
    if len(lags) > MOST_LAGS:
        raise InputError(f"A response takes at most {MOST_LAGS} lags, not {len(lags)}. Lower `lags`.")
    needed = model.first + cycle.shape[1] + LEAST_TIMES
    if len(data.time) < needed:
        raise InputError(f"The series is too short for a response: it has {len(data.time)} times, and needs {needed}.")

    at_once = {model.target: calendar.steps_per_year <= 1}  # the air answers a forcing well within a year
    if within_step is not None:
        given = [within_step] if isinstance(within_step, str) else list(within_step)
        at_once = {name: name in given for name in (*others, model.target)}
        for name in given:
            if name not in at_once:
                raise unknown("variable for `within_step`", name, at_once)

    modes = {name: min(model.modes_of(name), INPUT_MODES) for name in candidates}
    return Question(
        target=model.target,
        input=to,
        others=others,
        modes=modes | {model.target: model.modes_of(model.target)},
        lags=lags,
        cycle=cycle,
        trend=calendar.trend(),
        find_reference=keywords.get("baseline") is None and keywords.get("period") is None,
        at_once=at_once,
        seed=model.seed,
    )


def _anomalies_in_own_units(ds: xr.Dataset, model: Forecaster, keywords: Mapping[str, Any]) -> xr.Dataset:
    if not isinstance(ds, xr.Dataset):
        raise InputError(f"A response needs a Dataset of raw fields, not a {type(ds).__name__}.")
    for name in require_forecaster(model).fields:
        if name not in ds.data_vars:
            raise unknown("variable", name, ds.data_vars)
        if str(ds[name].attrs.get(MARK)).startswith("standardized"):
            raise InputError(f"{name} is standardized, so it has lost its units. Pass the raw fields.")
    if keywords.get("standardize"):
        raise InputError("A response is in the target's own units, so its anomalies cannot be standardized.")
    return ds.assign(anomalies_of(ds[list(model.fields)], **{**keywords, "standardize": False}))


def _by_area(stacked: xr.Dataset, named: region_forms.Regions, target: xr.DataArray) -> xr.Dataset:
    """Split the dimension `area` into the whole of the target and its regions."""
    result = xr.Dataset({name: stacked[name].assign_attrs(units="1") for name in ("in_event", "within_step")})
    for name in ("response", "lower", "upper"):
        result[name] = stacked[name].isel(area=0)
        if named.labels:
            result[f"{name}_by_region"] = stacked[name].isel(area=slice(1, None)).rename(area="region")
    if not named.labels:
        return result
    for number, label in enumerate(named.labels):
        if named.chosen and result["response_by_region"].isel(region=number).isnull().all():
            raise region_forms.empty(label, target)
    return result.assign_coords(region=named.labels)
