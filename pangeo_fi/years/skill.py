"""How well the year network does on models that it has never seen."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from pangeo_fi.cluster.progress import track
from pangeo_fi.errors import InputError
from pangeo_fi.years.fit import fit_prepared, prepare, require_settings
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
    prepared = prepare(annual, network, variables)
    used = prepared.present.sum(axis=1) > 0
    names = list(dict.fromkeys(prepared.groups[used].tolist()))
    if not isinstance(folds, int) or not 2 <= folds <= len(names):
        raise InputError(f"`folds` must be from 2 to the number of models, which is {len(names)}, not {folds!r}.")
    fold, predicted, ridge_squares = np.full(len(used), -1), np.full(prepared.present.shape, np.nan), 0.0
    for number in track(range(folds), "Folds", folds):
        net = fit_prepared(prepared, network.replace(test=names[number::folds]))
        held = net["role"].values.ravel() == "test"
        fold[held], predicted[held] = number, net["predicted_year"].values.reshape(predicted.shape)[held]
        ridge_squares += float(net["rmse_ridge"].sel(set="test")) ** 2 * prepared.present[held].sum()
    rmse = np.sqrt(np.nanmean((predicted - prepared.pool.years) ** 2))
    return xr.Dataset(
        {
            "predicted_year": prepared.pool.labelled(predicted, long_name="predicted year"),
            "fold": prepared.pool.labelled(fold, long_name="the fold in which the run was tested"),
            "rmse": ((), rmse, {"long_name": "RMSE of the network", "units": "years"}),
            "rmse_ridge": (
                (),
                np.sqrt(ridge_squares / prepared.present.sum()),
                {"long_name": "RMSE of ridge regression", "units": "years"},
            ),
        },
        attrs={"settings": network.model_dump_json()},
    )
