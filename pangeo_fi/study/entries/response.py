"""The ``[[response]]`` entry: by how much an input changed the target."""

from typing import Any, ClassVar

import numpy as np
import pydantic
import xarray as xr
from dask.tokenize import tokenize

import pangeo_fi as pfi
from pangeo_fi.data.cf import times
from pangeo_fi.features import regions
from pangeo_fi.features.ensembles import ensembles_of
from pangeo_fi.features.weights import cell_weights
from pangeo_fi.forecasters.linear import Linear
from pangeo_fi.importance.forecast_data import ForecastData
from pangeo_fi.importance.response.maps import MAPS
from pangeo_fi.importance.response.peaks import ensemble_means, peak_position
from pangeo_fi.importance.response.response import question_of
from pangeo_fi.study.config.values import place
from pangeo_fi.study.entries.entry import Work
from pangeo_fi.study.entries.forecaster import ForecasterEntry
from pangeo_fi.study.entries.masks import is_mask_file, read_mask
from pangeo_fi.study.store.groups import dataset

_MOST_SENTENCES = 4


class ResponseEntry(ForecasterEntry):
    """By how much one input changed the target, in the target's own units: `response`."""

    kind: ClassVar[str] = "response"

    to: str
    """The input whose effect is wanted."""
    regions: Any = None
    """Regions of the target, as in ``[[importance]]``."""
    within_step: tuple[str, ...] | None = None
    """The variables that respond within one time step. By default the lags decide."""
    maps: bool = False
    """Store the map of every time, and not only that of the peak."""

    @pydantic.field_validator("regions")
    @classmethod
    def _mask_file_is_a_place(cls, given: Any, info: pydantic.ValidationInfo) -> Any:
        return place(given, info) if is_mask_file(given) else given

    def identity(self) -> Any:
        return [super().identity(), tokenize(read_mask(self.regions))]

    def check(self, fields: xr.Dataset) -> None:
        data = ForecastData(fields, self.model)
        question_of(data, self.to, {}, self.within_step)
        regions.of_target(data.target, read_mask(self.regions), cell_weights(data.target, "area"))

    def compute(self, work: Work) -> dict[str, xr.Dataset]:
        result = pfi.response(
            work.fields,
            self.model,
            self.to,
            regions=read_mask(self.regions),
            anomalies=work.anomaly_settings | {"standardize": False},
            within_step=self.within_step,
        )
        if not self.maps:
            result = result.assign(result[list(MAPS)].isel(time=peak_position(result), drop=True).compute())
        return {"": result, "link": self._link(work)}

    def _link(self, work: Work) -> xr.Dataset:
        """The test of `to` alone against the target, since its effect may pass through the other inputs.

        Any estimate has a peak somewhere, so a study states a size only where this test shows that there is one.
        """
        shared = self.model.model_dump(include={"target", "lead", "lags", "lag_step", "seed"})
        pair = Linear(inputs=(self.to, self.target), eof_weights=self.eof_weights, **shared)
        found = pfi.findings(pfi.stzfi(work.reductions, pair, block=1, surrogates=0))
        return found[["informative", "coincides", "p_overall"]].sel(feature=self.to, drop=True)

    @staticmethod
    def describe(node: xr.DataTree) -> list[str]:
        result = dataset(node)
        link = dataset(node.children["link"])
        tested = ensembles_of(link, {str(dim): size for dim, size in link.sizes.items()})
        verdicts = [(labels, link.isel(runs[0])) for labels, runs in tested]
        means = ensemble_means(result)
        if len(means) > _MOST_SENTENCES:
            return [_over_models(result, [mean for _, mean in means])]

        lines = []
        for labels, mean in means:
            verdict = next(verdict for own, verdict in verdicts if own.items() >= labels.items())
            who = ", ".join(f"{name} {label}" for name, label in labels.items()) if len(means) > 1 else ""
            lines.append(f"{who}: {_sentence(mean, verdict)}" if who else _sentence(mean, verdict))
        return lines


def _sentence(mean: xr.Dataset, verdict: xr.Dataset) -> str:
    target, to = mean.attrs["target"], mean.attrs["to"]
    if not (verdict["informative"] or verdict["coincides"]):
        return f"No size is given for the response of {target} to {to}: no link between them passes the test."
    peak, when = _peak(mean)
    size = f"{_amount(peak['response'])} (90% interval {float(peak['lower']):+.2g} to {float(peak['upper']):+.2g})"
    if peak["lower"] <= 0 <= peak["upper"]:
        return f"The area mean of {target} shows no clear response to {to}: at its largest, in {when}, {size}."
    stated = f"the area mean of {target} by {size} at its peak, in {when}."
    if verdict["informative"]:
        return f"By a linear fit, {to} changed {stated}"
    return f"If the event in {to} caused the departure that it coincides with, it changed {stated}"


def _over_models(result: xr.Dataset, means: list[xr.Dataset]) -> str:
    """All at one time, the peak of their mean, so that no model's noise picks its own."""
    position = peak_position(result)
    at_peak = xr.concat([mean.isel(time=position) for mean in means], "model", data_vars="all")
    median = at_peak["response"].median(keep_attrs=True)
    lowest, highest = np.quantile(at_peak["response"], [0, 1])
    alike = int((np.sign(at_peak["response"]) == np.sign(median)).sum())
    return (
        f"The fitted response of {result.attrs['target']} to {result.attrs['to']} is largest in {_peak(result)[1]}: "
        f"{_amount(median)} in the median of {len(means)} ensembles, from {lowest:+.2g} to {highest:+.2g}, with that "
        f"sign in {alike}."
    )


def _peak(result: xr.Dataset) -> tuple[xr.Dataset, str]:
    position = peak_position(result)
    stamps = result["time"].values
    return result.isel(time=position), times.label(stamps[position], times.frequency(stamps))


def _amount(value: xr.DataArray) -> str:
    units = value.attrs.get("units", "")
    return f"{float(value):+.2g}" if units in ("", "1") else f"{float(value):+.2g} {units}"
