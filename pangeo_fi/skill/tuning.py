"""A search over forecasters and their settings (Appendix A of Ries et al. 2025)."""

import functools
import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import dask
import numpy as np
import xarray as xr
from dask.delayed import Delayed

from pangeo_fi.errors import InputError
from pangeo_fi.features.fields import Run, stack
from pangeo_fi.features.reductions import Reductions
from pangeo_fi.features.weights import Weights
from pangeo_fi.forecasters.base import Forecaster
from pangeo_fi.forecasters.stored import from_text
from pangeo_fi.importance.forecast_data import ForecastData, require_forecaster
from pangeo_fi.importance.persistence import with_verdict
from pangeo_fi.importance.scores import RunScores, inputs_of, target_of
from pangeo_fi.skill.grid import Grid, combinations, differences, identity
from pangeo_fi.skill.validation import for_training

_LONG_NAMES = {
    "rmse": "RMSE over the test period",
    "rmse_train": "RMSE over the training period",
    "rmse_persistence": "RMSE of persistence over the test period",
}

type _Group = dict[int, Forecaster]
"""Candidates that differ only in their ridge penalty and so share their predictors, by their place in the search."""


def tune(
    z: xr.Dataset | Reductions,
    esn: Forecaster | Sequence[Forecaster],
    grid: Grid,
    train_until: Any,
    weights: Weights = "area",
    *,
    anomalies: Mapping[str, Any] | None = None,
) -> xr.Dataset:
    """Score every combination of settings on the times after `train_until`, which nothing fitted has seen.

    Args:
        z: Anomalies, or raw fields if `anomalies` is given.
        esn: The forecaster, with the settings that are not searched. A list of forecasters is compared.
        grid: Values for any settings but the target, such as ``{"hidden": [25, 50]}``. Under "forecaster" it takes
            forecasters or the names "esn", "linear" and "regressor". Each takes the settings that it has.
        train_until: The last date of the training period, such as "1992-12".
        weights: The weights of the cells in the RMSE: "area", None or a DataArray.
        anomalies: Keywords of `anomalies`, such as ``{}``, to fit the climatology on the training period too.

    Returns:
        `rmse`, `rmse_persistence` and `beats_persistence` over the test period and `rmse_train`, each along `setting`,
        with run dimensions first. Each setting that varies is a coordinate along `setting`. `best` picks the winner,
        and the attribute `caution` tells if even that loses to persistence.
    """
    if isinstance(esn, list | tuple) and esn:
        grid = {"forecaster": esn, **(grid or {})}
        esn = esn[0]
    base = require_forecaster(esn)
    candidates = combinations(base, grid)
    data = search_data(z, base, candidates)
    (count,) = {data.training(train_until, candidate) for candidate in candidates}
    data = for_training(data, count, anomalies)

    by_weighting: dict[str, _Group] = defaultdict(dict)  # each needs EOFs of its own
    for at, candidate in enumerate(candidates):
        by_weighting[type(candidate.eof_weights).__name__][at] = candidate
    errors = np.empty((*data.sizes.values(), len(candidates), len(_LONG_NAMES)))
    for own in by_weighting.values():
        errors[..., list(own), :] = _search(data, own, count, weights)

    dims = (*data.sizes, "setting")
    varied, added = differences(base, candidates, grid)
    result = xr.Dataset({name: (dims, errors[..., at]) for at, name in enumerate(_LONG_NAMES)})
    result = result.assign_coords(setting=np.arange(len(candidates)))
    result = result.assign_coords({name: ("setting", _labels(values)) for name, values in varied.items()})
    result = _with_verdict_on_winner(result)
    if isinstance(base.eof_weights, xr.DataArray):
        result["custom_weights"] = base.eof_weights
    settings = {"modes": base.modes, "train_until": str(train_until), "weights": weights, "anomalies": anomalies}
    return data.labelled(result, None, _LONG_NAMES, **added, **settings).assign_attrs(candidates=json.dumps(varied))


def search_data(z: xr.Dataset | Reductions, base: Forecaster, candidates: Sequence[Forecaster]) -> ForecastData:
    """The variables of all candidates, each with the most modes that any takes: one set of EOFs serves them all."""
    reductions = Reductions.of(z)
    modes: dict[str, int] = {}
    for candidate in candidates:
        candidate.require_known_modes(list(map(str, reductions.z.data_vars)))
        for name in candidate.fields:
            modes[name] = max(modes.get(name, 0), candidate.modes_of(name))
    return ForecastData(reductions, base.replace(modes=modes), list(modes))


def best(scores: xr.Dataset, *, estimator: Any = None) -> Forecaster:
    """The forecaster with the lowest RMSE on the test period, averaged over the runs.

    Args:
        scores: The result of `tune`, or a selection from it.
        estimator: That of the winner, if it is a `Regressor` whose estimator is not scikit-learn's own.
    """
    if not isinstance(scores, xr.Dataset) or "candidates" not in scores.attrs:
        raise InputError("`best` takes the result of `tune`.")
    winner = _winner(scores)
    chosen = {name: values[winner] for name, values in json.loads(scores.attrs["candidates"]).items()}
    settings = json.loads(scores.attrs["settings"]) | chosen
    return from_text(json.dumps(settings), scores.get("custom_weights"), estimator)


def _winner(scores: xr.Dataset) -> int:
    rmse = scores["rmse"] if "setting" in scores.dims else scores["rmse"].expand_dims("setting")
    run_dims = [dim for dim in rmse.dims if dim != "setting"]
    return int(rmse.mean(run_dims).idxmin("setting"))


def _with_verdict_on_winner(scores: xr.Dataset) -> xr.Dataset:
    """`beats_persistence` for every setting, and a caution for the winner alone: a search expects some to lose."""
    winner = scores.isel(setting=_winner(scores))
    result = with_verdict(scores, scores["rmse"], scores["rmse_persistence"])
    result.attrs = with_verdict(winner, winner["rmse"], winner["rmse_persistence"]).attrs
    return result


def _labels(values: Sequence[Any]) -> list[Any]:
    """The values of one setting as a coordinate: all numbers, or else all text."""
    given = [value for value in values if value is not None]
    if given and all(isinstance(value, int | float) for value in given):
        return [np.nan if value is None else value for value in values]
    return [_label(value) for value in values]


def _label(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_label, value))
    if isinstance(value, dict):
        parts = ", ".join(f"{name}={_label(own)}" for name, own in value.items() if name != "class")
        return f"{value['class']}({parts})" if "class" in value else parts
    return "none" if value is None else str(value)


def _search(data: ForecastData, candidates: _Group, count: int, weights: Weights) -> np.ndarray:
    """The errors of candidates that weigh their EOFs alike, over (*runs, candidate, error)."""
    eof_weights = next(iter(candidates.values())).eof_weights
    data = ForecastData(data.reductions, data.forecaster.replace(eof_weights=eof_weights), list(data.fields))
    leads = sorted({candidate.lead for candidate in candidates.values()})
    statistics = data.overall_error(weights, leads)

    groups: dict[Any, _Group] = defaultdict(dict)
    for at, candidate in candidates.items():
        groups[identity(candidate, ridge=None)][at] = candidate.replace(eof_weights=None)
    tasks = min(data.threads_for_a_run(), len(groups))
    shares = [list(groups.values())[task::tasks] for task in range(tasks)]

    def build(run: Run) -> Delayed:
        scores = data.split(run, count, statistics)
        parts = [dask.delayed(functools.partial(tuning, share, count, leads))(scores) for share in shares]
        return dask.delayed(_in_order)(parts)

    each_run = data.reductions.map_runs(build, data.sizes, f"Tuning for {data.forecaster.target}")
    return stack(each_run, data.sizes)["errors"].values


def tuning(groups: Sequence[_Group], count: int, leads: list[int], run: RunScores | None) -> dict[int, list[float]]:
    """For each candidate, the RMSE over the test period, over the training period, and of persistence."""
    if run is None:
        return {}
    errors = {}
    for group in groups:
        shared = next(iter(group.values()))
        x, y = inputs_of(run, shared), target_of(run, shared)[:count]
        encoder, predictors = shared.encoder(x.shape[1]), None
        target = run[shared.target]
        persistence = target.persistence()[leads.index(shared.lead), count:]

        for at, candidate in group.items():
            unfitted = candidate.scaled_to(x[:count], y, encoder)
            predictors = predictors or unfitted.predictors(x[: -shared.lead])
            forecast = unfitted.refit(predictors, y, [shared.lead]).predict(predictors)
            rmse = target.error().rmse(forecast, shared.first)[:, 0]
            trained, tested = np.split(rmse, [count - shared.first])
            errors[at] = [np.sqrt(np.nanmean(period**2)) for period in (tested, trained, persistence)]
    return errors


def _in_order(parts: Sequence[Mapping[int, list[float]]]) -> xr.Dataset | None:
    errors = {at: values for part in parts for at, values in part.items()}
    if not errors:
        return None
    return xr.Dataset({"errors": (("setting", "error"), [errors[at] for at in sorted(errors)])})
