"""From scores to a trained year network: scaling, the choice among candidates, and the errors of each set of runs."""

from collections.abc import Sequence
from typing import NamedTuple

import dask
import numpy as np
import xarray as xr

from pangeo_fi.cluster.runs import compute
from pangeo_fi.years.network import perceptron
from pangeo_fi.years.network.learning import train
from pangeo_fi.years.network.perceptron import Layers, Samples
from pangeo_fi.years.network.recombination import past_the_ends, recombined
from pangeo_fi.years.network.regression import ridge_regression
from pangeo_fi.years.settings import YearNetwork

_SHARED_LENGTH = 8.0  # the root mean square length of a row of scores on a shared scale; it sets how `ridge` acts
_RIDGE_FOLDS = 5


class ScoreTable(NamedTuple):
    """One row for each annual map of each run, and one column for each mode of each variable."""

    scores: np.ndarray
    years: np.ndarray
    """The year of each row."""
    roles: np.ndarray
    """Whether each row is for "train", "validation" or "test"."""
    groups: np.ndarray
    """The model that each row is held out with."""
    variables: np.ndarray
    """The number of each column's variable, in rising order."""

    def columns(self, modes: int) -> np.ndarray:
        """The columns of the first `modes` modes of each variable."""
        first_of_variable = np.searchsorted(self.variables, self.variables)
        mode = np.arange(len(self.variables)) - first_of_variable
        return np.flatnonzero(mode < modes)


class Trained(NamedTuple):
    """What training gives."""

    network: Layers
    regression: Layers
    """A ridge regression on the same scores."""
    columns: np.ndarray
    """The columns of the table that they take."""
    seen: np.ndarray
    """Whether they were fitted to each row."""
    predicted: np.ndarray
    """The year that a network gives for each row. It had not seen the validation and test rows."""
    errors: xr.Dataset


class _Fit(NamedTuple):
    """One model to fit: a network or, with no `ridge`, a regression that finds its own."""

    rows: np.ndarray
    modes: int
    ridge: float | None


def train_networks(table: ScoreTable, network: YearNetwork) -> Trained:
    """Judge each candidate on the validation rows, and train the best on every row that it may see."""
    training = table.roles == "train"
    validation = table.roles == "validation"
    most_modes = int(np.bincount(table.variables).max())
    candidates = list(dict.fromkeys((min(modes, most_modes), ridge) for modes, ridge in network.candidates))

    if len(candidates) > 1:
        tried = _fit_all(table, network, [_Fit(training, modes, ridge) for modes, ridge in candidates])
        errors = _validation_errors(table, candidates, tried)
        winner = int(np.argmin(errors["validation_rmse"].values))
        networks = [tried[winner]]
    else:
        errors = xr.Dataset()
        winner = 0
        networks = []
    modes, ridge = candidates[winner]

    # The first fit gives the validation error. The last, which may have seen the validation rows too, is kept.
    row_sets = [training]
    if network.refit and validation.any():
        row_sets.append(training | validation)
    network_fits = [_Fit(rows, modes, ridge) for rows in row_sets[len(networks) :]]
    regression_fits = [_Fit(rows, modes, None) for rows in row_sets]
    fitted = _fit_all(table, network, network_fits + regression_fits)
    networks += fitted[: len(network_fits)]
    regressions = fitted[len(network_fits) :]

    columns = table.columns(modes)
    scores = table.scores[:, columns].astype(float)
    predicted = _predict_unseen(networks, scores, validation)
    errors["rmse"] = _rmse_by_set(table, predicted, "the network")
    errors["rmse_ridge"] = _rmse_by_set(table, _predict_unseen(regressions, scores, validation), "ridge regression")
    errors.attrs = {"modes": modes, "ridge": ridge}
    return Trained(networks[-1], regressions[-1], columns, row_sets[-1], predicted, errors)


def _fit_all(table: ScoreTable, network: YearNetwork, fits: Sequence[_Fit]) -> list[Layers]:
    """Each fit is a task, and the table goes to the cluster once."""
    shared_table = dask.delayed(table, traverse=False)
    return list(compute(*(dask.delayed(_fit)(shared_table, network, *fit) for fit in fits)))


def _fit(table: ScoreTable, network: YearNetwork, rows: np.ndarray, modes: int, ridge: float | None) -> Layers:
    """The model that a `_Fit` describes. It takes the scores unscaled."""
    columns = table.columns(modes)
    scores = table.scores[np.ix_(rows, columns)]
    scale = _input_scale(scores, table.variables[columns], shared=network.scale == "shared")
    samples = Samples(scores * scale, table.years[rows])
    if ridge is None:
        _, group_numbers = np.unique(table.groups[rows], return_inverse=True)
        layers = ridge_regression(samples, folds=group_numbers % _RIDGE_FOLDS)
    else:
        layers = _fit_network(samples, network, ridge)
    return perceptron.rescaled(layers, 0.0, scale)


def _fit_network(samples: Samples, network: YearNetwork, ridge: float) -> Layers:
    """Train on the real maps alone, as the paper does, or on batches of them and many more that are made up."""
    steps = network.steps_for(samples.scores.shape[1])
    made_up = recombined(samples, network.recombine, network.seed)
    if made_up is None:
        return train(samples, network.hidden, ridge, steps, network.seed)
    parts = [samples, made_up, past_the_ends(made_up, network.seed)]
    enlarged = Samples(np.concatenate([part.scores for part in parts]), np.concatenate([part.years for part in parts]))
    del made_up, parts  # they would be held twice throughout the training
    return train(enlarged, network.hidden, ridge, steps, network.seed, in_batches=True)


def _input_scale(scores: np.ndarray, variables: np.ndarray, shared: bool) -> np.ndarray:
    """The factor for each column. A shared one gives each variable the same say, whatever its units."""
    variance = scores.var(axis=0, dtype=float)
    if shared:
        variable_totals = np.bincount(variables, variance)
        variance = variable_totals[variables] * len(variable_totals) / _SHARED_LENGTH**2
    variance[variance == 0] = np.inf
    return (variance**-0.5).astype(scores.dtype)


def _predict_unseen(models: list[Layers], scores: np.ndarray, validation: np.ndarray) -> np.ndarray:
    """The answers of the last model, but for the validation rows those of the first, which has not seen them."""
    predicted = perceptron.predict(models[-1], scores)
    predicted[validation] = perceptron.predict(models[0], scores[validation])
    return predicted


def _validation_errors(table: ScoreTable, candidates: list[tuple[int, float]], tried: list[Layers]) -> xr.Dataset:
    rows = table.roles == "validation"
    errors = []
    for layers, (modes, _) in zip(tried, candidates, strict=True):
        scores = table.scores[np.ix_(rows, table.columns(modes))]
        errors.append(rmse(perceptron.predict(layers, scores), table.years[rows]))
    return xr.Dataset(
        {"validation_rmse": ("candidate", errors, {"long_name": "validation RMSE", "units": "years"})},
        {
            "modes": ("candidate", [modes for modes, _ in candidates]),
            "ridge": ("candidate", [ridge for _, ridge in candidates]),
        },
    )


def _rmse_by_set(table: ScoreTable, predicted: np.ndarray, of_what: str) -> xr.DataArray:
    sets = [name for name in ("train", "validation", "test") if name in table.roles]
    errors = [rmse(predicted[table.roles == name], table.years[table.roles == name]) for name in sets]
    attrs = {"long_name": f"RMSE of {of_what}", "units": "years"}
    return xr.DataArray(errors, {"set": np.array(sets, object)}, "set", attrs=attrs)


def rmse(predicted: np.ndarray, years: np.ndarray) -> float:
    """The root mean square error in years, over the predictions that are not NaN."""
    return float(np.sqrt(np.nanmean((predicted - years) ** 2)))
