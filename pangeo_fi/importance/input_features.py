"""The features of an analysis: whole inputs, groups of them, single modes, or regions of an input."""

import itertools
import math
from typing import Any

import numpy as np

from pangeo_fi.errors import InputError
from pangeo_fi.features import regions
from pangeo_fi.features.decomposition import Statistic
from pangeo_fi.features.region_sums import RegionSums
from pangeo_fi.importance.forecast_data import ForecastData, Series
from pangeo_fi.importance.methods import Feature
from pangeo_fi.importance.settings import Importance, require_few, sources


class InputFeatures:
    """Their `labels` are known from the metadata. Their columns are known only once a run is reduced."""

    def __init__(self, source: ForecastData, how: Importance) -> None:
        self._esn, self._sources = source.esn, sources(source.esn, how)
        self._by = "region" if how.input_regions is not None else how.by
        self.extras: dict[str, list[Statistic]] = {}
        self._parts: dict[str, list[Any]] = {name: [None] for name in self._sources}
        for name in self._esn.inputs if self._by else ():
            field = source.fields[name]
            if self._by == "mode":
                cells = math.prod(field.da.sizes[dim] for dim in field.space)
                self._parts[name] = list(range(1, 1 + min(self._esn.modes, cells, len(source.time))))
            elif field.space:  # a series has no regions, and stays whole
                found = regions.named(field.da, how.input_regions, source.weights[name])
                if how.method == "shapley" and len(found.partitions) > 1:
                    raise InputError("Shapley values need input regions that do not overlap.")
                everywhere = regions.Regions([regions.everywhere(source.weights[name])], [None])
                self.extras[name] = [RegionSums((found + everywhere).partitions, len(found.labels) + 1)]
                self._parts[name] = found.labels
        pairs = [(name, part) for name, parts in self._parts.items() for part in parts]
        joiner = "mode" if self._by == "mode" else "in"
        self.labels = [name if part is None else f"{name} {joiner} {part}" for name, part in pairs]
        require_few(len(self.labels), how)
        self.coords: dict[str, Any] = {"feature": self.labels}
        if self._by:
            self.coords["feature_input"] = ("feature", [name for name, _ in pairs])
            self.coords[f"feature_{self._by}"] = (
                "feature",
                [p if self._by == "mode" else str(p or "") for _, p in pairs],
            )

    def of(self, series: Series, times: slice) -> list[Feature]:
        """The features of one run, over `times`."""
        edges = [0, *itertools.accumulate(series[name].values.shape[1] for name in self._esn.inputs)]
        spans = dict(zip(self._esn.inputs, itertools.starmap(range, itertools.pairwise(edges)), strict=True))
        features = []
        for name, members in self._sources.items():
            source = tuple(sorted({column for member in members for column in spans[member]}))
            columns = np.array(source)
            if self._by == "mode":  # a mode that this run lacks has no column, and no importance
                features += [Feature(columns[mode - 1 : mode], source) for mode in self._parts[name]]
            elif name in self.extras:
                # A score is a weighted sum over cells, and the last region holds them all. Its scale follows from that.
                sums, scores = series[name].extras[-1]["cross"].values[..., :-1], series[name].values
                parts = sums[times, :-1] * (np.vdot(scores, sums[:, -1]) / (np.vdot(sums[:, -1], sums[:, -1]) or 1))
                features += [Feature(columns, source, part) for part in parts.swapaxes(0, 1)]
            else:
                features.append(Feature(columns, source))
        return features
