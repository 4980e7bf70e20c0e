"""How well the year network does on models that it has never seen."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from pangeo_fi.cluster.progress import track
from pangeo_fi.errors import InputError
from pangeo_fi.years.fit import fit_to, labelled_predictions, read_training_data, require_settings
from pangeo_fi.years.network.training import rmse
from pangeo_fi.years.pooling.pool import Models
from pangeo_fi.years.settings import YearNetwork


def cross_validate_years(
    annual: Models, network: YearNetwork | None = None, folds: int = 5, variables: Sequence[str] | None = None
) -> xr.Dataset:
    """Deal the models into `folds` in turn, and predict each fold from all that `fit_years` does with the others.

    Returns:
        `predicted_year(*runs, year)`, each run's `fold`, and over all runs the `rmse` of the network and the
        `rmse_ridge` of a ridge regression on the same scores.
    """
    network = require_settings(network)
    if isinstance(network.validation, tuple):
        raise InputError("Every model is tested in turn, so `validation` must be a share of the models, not names.")
    if network.refit and len(network.candidates) == 1:
        network = network.replace(validation=0)  # it would choose nothing
    data = read_training_data(annual, network, variables)
    models = list(dict.fromkeys(data.groups[data.present.any(axis=1)].tolist()))
    if not isinstance(folds, int) or not 2 <= folds <= len(models):
        raise InputError(f"`folds` must be from 2 to the number of models, which is {len(models)}, not {folds!r}.")

    fold_of_run = np.full(len(data.present), -1)
    predicted = np.full(data.present.shape, np.nan)
    ridge_squares = 0.0
    for fold in track(range(folds), "Folds", folds):
        net = fit_to(data, network.replace(test=models[fold::folds]))
        tested = net["role"].values.ravel() == "test"
        fold_of_run[tested] = fold
        predicted[tested] = net["predicted_year"].values.reshape(predicted.shape)[tested]
        ridge_squares += float(net["rmse_ridge"].sel(set="test")) ** 2 * data.present[tested].sum()

    ridge_rmse = np.sqrt(ridge_squares / data.present.sum())
    return xr.Dataset(
        {
            "predicted_year": labelled_predictions(data.pool, predicted, network),
            "fold": data.pool.labelled(fold_of_run, long_name="the fold in which the run was tested"),
            "rmse": ((), rmse(predicted, data.pool.years), {"long_name": "RMSE of the network", "units": "years"}),
            "rmse_ridge": ((), ridge_rmse, {"long_name": "RMSE of ridge regression", "units": "years"}),
        },
        attrs={"settings": network.model_dump_json()},
    )
