"""The importance analysis of every run of an ensemble, for one target or for several that share their reads."""

import math
from collections.abc import Sequence

import dask
import xarray as xr
from dask.delayed import Delayed

from pangeo_fi.cluster.runs import each_run
from pangeo_fi.features import regions as region_forms
from pangeo_fi.features.decomposition import Statistic
from pangeo_fi.features.fields import Run, stack
from pangeo_fi.features.members import member_dim
from pangeo_fi.features.region_sums import RegionSums
from pangeo_fi.importance.forecast_data import ForecastData, given_reservoirs
from pangeo_fi.importance.input_features import InputFeatures
from pangeo_fi.importance.maps import importance_map
from pangeo_fi.importance.methods import plan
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


class EnsembleAnalysis:
    """The analysis of one target. Making one checks all that the metadata can show, and reads nothing.

    Args:
        data: The anomalies and the forecaster.
        settings: The keywords of `stzfi`.
        reservoir: Reservoirs in place of the network's draw.
        by_place: Whether to give results for the target's latitudes and regions too.
    """

    def __init__(
        self, data: ForecastData, settings: Importance, reservoir: xr.Dataset | None = None, by_place: bool = True
    ) -> None:
        self.data, self.settings, self.reservoir = data, settings, reservoir
        forecaster = data.forecaster
        self.leads = settings.leads or (forecaster.lead,)
        self.members = member_dim(data.sizes, 'folds="member"') if settings.folds == "member" else None
        folds = {lead: folds_of(len(data.time), forecaster.replace(lead=lead), settings) for lead in self.leads}
        self.features = InputFeatures(data, settings)

        weights = data.reductions.weights(forecaster.target, settings.weights)
        self.bands = region_forms.Regions([region_forms.everywhere(weights)], [None])
        self.regions = region_forms.Regions([], [])
        if by_place:
            self.bands = region_forms.latitudes(data.target, weights)
            self.regions = region_forms.of_target(data.target, settings.regions, weights)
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
        of_target["error"] = RegionSums(both.partitions, len(both.labels), lead=self.leads)
        if settings.maps:
            of_target.update(data.bases()[forecaster.target])

    def joined(self, runs: Sequence[xr.Dataset | None]) -> xr.Dataset:
        """The results of all runs as one, with coordinates, names and settings."""
        data, settings = self.data, self.settings
        result = stack(runs, data.sizes).assign_coords(self.features.coords)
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


def results_of(analyses: Sequence[EnsembleAnalysis]) -> list[xr.Dataset]:
    """Compute analyses that differ only in their target, from one read of each run."""
    data, members = analyses[0].data, analyses[0].members
    statistics: dict[str, dict[str, Statistic]] = {name: {} for name in data.fields}
    for analysis in analyses:
        for name, asked in analysis.statistics.items():
            statistics[name].update(asked)
    threads = math.ceil(data.threads_for_a_run() / len(analyses))
    partners = _training_members(data, members) if members else {}

    def build(run: Run) -> Delayed:
        if members:
            training, bases, input_sizes = data.training_run(partners[*run.values()])
            scores = data.projected(run, bases, input_sizes, statistics)
        else:
            training, scores = None, data.own(run, statistics)
        return dask.delayed([analysis.each.lazy(scores, training, threads) for analysis in analyses])

    targets = ", ".join(analysis.data.forecaster.target for analysis in analyses)
    by_run = data.reductions.map_runs(build, data.sizes, f"Importance for {targets}")
    return [analysis.joined([results[at] for results in by_run]) for at, analysis in enumerate(analyses)]


def _training_members(data: ForecastData, dim: str) -> dict[tuple[int, ...], Run]:
    """For each run, the next member. Where there are several models, it is the next that its model has."""
    runs = list(each_run(data.sizes))
    is_present = [True] * len(runs)
    if len(runs) > data.sizes[dim]:
        is_present = data.reductions.map_runs(
            lambda run: dask.delayed(_is_present)(data.own(run, {})), data.sizes, "Members"
        )
    present = {tuple(run.values()) for run, found in zip(runs, is_present, strict=True) if found}

    partners: dict[tuple[int, ...], Run] = {}
    for run in runs:
        later = [{**run, dim: (run[dim] + step) % data.sizes[dim]} for step in range(1, data.sizes[dim])]
        partners[*run.values()] = next((one for one in later if tuple(one.values()) in present), later[0])
    return partners


def with_held_out_verdict(result: xr.Dataset) -> xr.Dataset:
    """Add whether the forecaster of an importance result beats persistence."""
    return with_verdict(result, result["rmse_held_out"].mean("time"), result["rmse_persistence"].mean("time"))


def _is_present(scores: RunScores | None) -> bool:
    return scores is not None
