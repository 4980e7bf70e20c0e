"""Who informs whom over time: each variable in turn as the target. It shows association, not cause."""

import json
from collections.abc import Sequence
from typing import Any

import xarray as xr

from pangeo_fi.errors import InputError, unknown
from pangeo_fi.features.reductions import Reductions
from pangeo_fi.forecasters.base import Forecaster
from pangeo_fi.importance.ensemble import EnsembleAnalysis, results_of, with_held_out_verdict
from pangeo_fi.importance.forecast_data import ForecastData
from pangeo_fi.importance.settings import Importance


def forecasters_of(forecaster: Forecaster, targets: Sequence[str] | None = None) -> list[Forecaster]:
    """The settings for each target. Each sees every variable, its own past included."""
    variables = forecaster.fields
    names = [targets] if isinstance(targets, str) else list(dict.fromkeys(targets or variables))
    for name in names:
        if name not in variables:
            raise unknown("variable of the pathway", name, variables)
    if len(variables) < 2:
        raise InputError(f"A pathway needs two or more variables, and has only {variables[0]}. Add some to `inputs`.")
    return [forecaster.replace(target=name, inputs=variables) for name in names]


def pathway(
    z: xr.Dataset | Reductions, esn: Forecaster, targets: Sequence[str] | None = None, **keywords: Any
) -> xr.Dataset:
    """The importance of every variable for forecasting every other. It shows association, not cause.

    Args:
        z: Anomalies. Each variable is read once, and its EOFs serve every target.
        esn: The forecaster. Its inputs and its target are the variables of the pathway.
        targets: The variables to forecast, if not all of them.
        **keywords: Keywords of `stzfi`, except `regions` and `maps`, which belong to one target.

    Returns:
        What `stzfi` gives over the whole of each target, with a `target` dimension after those of the runs, such as
        `importance(target, feature, time)`. Each target's values are in its `target_units`. `findings` tests it.
    """
    if keywords.get("regions") is not None or keywords.get("maps"):
        raise InputError("`regions` and `maps` belong to one target. Call `stzfi` for them.")
    data = ForecastData(z, esn)
    reservoir = keywords.pop("reservoir", None)
    settings = Importance.model_validate(keywords)
    analyses = {
        forecaster.target: EnsembleAnalysis(
            ForecastData(data.reductions, forecaster), settings, reservoir, by_place=False
        )
        for forecaster in forecasters_of(esn, targets)
    }
    results = dict(zip(analyses, results_of(list(analyses.values())), strict=True))
    first = next(iter(results.values()))
    of_each_target = [name for name, variable in first.data_vars.items() if "input" not in variable.dims]
    joined = xr.concat(
        list(results.values()), "target", data_vars=of_each_target, coords="minimal", compat="override", join="exact"
    )

    units = [result["importance"].attrs["units"] for result in results.values()]
    joined = joined.transpose(*data.sizes, "target", ...)
    joined = joined.assign_coords(target=list(results), target_units=("target", units))
    if len(set(units)) > 1:
        for name, variable in joined.data_vars.items():
            if str(name).startswith(("importance", "null_", "rmse")):
                del variable.attrs["units"]

    recorded = json.loads(first.attrs["settings"]) | {"targets": list(results)}
    joined.attrs = {"settings": json.dumps(recorded), "pangeo_fi_version": first.attrs["pangeo_fi_version"]}
    return with_held_out_verdict(joined)
