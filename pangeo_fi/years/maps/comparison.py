"""Alopex's year maps beside those of gradient descent and ridge regression, and the change in the models themselves."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from pangeo_fi.errors import InputError
from pangeo_fi.years import fitted as year_fitted
from pangeo_fi.years.maps.year_maps import Reference, year_maps

_OTHERS = ("gradient", "ridge")
WINDOW = 5
"""The models' mean for a year takes in this many years on either side, to lessen the weather in it."""


def compare_maps(
    net: xr.Dataset,
    years: Sequence[int] | int | None = None,
    reference: Reference = "first",
    restarts: int = 20,
    **settings: Any,
) -> xr.Dataset:
    """The maps of `year_maps` by each method, the models' own mean change, and how alike they all are.

    Returns:
        Each variable over `(by, year, *space)`, where `by` is "alopex", "gradient", "ridge" or "models"; and
        `correlation(field, by, against, year)`, the centred pattern correlation with the weights of the fit.
    """
    if "method" in settings:
        raise InputError("`compare_maps` uses every method, so it takes no `method`.")
    return comparison(net, year_maps(net, years, reference, restarts, **settings))


def comparison(net: xr.Dataset, alopex: xr.Dataset) -> xr.Dataset:
    """`compare_maps` for the years and with the settings of the maps that Alopex made."""
    years, reference, names = alopex["year"].values.tolist(), alopex.attrs.get("reference"), year_fitted.variables(net)
    settings = json.loads(alopex.attrs["settings"])
    maps = {"alopex": alopex} | {by: year_maps(net, years, reference, **settings | {"method": by}) for by in _OTHERS}
    scores = np.array([_mean_scores(net, year) for year in years])
    scores -= 0 if reference is None else _mean_scores(net, reference)
    result, correlations = xr.Dataset(), []
    for name in names:
        e = year_fitted.eofs(net, name)
        models = alopex[name].copy(data=year_fitted.fields(net, e, scores, reference is not None))
        result[name] = xr.concat(
            [*(own[name] for own in maps.values()), models], "by", coords="minimal", compat="override"
        )
        space, weights = e["weights"].dims, e["weights"].fillna(0)
        correlations.append(xr.corr(result[name], result[name].rename(by="against"), space, weights=weights))
    correlation = xr.concat(correlations, "field").transpose("field", "by", "against", "year")
    result["correlation"] = correlation.drop_attrs().assign_attrs(long_name="pattern correlation", units="1")
    methods = np.array([*maps, "models"], object)
    return result.assign_coords(by=methods, against=methods, field=np.array(names, object)).assign_attrs(alopex.attrs)


def _mean_scores(net: xr.Dataset, year: int) -> np.ndarray:
    return net["mean_scores"].sel(year=slice(year - WINDOW, year + WINDOW)).mean("year").values.astype(np.float32)
