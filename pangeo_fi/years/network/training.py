"""From scores to a trained year network: scaling, candidates as futures, and the errors of each set."""

from typing import NamedTuple

import numpy as np
import xarray as xr

from pangeo_fi.cluster.tasks import map_tasks
from pangeo_fi.years.network import perceptron
from pangeo_fi.years.network.perceptron import Layers
from pangeo_fi.years.network.recombination import recombined
from pangeo_fi.years.settings import YearNetwork

LENGTH = 8.0
"""The root mean square length of a row of scores on a shared scale. It sets how `ridge` acts on the first layer."""
_RIDGE_FOLDS = 5


class Table(NamedTuple):
    """One row for each run and year, and one column for each mode of each variable."""

    x: np.ndarray
    years: np.ndarray
    groups: np.ndarray
    owner: np.ndarray
    """The number of each column's variable."""
    network: YearNetwork

    def columns(self, modes: int) -> np.ndarray:
        return np.flatnonzero(np.arange(len(self.owner)) - np.searchsorted(self.owner, self.owner) < modes)


class Trained(NamedTuple):
    network: Layers
    ridge: Layers
    inputs: np.ndarray
    """The columns that they take."""
    seen: np.ndarray
    """The rows that they were fitted to."""
    predicted: np.ndarray
    errors: xr.Dataset


def train_networks(
    x: np.ndarray, years: np.ndarray, owner: np.ndarray, role: np.ndarray, groups: np.ndarray, network: YearNetwork
) -> Trained:
    """Judge each candidate on the validation rows, and train the best on every row that it may see."""
    table = Table(x, years, np.unique(groups, return_inverse=True)[1], owner, network)
    train, validation = role == "train", role == "validation"
    again = network.refit and validation.any()
    seen = train | validation if again else train
    candidates = list(
        dict.fromkeys((min(modes, np.bincount(owner).max()), ridge) for modes, ridge in network.candidates)
    )
    errors, choice, fits = xr.Dataset(), 0, []
    if len(candidates) > 1:
        tried = map_tasks(_fit, [(train, *candidate) for candidate in candidates], table)
        scores = [
            perceptron.rmse(layers, (x[validation][:, table.columns(modes)], years[validation]))
            for layers, (modes, _) in zip(tried, candidates, strict=True)
        ]
        choice = int(np.argmin(scores))
        fits = [tried[choice]]
        tried_modes, tried_ridges = zip(*candidates, strict=True)
        errors["validation_rmse"] = "candidate", scores, {"long_name": "validation RMSE", "units": "years"}
        errors.coords.update({"modes": ("candidate", list(tried_modes)), "ridge": ("candidate", list(tried_ridges))})

    modes, ridge = candidates[choice]
    sets = [train, seen] if again else [train]
    jobs = [*((rows, modes, ridge) for rows in sets[len(fits) :]), *((rows, modes, None) for rows in sets)]
    fits += map_tasks(_fit, jobs, table)
    networks, linear, inputs = fits[: len(sets)], fits[len(sets) :], table.columns(modes)

    def predicted(models: list[Layers]) -> np.ndarray:
        first, last = (perceptron.predict(layers, x[:, inputs].astype(float)) for layers in (models[0], models[-1]))
        return np.where(validation, first, last)

    errors["set"] = np.array([name for name in ("train", "validation", "test") if name in role], object)
    for name, label, models in ("rmse", "the network", networks), ("rmse_ridge", "ridge regression", linear):
        squares = (predicted(models) - years) ** 2
        rmse = [np.sqrt(squares[role == own].mean()) for own in errors["set"].values]
        errors[name] = "set", rmse, {"long_name": f"RMSE of {label}", "units": "years"}
    errors.attrs = {"modes": int(modes), "ridge": ridge}
    return Trained(networks[-1], linear[-1], inputs, seen, predicted(networks), errors)


def _fit(table: Table, rows: np.ndarray, modes: int, ridge: float | None) -> Layers:
    """A network, or with no `ridge` a linear regression that finds its own. Either takes the scores unscaled."""
    columns, network = table.columns(modes), table.network
    x, owner = table.x[np.ix_(rows, columns)], table.owner[columns]
    variance = x.var(axis=0, dtype=float)
    if network.scale == "shared":  # each variable has the same share, whatever its units
        variance = np.bincount(owner, variance)[owner] * (owner.max() + 1) / LENGTH**2
    scale = (np.where(variance > 0, variance, np.inf) ** -0.5).astype(x.dtype)
    samples = x * scale, table.years[rows]
    if ridge is None:
        layers = perceptron.ridge_regression(
            samples, np.unique(table.groups[rows], return_inverse=True)[1] % _RIDGE_FOLDS
        )
    else:
        samples = recombined(samples, network.recombine, network.seed)
        steps = network.steps or min(max(75_000 // len(columns), 150), 400)
        layers = perceptron.train(samples, network.hidden, ridge, steps, network.seed)
    return perceptron.rescaled(layers, 0.0, scale)
