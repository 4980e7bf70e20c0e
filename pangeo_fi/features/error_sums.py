"""The error of a forecast of scores against the whole field (Eq. 11 and 17), from a few sums and with no field."""

import math
from typing import NamedTuple

import numpy as np
import xarray as xr

_CACHED_VALUES = 2**17
"""In the products of one stretch of times."""


class ErrorSums(NamedTuple):
    """Sums over the cells of each region. See `features.region_sums`, whose last term is a constant."""

    weight: np.ndarray
    square: np.ndarray
    cross: np.ndarray
    gram: np.ndarray
    hole_time: np.ndarray
    hole_region: np.ndarray
    hole_gram: np.ndarray
    unit: float
    """What the scores of a forecast have been divided by."""

    @classmethod
    def from_dataset(cls, sums: xr.Dataset, unit: float) -> ErrorSums:
        """From what `RegionSums` gives."""
        arrays = {name: sums.variables[name].values for name in cls._fields if name != "unit"}
        return cls(**arrays, unit=unit)

    def rmse(self, forecast: np.ndarray, start: int) -> np.ndarray:
        """Over (…, time, region), for forecasts over (…, time, mode) of the first modes, from the time `start` on."""
        *leading, times, _ = forecast.shape
        step = max(_CACHED_VALUES // (self.cross[0].size * math.prod(leading)), 16)
        stretches = []
        for first in range(0, times, step):
            scores = np.multiply(forecast[..., first : first + step, :], self.unit, dtype=float)
            stretches.append(self._rmse(scores, start + first))
        return np.concatenate(stretches, axis=-2)

    def _rmse(self, forecast: np.ndarray, start: int) -> np.ndarray:
        *leading, times, modes = forecast.shape
        rows = slice(start, start + times)
        grams = self.gram[:, :modes, :modes].reshape(-1, modes)
        # err² = z'Az + ŷ'((Φ'AΦ)ŷ - 2Φ'Az), in every region at once
        bracket = (forecast.reshape(-1, modes) @ grams.T).reshape(*leading, times, -1, modes)
        bracket -= 2 * self.cross[rows, :, :modes]
        square = self.square[rows] + np.matvec(bracket, forecast)

        holes = (self.hole_time >= start) & (self.hole_time < start + times)
        if holes.any():
            hole_rows = self.hole_time[holes] - start
            at_holes = forecast[..., hole_rows, :]
            lost = np.vecdot(at_holes, np.matvec(self.hole_gram[holes, :modes, :modes], at_holes))
            square[..., hole_rows, self.hole_region[holes]] -= lost
        return np.sqrt(self._per_weight(np.maximum(square, 0), rows))

    def rmse_of_zero(self) -> np.ndarray:
        """That of forecasting the climatology."""
        return np.sqrt(self._per_weight(self.square, slice(None)))

    def means(self, forecast: np.ndarray, start: int) -> tuple[np.ndarray, np.ndarray]:
        """The weighted mean of the forecast field and of the target, over (time, region)."""
        times, modes = forecast.shape
        rows = slice(start, start + times)
        summed_loadings = np.repeat(self.gram[None, :, -1, :modes], len(self.weight), axis=0)
        summed_loadings[self.hole_time, self.hole_region] -= self.hole_gram[:, -1, :modes]
        forecast_total = np.vecdot(summed_loadings[rows], self.unit * forecast[:, None])
        return self._per_weight(forecast_total, rows), self._per_weight(self.cross[rows, :, -1], rows)

    def union(self, count: int) -> ErrorSums:
        """The first `count` regions as one."""
        inside = self.hole_region < count
        hole_time, which = np.unique(self.hole_time[inside], return_inverse=True)
        hole_gram = np.zeros((len(hole_time), *self.gram.shape[1:]))
        np.add.at(hole_gram, which, self.hole_gram[inside])
        return ErrorSums(
            weight=self.weight[:, :count].sum(axis=1, keepdims=True),
            square=self.square[:, :count].sum(axis=1, keepdims=True),
            cross=self.cross[:, :count].sum(axis=1, keepdims=True, dtype=float),
            gram=self.gram[:count].sum(axis=0, keepdims=True),
            hole_time=hole_time,
            hole_region=np.zeros_like(hole_time),
            hole_gram=hole_gram,
            unit=self.unit,
        )

    def _per_weight(self, total: np.ndarray, rows: slice) -> np.ndarray:
        return total / np.where(self.weight[rows] > 0, self.weight[rows], np.nan)
