"""How well the network forecasts times and members that it was not fitted on (Appendix B of Ries et al. 2025)."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from pangeo_fi.data.cf.labels import MEMBER
from pangeo_fi.errors import InputError
from pangeo_fi.features.eofs import over_runs
from pangeo_fi.features.fields import Run, stack
from pangeo_fi.features.members import member_dim
from pangeo_fi.features.reductions import Reductions
from pangeo_fi.features.replicates import replicate_rmse
from pangeo_fi.features.weights import Weights
from pangeo_fi.importance.esn import ESN, require_length
from pangeo_fi.importance.forecast_data import ForecastData, Series, bases_of, fitted, inputs_of
from pangeo_fi.importance.stzfi import SKILL

_NAMES = SKILL | {
    "rmse_replicate": "RMSE of another member as the forecast",
    "forecast_mean": "mean of the forecast over the cells",
    "observed_mean": "mean of the target over the cells",
}


def cross_validate(
    z: xr.Dataset | Reductions,
    esn: ESN,
    train_until: Sequence[Any],
    weights: Weights = "area",
    *,
    anomalies: Mapping[str, Any] | None = None,
) -> xr.Dataset:
    """Fit on the times up to each date, and forecast all times. The EOFs, scaling and readout see no later time.

    Args:
        z: Anomalies, or raw fields if `anomalies` is given.
        esn: The target, the inputs and the network.
        train_until: The last date of each training period, such as "1992-12".
        weights: The weights of the cells in the RMSE: "area", None or a DataArray.
        anomalies: Keywords of `anomalies`, such as ``{}``, to fit the climatology on the training period too.

    Returns:
        `rmse`, `rmse_persistence` and `rmse_climatology` over (split, time), and `rmse_replicate` where there are
        members: the mean error of the other members as forecasts. `tested` marks the times after each training period.
        `forecast_mean` and `observed_mean` are means over the cells.
    """
    dates = [train_until] if np.ndim(train_until) == 0 else list(train_until)
    if not dates:
        raise InputError('`train_until` is empty. Give one date or more, such as ["1992-12"].')
    whole = ForecastData(z, esn)
    counts = [whole.training(date) for date in dates]
    sources = [for_training(whole, count, anomalies) for count in counts]
    splits = [_split(source, count, weights) for source, count in zip(sources, counts, strict=True)]
    result = stack(splits, {"split": len(dates)}).transpose(..., "split", "time")
    result["tested"] = (("split", "time"), np.arange(esn.first, len(whole.time)) >= np.array(counts)[:, None])
    result = result.assign_coords(split=[str(date) for date in dates])
    return sources[0].labelled(result, esn.first, _NAMES, weights=weights, anomalies=anomalies)


def for_training(source: ForecastData, count: int, anomalies: Mapping[str, Any] | None) -> ForecastData:
    """The source as it is or, from raw fields, with a climatology that sees only the first `count` times."""
    if anomalies is None:
        return source
    names = list(source.fields)
    return ForecastData(source.reductions.trained_until(count, names, anomalies), source.esn, names)


def _split(source: ForecastData, count: int, weights: Weights) -> xr.Dataset:
    extras = source.overall(weights, source.esn.lead)

    def one(run: Run) -> xr.Dataset:
        train, whole = source.split(run, count, extras)
        return _skill(source.esn, train)(whole)

    result = stack(over_runs(one, source.sizes, f"Skill for {source.esn.target}"), source.sizes)
    for dim in (dim for dim in MEMBER if source.target.sizes.get(dim, 0) > 1):
        pairs = _replicates(source, dim, weights)
        result["rmse_replicate"] = xr.DataArray(pairs).mean("train").rename(test=dim)
    return result


def hold_out(z: xr.Dataset | Reductions, esn: ESN, weights: Weights = "area") -> xr.Dataset:
    """Fit the EOFs and the network on each member, and forecast every other.

    Returns:
        `rmse` over (train, test, time), which is NaN where they are the same member; `rmse_replicate`, the error of
        the training member itself as the forecast; and `rmse_persistence` and `rmse_climatology` over (test, time).
    """
    source = ForecastData(z, esn)
    require_length(len(source.time), esn)
    dim, extras = member_dim(source.sizes, "`hold_out`"), source.overall(weights, esn.lead)
    if dim not in source.target.dims:
        raise InputError(f"The target {esn.target} has no members along {dim!r} to hold out.")
    others = {name: size for name, size in source.sizes.items() if name != dim}
    members = source.sizes[dim]

    def one(run: Run) -> xr.Dataset:
        train = source.basis(run)
        skill, bases = _skill(esn, train), bases_of(train)
        tests = [skill(source.projected({**run, dim: test}, bases, extras)) for test in range(members)]
        return stack(tests, {"test": members})[list(SKILL)]

    sizes = {**others, dim: members}
    result = stack(over_runs(one, sizes, f"Hold-out for {esn.target}"), sizes)
    result = result.isel({dim: 0}).assign(rmse=result["rmse"].rename({dim: "train"}))
    result["rmse"] = result["rmse"].where(xr.Variable(("train", "test"), ~np.eye(members, dtype=bool)))
    result["rmse_replicate"] = _replicates(source, dim, weights)
    labels = source.z[dim].values
    return source.labelled(result.assign_coords(train=labels, test=labels), esn.first, _NAMES, weights=weights)


def _replicates(source: ForecastData, dim: str, weights: Weights) -> xr.Variable:
    target = source.esn.target
    pairs = replicate_rmse(source.fields[target], dim, source.reductions.weights(target, weights))
    return pairs[..., source.esn.first :]


def _skill(esn: ESN, train: Series) -> Callable[[Series], xr.Dataset]:
    """Fit the network, and give the function that scores a series with it."""
    network, readout = fitted(esn, train)

    def score(series: Series) -> xr.Dataset:
        target = series[esn.target]
        forecast = network.forecast(network.states(inputs_of(series, esn)[: -esn.lead]), readout)
        error = target.error()
        forecast_mean, observed_mean = error.means(forecast, esn.first)
        values = {
            "rmse": error.rmse(forecast, esn.first),
            "rmse_persistence": np.sqrt(target.extras[0]["persistence"].values[esn.first :]),
            "rmse_climatology": error.rmse_of_zero()[esn.first :],
            "forecast_mean": forecast_mean,
            "observed_mean": observed_mean,
        }
        return xr.Dataset({name: ("time", value.ravel()) for name, value in values.items()})

    return score
