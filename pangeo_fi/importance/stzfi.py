"""Spatiotemporal zeroed feature importance, and its relatives, for every run of an ensemble."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import dask
import xarray as xr
from dask.delayed import Delayed

from pangeo_fi.cluster.runs import each_run
from pangeo_fi.features import regions as region_forms
from pangeo_fi.features.fields import Run, stack
from pangeo_fi.features.members import member_dim
from pangeo_fi.features.reductions import Reductions
from pangeo_fi.features.region_sums import RegionSums
from pangeo_fi.features.weights import Weights
from pangeo_fi.forecasters.base import Forecaster
from pangeo_fi.importance.forecast_data import ForecastData, given_reservoirs
from pangeo_fi.importance.input_features import InputFeatures
from pangeo_fi.importance.maps import importance_map
from pangeo_fi.importance.methods import Method, plan
from pangeo_fi.importance.null_band import LEVEL
from pangeo_fi.importance.one_run import RunAnalysis, TargetRegions
from pangeo_fi.importance.persistence import with_verdict
from pangeo_fi.importance.scores import RunScores
from pangeo_fi.importance.settings import Importance
from pangeo_fi.importance.zeroing import folds_of
from pangeo_fi.inference.evidence import Calendar

_LONG_NAMES = {
    "importance": "importance (rise in RMSE)",
    "importance_by_lat": "importance (rise in RMSE) by latitude",
    "importance_by_region": "importance (rise in RMSE) by region",
    "importance_map": "importance (rise in absolute error) by cell",
    "null_importance": "importance of a surrogate",
    "null_mean": "mean importance of the surrogates",
    "null_upper": f"importance to pass for p ≤ {LEVEL}",
    "p_value": "p-value against the surrogates",
    "rmse_held_out": "RMSE of a forecast that was not fitted on this time",
    "modes": "EOF modes that exist",
}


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
    settings = Importance(
        block=block,
        leads=leads,
        weights=weights,
        regions=regions,
        surrogates=surrogates,
        maps=maps,
        method=method,
        repeats=repeats,
        groups=groups,
        by=by,
        input_regions=input_regions,
        folds=folds,
        gap=gap,
    )
    return EnsembleAnalysis(ForecastData(z, esn), settings, reservoir).result()


class EnsembleAnalysis:
    """`stzfi` of all runs. Making one checks all that the metadata can show, and reads nothing."""

    def __init__(self, data: ForecastData, settings: Importance, reservoir: xr.Dataset | None = None) -> None:
        self.data, self.settings, self.reservoir = data, settings, reservoir
        forecaster = data.forecaster
        self.leads = settings.leads or (forecaster.lead,)
        self.members = member_dim(data.sizes, 'folds="member"') if settings.folds == "member" else None
        folds = {lead: folds_of(len(data.time), forecaster.replace(lead=lead), settings) for lead in self.leads}
        self.features = InputFeatures(data, settings)

        weights = data.reductions.weights(forecaster.target, settings.weights)
        self.bands = region_forms.latitudes(data.target, weights)
        self.regions = region_forms.Regions([], [])
        if settings.regions is not None:
            self.regions = region_forms.named(data.target, settings.regions, weights)
        elif "region" in data.target.dims:
            self.regions = region_forms.named(data.target, data.target["region"], weights)
        chosen = self.regions.labels if self.regions.chosen else []

        self.each = RunAnalysis(
            forecaster=forecaster.replace(eof_weights=None),
            settings=settings.model_copy(update=dict.fromkeys(["weights", "regions", "input_regions"])),
            folds=folds,
            times=len(data.time),
            start=self.leads[-1] + max(forecaster.lags * forecaster.lag_step, settings.block - 1),
            features=self.features.choices,
            regions=TargetRegions(
                bands=len(self.bands.labels),
                has_latitudes=self.bands.labels != [None],
                labels=self.regions.labels,
                errors_if_empty=[region_forms.empty(label, data.target) for label in chosen],
            ),
            calendar=Calendar.of(data.time),
            reservoirs=given_reservoirs(reservoir, forecaster),
        )

        both = self.bands + self.regions
        self.statistics = {name: dict(own) for name, own in self.features.statistics.items()}
        of_target = self.statistics.setdefault(forecaster.target, {})
        of_target["error"] = RegionSums(both.partitions, len(both.labels), lead=self.leads[0])
        of_target.update({str(n): RegionSums([region_forms.everywhere(weights)], 1, False, n) for n in self.leads[1:]})
        for name in data.fields:
            whole = region_forms.everywhere(data.reductions.weights(name, "area"))
            self.statistics.setdefault(name, {})["mean"] = RegionSums([whole], 1, False)
        if settings.maps:
            of_target.update(data.bases()[forecaster.target])

    def result(self) -> xr.Dataset:
        data, settings = self.data, self.settings
        result = stack(self._each_run(), data.sizes).assign_coords(self.features.coords)
        result = result.assign_coords(lead=("lead", list(self.leads), {"long_name": "lead, in time steps"}))
        if settings.leads is None:
            result = result.isel(lead=0, drop=True)
        if self.each.regions.has_latitudes:
            result = result.assign_coords(lat=region_forms.latitude_axis(self.bands.labels))
        if self.regions.labels:
            result = result.assign_coords(region=self.regions.labels)
        if settings.maps:
            _, shares = plan(settings.method, len(self.features.choices), settings.repeats)
            result = importance_map(result, data.target.isel(time=slice(self.each.start, None)), shares)
        result = with_held_out_verdict(result)
        return data.labelled(result, self.each.start, _LONG_NAMES, **dict(settings), reservoir=self.reservoir)

    def _each_run(self) -> list[xr.Dataset | None]:
        data = self.data
        title = f"Importance for {data.forecaster.target}"
        threads_for_a_run = data.threads_for_a_run()
        partners = self._training_members(self.members) if self.members else {}

        def build(run: Run) -> Delayed:
            if not self.members:
                return self.each.lazy(data.own(run, self.statistics), None, threads_for_a_run)
            training, bases, input_sizes = data.training_run(partners[*run.values()])
            scores = data.projected(run, bases, input_sizes, self.statistics)
            return self.each.lazy(scores, training, threads_for_a_run)

        return data.reductions.map_runs(build, data.sizes, title)

    def _training_members(self, dim: str) -> dict[tuple[int, ...], Run]:
        """For each run, the next member. Where there are several models, it is the next that its model has."""
        data = self.data
        runs = list(each_run(data.sizes))
        is_present = [True] * len(runs)
        if len(runs) > data.sizes[dim]:
            is_present = data.reductions.map_runs(
                lambda run: dask.delayed(_is_present)(data.own(run, {})), data.sizes, "Members"
            )
        present = {tuple(run.values()) for run, found in zip(runs, is_present, strict=True) if found}

        partners = {}
        for run in runs:
            later = [{**run, dim: (run[dim] + step) % data.sizes[dim]} for step in range(1, data.sizes[dim])]
            partners[*run.values()] = next((one for one in later if tuple(one.values()) in present), later[0])
        return partners


def with_held_out_verdict(result: xr.Dataset) -> xr.Dataset:
    """Add whether the forecaster of an importance result beats persistence."""
    return with_verdict(result, result["rmse_held_out"].mean("time"), result["rmse_persistence"].mean("time"))


def _is_present(scores: RunScores | None) -> bool:
    return scores is not None
