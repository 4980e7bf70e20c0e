"""The features of an analysis: whole inputs, groups of them, single modes, or regions of an input."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from pangeo_fi.errors import InputError
from pangeo_fi.features import regions
from pangeo_fi.features.decomposition import Statistic
from pangeo_fi.features.region_sums import RegionSums
from pangeo_fi.forecasters.base import Forecaster
from pangeo_fi.importance.forecast_data import ForecastData
from pangeo_fi.importance.methods import Feature
from pangeo_fi.importance.scores import RunScores, Scores
from pangeo_fi.importance.settings import Importance, require_few, sources
from pangeo_fi.inference.evidence import TestedFeature


class FeatureChoice(NamedTuple):
    """A feature as the metadata give it. Its columns are known only once a run has been read."""

    inputs: tuple[str, ...]
    mode: int | None = None
    region: int | None = None
    """Like `mode`, a position among those of its one input."""

    def to_change(self, run: RunScores, forecaster: Forecaster) -> Feature:
        """The feature among the columns of `inputs_of`."""
        source: list[int] = []
        start = 0
        for name in forecaster.inputs:
            width = min(run[name].values.shape[1], forecaster.modes_of(name))
            if name in self.inputs:
                source += range(start, start + width)
            start += width

        columns = np.array(source)
        if self.mode is not None:  # a mode that this run lacks has no column, and no importance
            return Feature(columns[self.mode : self.mode + 1], tuple(source))
        if self.region is not None:
            scores = run[self.inputs[0]]
            return Feature(columns, tuple(source), self._part(scores)[:, : len(source)] / scores.size)
        return Feature(columns, tuple(source))

    def to_test(self, run: RunScores) -> TestedFeature:
        """The feature as the test of a link takes it."""
        if self.mode is None and self.region is None:
            return TestedFeature(self.inputs)
        return TestedFeature(self.inputs, self._part(run[self.inputs[0]]))

    def _part(self, scores: Scores) -> np.ndarray:
        """What the mode or the region adds to the input's scores."""
        if self.mode is not None:
            return scores.values * (np.arange(scores.values.shape[1]) == self.mode)
        # A score is a weighted sum over cells, and the last region holds them all. Its scale follows from that.
        sums = scores.statistics["input_regions"]["cross"].values[..., :-1]
        whole = sums[:, -1]
        scale = np.vdot(scores.values, whole) / (np.vdot(whole, whole) or 1)
        return scale * sums[:, self.region]


class InputFeatures:
    """The `choices` that the settings make, their coordinates, and the `statistics` that they need of each input."""

    def __init__(self, data: ForecastData, settings: Importance) -> None:
        self.choices: list[FeatureChoice] = []
        self.statistics: dict[str, dict[str, Statistic]] = {}
        by = "region" if settings.input_regions is not None else settings.by
        reached = _regions_by_input(data, settings.input_regions) if by == "region" else {}
        labels: list[str] = []
        parts: list[Any] = []

        for label, inputs in sources(data.forecaster, settings).items():
            if by == "mode":
                field = data.fields[label]
                cells = math.prod(field.da.sizes[dim] for dim in field.space)
                modes = range(min(data.forecaster.modes_of(label), cells, len(data.time)))
                self.choices += [FeatureChoice(inputs, mode=mode) for mode in modes]
                labels += [f"{label} mode {mode + 1}" for mode in modes]
                parts += [mode + 1 for mode in modes]
            elif own := reached.get(label):
                if settings.method == "shapley" and len(own.partitions) > 1:
                    raise InputError("Shapley values need input regions that do not overlap.")
                with_whole = own + regions.Regions([regions.everywhere(data.weights[label])], [None])
                self.statistics[label] = {"input_regions": RegionSums(with_whole.partitions, len(with_whole.labels))}
                self.choices += [FeatureChoice(inputs, region=at) for at in range(len(own.labels))]
                labels += [f"{label} in {region}" for region in own.labels]
                parts += map(str, own.labels)
            else:
                self.choices.append(FeatureChoice(inputs))
                labels.append(label)
                parts.append("")

        require_few(len(labels), settings)
        self.coords: dict[str, Any] = {"feature": labels}
        if by:
            self.coords["feature_input"] = ("feature", [choice.inputs[0] for choice in self.choices])
            self.coords[f"feature_{by}"] = ("feature", parts)


def _regions_by_input(data: ForecastData, given: Any) -> dict[str, regions.Regions]:
    """The regions that each input reaches. A series has none, and an input with none stays whole."""
    inputs = data.forecaster.inputs
    if _is_by_input(given, inputs):
        return {name: regions.named(data.fields[name].da, own, data.weights[name]) for name, own in given.items()}

    fields = {name: data.fields[name].da for name in inputs if data.fields[name].space}
    if not isinstance(given, Mapping):
        return _where_possible(given, fields, data.weights)
    reached: dict[str, dict[Any, Any]] = {name: {} for name in fields}
    for label, region in given.items():
        for name in _where_possible({label: region}, fields, data.weights):
            reached[name][label] = region
    return {name: regions.named(fields[name], own, data.weights[name]) for name, own in reached.items() if own}


def _is_by_input(given: Any, inputs: tuple[str, ...]) -> bool:
    """Whether the keys of a dict name inputs. A box that is named after an input is still a region."""
    if not isinstance(given, Mapping) or not given or not set(given) <= set(inputs):
        return False
    return not any(isinstance(value, Mapping) and set(value) <= {"lat", "lon"} for value in given.values())


def _where_possible(
    given: Any, fields: Mapping[str, xr.DataArray], weights: Mapping[str, np.ndarray]
) -> dict[str, regions.Regions]:
    """The regions on each field that they fit. It is an error only if they fit none."""
    found, refusals = {}, []
    for name, field in fields.items():
        try:
            found[name] = regions.named(field, given, weights[name])
        except InputError as refusal:
            refusals.append(refusal)
    if refusals and not found:
        raise refusals[0]
    return found
