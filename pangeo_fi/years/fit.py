"""Fitting the year network of Anderson & Stock (2022) to many models, and asking it the year."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from pangeo_fi.cluster.progress import track
from pangeo_fi.errors import InputError
from pangeo_fi.years import fitted
from pangeo_fi.years.emergence import time_of_emergence
from pangeo_fi.years.network import perceptron
from pangeo_fi.years.network.perceptron import Samples
from pangeo_fi.years.network.recombination import yearly_means
from pangeo_fi.years.network.training import ScoreTable, Trained, train_networks
from pangeo_fi.years.pooling.baselines import baseline_years
from pangeo_fi.years.pooling.departures import Departures, read_departures
from pangeo_fi.years.pooling.pool import Models, Pool, pool
from pangeo_fi.years.settings import YearNetwork
from pangeo_fi.years.split import assign_roles, group_runs


class TrainingData(NamedTuple):
    """The fields, read once and checked. They serve every fold of a cross-validation."""

    pool: Pool
    departures: dict[str, Departures]
    present: np.ndarray
    """Over `(run, year)`: whether every variable is there."""
    groups: np.ndarray
    """The model that each run is held out with."""


def fit_years(annual: Models, network: YearNetwork | None = None, variables: Sequence[str] | None = None) -> xr.Dataset:
    """Train a network to tell the year from the principal components of annual fields, pooling all runs.

    Each variable has its own components, over all models but those kept for the test. Years that a run lacks, or in
    which it lacks most of its usual area, are passed over. A scenario takes the baseline of its historical run, and a
    run that starts late is aligned with the others, as in `predict_years`.

    Args:
        annual: Fields with a `year` dimension or a time axis, from which annual means are taken; or a dict or a list of
            such Datasets, one for each model, on any grids and in any units.
        network: The settings.
        variables: The fields to use. The default is all.

    Returns:
        The fitted model, for `predict_years` and `year_maps`. `predicted_year(*runs, year)` is the answer of a network
        that had not seen the run if its `role(*runs)` is "validation" or "test". `rmse(set)` sums that up, beside
        `rmse_ridge(set)` for a ridge regression on the same scores. With several candidates there is
        `validation_rmse(candidate)`. `emergence(*runs)` is that of `time_of_emergence`, and `coverage(*runs, year)` the
        share of a run's cells that have a value, in the variable that has least.
    """
    network = require_settings(network)
    net = fit_to(read_training_data(annual, network, variables), network)
    return net.assign(emergence=time_of_emergence(net).variable)


def predict_years(net: xr.Dataset, other: Models) -> xr.DataArray:
    """The year that a fitted network takes each annual field of `other` for.

    `other` is prepared as the training data were: annual means, the network's grid and units, and its own baseline.

    A record that lacks some or all of the baseline is aligned with the training runs. Over the years that it has of
    the baseline, made up to 30 with the nearest that it shares with them, its mean change is taken to be theirs. So it
    is dated as they are in those years by construction. Fewer than 30 give a warning, and fewer than 10 an error.

    Returns:
        An array over the runs and years of `other`, NaN where it has no data. The attribute `aligned` tells which runs
        were aligned, and on which years.
    """
    network = fitted.settings(net)
    eofs = {name: fitted.eofs(net, name) for name in fitted.variables(net)}
    pooled = pool(other, list(eofs), grid={name: own["mean"] for name, own in eofs.items()})
    mean_scores = fitted.mean_scores(net)
    training_years = mean_scores["year"].values
    models_mean = mean_scores.reindex(year=pooled.years).values
    baseline = None
    if network.baseline:
        baseline = training_years[(network.baseline[0] <= training_years) & (training_years <= network.baseline[1])]

    all_scores = []
    aligned = []
    for name, own_eofs in eofs.items():
        departures = read_departures(pooled, name, baseline, training_years, fitted.typical(net, name))
        scores = departures.scores(own_eofs)
        if baselines := departures.baselines:
            runs = np.flatnonzero(departures.present.any(axis=1) & (baselines.coverage() < len(baselines.years)))
            scores = baselines.align(scores, runs, models_mean[:, net["input_variable"].values == name])
            aligned += baselines.describe(runs)
        all_scores.append(scores)

    inputs = np.concatenate(all_scores, axis=-1, dtype=float)
    predicted = perceptron.predict(fitted.layers(net), inputs.reshape(-1, inputs.shape[-1]))
    return labelled_predictions(pooled, predicted.reshape(inputs.shape[:2]), network, aligned)


def require_settings(network: YearNetwork | None) -> YearNetwork:
    """The settings that were given, or the defaults."""
    if not isinstance(network, YearNetwork | None):
        raise InputError(f"The settings must be a YearNetwork, such as YearNetwork(modes=50), not {network!r:.60}.")
    return network or YearNetwork()


def read_training_data(annual: Models, network: YearNetwork, variables: Sequence[str] | None) -> TrainingData:
    """The part of `fit_years` that reads the input."""
    pooled = pool(annual, [variables] if isinstance(variables, str) else variables, network.grid)
    baseline = baseline_years(pooled.years, network.baseline) if network.baseline else None
    departures = {}
    fingerprints = np.zeros((pooled.runs.size, len(pooled.years)))
    for name in track(pooled.fields, "Annual fields", len(pooled.fields)):
        departures[name] = read_departures(pooled, name, baseline, pooled.years)
        measures = departures[name].read.measures
        fingerprints += measures.size / (measures.typical.size or 1)

    present = np.isfinite(fingerprints)
    year_count = present.any(axis=0).sum()
    if year_count < 3:
        names = " and ".join(departures)
        raise InputError(f"{names} must share at least 3 years in some run, but there are {year_count}.")
    return TrainingData(pooled, departures, present, group_runs(pooled, fingerprints))


def fit_to(data: TrainingData, network: YearNetwork) -> xr.Dataset:
    """The rest of `fit_years`: the split, the EOFs and the training."""
    roles = assign_roles(data.pool, data.groups, data.present.any(axis=1), network)
    is_seen = np.isin(roles, ("train", "validation"))
    eofs = {}
    scores = []
    aligned = []
    for name, departures in track(data.departures.items(), "Principal components", len(data.departures)):
        eofs[name] = departures.eofs(np.flatnonzero(is_seen), network)
        own_scores, own_aligned = _aligned_scores(departures, eofs[name], is_seen)
        scores.append(own_scores[data.present])
        aligned += own_aligned

    run_of_row, year_of_row = np.nonzero(data.present)
    table = ScoreTable(
        scores=np.concatenate(scores, axis=1, dtype=np.float32),
        years=data.pool.years[year_of_row],
        roles=roles[run_of_row],
        groups=data.groups[run_of_row],
        variables=np.repeat(np.arange(len(scores)), [own.shape[1] for own in scores]),
    )
    trained = train_networks(table, network)

    predicted = np.full(data.present.shape, np.nan)
    predicted[data.present] = trained.predicted
    of_runs = {
        "predicted_year": labelled_predictions(data.pool, predicted, network, aligned),
        "role": data.pool.labelled(roles.astype(object), long_name="the set that the run was in"),
        "coverage": data.pool.labelled(_coverage(data), long_name="share of the run's cells that have a value"),
    }
    parts = [xr.Dataset(of_runs), *_packed_model(data, eofs, table, trained), trained.errors]
    net = xr.merge(parts, compat="override", join="exact", combine_attrs="override")
    return net.assign_attrs(trained.errors.attrs, settings=network.model_dump_json())


def labelled_predictions(
    pooled: Pool, predicted: np.ndarray, network: YearNetwork, aligned: Sequence[str] = ()
) -> xr.DataArray:
    """`predicted(run, year)`, with the baseline that it counts from and the runs that were `aligned` instead."""
    attrs: dict[str, Any] = {"long_name": "predicted year"}
    if network.baseline:
        attrs["baseline"] = list(network.baseline)
    if aligned:
        attrs["aligned"] = "; ".join(aligned)
    return pooled.labelled(predicted, **attrs).rename("predicted_year")


def _aligned_scores(departures: Departures, eofs: xr.Dataset, is_seen: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """The scores `(run, year, mode)` to train on, and a description of each run that had to be aligned.

    The runs that have most of the baseline, of those that the network may see, give the mean to align the others with.
    """
    scores = _rounded(np.nan_to_num(departures.scores(eofs)), eofs)
    baselines = departures.baselines
    if baselines is None:
        return scores, []
    coverage = baselines.coverage()
    is_standard = coverage == coverage[is_seen].max()
    runs = np.flatnonzero(departures.present.any(axis=1) & ~is_standard)
    if not runs.size:
        return scores, []
    counted = departures.present & (is_seen & is_standard)[:, None]
    counts = counted.sum(axis=0)[:, None]
    models_mean = np.einsum("ry,rym->ym", counted, scores) / np.where(counts, counts, np.nan)
    return baselines.align(scores, runs, models_mean), baselines.describe(runs)


def _rounded(scores: np.ndarray, eofs: xr.Dataset) -> np.ndarray:
    """Training magnifies the last digits, which depend on the chunks, so scores go on a grid that is far coarser."""
    sample_count = eofs["scores"][..., 0].size
    spread = np.maximum(eofs["singular_values"].values / np.sqrt(sample_count), 1e-30)
    spacing = 2.0 ** (np.round(np.log2(spread)) - 16)
    return np.round(scores / spacing) * spacing


def _coverage(data: TrainingData) -> np.ndarray:
    """Over `(run, year)`, the least share that any variable has of the most cells that it has in that run."""
    shares = []
    for departures in data.departures.values():
        cells = departures.read.measures.cells
        shares.append(cells / np.fmax.reduce(cells, axis=1, keepdims=True))
    return np.min(shares, axis=0)


def _packed_model(
    data: TrainingData, eofs: dict[str, xr.Dataset], table: ScoreTable, trained: Trained
) -> list[xr.Dataset]:
    """All that `predict_years` and the maps need: the usual scores, the EOFs and the weights."""
    seen = Samples(table.scores[np.ix_(trained.seen, trained.columns)], table.years[trained.seen])
    mean_scores = np.full((len(data.pool.years), len(trained.columns)), np.nan)
    mean_scores[np.isin(data.pool.years, seen.years)] = yearly_means(seen)
    input_variables = np.array(list(eofs), object)[table.variables[trained.columns]]
    usual_scores = xr.Dataset(
        {
            "score_median": ("input", np.median(seen.scores, axis=0)),
            "score_spread": ("input", seen.scores.std(axis=0)),
            "mean_scores": (("year", "input"), mean_scores, {"long_name": "mean scores of the training runs"}),
        },
        {"input_variable": ("input", input_variables)},
    )
    parts = [usual_scores]
    for name, departures in data.departures.items():
        kept = eofs[name].isel(mode=slice(np.count_nonzero(input_variables == name)))
        parts.append(fitted.packed_eofs(name, kept, departures.read.field, departures.read.measures.typical))
    return [*parts, fitted.packed_layers(trained.network, "network"), fitted.packed_layers(trained.regression, "ridge")]
