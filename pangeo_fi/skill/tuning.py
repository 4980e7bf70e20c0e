"""A search over settings of the network (Appendix A of Ries et al. 2025)."""

import itertools
import json
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from pangeo_fi.cluster.tasks import map_tasks
from pangeo_fi.errors import InputError, unknown
from pangeo_fi.features.eofs import over_runs
from pangeo_fi.features.error_sums import ErrorSums
from pangeo_fi.features.fields import Run, stack
from pangeo_fi.features.reductions import Reductions
from pangeo_fi.features.weights import Weights
from pangeo_fi.importance.esn import ESN, as_text, from_text
from pangeo_fi.importance.forecast_data import ForecastData, inputs_of, network_for
from pangeo_fi.skill.validation import for_training

_MOST_SETTINGS = 10_000
_NAMES = {"rmse": "RMSE over the test period", "rmse_train": "RMSE over the training period"}


def tune(
    z: xr.Dataset | Reductions,
    esn: ESN,
    grid: Mapping[str, Sequence[Any]],
    train_until: Any,
    weights: Weights = "area",
    *,
    anomalies: Mapping[str, Any] | None = None,
) -> xr.Dataset:
    """Score every combination of settings on the times after `train_until`, which nothing fitted has seen.

    Args:
        z: Anomalies, or raw fields if `anomalies` is given.
        esn: The settings that are not searched.
        grid: Values for any settings of the network but its target, such as ``{"hidden": [25, 50]}``.
        train_until: The last date of the training period, such as "1992-12".
        weights: The weights of the cells in the RMSE: "area", None or a DataArray.
        anomalies: Keywords of `anomalies`, such as ``{}``, to fit the climatology on the training period too.

    Returns:
        `rmse(setting)` over the test period and `rmse_train(setting)`, with run dimensions first. Each setting that was
        searched is a coordinate along `setting`. `best` picks the winner.
    """
    candidates = combinations(esn, grid)
    names = list(dict.fromkeys(name for candidate in candidates for name in candidate.fields))
    widest = esn.replace(modes=max(candidate.modes for candidate in candidates))
    whole = ForecastData(z, widest, names)
    (count,) = {whole.training(train_until, candidate) for candidate in candidates}
    whole = for_training(whole, count, anomalies)

    # One set of EOFs serves every number of modes, and one set of states every ridge penalty.
    searches: dict[Any, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for at, candidate in enumerate(candidates):
        weighting = (
            id(candidate.eof_weights) if isinstance(candidate.eof_weights, xr.DataArray) else candidate.eof_weights
        )
        searches[weighting][as_text(candidate, ridge=None)].append(at)
    scores = np.empty((*whole.sizes.values(), len(candidates), 2))
    for search in searches.values():
        jobs = [
            (candidates[group[0]].replace(eof_weights=None), [candidates[at].ridge for at in group])
            for group in search.values()
        ]
        order = [at for group in search.values() for at in group]
        source = ForecastData(whole.reductions, widest.replace(eof_weights=candidates[order[0]].eof_weights), names)
        scores[..., order, :] = _search(source, jobs, count, weights)

    dims = (*whole.sizes, "setting")
    result = xr.Dataset(
        {"rmse": (dims, scores[..., 1]), "rmse_train": (dims, scores[..., 0])},
        {"setting": np.arange(len(candidates))}
        | {name: ("setting", [_label(json.loads(as_text(c))[name]) for c in candidates]) for name in grid},
    )
    if isinstance(esn.eof_weights, xr.DataArray):
        result["custom_weights"] = esn.eof_weights
    values = {name: [json.loads(as_text(candidate))[name] for candidate in candidates] for name in grid}
    result = whole.labelled(
        result, None, _NAMES, modes=esn.modes, train_until=str(train_until), weights=weights, anomalies=anomalies
    )
    return result.assign_attrs(candidates=json.dumps(values))


def combinations(esn: ESN, grid: Mapping[str, Sequence[Any]]) -> list[ESN]:
    """The distinct settings of a grid, each checked."""
    if not isinstance(grid, Mapping) or not grid:
        raise InputError('The grid is empty. Give values for one setting or more, such as {"ridge": [0.5, 5]}.')
    for name, values in grid.items():
        if name not in ESN.model_fields or name == "target":
            raise unknown("setting to tune", name, ESN.model_fields.keys() - {"target"})
        if isinstance(values, str) or not hasattr(values, "__len__") or not len(values):
            raise InputError(f"The grid is empty or not a list for {name!r}: {values!r}. Give one value or more.")
        if name == "eof_weights" and any(isinstance(value, xr.DataArray) for value in values):
            raise InputError(
                "A grid takes 'area' or None for `eof_weights`. Put an array of weights in the ESN itself."
            )
    if (total := math.prod(map(len, grid.values()))) > _MOST_SETTINGS:
        raise InputError(f"The grid has {total:,} settings, and the limit is {_MOST_SETTINGS:,}. Search it in stages.")
    every = (esn.replace(**dict(zip(grid, values, strict=True))) for values in itertools.product(*grid.values()))
    return list({as_text(candidate): candidate for candidate in every}.values())


def _label(value: Any) -> Any:
    return ", ".join(value) if isinstance(value, list) else "none" if value is None else value


def _search(source: ForecastData, jobs: list[tuple[ESN, list[float]]], count: int, weights: Weights) -> np.ndarray:
    extras = source.overall(weights)

    def one(run: Run) -> xr.Dataset:
        _, series = source.split(run, count, extras)
        shared = {name: scores.values for name, scores in series.items()}, series[source.esn.target].error(), count
        return xr.Dataset({"scores": (("setting", "period"), np.concatenate(map_tasks(_tuning, jobs, shared)))})

    return stack(over_runs(one, source.sizes, f"Tuning for {source.esn.target}"), source.sizes)["scores"].values


def _tuning(shared: tuple[dict[str, np.ndarray], ErrorSums, int], esn: ESN, ridges: list[float]) -> np.ndarray:
    """The RMSE over the training and the test period, for each ridge penalty."""
    scores, error, count = shared
    x, y, rows = inputs_of(scores, esn), scores[esn.target][:count, : esn.modes], count - esn.first
    network = network_for(x[:count], y, esn)
    states = network.states(x[: -esn.lead])
    readouts = network.readouts(states[:, :rows], y, ridges)
    squares = np.array([error.rmse(network.forecast(states, readout), esn.first)[:, 0] ** 2 for readout in readouts])
    return np.sqrt([np.nanmean(squares[:, :rows], 1), np.nanmean(squares[:, rows:], 1)]).T


def best(scores: xr.Dataset) -> ESN:
    """The settings with the lowest RMSE on the test period, averaged over the runs, from the result of `tune`."""
    if not isinstance(scores, xr.Dataset) or "candidates" not in scores.attrs:
        raise InputError("`best` takes the result of `tune`.")
    rmse = scores["rmse"] if "setting" in scores.dims else scores["rmse"].expand_dims("setting")
    at = int(rmse.mean([dim for dim in rmse.dims if dim != "setting"]).idxmin("setting"))
    chosen = {name: values[at] for name, values in json.loads(scores.attrs["candidates"]).items()}
    return from_text(scores.attrs["settings"], scores.get("custom_weights")).replace(**chosen)
