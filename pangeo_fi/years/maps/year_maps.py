"""Maps of what a year network takes as the mark of each year, and of what excites its hidden units."""

import warnings
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import xarray as xr

from pangeo_fi.cluster.tasks import map_tasks
from pangeo_fi.errors import InputError
from pangeo_fi.years import fitted as year_fitted
from pangeo_fi.years.maps.alopex import Search, alopex
from pangeo_fi.years.maps.descent import descend
from pangeo_fi.years.network import perceptron
from pangeo_fi.years.network.perceptron import Layers
from pangeo_fi.years.settings import MapSearch

AGREEMENT = 0.9
"""The share of the restarts that must have the sign of their mean for a cell to be marked."""
UNIT_BOUND = 2.0
"""How far a score may go to excite a unit, in standard deviations."""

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
    layers = _standardised(net, "ridge" if search.method == "ridge" else "network")
    known, earliest = year_fitted.training_years(net), isinstance(reference, str)
    wanted, reference = targets(known, years, reference)
    aims, at = np.unique([*wanted, *([] if reference is None else [reference])], return_inverse=True)
    (found,) = map_tasks(_search_years, [(aims, search)], layers)
    if (
        earliest
        and not found.converged[0].any()
        and aims[0] < (later := found.output[0].max() // 10 * 10 + 10) < known[-1]
    ):
        return year_maps(net, years, int(later), restarts, **settings)
    _warn_of_unreached(aims, found, reference)

    own, scores = Search(*(part[at[: len(wanted)]] for part in found)), _scores(net, found.x)
    result = _record(own, ("year", "restart"), "").assign_coords(year=wanted)
    if reference is None:
        maps = _maps(net, scores[at], own.converged, "year", change=False)
    else:
        result.update(_record(Search(*(part[at[-1]] for part in found)), ("restart",), "reference_"))
        result.attrs["reference"] = reference
        counted = own.converged & found.converged[at[-1]]
        maps = _maps(net, scores[at[:-1]] - scores[at[-1]], counted, "year", change=True)
    result = result.assign_coords(restart=np.arange(search.restarts), step=np.arange(found.loss.shape[-1]))
    return maps.merge(result).assign_attrs(result.attrs, settings=search.model_dump_json())


def _warn_of_unreached(aims: np.ndarray, found: Search, reference: int | None) -> None:
    for aim, output, converged in zip(aims, found.output, found.converged, strict=True):
        if not converged.any():
            nearest, lost = output[np.abs(output - aim).argmin()], "every map" if aim == reference else "its map"
            warnings.warn(
                f"No restart reached {aim} in {found.loss.shape[-1] - 1} steps (the nearest was {nearest:.1f}), so "
                f"{lost} is NaN. A network may never give the years at the ends of its range: choose a year further "
                "in, allow more `steps`, or fit with more units, more `modes` or less `ridge`.",
                stacklevel=3,
            )


def targets(
    known: np.ndarray, years: Sequence[int] | int | None, reference: Reference
) -> tuple[np.ndarray, int | None]:
    """The years and the reference as numbers. Raise unless they lie within the `known` years."""
    first, last = int(known.min()), int(known.max())
    reference = first if isinstance(reference, str) and reference == "first" else reference
    if years is None:
        after = reference if isinstance(reference, int) and reference < last else first - 1
        years = [year for year in sorted({*range(first + -first % 50, last, 50), last}) if year > after]
    wanted = np.ravel(years)
    for what, values in ("years", wanted), ("reference", np.ravel(first if reference is None else reference)):
        if not values.size or values.dtype.kind not in "iuf" or (values % 1).any():
            raise InputError(f"`{what}` takes whole years such as 2000, not {values.tolist()}.")
        for year in values[(values < first) | (values > last)]:
            raise InputError(
                f"The year {year} in `{what}` is outside the training range, {first}-{last}, where the network's "
                "answers mean nothing. Choose a year within it, or fit to a longer period."
            )
    return np.array(list(dict.fromkeys(wanted.astype(int)))), None if reference is None else int(reference)


def unit_maps(net: xr.Dataset, layer: int = 1, restarts: int = 20, **settings: Any) -> xr.Dataset:
    """The change from the median fields that brings each unit of a hidden layer nearest to its largest activation.

    Scores stay within two standard deviations of their median. `layer` counts from 1, and `settings` are those of
    `MapSearch` for Alopex.

    Returns:
        The maps of `year_maps` over `(unit, *space)`, with `activation(unit, restart)` and `converged(unit, restart)`.
    """
    search, layers = MapSearch(restarts=restarts, **settings), _standardised(net, "network")
    if layer not in range(1, len(layers)) or search.method != "alopex":
        raise InputError(
            f"`unit_maps` takes a hidden layer from 1 to {len(layers) - 1} and the method 'alopex', not {layer!r} and "
            f"{search.method!r}."
        )
    (found,) = map_tasks(_search_units, [(layer, search)], layers)
    maps = _maps(net, found.x * net["score_spread"].values, found.converged, "unit", change=True)
    maps["activation"] = ("unit", "restart"), np.diagonal(found.output, axis1=0, axis2=2).T
    maps["converged"] = ("unit", "restart"), found.converged
    return maps.assign_coords(unit=np.arange(len(found.x))).assign_attrs(layer=layer, settings=search.model_dump_json())


def _standardised(net: xr.Dataset, which: str) -> Layers:
    """The model, taking standardised scores.

    Searching these moves each mode as far as it varies in the data. The result is then the pattern that goes with the
    year, and not the contrast by which the network filters out weather.
    """
    return perceptron.rescaled(year_fitted.layers(net, which), net["score_median"].values, net["score_spread"].values)


def _scores(net: xr.Dataset, standardised: np.ndarray) -> np.ndarray:
    return net["score_median"].values + net["score_spread"].values * standardised


def _starts(layers: Layers, search: MapSearch) -> np.ndarray:
    shape = search.restarts, len(layers[0][0])
    return np.random.default_rng([search.seed, 1]).uniform(-search.noise, search.noise, shape).astype(np.float32)


def _search_years(layers: Layers, years: np.ndarray, search: MapSearch) -> Search:
    start, limits = _starts(layers, search), search.model_dump(include={"step", "steps", "tolerance"})
    if search.method == "alopex":
        return alopex(lambda x: perceptron.predict(layers, x), start, value=years, seed=search.seed, **limits)
    return descend(layers, start, years, **limits)


def _search_units(layers: Layers, layer: int, search: MapSearch) -> Search:
    return alopex(
        lambda x: perceptron.activations(layers, x)[layer],
        _starts(layers, search),
        unit=range(len(layers[layer - 1][1])),
        bounds=(-UNIT_BOUND, UNIT_BOUND),
        **search.model_dump(include={"step", "steps", "seed"}),
    )


def _record(found: Search, dims: tuple[str, ...], prefix: str) -> xr.Dataset:
    return xr.Dataset(
        {
            f"{prefix}predicted_year": (dims, found.output.astype(float), {"long_name": "predicted year"}),
            f"{prefix}converged": (dims, found.converged, {"long_name": "whether the search met its target"}),
            f"{prefix}loss": ((*dims, "step"), found.loss, {"long_name": "distance from the target", "units": "years"}),
        }
    )


def _maps(net: xr.Dataset, scores: np.ndarray, counted: np.ndarray, dim: str, change: bool) -> xr.Dataset:
    """The mean, spread and agreement of the fields of the `counted` among `scores(dim, restart, input)`."""
    result = xr.Dataset()
    for name in year_fitted.variables(net):
        e = year_fitted.eofs(net, name)
        grid = e["mean"]
        mean, spread = np.full((2, len(scores), *grid.shape), np.nan, grid.dtype)
        agree = np.zeros(mean.shape, bool)
        for row in np.flatnonzero(counted.any(axis=1)):
            fields = year_fitted.fields(net, e, scores[row, counted[row]], change)
            mean[row] = fields.mean(axis=0)
            if len(fields) > 1:
                spread[row] = fields.std(axis=0, ddof=1)
                agree[row] = np.mean(np.sign(fields) * np.sign(mean[row]) > 0, axis=0) >= AGREEMENT
        label, units, dims = grid.attrs.get("long_name", name), grid.attrs.get("units", ""), (dim, *grid.dims)
        result.coords.update(grid.coords)
        result[name] = dims, mean, {"long_name": f"change in {label}" if change else label, "units": units}
        result[f"{name}_spread"] = dims, spread, {"long_name": "standard deviation over restarts", "units": units}
        result[f"{name}_agree"] = dims, agree, {"long_name": "whether the restarts agree on the sign"}
    return result
