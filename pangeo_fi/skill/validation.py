"""How well a forecaster does on times and members that it was not fitted on (Appendix B of Ries et al. 2025)."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import dask
import numpy as np
import xarray as xr
from dask.delayed import Delayed

from pangeo_fi.data.cf.labels import MEMBER
from pangeo_fi.errors import InputError
from pangeo_fi.features.fields import Run, stack
from pangeo_fi.features.members import member_dim
from pangeo_fi.features.reductions import Reductions
from pangeo_fi.features.replicates import replicate_rmse
from pangeo_fi.features.weights import Weights
from pangeo_fi.forecasters.base import Forecaster
from pangeo_fi.forecasters.fitted import Fitted
from pangeo_fi.importance.forecast_data import ForecastData
from pangeo_fi.importance.persistence import with_verdict
from pangeo_fi.importance.scores import RunScores, coverage_of, inputs_of, target_of

_LONG_NAMES = {
    "rmse_replicate": "RMSE of another member as the forecast",
    "forecast_mean": "mean of the forecast over the cells",
    "observed_mean": "mean of the target over the cells",
}


def cross_validate(
    z: xr.Dataset | Reductions,
    esn: Forecaster,
    train_until: Sequence[Any],
    weights: Weights = "area",
    *,
    anomalies: Mapping[str, Any] | None = None,
) -> xr.Dataset:
    """Fit on the times up to each date, and forecast all times. The EOFs, scaling and readout see no later time.

    Args:
        z: Anomalies, or raw fields if `anomalies` is given.
        esn: The target, the inputs and the forecaster: an `ESN`, a `Linear` or a `Regressor`.
        train_until: The last date of each training period, such as "1992-12".
        weights: The weights of the cells in the RMSE: "area", None or a DataArray.
        anomalies: Keywords of `anomalies`, such as ``{}``, to fit the climatology on the training period too.

    Returns:
        `rmse`, `rmse_persistence` and `rmse_climatology` over (split, time), and `rmse_replicate` where there are
        members: the mean error of the other members as forecasts. `tested` marks the times after each training period.
        `forecast_mean` and `observed_mean` are means over the cells. `beats_persistence(split)` compares the mean
        errors of the tested times, and the attribute `caution` tells where it is false.
    """
    dates = [train_until] if np.ndim(train_until) == 0 else list(train_until)
    if not dates:
        raise InputError('`train_until` is empty. Give one date or more, such as ["1992-12"].')
    given = ForecastData(z, esn)
    counts = [given.training(date) for date in dates]
    anomalies_by_split = [for_training(given, count, anomalies) for count in counts]
    splits = [_skill_after(data, count, weights) for data, count in zip(anomalies_by_split, counts, strict=True)]

    result = stack([split.drop_dims("input") for split in splits], {"split": len(dates)})
    result = result.transpose(..., "split", "time").merge(splits[0].drop_dims("time"))
    is_tested = np.arange(esn.first, len(given.time)) >= np.array(counts)[:, None]
    result = result.assign(tested=(("split", "time"), is_tested)).assign_coords(split=[str(date) for date in dates])
    held_out = result[["rmse", "rmse_persistence"]].where(result["tested"]).mean("time")
    result = with_verdict(result, held_out["rmse"], held_out["rmse_persistence"])
    return anomalies_by_split[0].labelled(result, esn.first, _LONG_NAMES, weights=weights, anomalies=anomalies)


def for_training(data: ForecastData, count: int, anomalies: Mapping[str, Any] | None) -> ForecastData:
    """The data as they are or, from raw fields, with a climatology that sees only the first `count` times."""
    if anomalies is None:
        return data
    names = list(data.fields)
    return ForecastData(data.reductions.trained_until(count, names, anomalies), data.forecaster, names)


def _skill_after(data: ForecastData, count: int, weights: Weights) -> xr.Dataset:
    """The errors at all times of a forecaster that is fitted on the first `count`."""
    forecaster = data.forecaster
    statistics = data.overall_error(weights, [forecaster.lead])
    score = dask.delayed(functools.partial(_fit_and_score, forecaster, count))

    def build(run: Run) -> Delayed:
        return score(data.split(run, count, statistics))

    result = stack(data.reductions.map_runs(build, data.sizes, f"Skill for {forecaster.target}"), data.sizes)
    for dim in MEMBER:
        if data.target.sizes.get(dim, 0) > 1:
            pairs = xr.DataArray(_replicates(data, dim, weights))
            result["rmse_replicate"] = pairs.mean("train").rename(test=dim)
    return result


def hold_out(z: xr.Dataset | Reductions, esn: Forecaster, weights: Weights = "area") -> xr.Dataset:
    """Fit the EOFs and the forecaster on each member, and forecast every other.

    Returns:
        `rmse` over (train, test, time), which is NaN where they are the same member; `rmse_replicate`, the error of
        the training member itself as the forecast; `rmse_persistence` and `rmse_climatology` over (test, time); and
        `beats_persistence(test)`, with the attribute `caution` where it is false.
    """
    data = ForecastData(z, esn)
    esn.require_length(len(data.time))
    dim = member_dim(data.sizes, "`hold_out`")
    if dim not in data.target.dims:
        raise InputError(f"The target {esn.target} has no members along {dim!r} to hold out.")
    members = data.sizes[dim]
    statistics = data.overall_error(weights, [esn.lead])
    score = dask.delayed(functools.partial(_fit_and_score_others, esn))

    def build(run: Run) -> Delayed:
        training, bases, input_sizes = data.training_run(run)
        tests = [data.projected({**run, dim: test}, bases, input_sizes, statistics) for test in range(members)]
        return score(training, tests)

    members_last = {name: size for name, size in data.sizes.items() if name != dim} | {dim: members}
    pairs = stack(data.reductions.map_runs(build, members_last, f"Hold-out for {esn.target}"), members_last)
    pairs = pairs.rename({dim: "train"})

    result = pairs.drop_dims(["test", "time"]).rename(train="test")
    is_another = xr.Variable(("train", "test"), ~np.eye(members, dtype=bool))
    result["rmse"] = pairs["rmse"].where(is_another)
    for name in ("rmse_persistence", "rmse_climatology"):
        result[name] = pairs[name].mean("train")  # the same for every member that is there to train on
    result["rmse_replicate"] = _replicates(data, dim, weights)
    result = with_verdict(result, result["rmse"].mean(["train", "time"]), result["rmse_persistence"].mean("time"))
    labels = data.z[dim].values
    return data.labelled(result.assign_coords(train=labels, test=labels), esn.first, _LONG_NAMES, weights=weights)


def _replicates(data: ForecastData, dim: str, weights: Weights) -> xr.Variable:
    target = data.forecaster.target
    pairs = replicate_rmse(data.fields[target], dim, data.reductions.weights(target, weights))
    return pairs[..., data.forecaster.first :]


def _fit_and_score(forecaster: Forecaster, count: int, run: RunScores | None) -> xr.Dataset | None:
    if run is None:
        return None
    fitted = forecaster.fit(inputs_of(run, forecaster)[:count], target_of(run, forecaster)[:count])
    return _errors(forecaster, fitted, run).assign(coverage_of(run))


def _fit_and_score_others(
    forecaster: Forecaster, training: RunScores | None, tests: Sequence[RunScores | None]
) -> xr.Dataset | None:
    if training is None:
        return None
    fitted = forecaster.fit(inputs_of(training, forecaster), target_of(training, forecaster))
    errors = [None if test is None else _errors(forecaster, fitted, test) for test in tests]
    return stack(errors, {"test": len(tests)}).assign(coverage_of(training))


def _errors(forecaster: Forecaster, fitted: Fitted, run: RunScores) -> xr.Dataset:
    """Those of the forecasts of one run, and of forecasts that need no fit."""
    first, target = forecaster.first, run[forecaster.target]
    forecast = fitted.predict(inputs_of(run, forecaster)[: -forecaster.lead])
    error = target.error()
    forecast_mean, observed_mean = error.means(forecast, first)
    series = {
        "rmse": error.rmse(forecast, first)[:, 0],
        "rmse_persistence": target.persistence()[0, first:],
        "rmse_climatology": error.rmse_of_zero()[first:, 0],
        "forecast_mean": forecast_mean[:, 0],
        "observed_mean": observed_mean[:, 0],
    }
    return xr.Dataset({name: ("time", values) for name, values in series.items()})
