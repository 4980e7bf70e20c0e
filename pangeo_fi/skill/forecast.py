"""A network that is fitted once, stored as a Dataset, and run on other times or runs."""

from typing import Any

import numpy as np
import xarray as xr

from pangeo_fi.data.cf import times
from pangeo_fi.data.grid.matching import at_cells_of
from pangeo_fi.errors import InputError
from pangeo_fi.features.anomalies import units_of
from pangeo_fi.features.eofs import over_runs
from pangeo_fi.features.fields import Run, coords_over, stack
from pangeo_fi.features.reductions import Reductions
from pangeo_fi.forecasters.readout import Network, Scale
from pangeo_fi.importance.esn import ESN, draw, from_text, require_length
from pangeo_fi.importance.forecast_data import ForecastData, fitted, inputs_of
from pangeo_fi.skill.forecast_fields import forecast_fields


def fit(z: xr.Dataset | Reductions, esn: ESN, reservoir: xr.Dataset | None = None) -> xr.Dataset:
    """Fit the EOFs and the network on each run of the anomalies `z`.

    Returns:
        A model for `forecast`, which goes to Zarr or NetCDF like any Dataset: the reservoirs `U` and `W`, the readouts
        `V`, the `scaling`, and the `loadings_<k>` and `weights_<k>` of the k-th of its `input` variables.
    """
    source = ForecastData(z, esn)
    require_length(len(source.time), esn)

    def one(run: Run) -> xr.Dataset:
        train = source.basis(run)
        network, readout = fitted(esn, train, reservoir)
        model: dict[str, Any] = {
            "U": (("reservoir", "unit", "column"), network.reservoirs.u),
            "W": (("reservoir", "unit", "from_unit"), network.reservoirs.w),
            "V": (("reservoir", "state", "target_mode"), readout, units_of(source.target)),
            "scaling": (("side", "statistic"), [network.x_scale, network.y_scale]),
            "modes": ("input", [scores.values.shape[1] for scores in train.values()]),
        }
        for k, scores in enumerate(train.values()):
            basis = scores.extras[0].rename_dims(mode=f"mode_{k}")
            model |= {f"{name}_{k}": basis[name].variable for name in ("loadings", "weights")}
        return xr.Dataset(model)

    model = stack(over_runs(one, source.sizes, f"Fits for {esn.target}"), source.sizes)
    space = {dim for field in source.fields.values() for dim in field.space}
    labels = {"input": list(source.fields), "side": ["inputs", "target"], "statistic": ["mean", "sd"]}
    model = source.labelled(model.assign_coords(coords_over(source.z, space)).assign_coords(labels), None, {})
    units = [field.da.attrs.get("units", "") for field in source.fields.values()]
    return model.assign_coords(input_units=("input", units)).assign_attrs(step=str(times.frequency(source.time)))


def forecast(model: xr.Dataset, z: xr.Dataset | Reductions) -> xr.Dataset:
    """Forecast the target from the inputs in the anomalies `z`, up to `lead` steps past their end.

    A model of one run serves every run of `z`. One with run dimensions serves the runs with the same labels. The
    anomalies should be made against the same baseline as those it was fitted on.

    Returns:
        The lazy fields `forecast`, the mean of the reservoirs, and `spread`, their standard deviation.
    """
    if not isinstance(model, xr.Dataset) or not {"V", "scaling"} <= set(model):
        raise InputError("`forecast` takes a model from `fit`, then the anomalies.")
    esn = from_text(model.attrs["settings"])
    source, model = ForecastData(z, esn, esn.inputs), model.compute()
    if len(source.time) <= esn.first - esn.lead:
        raise InputError(
            f"The series is too short: it has {len(source.time)} times, and the lags need {esn.first - esn.lead + 1}."
        )
    if len(source.time) > 1 and (step := str(times.frequency(source.time))) != model.attrs["step"]:
        raise InputError(f"The model was fitted on steps of {model.attrs['step']}, and these data have {step}.")
    names, units = (
        model["input"].values.tolist(),
        dict(zip(model["input"].values, model["input_units"].values, strict=True)),
    )
    for name, field in source.fields.items():
        if units[name] and field.da.attrs.get("units", units[name]) != units[name]:
            raise InputError(
                f"The model was fitted on {name} in {units[name]!r}, and these data are in {field.da.attrs['units']!r}."
            )
    fits = [str(dim) for dim in model["scaling"].dims[:-2]]
    model = _for_runs(model, source, fits)

    def one(run: Run) -> xr.Dataset:
        own = model.isel({dim: run[dim] for dim in fits})
        bases = {name: _basis(own, names.index(name)) for name in esn.inputs}
        for name, basis in bases.items():
            field = source.fields[name]
            parts = {key: at_cells_of(field.da, basis[key], "The model") for key in basis}
            bases[name] = xr.Dataset(parts).transpose(..., *field.space)
        x = inputs_of(source.projected(run, bases, {}), esn)
        reservoirs = draw(esn, x.shape[1], own.isel(column=slice(1 + x.shape[1] * (esn.lags + 1))))
        network = Network(reservoirs, esn.lead, esn.quadratic, *(Scale(*side) for side in own["scaling"].values))
        return xr.Dataset(
            {"scores": (("reservoir", "time", "mode"), network.forecasts(network.states(x), own["V"].values))}
        )

    scores = stack(over_runs(one, source.sizes, f"Forecasts of {esn.target}"), source.sizes)["scores"].variable
    k = names.index(esn.target)
    result = forecast_fields(scores, model[f"loadings_{k}"].rename({f"mode_{k}": "mode"}), fits)
    result["forecast"].attrs = model["V"].attrs | {"long_name": f"forecast of {esn.target}"}
    result["spread"].attrs = model["V"].attrs | {"long_name": "standard deviation over the reservoirs"}
    stamps = _extended(source.time, esn.lead)[esn.first :]
    return (
        result.assign_coords(coords_over(source.z, source.sizes)).assign_coords(time=stamps).assign_attrs(model.attrs)
    )


def _for_runs(model: xr.Dataset, source: ForecastData, fits: list[str]) -> xr.Dataset:
    """The model's fits in the order of the runs of the data."""
    for dim in fits:
        if dim not in source.sizes or not np.isin(source.z[dim], model[dim]).all():
            raise InputError(
                f"The model has a fit for each {dim} ({', '.join(map(str, model[dim].values))}), and the data have "
                f"other runs. Choose one fit for all of them, with `model.isel({dim}=0)`."
            )
        model = model.sel({dim: source.z[dim].values})
    return model.drop_vars([name for name, coord in model.coords.items() if not coord.dims or coord.dims[0] in fits])


def _extended(time: np.ndarray, steps: int) -> np.ndarray:
    """The stamps, and so many more at the start of the periods that follow."""
    step, ahead = times.frequency(time), np.arange(1, steps + 1)
    if time.dtype.kind in "iu":
        later = time[-1] + ahead
    elif isinstance(step, str):
        months = times.months(time)[-1] + ahead * {"month": 1, "season": 3, "year": 12}[step]
        later = times.month_starts(months, times.calendar(time))
    else:
        later = times.from_seconds(
            times.seconds(time)[-1] + ahead * (step // np.timedelta64(1, "s")), times.calendar(time)
        )
    return np.concatenate([time, later])


def _basis(model: xr.Dataset, k: int) -> xr.Dataset:
    modes = slice(int(model["modes"][k]))
    return xr.Dataset({"loadings": model[f"loadings_{k}"].isel({f"mode_{k}": modes}), "weights": model[f"weights_{k}"]})
