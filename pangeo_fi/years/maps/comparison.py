"""Alopex's year maps beside those of gradient descent and ridge regression, and the change in the models themselves."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from pangeo_fi.errors import InputError
from pangeo_fi.years import fitted
from pangeo_fi.years.maps.year_maps import Reference, year_maps

_METHODS = np.array(["alopex", "gradient", "ridge", "models"], object)
_WINDOW = 5  # the models' mean for a year takes in this many years on either side, to lessen the weather in it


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
    years = alopex["year"].values.tolist()
    reference = alopex.attrs.get("reference")
    settings = json.loads(alopex.attrs["settings"])
    gradient = year_maps(net, years, reference, **settings | {"method": "gradient"})
    ridge = year_maps(net, years, reference, **settings | {"method": "ridge"})
    models_scores = np.array([_mean_scores_around(net, year) for year in years])
    if reference is not None:
        models_scores -= _mean_scores_around(net, reference)

    names = fitted.variables(net)
    result = xr.Dataset()
    correlations = []
    for name in names:
        reconstruction = fitted.Reconstruction(net, name)
        models = alopex[name].copy(data=reconstruction.fields(models_scores, change=reference is not None))
        maps = xr.concat([alopex[name], gradient[name], ridge[name], models], "by", coords="minimal", compat="override")
        weights = reconstruction.weights.fillna(0)
        correlations.append(xr.corr(maps, maps.rename(by="against"), weights.dims, weights=weights))
        result[name] = maps
    correlation = xr.concat(correlations, "field").transpose("field", "by", "against", "year")
    result["correlation"] = correlation.drop_attrs().assign_attrs(long_name="pattern correlation", units="1")
    result = result.assign_coords(by=_METHODS, against=_METHODS, field=np.array(names, object))
    return result.assign_attrs(alopex.attrs)


def _mean_scores_around(net: xr.Dataset, year: int) -> np.ndarray:
    window = net["mean_scores"].sel(year=slice(year - _WINDOW, year + _WINDOW))
    return window.mean("year").values.astype(np.float32)
