"""Spatiotemporal zeroed feature importance, and its relatives, for every run of an ensemble."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import xarray as xr

from pangeo_fi.data.cf.times import frequency
from pangeo_fi.features import regions as region_forms
from pangeo_fi.features.decomposition import Basis, Statistic
from pangeo_fi.features.eofs import over_runs
from pangeo_fi.features.fields import Run, stack
from pangeo_fi.features.members import member_dim
from pangeo_fi.features.reductions import Reductions
from pangeo_fi.features.region_sums import RegionSums
from pangeo_fi.features.weights import Weights
from pangeo_fi.importance.esn import ESN
from pangeo_fi.importance.forecast_data import ForecastData, Series, bases_of, inputs_of, network_for
from pangeo_fi.importance.futures import replays_of
from pangeo_fi.importance.input_features import InputFeatures
from pangeo_fi.importance.maps import importance_map
from pangeo_fi.importance.methods import Method, plan
from pangeo_fi.importance.settings import Importance, folds_of, sources
from pangeo_fi.importance.zeroing import ImportanceInputs, importances
from pangeo_fi.inference.evidence import MODES, Calendar, TestedFeature, link_evidence

LEVEL = 0.05
"""The p-value that `null_upper` marks."""

SKILL = {
    "rmse": "RMSE of the forecast",
    "rmse_persistence": "RMSE of persistence",
    "rmse_climatology": "RMSE of climatology",
}
_NAMES = SKILL | {
    "importance": "importance (rise in RMSE)",
    "importance_by_lat": "importance (rise in RMSE) by latitude",
    "importance_by_region": "importance (rise in RMSE) by region",
    "importance_map": "importance (rise in absolute error) by cell",
    "null_importance": "importance of a surrogate",
    "null_mean": "mean importance of the surrogates",
    "null_upper": f"importance to pass for p ≤ {LEVEL}",
    "p_value": "p-value against the surrogates",
    "modes": "EOF modes that exist",
    "missing_values": "values missing in cells that have others",
}


def stzfi(
    z: xr.Dataset | Reductions,
    esn: ESN,
    block: int = 4,
    weights: Weights = "area",
    regions: Any = None,
    surrogates: int = 39,
    reservoir: xr.Dataset | None = None,
    *,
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
        esn: The target, the inputs and the network.
        block: How many consecutive times are zeroed.
        weights: The weights of the cells in the RMSE: "area", None or a DataArray.
        regions: Regions of the target. A number is a width of latitude bands. A dict maps names to masks or to boxes
            such as ``{"lat": [-5, 5], "lon": [190, 240]}``. A DataArray holds labels, or masks along `region`. A
            regionmask `Regions` works too, as does its name, such as "ar6.land".
        surrogates: Surrogates of each input for the null band, or 0 for none.
        reservoir: `U(reservoir, unit, column)` and the rescaled `W(reservoir, unit, from_unit)`, in place of the draw.
        maps: Also give the importance in every cell, as a lazy array.
        method: What takes the place of the block. "zero": no anomaly. "permute": the block from another time.
            "shuffle": its scores in another order. "conditional": what the other inputs predict of it. "shapley":
            zero, averaged over the subsets of the other features so that the values add up; 8 features at most.
        repeats: The draws that "permute" and "shuffle" average over.
        groups: Inputs to change together, by name. The others stay single.
        by: Make a feature of each "mode" of each input, or of each "region" in `input_regions`.
        input_regions: Regions of the inputs, in any form that `regions` takes.
        folds: Score each of this many stretches with readouts fitted without it, or each "member" with the EOFs and the
            network of the next member.
        gap: The times on each side of a stretch that are left out too. The default is all that share an input with it.

    Returns:
        `importance(feature, time)` and `rmse(time)` in the target's units, where `time` is the time that was forecast;
        `importance_by_lat`, and `importance_by_region` and `importance_map` if asked for; `rmse_persistence` and
        `rmse_climatology`; with surrogates, `null_mean`, `null_upper`, `p_value` and each `null_importance`; and the
        `modes` and `missing_values` of each variable. Run dimensions come first.
    """
    how = Importance.model_validate(
        {name: value for name, value in locals().items() if name in Importance.model_fields}
    )
    return _Analysis(ForecastData(z, esn), how, reservoir).result()


class _Analysis:
    def __init__(self, source: ForecastData, how: Importance, reservoir: xr.Dataset | None) -> None:
        self.source, self.esn, self.how, self.reservoir = source, source.esn, how, reservoir
        self.folds = folds_of(len(source.time), self.esn, how)
        self.start = max(self.esn.first, self.esn.lead + how.block - 1)
        self.members = member_dim(source.sizes, 'folds="member"') if how.folds == "member" else None
        self.cycle = {"month": 12, "season": 4}.get(str(frequency(source.time)), 1)
        self.features = InputFeatures(source, how)
        self.replays, self.shares = plan(how.method, len(self.features.labels), how.repeats)

        target = source.target
        weights = source.reductions.weights(self.esn.target, how.weights)
        self.bands = region_forms.latitudes(target, weights)
        self.regions = region_forms.Regions([], [])
        if how.regions is not None or "region" in target.dims:
            self.regions = region_forms.named(target, target["region"] if how.regions is None else how.regions, weights)
        both = self.bands + self.regions
        own: list[Statistic] = [RegionSums(both.partitions, len(both.labels), lead=self.esn.lead)]
        own += [Basis(source.fields[self.esn.target].space)] if how.maps else []
        self.extras = self.features.extras | {self.esn.target: [*own, *self.features.extras.get(self.esn.target, ())]}

    def result(self) -> xr.Dataset:
        source, how = self.source, self.how
        result = stack(over_runs(self.one, source.sizes, f"Importance for {self.esn.target}"), source.sizes)
        result = result.assign_coords(self.features.coords | {"input": list(source.fields)})
        if self.bands.labels != [None]:
            result = result.assign_coords(lat=region_forms.latitude_axis(self.bands.labels))
        if self.regions.labels:
            result = result.assign_coords(region=self.regions.labels)
        if how.maps:
            target = source.target.isel(time=slice(self.start, None))
            result = importance_map(result, target, self.shares)
        return source.labelled(result, self.start, _NAMES, **dict(how), reservoir=self.reservoir)

    def one(self, run: Run) -> xr.Dataset:
        esn, how, source = self.esn, self.how, self.source
        if self.members:
            train = source.basis({**run, self.members: (run[self.members] + 1) % source.sizes[self.members]})
            series = source.projected(run, bases_of(train), self.extras)
        else:
            train = series = source.own(run, self.extras)
        target, x, train_x = series[esn.target], inputs_of(series, esn), inputs_of(train, esn)
        error, bands = target.error(), len(self.bands.labels)
        if self.regions.chosen:
            for at in np.flatnonzero(~error.weight[:, bands:].any(0)):
                raise region_forms.empty(self.regions.labels[at], source.target)

        y, known = train[esn.target].values, slice(-esn.lead)
        problem = ImportanceInputs(
            network=network_for(train_x, y, esn, self.reservoir),
            ridge=esn.ridge,
            x=x[known],
            train_x=None if train is series else train_x[known],
            train_y=y,
            folds=self.folds,
            error=error.union(bands),
            features=self.features.of(series, known),
            method=how.method,
            repeats=how.repeats,
            block=how.block,
            seed=esn.seed,
            cycle=self.cycle,
        )
        forecasts, null = replays_of(problem, self.replays, how.surrogates)

        overall, regional = (np.array([e.rmse(f, self.start) for f in forecasts]) for e in (problem.error, error))
        importance, by_region = importances(self.shares, overall[..., 0]), importances(self.shares, regional)
        count = {"units": "1"}
        result: dict[str, Any] = {
            "importance": (("feature", "time"), importance),
            "rmse": ("time", overall[0, :, 0]),
            "rmse_persistence": ("time", np.sqrt(target.extras[0]["persistence"].values[self.start :])),
            "rmse_climatology": ("time", problem.error.rmse_of_zero()[self.start :, 0]),
            "modes": ("input", [np.count_nonzero(train[name].summary["singular_values"]) for name in series], count),
            "missing_values": ("input", [int(scores.summary["missing"]) for scores in series.values()], count),
        }
        if self.bands.labels != [None]:
            result["importance_by_lat"] = (("feature", "time", "lat"), by_region[..., :bands])
        if self.regions.labels:
            result["importance_by_region"] = (("feature", "time", "region"), by_region[..., bands:])
        if how.surrogates:
            result |= _null_band(importance, null)
        if how.maps:
            result["forecasts"] = (("time", "replay", "mode"), forecasts.swapaxes(0, 1) * target.root)
            loadings = target.extras[1]["loadings"]
            result["loadings"] = (("mode", *(f"cells_{dim}" for dim in loadings.dims[1:])), loadings.values)
        return xr.Dataset(result).assign(self.evidence(run, error).variables)

    def evidence(self, run: Run, error: Any) -> xr.Dataset:
        """What the test of each link needs from one run."""
        esn = self.esn
        source = ForecastData(self.source.reductions, esn.replace(modes=max(esn.modes, MODES)))
        extras = {}
        for name in source.fields:
            whole = RegionSums([region_forms.everywhere(source.reductions.weights(name, "area"))], 1, modes=False)
            extras[name] = [whole, *self.features.extras.get(name, ())]
        series: Series = source.own(run, extras)
        area_means = {name: _means(one.error())[:, 0] for name, one in series.items()}
        tested = []
        for inputs in sources(esn, self.how).values():
            scores = series[inputs[0]]
            if self.how.by == "mode":
                count = self.features.coords["feature_input"][1].count(inputs[0])
                masks = np.eye(count, scores.values.shape[1])
                tested += [TestedFeature(inputs, scores.values * mask) for mask in masks]
            elif inputs[0] in self.features.extras:
                sums = scores.extras[-1]["cross"].values[..., :-1]
                scale = np.vdot(scores.values, sums[:, -1]) / (np.vdot(sums[:, -1], sums[:, -1]) or 1)
                tested += [TestedFeature(inputs, scale * part) for part in sums[:, :-1].swapaxes(0, 1)]
            else:
                tested.append(TestedFeature(inputs))
        bands, target_means = len(self.bands.labels), {}
        if self.bands.labels != [None]:
            target_means["lat"] = _means(error)[:, :bands]
        if self.regions.labels:
            target_means["region"] = _means(error)[:, bands:]
        variables = link_evidence(
            {name: one.values for name, one in series.items()},
            area_means,
            esn.target,
            tested,
            Calendar.of(source.time),
            leads=(esn.lead,),
            lags=esn.lags,
            lag_step=esn.lag_step,
            target_means=target_means,
            seed=esn.seed,
        )
        return xr.Dataset(variables).isel(lead=0, time=slice(self.start, None), missing_dims="ignore")


def _means(sums: Any) -> np.ndarray:
    return sums.cross[..., -1] / np.where(sums.weight > 0, sums.weight, np.nan)


def _null_band(importance: np.ndarray, null: np.ndarray) -> dict[str, Any]:
    count, dims = null.shape[1], ("feature", "time")
    allowed = int(
        LEVEL * (count + 1) + 1e-9
    )  # with fewer surrogates than this at least as large, p is within the level
    p_value = (1 + (null >= importance[:, None]).sum(1)) / (1 + count)
    return {
        "null_importance": (("feature", "surrogate", "time"), null),
        "null_mean": (dims, null.mean(1)),
        "null_upper": (dims, np.sort(null, 1)[:, -allowed] if allowed else np.full_like(importance, np.inf)),
        "p_value": (dims, np.where(np.isnan(importance), np.nan, p_value), {"units": "1"}),
    }
