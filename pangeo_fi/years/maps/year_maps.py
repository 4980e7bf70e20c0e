"""Maps of what a year network takes as the mark of each year, and of what excites its hidden units."""

import warnings
from collections.abc import Sequence
from typing import Any, Literal

import dask
import numpy as np
import xarray as xr

from pangeo_fi.cluster.runs import compute
from pangeo_fi.errors import InputError
from pangeo_fi.years import fitted
from pangeo_fi.years.maps.alopex import Search
from pangeo_fi.years.maps.restarts import maps_over_restarts
from pangeo_fi.years.maps.searches import search_units, search_years
from pangeo_fi.years.network import perceptron
from pangeo_fi.years.network.perceptron import Layers
from pangeo_fi.years.settings import MapSearch

Reference = int | Literal["first"] | None


def year_maps(
    net: xr.Dataset,
    years: Sequence[int] | int | None = None,
    reference: Reference = "first",
    restarts: int = 20,
    **settings: Any,
) -> xr.Dataset:
    """The fields that the network takes for each of `years`, less those that it takes for the `reference` year.

    Each restart searches the scores from near their median until the network gives the year, and the scores are turned
    back into fields. A restart counts for a year only if it reached both that year and the reference. Where none did,
    there is a warning and the maps are NaN.

    Args:
        net: The result of `fit_years`.
        years: Within the training years. The default is every 50th after the reference, and the last.
        reference: A year, or None for the fields as the network sees them. "first" is the first training year or, if
            the network never gives that, the first decade that it does. The attribute `reference` says which.
        restarts: The searches for each year.
        settings: The other settings of `MapSearch`, such as ``method="gradient"``.

    Returns:
        For each variable, its mean over the restarts as `(year, *space)` in its own units, their standard deviation
        `<variable>_spread`, and `<variable>_agree`, true where 90% of them have the sign of the mean. Also
        `predicted_year(year, restart)`, `converged(year, restart)` and `loss(year, restart, step)` in years, and the
        same three for the reference, as `reference_predicted_year` and so on.
    """
    search = MapSearch(restarts=restarts, **settings)
    layers = _on_standardised_scores(net, "ridge" if search.method == "ridge" else "network")
    training_years = fitted.mean_scores(net)["year"].values
    wanted, reference_year = years_to_map(training_years, years, reference)
    targets = np.unique(wanted if reference_year is None else [*wanted, reference_year])
    (found,) = compute(dask.delayed(search_years)(layers, targets, search))

    if reference == "first" and not found.converged[0].any():
        first_decade_given = int(found.output[0].max() // 10 * 10 + 10)
        if targets[0] < first_decade_given < training_years[-1]:
            return year_maps(net, years, first_decade_given, restarts, **settings)
    _warn_of_unreached(targets, found, reference_year)

    of_years = found.at(np.searchsorted(targets, wanted))
    scores = _scores(net, of_years)
    if reference_year is None:
        maps = maps_over_restarts(net, scores, of_years.converged, "year", change=False)
    else:
        of_reference = found.at(int(np.searchsorted(targets, reference_year)))
        both_converged = of_years.converged & of_reference.converged
        maps = maps_over_restarts(net, scores - _scores(net, of_reference), both_converged, "year", change=True)
        maps = maps.assign(_outcomes(of_reference, ("restart",), "reference_")).assign_attrs(reference=reference_year)
    maps = maps.assign(_outcomes(of_years, ("year", "restart"), ""))
    maps = maps.assign_coords(year=wanted, restart=np.arange(search.restarts), step=np.arange(found.loss.shape[-1]))
    return maps.assign_attrs(settings=search.model_dump_json())


def unit_maps(net: xr.Dataset, layer: int = 1, restarts: int = 20, **settings: Any) -> xr.Dataset:
    """The change from the median fields that gives each unit of a hidden layer its largest activation.

    Scores stay within two standard deviations of their median. The search climbs the gradient, which in the first layer
    finds the exact maximum. ``method="alopex"`` takes a hundred times as long, and seldom gets there.

    Args:
        net: The result of `fit_years`.
        layer: The hidden layer, counted from 1.
        restarts: The searches for each unit.
        settings: The other settings of `MapSearch`.

    Returns:
        The maps of `year_maps` over `(unit, *space)`, with `activation(unit, restart)` and `converged(unit, restart)`.
    """
    search = MapSearch(restarts=restarts, **{"method": "gradient", **settings})
    layers = _on_standardised_scores(net, "network")
    if layer not in range(1, len(layers)) or search.method == "ridge":
        raise InputError(
            f"`unit_maps` takes a hidden layer from 1 to {len(layers) - 1} and the method 'gradient' or 'alopex', not "
            f"{layer!r} and {search.method!r}."
        )
    (found,) = compute(dask.delayed(search_units)(layers[:layer], search))
    maps = maps_over_restarts(net, found.x * net["score_spread"].values, found.converged, "unit", change=True)
    maps["activation"] = ("unit", "restart"), found.output
    maps["converged"] = ("unit", "restart"), found.converged
    return maps.assign_coords(unit=np.arange(len(found.x))).assign_attrs(layer=layer, settings=search.model_dump_json())


def years_to_map(
    training_years: np.ndarray, years: Sequence[int] | int | None, reference: Reference
) -> tuple[np.ndarray, int | None]:
    """The years and the reference as numbers. Raise unless they lie within the training years."""
    first = int(training_years.min())
    last = int(training_years.max())
    if reference is None:
        reference_year = None
    elif isinstance(reference, str) and reference == "first":
        reference_year = first
    else:
        reference_year = int(_whole_years("reference", reference, first, last).item())

    if years is None:
        years = [year for year in range(first, last) if year % 50 == 0] + [last]
        if reference_year is not None and reference_year < last:
            years = [year for year in years if year > reference_year]
    without_repeats = dict.fromkeys(_whole_years("years", years, first, last))
    return np.array(list(without_repeats)), reference_year


def _whole_years(setting: str, given: Any, first: int, last: int) -> np.ndarray:
    years = np.ravel(given)
    if not years.size or years.dtype.kind not in "iuf" or (years % 1).any():
        raise InputError(f"`{setting}` takes whole years such as 2000, not {years.tolist()}.")
    outside = years[(years < first) | (years > last)]
    if outside.size:
        raise InputError(
            f"The year {outside[0]} in `{setting}` is outside the training range, {first}-{last}, where the network's "
            "answers mean nothing. Choose a year within it, or fit to a longer period."
        )
    return years.astype(int)


def _warn_of_unreached(targets: np.ndarray, found: Search, reference: int | None) -> None:
    for target, outputs, converged in zip(targets, found.output, found.converged, strict=True):
        if converged.any():
            continue
        nearest = outputs[np.abs(outputs - target).argmin()]
        lost = "every map" if target == reference else "its map"
        warnings.warn(
            f"No restart reached {target} in {found.loss.shape[-1] - 1} steps (the nearest was {nearest:.1f}), so "
            f"{lost} is NaN. A network may never give the years at the ends of its range: choose a year further "
            "in, allow more `steps`, or fit with more units, more `modes` or less `ridge`.",
            stacklevel=3,
        )


def _on_standardised_scores(net: xr.Dataset, model: str) -> Layers:
    return perceptron.rescaled(fitted.layers(net, model), net["score_median"].values, net["score_spread"].values)


def _scores(net: xr.Dataset, found: Search) -> np.ndarray:
    """The scores that the standardised inputs of some searches stand for."""
    return net["score_median"].values + net["score_spread"].values * found.x


def _outcomes(found: Search, dims: tuple[str, ...], prefix: str) -> dict[str, Any]:
    return {
        f"{prefix}predicted_year": (dims, found.output.astype(float), {"long_name": "predicted year"}),
        f"{prefix}converged": (dims, found.converged, {"long_name": "whether the search met its target"}),
        f"{prefix}loss": ((*dims, "step"), found.loss, {"long_name": "distance from the target", "units": "years"}),
    }
