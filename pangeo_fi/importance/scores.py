"""What an analysis knows of one run once its fields have been read: scores, and sums that give a forecast's error."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from pangeo_fi.data.cf import times
from pangeo_fi.errors import InputError
from pangeo_fi.features import coverage
from pangeo_fi.features.anomalies import MARK
from pangeo_fi.features.error_sums import ErrorSums
from pangeo_fi.forecasters.base import Forecaster


class Scores(NamedTuple):
    """One variable of one run."""

    values: np.ndarray
    """Over (time, mode), divided by `root`. There may be more modes than the forecaster takes."""
    root: float
    """The square root of the number of valid cells, so that a finer grid does not weigh more."""
    size: float
    """What the values are divided by as an input, so that its units do not matter. It is 1 for standardized fields."""
    summary: xr.Dataset
    statistics: Mapping[str, xr.Dataset]
    """What else was asked of the same read, by the name that it was asked under."""

    def error(self) -> ErrorSums:
        """The sums that were asked for as "error"."""
        return ErrorSums.from_dataset(self.statistics["error"], unit=self.root)

    def persistence(self) -> np.ndarray:
        """The RMSE of the field itself as its forecast, over (lead, time)."""
        return np.sqrt(self.statistics["error"]["persistence"].values)


type RunScores = Mapping[str, Scores]
"""The variables of one run, by name."""


def inputs_of(run: RunScores, forecaster: Forecaster) -> np.ndarray:
    """The scores of all inputs side by side, over (time, column)."""
    return np.hstack([run[name].values[:, : forecaster.modes_of(name)] / run[name].size for name in forecaster.inputs])


def target_of(run: RunScores, forecaster: Forecaster) -> np.ndarray:
    """The scores to forecast, over (time, mode)."""
    return run[forecaster.target].values[:, : forecaster.modes_of(forecaster.target)]


def coverage_of(run: RunScores) -> dict[str, Any]:
    """How much of each variable was there, as variables of a result along `input`."""
    summaries = [scores.summary.variables for scores in run.values()]
    number = {"units": "1"}
    return {
        "missing_values": ("input", [int(summary["missing"]) for summary in summaries], number),
        "area_covered": ("input", [float(summary["area"]) for summary in summaries], number),
        "least_coverage": ("input", [summary["coverage"].values.min() for summary in summaries], number),
        "times_with_holes": ("input", [(summary["coverage"].values < 0.99).sum() for summary in summaries], number),
    }


class FieldDescription(NamedTuple):
    """What a task needs to know of one field of one run, without the field."""

    name: str
    name_and_run: str
    has_cells: bool
    attrs: Mapping[str, Any]
    statistics: Sequence[str]
    time: np.ndarray

    def scores(self, reduced: Sequence[xr.Dataset], root: float, size: float) -> Scores:
        """From a summary and its statistics, which must be those of anomalies with no gap."""
        summary, *statistics = reduced
        self._require_no_gap(summary)
        self._require_anomalies(summary)
        named = dict(zip(self.statistics, statistics, strict=False))
        return Scores(summary.variables["scores"].values / root, root, size, summary, named)

    def own_scores(self, reduced: Sequence[xr.Dataset]) -> Scores:
        """`scores` of a run on its own EOFs."""
        summary = reduced[0]
        return self.scores(reduced, math.sqrt(summary["cells"]), self._size(summary))

    def _size(self, summary: xr.Dataset) -> float:
        """The field's root mean square, unless it is standardized.

        A standardized field keeps its size: against a calm baseline, an eruption's aerosol is meant to be large.
        Anomalies that were made elsewhere count as standardized if they have no units and a size near 1.
        """
        made_as = self.attrs.get(MARK, "")
        first_share = summary["variance_fraction"].values[0]
        if made_as.startswith("standardized") or not first_share > 0:
            return 1.0
        sum_of_squares = summary["singular_values"].values[0] ** 2 / first_share
        size = math.sqrt(sum_of_squares / int(summary["cells"]) / summary.sizes["time"])
        if not made_as and not self.attrs.get("units") and 0.5 < size < 2:
            return 1.0
        return size

    def _require_no_gap(self, summary: xr.Dataset) -> None:
        gaps = np.flatnonzero(coverage.gaps(summary))
        if not gaps.size:
            return
        step = times.frequency(self.time)
        first, last = (times.label(self.time[at], step) for at in gaps[[0, -1]])
        when = f"at {first}" if gaps.size == 1 else f"at {gaps.size} times from {first} to {last}"
        found = "most of its usual area is missing" if summary["coverage"].values[gaps].any() else "it has no values"
        raise InputError(f"There is a gap in {self.name_and_run}: {found} {when}. Select a period or runs with no gap.")

    def _require_anomalies(self, summary: xr.Dataset) -> None:
        """Zeroing means "no anomaly" only if zero is the usual state. Anomalies from a baseline may lie far from it."""
        squared_mean = float(summary["mean_squares"])
        variance = max(float(summary["squares"]) - squared_mean, 0.0)
        if MARK in self.attrs:
            is_raw = self.has_cells and squared_mean > 50**2 * variance
        elif int(summary["positive"]) == int(summary["cells"]):
            is_raw = squared_mean > variance
        else:
            is_raw = squared_mean > 3**2 * variance
        if is_raw:
            size = f"{math.sqrt(squared_mean / variance):.3g} times its" if variance else "not zero and it has no"
            raise InputError(
                f"{self.name} looks like a raw field: its mean is {size} spread in time. Zero must mean no anomaly, so "
                "pass `pangeo_fi.anomalies(ds)`."
            )
