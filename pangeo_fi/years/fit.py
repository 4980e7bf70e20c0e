"""Fitting the year network of Anderson & Stock (2022) to many models, and asking it the year."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr

from pangeo_fi.cluster.progress import track
from pangeo_fi.cluster.tasks import stream
from pangeo_fi.errors import InputError
from pangeo_fi.features.eofs import TOLERANCE, eofs
from pangeo_fi.years import fitted as year_fitted
from pangeo_fi.years import split as year_split
from pangeo_fi.years.network import perceptron
from pangeo_fi.years.network.training import train_networks
from pangeo_fi.years.pooling.pool import Models, Pool, pool
from pangeo_fi.years.pooling.survey import Survey, survey
from pangeo_fi.years.settings import YearNetwork

_FEWEST_YEARS = 10  # from which the components are found
_SAMPLED_TOLERANCE = 1e-3  # components of a sample of the years are not worth finding more closely


class Prepared(NamedTuple):
    """The data, once it is known which years each run has."""

    pool: Pool
    surveys: dict[str, Survey]
    present: np.ndarray
    """Over `(run, year)`: whether every variable is there."""
    groups: np.ndarray


def fit_years(annual: Models, network: YearNetwork | None = None, variables: Sequence[str] | None = None) -> xr.Dataset:
    """Train a network to tell the year from the principal components of annual fields, pooling all runs.

    Each variable has its own components, over all models but those kept for the test. Years that a run lacks are passed
    over, and a scenario that starts after the baseline takes the baseline of its historical run.

    Args:
        annual: Fields with a `year` dimension or a time axis, from which annual means are taken; or a dict or a list of
            such Datasets, one for each model, on any grids and in any units.
        network: The settings.
        variables: The fields to use. The default is all.

    Returns:
        The fitted model, for `predict_years` and `year_maps`. `predicted_year(*runs, year)` is the answer of a network
        that had not seen the run if its `role(*runs)` is "validation" or "test". `rmse(set)` sums that up, beside
        `rmse_ridge(set)` for a ridge regression on the same scores. With several candidates there is
        `validation_rmse(candidate)`.
    """
    network = require_settings(network)
    return fit_prepared(prepare(annual, network, variables), network)


def require_settings(network: YearNetwork | None) -> YearNetwork:
    if not isinstance(network, YearNetwork | None):
        raise InputError(f"The settings must be a YearNetwork, such as YearNetwork(modes=50), not {network!r:.60}.")
    return network or YearNetwork()


def prepare(annual: Models, network: YearNetwork, variables: Sequence[str] | None) -> Prepared:
    pooled = pool(annual, [variables] if isinstance(variables, str) else variables, network.grid)
    names = track(pooled.fields, "Annual fields", len(pooled.fields))
    surveys = {name: survey(pooled, name, network.baseline) for name in names}
    marks = np.sum([found.measures.size / (found.measures.typical.size or 1) for found in surveys.values()], axis=0)
    return Prepared(pooled, surveys, np.isfinite(marks), year_split.groups(pooled, marks))


def fit_prepared(prepared: Prepared, network: YearNetwork) -> xr.Dataset:
    pooled, surveys, present, groups = prepared
    if (count := present.any(axis=0).sum()) < 3:
        raise InputError(f"{' and '.join(surveys)} must share at least 3 years in some run, but there are {count}.")
    role = year_split.roles(pooled, groups, present.sum(axis=1) > 0, network)
    # Fields that must be read go one at a time, to stay within the memory budget.
    width = 1 if any(found.field.chunks for found in surveys.values()) else None
    components = stream(lambda found: _components(found, role, network), surveys.values(), width)
    bases, scores = zip(*track(components, "Principal components", len(surveys)), strict=True)

    run, year = np.nonzero(present)
    owner = np.repeat(np.arange(len(scores)), [own.shape[-1] for own in scores])
    x = np.concatenate([own[run, year] for own in scores], axis=1, dtype=np.float32)
    trained = train_networks(x, pooled.years[year], owner, role[run], groups[run], network)

    x, seen = x[:, trained.inputs], trained.seen
    predicted, mean_scores = np.full(present.shape, np.nan), np.full((len(pooled.years), x.shape[1]), np.nan)
    predicted[run, year] = trained.predicted
    for at in np.unique(year[seen]):
        mean_scores[at] = x[seen & (year == at)].mean(axis=0)
    result = xr.Dataset(
        {
            "predicted_year": pooled.labelled(predicted, long_name="predicted year"),
            "role": pooled.labelled(role.astype(object), long_name="the set that the run was in"),
            "score_median": ("input", np.median(x[seen], axis=0)),
            "score_spread": ("input", x[seen].std(axis=0)),
            "mean_scores": (("year", "input"), mean_scores, {"long_name": "mean scores of the training runs"}),
        },
        {"input_variable": ("input", np.array(list(surveys), object)[owner[trained.inputs]])},
    )
    for (name, found), e, modes in zip(surveys.items(), bases, np.bincount(owner[trained.inputs]), strict=True):
        result.update(year_fitted.packed_eofs(name, e.isel(mode=slice(modes)), found.field, found.measures.typical))
    result.update(year_fitted.packed_layers(trained.network, "network"))
    result.update(year_fitted.packed_layers(trained.ridge, "ridge"))
    result.update(trained.errors)
    return result.assign_attrs(trained.errors.attrs, settings=network.model_dump_json())


def _components(found: Survey, role: np.ndarray, network: YearNetwork) -> tuple[xr.Dataset, np.ndarray]:
    """One variable's EOFs, and the scores `(run, year, mode)` of all runs on them."""
    seen, modes = np.flatnonzero(np.isin(role, ("train", "validation"))), max(count for count, _ in network.candidates)
    present, most = np.isfinite(found.measures.mean[seen]), max(network.eof_samples or math.inf, 4 * modes)
    stride = math.ceil(present.sum() / most) if found.field[0, 0].size > most else 1
    years = np.flatnonzero(present.any(axis=0))
    stride = min(stride, len(years) // _FEWEST_YEARS or 1)
    sample = found.departures(seen, slice(years[0] + np.ptp(years) % stride, years[-1] + 1, stride))
    e = eofs(sample, modes, network.eof_weights, pool=True, tolerance=TOLERANCE if stride == 1 else _SAMPLED_TOLERANCE)
    if not e["singular_values"].any():
        raise InputError(f"{found.field.name} never changes, so it cannot tell the year. Leave it out of `variables`.")
    # Training magnifies the last digits, which depend on the chunks, so the scores go on a grid that is far coarser.
    spread = np.maximum(e["singular_values"].values / np.sqrt(e["scores"][..., 0].size), 1e-30)
    unit = 2.0 ** (np.round(np.log2(spread)) - 16)
    return e, np.round(np.nan_to_num(found.scores(e)) / unit) * unit


def predict_years(net: xr.Dataset, other: Models) -> xr.DataArray:
    """The year that a fitted network takes each annual field of `other` for.

    `other` is prepared as the training data were: annual means, the network's grid and units, and its own baseline.

    Returns:
        An array over the runs and years of `other`, NaN where it has no data.
    """
    network, names = year_fitted.settings(net), year_fitted.variables(net)
    bases = {name: year_fitted.eofs(net, name) for name in names}
    pooled = pool(other, names, {name: e["mean"] for name, e in bases.items()})
    scores = [
        survey(pooled, name, network.baseline, year_fitted.typical(net, name)).scores(e) for name, e in bases.items()
    ]
    x = np.concatenate(scores, axis=-1)
    predicted = perceptron.predict(year_fitted.layers(net), x.reshape(-1, x.shape[-1]).astype(float))
    return pooled.labelled(predicted.reshape(x.shape[:2]), long_name="predicted year").rename("predicted_year")
