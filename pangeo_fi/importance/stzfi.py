"""Spatiotemporal zeroed feature importance, and its relatives, for every run of an ensemble."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import xarray as xr

from pangeo_fi.features.reductions import Reductions
from pangeo_fi.features.weights import Weights
from pangeo_fi.forecasters.base import Forecaster
from pangeo_fi.importance.ensemble import EnsembleAnalysis, results_of
from pangeo_fi.importance.forecast_data import ForecastData
from pangeo_fi.importance.methods import Method
from pangeo_fi.importance.settings import Importance


def stzfi(
    z: xr.Dataset | Reductions,
    esn: Forecaster,
    block: int = 4,
    weights: Weights = "area",
    regions: Any = None,
    surrogates: int = 39,
    reservoir: xr.Dataset | None = None,
    *,
    leads: Sequence[int] | None = None,
    maps: bool = False,
    method: Method = "zero",
    repeats: int = 10,
    groups: Mapping[str, Sequence[str]] | None = None,
    by: Literal["mode", "region"] | None = None,
    input_regions: Any = None,
    folds: int | Literal["member"] | None = None,
    gap: int | None = None,
) -> xr.Dataset:
    """How much worse each forecast gets without a block of each input: Eq. 11 to 17 of Ries et al. (2025).

    ``importance[k, t] = RMSE(z[t], forecast with input k zeroed over the block before t) - RMSE(z[t], forecast)``

    Args:
        z: Anomalies, with no gap in time. Each run is fitted on its own.
        esn: The target, the inputs and the forecaster: an `ESN`, a `Linear` or a `Regressor`.
        block: How many consecutive times are zeroed.
        weights: The weights of the cells in the RMSE: "area", None or a DataArray.
        regions: Regions of the target. A number is a width of latitude bands. A dict maps names to masks or to boxes
            such as ``{"lat": [-5, 5], "lon": [190, 240]}``. A DataArray holds labels, or masks along `region`. A
            regionmask `Regions` works too, as does its name, such as "ar6.land".
        surrogates: Surrogates of each input for the null band, or 0 for none.
        reservoir: `U(reservoir, unit, column)` and the rescaled `W(reservoir, unit, from_unit)`, in place of the draw.
        leads: Several leads in place of the forecaster's one. They share one read and one set of EOFs, and add the
            dimension `lead`. The result then holds the times that all of them can forecast.
        maps: Also give the importance in every cell, as a lazy array.
        method: What takes the place of the block. "zero": no anomaly. "permute": the block from another time.
            "shuffle": its scores in another order. "conditional": what the other inputs predict of it. "shapley":
            zero, averaged over the subsets of the other features so that the values add up; 8 features at most.
        repeats: The draws that "permute" and "shuffle" average over.
        groups: Inputs to change together, by name. The others stay single.
        by: Make a feature of each "mode" of each input, or of each "region" in `input_regions`.
        input_regions: Regions of the inputs, in any form that `regions` takes, or a dict of such forms by input. An
            input has a feature for each region that it reaches, and stays whole if there is none.
        folds: Score each of this many stretches with readouts fitted without it, or each "member" with the EOFs and the
            forecaster of the next member.
        gap: The times on each side of a stretch that are left out too. The default is all that share an input with it.

    Returns:
        `importance(feature, time)` and `rmse(time)` in the target's units, where `time` is the time that was forecast;
        `importance_by_lat`, and `importance_by_region` and `importance_map` if asked for; with surrogates, `null_mean`,
        `null_upper`, `p_value` and each `null_importance`; `rmse_held_out`, `rmse_persistence`, `rmse_climatology` and
        `beats_persistence`; each variable's `modes`, `area_covered` and holes; and the `link_*` variables, which are
        for `findings`. Run dimensions come first, and a run that is absent is NaN.
    """
    settings = Importance.model_validate(
        {
            "block": block,
            "leads": leads,
            "weights": weights,
            "regions": regions,
            "surrogates": surrogates,
            "maps": maps,
            "method": method,
            "repeats": repeats,
            "groups": groups,
            "by": by,
            "input_regions": input_regions,
            "folds": folds,
            "gap": gap,
        }
    )
    (result,) = results_of([EnsembleAnalysis(ForecastData(z, esn), settings, reservoir)])
    return result
