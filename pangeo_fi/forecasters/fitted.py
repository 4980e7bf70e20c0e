"""A fitted forecaster, and what it asks of its parts.

A *row* is a time with a full set of lags behind it: row 0 is the time `span`, and forecasts the time `span + lead`.
"""

import dataclasses
import functools
import operator
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol, Self

import numpy as np

_VALUES_IN_CACHE = 2**17


class Change(NamedTuple):
    """What is added to some `columns` of the inputs during a block. Arrays are over (time, [series], column)."""

    columns: np.ndarray
    added: np.ndarray
    donor: np.ndarray | None = None
    """Added too, but from `shifts[t]` times earlier for the block that ends at t. The series wraps around."""
    shifts: np.ndarray | None = None

    def donated(self, block_ends: np.ndarray, steps_back: int) -> np.ndarray:
        """What the donor adds `steps_back` before the end of each block."""
        assert self.donor is not None
        assert self.shifts is not None
        times = block_ends - self.shifts[block_ends] - steps_back
        return self.donor.take(times, axis=0, mode="wrap")


class Predictors(Protocol):
    """What a readout sees of the inputs."""

    @property
    def values(self) -> np.ndarray:
        """Over (reservoir, row, [series], predictor). A forecaster with no reservoirs counts as one."""

    def changed(self, change: Change, block: int, rows: range) -> np.ndarray:
        """The `values` at each of `rows`, had the block of inputs that ends there been changed."""

    def plus(self, columns: np.ndarray, added: np.ndarray) -> Predictors:
        """The predictors of several series, each with its part of `added` added to some columns at all times."""


class Encoder(Protocol):
    """The fixed part of a forecaster."""

    @property
    def span(self) -> int:
        """The number of times before row 0."""

    def encode(self, x: np.ndarray) -> Predictors:
        """The predictors of scaled scores."""


class Readout(Protocol):
    """The fitted part of a forecaster."""

    @property
    def penalty(self) -> float | None:
        """The ridge penalty, if it has one."""

    def fit(self, predictors: np.ndarray, targets: Sequence[np.ndarray]) -> Readout:
        """A copy that is fitted to each of `targets`. A target with fewer rows belongs to the first rows."""

    def forecasts(self, predictors: np.ndarray) -> Iterator[np.ndarray]:
        """That of each reservoir, over (row, [series], mode), with the modes of all targets side by side."""

    def precision(self, predictors: np.ndarray) -> type[np.floating]:
        """The cheapest floats in which a fit to such predictors is still sound."""


class Scale(NamedTuple):
    """One mean and one standard deviation for a whole matrix, so that weak modes stay weak."""

    mean: float
    sd: float

    @classmethod
    def of(cls, values: np.ndarray) -> Scale:
        return cls(float(values.mean()), float(values.std(ddof=1)) or 1.0)

    def apply(self, values: np.ndarray) -> np.ndarray:
        return (values - self.mean) / self.sd

    def undo(self, values: np.ndarray) -> np.ndarray:
        return values * self.sd + self.mean


@dataclasses.dataclass(frozen=True)
class Fitted:
    """A forecaster that has been fitted. It takes and gives scores as they are, and scales them itself.

    Wherever it takes the scores `x` it also takes their `predictors`, which saves encoding them again.
    """

    encoder: Encoder
    readout: Readout
    x_scale: Scale
    y_scale: Scale

    def predictors(self, x: np.ndarray | Predictors) -> Predictors:
        if isinstance(x, np.ndarray):
            return self.encoder.encode(self.x_scale.apply(x))
        return x

    def predictors_plus(self, predictors: Predictors, columns: np.ndarray, added: np.ndarray) -> Predictors:
        """`Predictors.plus`, in the cheapest floats that the readout allows."""
        precision = self.readout.precision(predictors.values)
        return predictors.plus(columns, (added / self.x_scale.sd).astype(precision))

    def refit(
        self, x: np.ndarray | Predictors, y: np.ndarray, leads: Sequence[int], rows: np.ndarray | None = None
    ) -> Self:
        """Fit the readout alone, on some `rows` or on all, to forecast `y` at each of the ascending `leads`.

        The forecasts then hold the modes of all leads side by side.
        """
        values = self.predictors(x).values
        scaled = self.y_scale.apply(y).astype(values.dtype)
        targets = [scaled[self.encoder.span + lead :] for lead in leads]
        if rows is None:
            values = values[:, : len(targets[0])]
        else:
            targets = [target[rows[rows < len(target)]] for target in targets]
            values = values[:, rows[: len(targets[0])]]
        return dataclasses.replace(self, readout=self.readout.fit(values, targets))

    def predict(self, x: np.ndarray | Predictors, rows: range | None = None) -> np.ndarray:
        """The forecast from each row, over (row, [series], mode)."""
        values = self.predictors(x).values
        if rows is not None:
            values = values[:, rows.start : rows.stop]
        return self._mean_forecast(values)

    def predict_each(self, x: np.ndarray | Predictors) -> np.ndarray:
        """The forecast of each reservoir, over (reservoir, row, mode)."""
        forecasts = self.readout.forecasts(self.predictors(x).values)
        return self.y_scale.undo(np.stack(list(forecasts)))

    def predict_changed(
        self, x: np.ndarray | Predictors, change: Change, block: int, rows: range | None = None
    ) -> np.ndarray:
        """The forecast from each row, had the `block` times that end there been changed (Eq. 12)."""
        predictors = self.predictors(x)
        values = predictors.values
        if rows is None:
            rows = range(values.shape[1])

        added = (change.added / self.x_scale.sd).astype(values.dtype)
        donor = None if change.donor is None else (change.donor / self.x_scale.sd).astype(values.dtype)
        scaled = change._replace(added=added, donor=donor)

        length = max(_VALUES_IN_CACHE // values[:, 0].size, 8 * block)
        stretches = [rows[start : start + length] for start in range(0, len(rows), length)]
        forecasts = [self._mean_forecast(predictors.changed(scaled, block, stretch)) for stretch in stretches]
        return np.concatenate(forecasts)

    def _mean_forecast(self, values: np.ndarray) -> np.ndarray:
        total = functools.reduce(operator.iadd, self.readout.forecasts(values))
        return self.y_scale.undo(total / len(values))
