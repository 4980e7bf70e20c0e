"""A forecaster that is fitted once, stored as a Dataset, and run on other times or runs."""

import functools
from typing import Any

import dask
import numpy as np
import xarray as xr
from dask.delayed import Delayed

from pangeo_fi.data.cf import times
from pangeo_fi.data.grid.matching import at_cells_of
from pangeo_fi.errors import InputError
from pangeo_fi.features.anomalies import units_of
from pangeo_fi.features.fields import Run, coords_over, stack
from pangeo_fi.features.reductions import Reductions
from pangeo_fi.forecasters.base import Forecaster
from pangeo_fi.forecasters.esn import ESN
from pangeo_fi.forecasters.fitted import Fitted, Scale
from pangeo_fi.forecasters.ridge import RidgeReadout
from pangeo_fi.forecasters.states import Reservoirs
from pangeo_fi.forecasters.stored import from_text
from pangeo_fi.importance.forecast_data import ForecastData, given_reservoirs
from pangeo_fi.importance.scores import RunScores, inputs_of, target_of
from pangeo_fi.skill.forecast_fields import forecast_fields


def fit(z: xr.Dataset | Reductions, esn: Forecaster, reservoir: xr.Dataset | None = None) -> xr.Dataset:
    """Fit the EOFs and the forecaster on each run of the anomalies `z`.

    Returns:
        A model for `forecast`, which holds only arrays and goes to Zarr or NetCDF like any Dataset. It has the
        `loadings_<k>` and `weights_<k>` of the k-th of its `input` variables, and the `scaling`. An `ESN` adds its
        reservoirs `U` and `W` and its readouts `V`. A `Linear` or a `Regressor` adds `training_inputs` and
        `training_target`, the scores from which `forecast` fits it again.
    """
    data = ForecastData(z, esn)
    esn.require_length(len(data.time))
    reservoirs = given_reservoirs(reservoir, esn)
    fit_run = dask.delayed(functools.partial(_model_of, esn, reservoirs, units_of(data.target)))
    bases = data.bases()

    def build(run: Run) -> Delayed:
        return fit_run(data.own(run, bases))

    model = stack(data.reductions.map_runs(build, data.sizes, f"Fits for {esn.target}"), data.sizes)
    space = {dim for field in data.fields.values() for dim in field.space}
    model = model.assign_coords(coords_over(data.z, space))
    model = model.assign_coords(
        side=["inputs", "target"],
        statistic=["mean", "sd"],
        input_units=("input", [field.da.attrs.get("units", "") for field in data.fields.values()]),
    )
    return data.labelled(model, None, {}).assign_attrs(step=str(times.frequency(data.time)))


def _model_of(
    forecaster: Forecaster, reservoirs: Reservoirs | None, units: dict[str, str], run: RunScores | None
) -> xr.Dataset | None:
    if run is None:
        return None
    x, y = inputs_of(run, forecaster), target_of(run, forecaster)
    fitted = forecaster.fit(x, y, None if reservoirs is None else reservoirs.checked(x.shape[1]))
    modes = [min(scores.values.shape[1], forecaster.modes_of(name)) for name, scores in run.items()]
    model: dict[str, Any] = {
        "scaling": (("side", "statistic"), [fitted.x_scale, fitted.y_scale]),
        "modes": ("input", modes),
        "input_size": ("input", [scores.size for scores in run.values()]),
    }
    if isinstance(fitted.encoder, Reservoirs) and isinstance(fitted.readout, RidgeReadout):
        model["U"] = (("reservoir", "unit", "column"), fitted.encoder.u)
        model["W"] = (("reservoir", "unit", "from_unit"), fitted.encoder.w)
        model["V"] = (("reservoir", "state", "target_mode"), fitted.readout.weights, units)
    else:
        model["training_inputs"] = (("training_time", "score"), x)
        model["training_target"] = (("training_time", "target_mode"), y, units)
    for k, scores in enumerate(run.values()):
        basis = scores.statistics["basis"].isel(mode=slice(modes[k])).rename_dims(mode=f"mode_{k}")
        model[f"loadings_{k}"] = basis["loadings"].variable
        model[f"weights_{k}"] = basis["weights"].variable
    return xr.Dataset(model)


def forecast(model: xr.Dataset, z: xr.Dataset | Reductions, *, estimator: Any = None) -> xr.Dataset:
    """Forecast the target from the inputs in the anomalies `z`, up to `lead` steps past their end.

    Args:
        model: From `fit`. A model of one run serves every run of `z`. One with run dimensions serves the runs with the
            same labels.
        z: Anomalies, made against the same baseline as those that the model was fitted on.
        estimator: The estimator of a `Regressor`, if it is not scikit-learn's own. A model holds no code.

    Returns:
        The lazy fields `forecast`, the mean of the reservoirs, and `spread`, their standard deviation. A forecaster
        with no reservoirs has a spread of zero.
    """
    if not isinstance(model, xr.Dataset) or "scaling" not in model:
        raise InputError("`forecast` takes a model from `fit`, then the anomalies.")
    forecaster = from_text(model.attrs["settings"], estimator=estimator)
    data = ForecastData(z, forecaster, forecaster.inputs)
    model = model.compute()
    if "input_size" not in model:  # format 1 began without it
        model["input_size"] = xr.ones_like(model["modes"], float)
    _require_like_training(data, model)
    fit_dims = [str(dim) for dim in model["scaling"].dims[:-2]]
    model = _for_runs(model, data, fit_dims)
    names = model["input"].values.tolist()

    def build(run: Run) -> Delayed:
        own = model.isel({dim: run[dim] for dim in fit_dims})
        if not own["modes"].any():  # the run was absent when the model was fitted
            return dask.delayed(None)
        bases = {name: _basis_for(data, name, own) for name in forecaster.inputs}
        input_sizes = dict(zip(names, own["input_size"].values.tolist(), strict=True))
        without_grids = own.drop_vars([name for name in own if str(name).startswith(("loadings_", "weights_"))])
        forecast_run = dask.delayed(functools.partial(_forecast_scores, forecaster, without_grids))
        return forecast_run(data.projected(run, bases, input_sizes, {}))

    each_run = data.reductions.map_runs(build, data.sizes, f"Forecasts of {forecaster.target}")
    scores = stack(each_run, data.sizes)["scores"].variable
    k = names.index(forecaster.target)
    loadings = model[f"loadings_{k}"].rename({f"mode_{k}": "mode"}).isel(mode=slice(scores.sizes["mode"]))
    result = forecast_fields(scores, loadings, fit_dims)

    units = model["V" if "V" in model else "training_target"].attrs
    result["forecast"].attrs = units | {"long_name": f"forecast of {forecaster.target}"}
    result["spread"].attrs = units | {"long_name": "standard deviation over the reservoirs"}
    result = result.assign_coords(coords_over(data.z, data.sizes))
    stamps = _extended(data.time, forecaster.lead)[forecaster.first :]
    return result.assign_coords(time=stamps).assign_attrs(model.attrs)


def _forecast_scores(forecaster: Forecaster, model: xr.Dataset, run: RunScores | None) -> xr.Dataset | None:
    """From the model of one run. A model of several is padded to the widest, so this cuts it to its own size."""
    if run is None:
        return None
    x = inputs_of(run, forecaster)
    if isinstance(forecaster, ESN):
        reservoirs = given_reservoirs(model.isel(column=slice(1 + x.shape[1] * (forecaster.lags + 1))), forecaster)
        assert reservoirs is not None
        readout = RidgeReadout(forecaster.ridge, quadratic=forecaster.quadratic, weights=model["V"].values)
        x_scale, y_scale = (Scale(*side) for side in model["scaling"].values)
        fitted = Fitted(reservoirs, readout, x_scale, y_scale)
    else:
        target_modes = int(model["modes"].sel(input=forecaster.target))
        training_x = model["training_inputs"].values[:, : x.shape[1]]
        fitted = forecaster.fit(training_x, model["training_target"].values[:, :target_modes])
    return xr.Dataset({"scores": (("reservoir", "time", "mode"), fitted.predict_each(x))})


def _require_like_training(data: ForecastData, model: xr.Dataset) -> None:
    """Raise unless the data are long enough for the lags, and have the model's time step and units."""
    needed = data.forecaster.first - data.forecaster.lead + 1
    if len(data.time) < needed:
        raise InputError(f"The series is too short: it has {len(data.time)} times, and the lags need {needed}.")
    if len(data.time) > 1 and (step := str(times.frequency(data.time))) != model.attrs["step"]:
        raise InputError(f"The model was fitted on steps of {model.attrs['step']}, and these data have {step}.")
    for name, field in data.fields.items():
        fitted_on = model["input_units"].sel(input=name).item()
        found = field.da.attrs.get("units", fitted_on)
        if fitted_on and found != fitted_on:
            raise InputError(f"The model was fitted on {name} in {fitted_on!r}, and these data are in {found!r}.")


def _for_runs(model: xr.Dataset, data: ForecastData, fit_dims: list[str]) -> xr.Dataset:
    """The model's fits in the order of the runs of the data."""
    for dim in fit_dims:
        if dim not in data.sizes or not np.isin(data.z[dim], model[dim]).all():
            raise InputError(
                f"The model has a fit for each {dim} ({', '.join(map(str, model[dim].values))}), and the data have "
                f"other runs. Choose one fit for all of them, with `model.isel({dim}=0)`."
            )
        model = model.sel({dim: data.z[dim].values})
    run_labels = [name for name, coord in model.coords.items() if not coord.dims or coord.dims[0] in fit_dims]
    return model.drop_vars(run_labels)


def _basis_for(data: ForecastData, name: str, model: xr.Dataset) -> xr.Dataset:
    """The EOFs of one variable in the model of one run, with their cells in the order of the data."""
    k = model["input"].values.tolist().index(name)
    field = data.fields[name]
    loadings = model[f"loadings_{k}"].rename({f"mode_{k}": "mode"}).isel(mode=slice(int(model["modes"][k])))
    basis = {
        "loadings": at_cells_of(field.da, loadings, "The model"),
        "weights": at_cells_of(field.da, model[f"weights_{k}"], "The model"),
    }
    return xr.Dataset(basis).transpose(..., *field.space)


def _extended(time: np.ndarray, steps: int) -> np.ndarray:
    """The stamps, and so many more at the start of the periods that follow."""
    step, ahead = times.frequency(time), np.arange(1, steps + 1)
    if time.dtype.kind in "iu":
        later = time[-1] + ahead
    elif isinstance(step, str):
        months_in_a_step = {"month": 1, "season": 3, "year": 12}[step]
        later = times.month_starts(times.months(time)[-1] + ahead * months_in_a_step, times.calendar(time))
    else:
        seconds_in_a_step = step // np.timedelta64(1, "s")
        later = times.from_seconds(times.seconds(time)[-1] + ahead * seconds_in_a_step, times.calendar(time))
    return np.concatenate([time, later])
