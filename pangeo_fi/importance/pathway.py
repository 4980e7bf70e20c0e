"""Who informs whom over time: each variable in turn as the target. It shows association, not cause."""

import json
from collections.abc import Sequence
from typing import Any

import xarray as xr

from pangeo_fi.errors import InputError, unknown
from pangeo_fi.features.reductions import Reductions
from pangeo_fi.importance.esn import ESN
from pangeo_fi.importance.forecast_data import ForecastData
from pangeo_fi.importance.stzfi import stzfi

_OF_ONE_TARGET = ("lat", "region")


def networks(esn: ESN, targets: Sequence[str] | None = None) -> list[ESN]:
    """The settings for each target. Each sees every variable, its own past included."""
    names = [targets] if isinstance(targets, str) else list(dict.fromkeys(targets or esn.fields))
    for name in (name for name in names if name not in esn.fields):
        raise unknown("variable of the pathway", name, esn.fields)
    if len(esn.fields) < 2:
        raise InputError(f"A pathway needs two or more variables, and has only {esn.target}. Add some to `inputs`.")
    return [esn.replace(target=name, inputs=esn.fields) for name in names]


def pathway(z: xr.Dataset | Reductions, esn: ESN, targets: Sequence[str] | None = None, **how: Any) -> xr.Dataset:
    """The importance of every variable for forecasting every other. It shows association, not cause.

    Args:
        z: Anomalies. The EOFs of each variable are made once, and serve every target.
        esn: The network. Its inputs and its target are the variables of the pathway.
        targets: The variables to forecast, if not all of them.
        **how: Keywords of `stzfi`, except `regions` and `maps`, which belong to one target.

    Returns:
        What `stzfi` gives over the whole of each target, with a `target` dimension after those of the runs, such as
        `importance(target, feature, time)`. Each target's values are in its `target_units`. `findings` tests it.
    """
    if how.get("regions") is not None or how.get("maps"):
        raise InputError("`regions` and `maps` belong to one target. Call `stzfi` for them.")
    source = ForecastData(z, esn)
    each = networks(esn, targets)
    results = [stzfi(source.reductions, one, **how).drop_dims(_OF_ONE_TARGET, errors="ignore") for one in each]
    units = [result["importance"].attrs["units"] for result in results]
    varying = [
        name for name, values in results[0].data_vars.items() if "time" in values.dims or "feature" in values.dims
    ]
    joined = xr.concat(results, "target", data_vars=varying, coords="minimal", compat="override", join="exact")
    names = [one.target for one in each]
    joined = joined.transpose(*source.sizes, "target", ...).assign_coords(target=names, target_units=("target", units))
    for name in varying:
        if name != "p_value" and not str(name).startswith("link_") and len(set(units)) > 1:
            del joined[name].attrs["units"]
    settings = json.loads(joined.attrs["settings"]) | {"targets": names}
    del joined.attrs["target"]
    return joined.assign_attrs(settings=json.dumps(settings))
